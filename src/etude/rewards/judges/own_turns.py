"""An episode as if the judge's model had played it, in its own chat template and call format.

A model that is too small to say whether work is right may still know how it would do that work.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from etude.core.episode import Message
from etude.core.policy import Call, call_message
from etude.engine.scoring import ScoringRow
from etude.rendering.calls import Terse
from etude.rendering.template import Template
from etude.rewards.judges.case import Line, Lines
from etude.rewards.judges.echo import without_copies
from etude.rewards.judges.separate import Tools

_NO_REQUEST = "N/A"


class Transcript(NamedTuple):
    """An episode's tokens up to the end of its last turn, and the positions of those that the agent wrote."""

    tokens: tuple[int, ...]
    written: tuple[int, ...]

    def row(self) -> ScoringRow:
        """The engine's input for scoring what the agent wrote."""
        return ScoringRow.plain(self.tokens, self.written)


def transcripts(template: Template, given: Lines, attempt: Lines, tools: Tools) -> tuple[Transcript, Transcript]:
    """The attempt after its request, and after none. What it copied from the request is left out of both."""
    request = "\n".join(line.text for line in given if line.role == "user")
    system = [line for line in given if line.role == "system"]

    def after(opening: Sequence[Line]) -> Transcript:
        trace = template.transcribe(_messages([*opening, *attempt], tools, request), tools)
        return Transcript(tuple(trace.tokens), tuple(trace.written))

    return after(given), after([*system, Line("user", _NO_REQUEST)])


def _messages(lines: Sequence[Line], tools: Tools, request: str) -> list[Message]:
    """Chat messages whose roles alternate, as some templates require."""
    messages: list[Message] = []
    unanswered: list[str] = []
    for number, line in enumerate(lines):
        last = messages[-1] if messages else {"role": None}
        if line.role == "result" and unanswered:
            messages.append({"role": "tool", "content": line.text, "tool_call_id": unanswered.pop(0)})
            continue
        if line.role in ("assistant", "call", "given"):
            role = "assistant"
        else:
            role = "system" if line.role == "system" and last["role"] in (None, "system") else "user"
        if role != last["role"]:
            messages.append({"role": role, "content": ""} | ({"given": True} if line.role == "given" else {}))
            unanswered = []
        message = messages[-1]
        if call := _call(line, tools):
            id = f"call{number:05d}"
            unanswered.append(id)
            call = Call(call.name, _uncopied(call.arguments, request))
            message.setdefault("tool_calls", []).append(call_message(id, call))
        else:
            text = without_copies(line.text, request) if line.role in ("assistant", "call") else line.text
            message["content"] = "\n".join(filter(None, [message["content"], text]))
    return messages


def _call(line: Line, tools: Tools) -> Call | None:
    """A call that is broken, or that was shortened, is read as the text that it is."""
    if line.role != "call":
        return None
    _, calls = Terse().read(line.text, tools)
    return calls[0] if len(calls) == 1 and isinstance(calls[0].arguments, dict) else None


def _uncopied(value: Any, request: str) -> Any:
    if isinstance(value, dict):
        return {name: _uncopied(item, request) for name, item in value.items()}
    if isinstance(value, list):
        return [_uncopied(item, request) for item in value]
    return without_copies(value, request) if isinstance(value, str) else value
