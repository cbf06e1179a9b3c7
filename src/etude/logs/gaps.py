"""What a log lacks of an episode that is imported all the same. Such gaps are counted, and said before training."""

from collections.abc import Mapping
from typing import Literal

from etude.core.episode import Episode
from etude.logs.values import mapping

Gap = Literal["schemas", "tools", "arguments", "results", "turns", "parts"]

MISSING = "missing"
"""The field of an imported episode that lists the gaps which its messages don't show."""

_MEANINGS: dict[Gap, str] = {
    "schemas": "a tool is called whose schema is not in the log, so the model's prompt won't list it. Log `tools`",
    "tools": "only the tools that were called are known, since the requests' own list was not traced",
    "arguments": "a call's arguments are not in the log, so its turn won't be trained",
    "results": "a call's result is not in the log, though the model went on from it",
    "turns": "the last reply is not in the log",
    "parts": "something that is not text, such as an image or a hosted tool's work, was left out",
}


def gaps_of(episode: Episode) -> set[Gap]:
    """The gaps that an import noted on the episode, and those that its messages show."""
    noted = (episode.model_extra or {}).get(MISSING)
    gaps = {gap for gap in _MEANINGS if isinstance(noted, list) and gap in noted}
    is_logged = not episode.traces and not episode.agents
    known = {str(mapping(tool.get("function")).get("name")) for tool in episode.tools}
    # A call of a tool that doesn't exist gets an error, and is the model's own fault.
    if is_logged and any(step.tool not in known and not (known and step.error) for step in episode.steps):
        gaps.add("schemas")
    unanswered: set[str] = set()
    for message in episode.messages if is_logged else ():
        if message["role"] == "assistant":
            if unanswered:
                gaps.add("results")
            unanswered = {str(call.get("id")) for call in message.get("tool_calls") or ()}
        elif message["role"] == "tool":
            unanswered.discard(str(message.get("tool_call_id")))
    return gaps


def described(counts: Mapping[Gap, int], episodes: int) -> list[str]:
    """A sentence for each kind of gap, from the number of episodes that have it."""
    return [f"In {counts[gap]:,} of {episodes:,} episodes, {_MEANINGS[gap]}." for gap in _MEANINGS if gap in counts]
