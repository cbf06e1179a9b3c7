"""What a command hands back, and how it is shown. Text from users and models is never markup or a control code."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from etude.core.episode import Episode

_MOST_FAULTS = 20
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


@dataclass(frozen=True)
class Outcome:
    """`data` is for `--json`. `parts` are for people: text, or a table. With no `data`, nothing is said."""

    data: dict[str, Any] | None
    parts: Sequence[object]
    failed: bool = False

    def show(self) -> None:
        from rich.console import Console

        console = Console(markup=False, highlight=False, emoji=False)
        if not console.is_terminal:
            console.width = 200
        for part in self.parts:
            if isinstance(part, str):
                console.print(_CONTROL.sub(lambda found: repr(found[0])[1:-1], part), soft_wrap=True)
            else:
                console.print(part)


def skipped(faults: Sequence[str]) -> list[str]:
    more = ["--json names more of those skipped."] * (len(faults) > _MOST_FAULTS)
    return [*(f"Skipped {fault}." for fault in faults[:_MOST_FAULTS]), *more]


def judge_usage(usage: dict[str, Any]) -> str:
    cost = "" if usage["cost"] is None else f", for a cost of {usage['cost']:.4g}"
    return (
        f"The judge saw {usage['distinct']:,} distinct episodes, {usage['cached']:,} of them from its cache. It read "
        f"{usage['prompt_tokens']:,} tokens and wrote {usage['completion_tokens']:,}{cost}. "
        f"Sending shared text once saved {usage['saved_tokens']:,}."
    )


def transcript(episode: "Episode") -> str:
    from etude.core.policy import calls_of

    lines, width = [], 8 + max((len(agent) + 1 for agent in episode.agents), default=0)
    says_nothing = episode.end == "final" and episode.messages[-1]["content"] == "null"
    for message in episode.messages[: len(episode.messages) - says_nothing]:
        calls = map(str, calls_of(message))
        if message["role"] != "system":
            speaker = {"assistant": "agent", "tool": "result"}.get(message["role"], message["role"])
            speaker = "given" if message.get("given") else speaker
            speaker = f"{message.get('agent')} {speaker}".removesuffix(" agent") if episode.agents else speaker
            text = "\n".join(filter(None, [message["content"], *calls]))
            lines.append(f"  {speaker:<{width}}" + text.replace("\n", "\n  " + " " * width))
    return "\n".join(lines)
