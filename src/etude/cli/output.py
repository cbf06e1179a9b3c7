"""What a command hands back, and how it is shown. Text from users and models is never markup or a control code."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from etude.core.controls import without_controls

if TYPE_CHECKING:
    from etude.core.episode import Episode, Message

_MOST_FAULTS = 20


@dataclass(frozen=True)
class Outcome:
    """A command's result. `data` is printed with `--json`, and else the `parts`, which are text or tables.

    `failed` says that a check found a failure, which makes the exit status 1.
    """

    data: dict[str, Any] | None
    parts: Sequence[object]
    failed: bool = False

    def show(self) -> None:
        """Print the parts for a person to read."""
        from rich.console import Console

        console = Console(markup=False, highlight=False, emoji=False)
        if not console.is_terminal:
            console.width = 200
        for part in self.parts:
            if isinstance(part, str):
                console.print(without_controls(part), soft_wrap=True)
            else:
                console.print(part)


def skipped(faults: Sequence[str]) -> list[str]:
    """A line for each of the first few records that an import skipped."""
    lines = [f"Skipped {fault}." for fault in faults[:_MOST_FAULTS]]
    if len(faults) > _MOST_FAULTS:
        lines.append("--json names more of those skipped.")
    return lines


def judge_usage(usage: dict[str, Any]) -> str:
    """What a judge read, wrote and cost, in sentences."""
    cost = "" if usage["cost"] is None else f", for a cost of {usage['cost']:.4g}"
    return (
        f"The judge saw {usage['distinct']:,} distinct episodes, {usage['cached']:,} of them from its cache. It read "
        f"{usage['prompt_tokens']:,} tokens and wrote {usage['completion_tokens']:,}{cost}. "
        f"Sending shared text once saved {usage['saved_tokens']:,}."
    )


def transcript(episode: "Episode") -> str:
    """The episode's messages as indented text, with the speakers in a column. System prompts are left out."""
    from etude.core.policy import calls_of

    messages = episode.messages
    if episode.end == "final" and messages[-1]["content"] == "null":  # the final tool returned nothing
        messages = messages[:-1]
    width = 8 + max((len(agent) + 1 for agent in episode.agents), default=0)
    lines = []
    for message in messages:
        if message["role"] == "system":
            continue
        speaker = _speaker(message)
        if episode.agents:
            speaker = f"{message.get('agent')} {speaker}".removesuffix(" agent")
        parts = [message["content"], *map(str, calls_of(message))]
        text = "\n".join(part for part in parts if part)
        lines.append(f"  {speaker:<{width}}" + text.replace("\n", "\n  " + " " * width))
    return "\n".join(lines)


def _speaker(message: "Message") -> str:
    if message.get("given"):
        return "given"
    role: str = message["role"]
    return {"assistant": "agent", "tool": "result"}.get(role, role)
