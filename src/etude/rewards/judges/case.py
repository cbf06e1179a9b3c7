"""What a judge sees of a group: what was said and done, and never a task's fields, a reward or a success."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Any, NamedTuple

from etude.core.episode import Episode, Message
from etude.core.policy import calls_of
from etude.core.tools import as_text

_ENDS = {
    "max_turns": "The agent ran out of turns.",
    "max_tokens": "The agent ran out of tokens.",
    "context_full": "The agent's context was full.",
}
_LEAST_CHARS = 100


class Line(NamedTuple):
    """One message or call. `role` is `system`, `user`, `assistant`, `call`, `result`, or `note` for Etude's own words.

    It is `given` for an assistant message that the policy didn't write, such as a few-shot answer.
    """

    role: str
    text: str


Lines = tuple[Line, ...]


@dataclass(frozen=True)
class Case:
    """A group's distinct episodes. Each is `context` followed by one of `attempts`, whose order means nothing."""

    tools: list[dict[str, Any]]
    context: Lines
    attempts: list[Lines]


def as_case(group: Sequence[Episode]) -> tuple[Case, list[int]]:
    """The case, and the number of each episode's attempt."""
    wholes = list(map(lines, group))
    distinct = sorted(set(wholes))
    columns = zip(*distinct, strict=False)
    shared = len(list(takewhile(lambda column: len(set(column)) == 1, columns)))
    if len(distinct) == 1:
        given, _ = split(distinct[0])
        shared = len(given)
    case = Case(group[0].tools, distinct[0][:shared], [whole[shared:] for whole in distinct])
    return case, list(map(distinct.index, wholes))


def lines(episode: Episode) -> Lines:
    """The episode as a judge reads it. Calls' ids are left out, since they would make equal episodes differ."""
    found = [line for message in episode.messages if not message.get("repeated") for line in _lines(message)]
    if episode.end == "final" and found[-1:] == [Line("result", "null")]:
        found.pop()
    answer = episode.returned_answer
    if answer is not None:
        found += [Line("note", "The agent's code then returned this answer."), Line("assistant", answer)]
    if episode.end in _ENDS:
        found.append(Line("note", _ENDS[episode.end]))
    return tuple(found)


def split(whole: Lines) -> tuple[Lines, Lines]:
    """What the agent was given, and all from its first turn on."""
    given = tuple(takewhile(lambda line: line.role in ("system", "user", "given"), whole))
    return given, whole[len(given) :]


def is_failure(line: Line) -> bool:
    """Whether the line tells the agent that its call failed."""
    return line.role in ("result", "user") and line.text.startswith("Error: ")


def shortened(part: Lines, chars: int) -> Lines:
    """About `chars` characters at most. The longest texts lose their middles first, and each gap is marked."""
    if sum(len(line.text) + 1 for line in part) <= chars:
        return part
    most_lines = max(chars // _LEAST_CHARS, 3)
    if len(part) > most_lines:
        head = (most_lines - 1) // 2
        tail = most_lines // 2
        part = (*part[:head], Line("note", f"[{len(part) - head - tail} messages left out]"), *part[-tail:])
    level = chars
    for done, size in enumerate(sorted(len(line.text) for line in part)):
        share = chars // (len(part) - done)
        if size > share:
            level = share
            break
        chars -= size
    return tuple(Line(line.role, _clipped(line.text, max(level, _LEAST_CHARS))) for line in part)


def _clipped(text: str, chars: int) -> str:
    half = (chars - 32) // 2
    return text if len(text) <= chars else f"{text[:half]}[{len(text) - 2 * half} characters left out]{text[-half:]}"


def _lines(message: Message) -> Iterator[Line]:
    role = str(message.get("role"))
    content = message.get("content")
    calls = calls_of(message)
    if isinstance(content, list):
        content = "\n".join(as_text(part.get("text", part) if isinstance(part, dict) else part) for part in content)
    if message.get("given"):
        yield Line("given", "\n".join(filter(None, [as_text(content or ""), *map(str, calls)])))
        return
    if content or not calls:
        yield Line({"tool": "result", "developer": "system"}.get(role, role), as_text(content or ""))
    yield from (Line("call", str(call)) for call in calls)
