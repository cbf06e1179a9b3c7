"""A model's reasoning: the part of a turn, between two marks, that comes before its reply or its calls.

Nothing in it is run, and none of it is the answer.
"""

from dataclasses import dataclass
from typing import NamedTuple

MARKS = (
    ("<think>", "</think>"),
    ("[THINK]", "[/THINK]"),
    ("<|channel>thought", "<channel|>"),
    ("<|channel|>analysis<|message|>", "<|end|><|start|>assistant"),
)
"""Those of Qwen and many others, of Mistral, of Gemma 4, and of gpt-oss."""


class Parts(NamedTuple):
    """A turn's text, taken apart."""

    reasoning: str
    rest: str


@dataclass(frozen=True)
class Reasoning:
    """One model's marks, and the white space that its template puts after the first and around the second."""

    opening: str
    closing: str
    after_opening: str = ""
    before_closing: str = ""
    after_closing: str = ""

    def is_open(self, prompt_ending: str) -> bool:
        """Whether the template has written the opening mark itself."""
        return prompt_ending.rstrip().endswith(self.opening)

    def write(self, reasoning: str, is_open: bool) -> str:
        """The start of a turn that has this reasoning."""
        start = "" if is_open else self.opening + self.after_opening
        return f"{start}{reasoning}{self.before_closing}{self.closing}{self.after_closing}"

    def split(self, text: str, is_open: bool, finished: bool = True) -> Parts:
        """Reasoning that was never closed is the whole turn. Of an unfinished turn, it gives only what is certain."""
        start = text.lstrip()
        if not finished and self.opening.startswith(start):
            return Parts("", "")
        if not (is_open or start.startswith(self.opening)):
            return Parts("", text)
        reasoning, closing, rest = start.removeprefix(self.opening).partition(self.closing)
        if not (closing or finished):
            begun = (size for size in range(1, len(self.closing)) if reasoning.endswith(self.closing[:size]))
            reasoning = reasoning[: len(reasoning) - max(begun, default=0)]
        return Parts(reasoning.strip(), rest.lstrip("\n" + self.after_closing))
