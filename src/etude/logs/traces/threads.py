"""Walks a trace's tree of spans, and leaves each call of a model once, with what the spans around it know of it."""

from collections import defaultdict
from collections.abc import Iterator

from etude.core.errors import describe
from etude.logs.exchange import read_exchange
from etude.logs.messages import call_of, plain_messages
from etude.logs.traces.conventions import ModelCall, ToolRun, episode_id, kind_of, model_call, tool_run
from etude.logs.traces.spans import Span
from etude.logs.values import MALFORMED, UnreadableRecord

Thread = list[ModelCall | ToolRun]
"""Calls and runs in the order of their start. An agent that runs inside a tool has a thread of its own."""


def threads_of(trace: list[Span], faults: list[str]) -> list[Thread]:
    """The trace's threads, with the outermost last. A span that cannot be read is described in `faults`."""
    threads: list[Thread] = []
    below: dict[str, Thread] = defaultdict(list)
    with_agent: set[int] = set()
    for span in _innermost_first(trace):
        inside = _in_order(below.pop(span.id, []) if span.id else [])
        calls = [item for item in inside if isinstance(item, ModelCall)]
        try:
            kind = kind_of(span)
            if kind == "tool":
                threads.append(inside)
                inside = []
                inside.append(tool_run(span))
            elif kind == "model":
                outer = model_call(span)
                if calls and _is_same_call(outer, calls):
                    _lend(outer, calls)
                else:
                    inside.append(outer)
                    calls.append(outer)
            elif kind == "agent" and calls and "gen_ai.operation.name" in span.attributes:
                _lend(model_call(span), [call for call in calls if id(call) not in with_agent], is_agent=True)
                with_agent.update(map(id, calls))
            elif calls and calls[-1].is_cut and calls[-1].reply is None:
                _lend_output(span, calls[-1])
        except UnreadableRecord as error:
            faults.append(str(error))
        except MALFORMED as error:
            faults.append(f"the span {span.name!r:.40} is malformed ({describe(error)[:200]})")
        for call in calls:
            call.episode_id = call.episode_id or episode_id(span)
        below[span.parent] += inside
    return [*filter(None, threads), _in_order([item for items in below.values() for item in items])]


def _in_order(items: Thread) -> Thread:
    """Where times are equal, as a coarse clock makes them, the order of the export decides."""
    return sorted(items, key=lambda item: (item.span.start, item.span.place))


def _innermost_first(trace: list[Span]) -> list[Span]:
    """Each span once, and before its parent. Exports may overlap, and LangSmith logs a run's start and end apart."""
    by_id: dict[object, Span] = {}
    for place, span in enumerate(trace):
        span = span._replace(place=place)
        if (earlier := by_id.get(span.id)) is not None:
            whole = max(earlier, span, key=lambda each: each.seconds)
            span = whole._replace(attributes=earlier.attributes | span.attributes)
        by_id[span.id or place] = span

    def ancestors(span: Span) -> Iterator[Span]:
        for _ in by_id:  # a damaged export may have a cycle
            if span.parent not in by_id:
                return
            span = by_id[span.parent]
            yield span

    return sorted(by_id.values(), key=lambda span: -sum(1 for _ in ancestors(span)))


def _is_same_call(outer: ModelCall, inner: list[ModelCall]) -> bool:
    """A framework and its client may both trace a call. But a stream's span may also be open when the next begins."""
    asked = inner[0].asked
    reply = inner[-1].reply
    if not (outer.asked and outer.reply and asked and reply):
        return True
    calls = [[str(call_of(call)) for call in each.get("tool_calls", ())] for each in (outer.reply, reply)]
    has_same_reply = outer.reply["content"] == reply["content"] and calls[0] == calls[1]
    return has_same_reply or (outer.asked[-1]["content"] == asked[-1]["content"] and len(outer.asked) >= len(asked) - 1)


def _lend(outer: ModelCall, inner: list[ModelCall], is_agent: bool = False) -> None:
    """Fill in what the calls lack from the span around them. Its input is the first's, and its reply the last's."""
    if not inner:
        return
    first = inner[0]
    last = inner[-1]
    if first.asked is None and outer.asked and not (is_agent and first.is_cut):
        first.asked = outer.asked
        first.previous = outer.previous
        first.gaps += outer.gaps
    if last.reply is None and not last.span.has_failed:
        last.reply = outer.reply
    for call in inner:
        call.tools = call.tools or outer.tools
        call.system = call.system or outer.system
        call.model = call.model or outer.model
    if len(inner) == 1 and not is_agent:
        last.usage = outer.usage | last.usage
        last.id = last.id or outer.id
        last.announces_calls |= outer.announces_calls


def _lend_output(span: Span, call: ModelCall) -> None:
    """A node of LangGraph's puts out the reply that the model's own span has lost."""
    if reply := read_exchange(None, span.attributes.get("output.value")).reply:
        *_, (_, call.reply) = plain_messages([reply], call.tools, call.gaps)
