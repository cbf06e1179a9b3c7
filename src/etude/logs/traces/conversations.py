"""Puts the calls and runs of a trace together as conversations.

A span may lack its input, its reply or the arguments of its calls. Those then come from the next call's history, from
the calls before it, or from the tools' own spans. What none of them has is counted, and never made up.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import dropwhile, pairwise

from etude.core.episode import Message
from etude.core.policy import Call
from etude.core.tools import as_text
from etude.logs.gaps import Gap
from etude.logs.messages import call_of
from etude.logs.records import Record
from etude.logs.tools import Tool
from etude.logs.traces.conventions import ModelCall, ToolRun
from etude.logs.traces.spans import Span
from etude.logs.traces.threads import Thread, threads_of
from etude.logs.values import fields_of

_NO_CONTENT = "no span holds a model's messages. Turn on the capture of content"
_CUT = (
    "its tracer dropped a part of a model's span, and no other span has that. "
    "Raise OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT and any limit on the length of values"
)


@dataclass
class _Turn:
    """A call of the model, and the tools that ran before the next."""

    call: ModelCall
    runs: list[ToolRun] = field(default_factory=list)


def traced_records(trace: list[Span], faults: list[str]) -> list[tuple[Span, Record]]:
    """A record for each model call of one trace, with its span. What is left out is described in `faults`."""
    records: list[tuple[Span, Record]] = []
    for thread in threads_of(trace, faults):
        records += _Conversation(thread, faults).records()
    if not records and not faults:
        faults.append(_NO_CONTENT)
    for span in trace:
        if records and not span.parent:
            rating = {name: span.attributes.get(f"langsmith.feedback.{name}") for name in ("reward", "success")}
            records[-1][1].fields |= fields_of(rating)
    return records


class _Conversation:
    """Follows one thread, and keeps its history for a call that has none of its own."""

    def __init__(self, thread: Thread, faults: list[str]) -> None:
        self._turns = _turns(thread)
        self._faults = faults
        runs = [run for turn in self._turns for run in turn.runs]
        self._run_tools = list({run.name: tool for run in runs for tool in run.described}.values())
        self._history: list[Message] = []
        self._origin: ModelCall | None = None
        """The call that the history began with. The server may have held more before it."""
        self._tools: list[Tool] = []

    def records(self) -> Iterator[tuple[Span, Record]]:
        for turn, following in pairwise([*self._turns, None]):
            assert turn is not None
            call = turn.call
            self._faults += call.faults
            asked = self._input(call)
            if asked is None:
                self._history = []
                continue
            later = _with_system(following.call) if following else []
            reply = _whole_reply(turn, later[len(asked)] if _goes_on(later, asked) else None)
            self._history = asked
            if reply:
                yield call.span, self._record(call, [*asked, reply | {"given": False}], call.gaps, is_reply=True)
                self._history = [*asked, reply, *_results(reply, turn.runs)]
            is_lost = not reply and not call.span.has_failed
            has_more = self._history[-1] is not reply
            if is_lost or (has_more and not following and any(m["role"] == "assistant" for m in self._history)):
                record = self._record(call, self._history, [*call.gaps, "turns"] if is_lost else call.gaps, False)
                yield call.span._replace(seconds=0), record
            if is_lost:
                self._history = []

    def _input(self, call: ModelCall) -> list[Message] | None:
        """All that the model was sent, or None if that cannot be told."""
        if call.tools and not (call.is_cut and self._tools):
            self._tools = call.tools
        if call.asked is None:
            if self._history and not (call.is_cut and _disagrees(call.fragments, self._history)):
                return self._history
            if call.is_cut or call.reply:
                self._faults.append(_CUT if call.is_cut else "a model's span has no input, and no other span has it")
            return None
        said = list(dropwhile(lambda message: message["role"] == "system", call.asked))
        if said[0]["role"] == "tool" and self._history and not (call.previous or call.conversation):
            # Some tracers log only the messages that are new.
            return [*reversed(list(dropwhile(lambda message: message["role"] == "tool", self._history[::-1]))), *said]
        self._origin = call
        if not call.is_cut:
            self._tools = call.tools
        return _with_calls(_with_system(call), self._history)

    def _record(self, call: ModelCall, messages: list[Message], gaps: list[Gap], is_reply: bool) -> Record:
        assert self._origin is not None
        fields = {"episode_id": call.episode_id, "trace_id": call.span.trace, "time": call.span.start}
        if is_reply or self._origin.conversation:  # its id gives a record its place in the server's conversation
            fields["id"] = call.id or None
        if is_reply:
            fields |= {"model": call.model, "seconds": call.span.seconds, **call.usage}
        record = Record(messages, self._tools, fields_of(fields), gaps=list(gaps))
        record.previous = self._origin.previous
        record.conversation = self._origin.conversation
        if not record.tools and self._run_tools and any("tool_calls" in message for message in messages):
            record.tools = self._run_tools
            record.gaps.append("tools")
        return record


def _turns(thread: Thread) -> list[_Turn]:
    """A span without content is left out if it overlaps one that has it, since both are then of the same call."""
    calls = [item for item in thread if isinstance(item, ModelCall)]
    shadows = set()
    for first, second in pairwise(calls):
        empty = [call for call in (first, second) if not (call.asked or call.reply or call.is_cut)]
        if len(empty) == 1 and first.span.start + first.span.seconds >= second.span.start + second.span.seconds > 0:
            shadows.add(id(empty[0]))
    turns: list[_Turn] = []
    for item in thread:
        if isinstance(item, ModelCall) and id(item) not in shadows:
            turns.append(_Turn(item))
        elif isinstance(item, ToolRun) and turns:
            turns[-1].runs.append(item)
    return turns


def _with_system(call: ModelCall) -> list[Message]:
    asked = call.asked or []
    return asked if asked[: len(call.system)] == call.system else call.system + asked


def _goes_on(later: list[Message], earlier: list[Message]) -> bool:
    """Whether a history has the earlier one, and then the reply to it."""
    has_reply = len(later) > len(earlier) and later[len(earlier)]["role"] == "assistant"
    return has_reply and all(_reads_alike(*pair) for pair in zip(later, earlier, strict=False))


def _reads_alike(first: Message, second: Message) -> bool:
    return bool(first["role"] == second["role"] and first["content"] == second["content"])


def _disagrees(fragments: list[Message], history: list[Message]) -> bool:
    """Whether a cut input may be more than the history: that awaits the user, or lacks a result that the input has."""
    results = {message["content"] for message in history if message["role"] == "tool"}
    logged = [message["content"] for message in fragments if message["role"] == "tool"]
    awaits_user = history[-1]["role"] == "assistant" and "tool_calls" not in history[-1]
    return awaits_user or any(isinstance(result, str) and result not in results for result in logged)


def _lacks_calls(message: Message) -> bool:
    calls = message.get("tool_calls")
    return not calls or any(call["function"]["arguments"] is None for call in calls)


def _with_calls(asked: list[Message], history: list[Message]) -> list[Message]:
    """The input, with the calls that its tracer left out of the earlier turns."""
    whole = list(asked)
    for place, (message, known) in enumerate(zip(asked, history, strict=False)):
        if not _reads_alike(message, known):
            break
        has_results = any(later["role"] == "tool" for later in asked[place + 1 : place + 2])
        if "tool_calls" in known and has_results and _lacks_calls(message) and _could_be(message, known):
            whole[place] = message | {"tool_calls": known["tool_calls"]}
    return whole


def _could_be(partial: Message, whole: Message) -> bool:
    names = [
        [(call["id"], call["function"]["name"]) for call in each.get("tool_calls", ())] for each in (partial, whole)
    ]
    return not names[0] or names[0] == names[1]


def _whole_reply(turn: _Turn, echo: Message | None) -> Message | None:
    """The reply with all its calls. `echo` is how the next call's history has it."""
    reply = turn.call.reply
    if reply is None and turn.call.span.has_failed:
        return None
    reply = reply or echo
    if reply and echo and "tool_calls" in echo and _lacks_calls(reply) and _could_be(reply, echo):
        reply = reply | {"tool_calls": echo["tool_calls"]}
    if reply and "tool_calls" in reply:
        calls = []
        for call, run in _with_runs(reply, turn.runs):
            if run and call["function"]["arguments"] is None:
                call = call | {"function": call["function"] | {"arguments": run.arguments}}
            calls.append(call)
        return reply | {"tool_calls": calls}
    # After a reply in words, it is the program that runs a tool, unless the span says otherwise.
    if turn.runs and (not reply or not reply["content"] or turn.call.announces_calls):
        calls = [{"id": run.id, "function": {"name": run.name, "arguments": run.arguments}} for run in turn.runs]
        return (reply or {"role": "assistant", "content": ""}) | {"tool_calls": calls}
    return reply


def _with_runs(reply: Message, runs: list[ToolRun]) -> list[tuple[Message, ToolRun | None]]:
    """Each call with its run. Runs start in any order, so they match by id, or else by arguments, or else by name."""
    calls = reply.get("tool_calls", [])
    found: list[ToolRun | None] = [None] * len(calls)
    free = list(runs)
    for is_match in _has_id, _has_arguments, _has_name:
        for place, call in enumerate(calls):
            run = next((run for run in free if is_match(run, call)), None)
            if run and not found[place]:
                found[place] = run
                free.remove(run)
    return list(zip(calls, found, strict=True))


def _has_id(run: ToolRun, call: Message) -> bool:
    return bool(run.id) and run.id == call["id"]


def _has_arguments(run: ToolRun, call: Message) -> bool:
    return _has_name(run, call) and Call.parse(run.name, as_text(run.arguments or {})) == call_of(call)


def _has_name(run: ToolRun, call: Message) -> bool:
    return bool(run.name == call["function"]["name"] or not run.name) and not (run.id and call["id"])


def _results(reply: Message, runs: list[ToolRun]) -> Iterator[Message]:
    for call, run in _with_runs(reply, runs):
        if run and run.result is not None:
            named = {"tool_call_id": call["id"], "name": call["function"]["name"], "is_error": run.is_error}
            yield {"role": "tool", "content": as_text(run.result), **named}
