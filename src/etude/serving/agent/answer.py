"""What a trained agent says to one question."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from etude.core.episode import Episode
from etude.core.table import Table
from etude.serving.agent.text import cell_text, fenced, plain_text, source_lines, table_text

_MOST_JSON_ROWS = 1000
_LARGEST_EXACT_INTEGER = 2**53
"""JavaScript, and so most readers of JSON, would round a larger one."""


@dataclass(frozen=True)
class AgentAnswer:
    """What `Agent.ask` returns. Printing it gives the answer as a person should see it."""

    question: str
    agreement: float
    """The share of the votes that had the commonest outcome."""
    votes: int
    episode: Episode = field(repr=False)
    """The episode that won the vote, also if its answer was withheld. Its `vote` has the others' outcomes."""
    answer: str | None = None
    """None when the agent has no answer to stand behind."""
    reason: str | None = None
    """Why there is no answer."""
    shown: Mapping[str, str | Table] = field(default_factory=dict)
    """By title, what `Env.show_answer` gives, such as the `query` and the `table` of `sql`. Empty without an answer."""
    sources: Sequence[Mapping[str, Any]] = ()
    """What `Env.cited_sources` gives. Empty without an answer."""

    @property
    def support(self) -> str | None:
        """How many votes agree with the answer, in a sentence. None if there is no answer, or was no vote."""
        if self.answer is None or self.votes == 1:
            return None
        return f"{round(self.agreement * self.votes)} of {self.votes} attempts agree."

    def as_dict(self) -> dict[str, Any]:
        """The answer as JSON values, which is what `etude ask --json` prints. A table has its first 1,000 rows."""
        return {
            "question": self.question,
            "answer": self.answer,
            "reason": self.reason,
            "agreement": self.agreement,
            "votes": self.votes,
            "shown": {title: _json_part(part) for title, part in self.shown.items()},
            "sources": [{name: _json_source(value) for name, value in source.items()} for source in self.sources],
            **self.episode.model_dump(mode="json", include={"end", "steps", "seconds"}),
        }

    def as_markdown(self) -> str:
        """The answer for a chat. What the environment shows is in code blocks, so that no cell is read as markup."""
        if self.answer is None:
            return self.reason or ""
        parts = [fenced(text) for text in self._shown_texts()] or [self.answer]
        if self.sources:
            parts.append(fenced("\n".join(["Sources:", *source_lines(self.sources)])))
        return "\n\n".join(parts)

    def __str__(self) -> str:
        if self.answer is None:
            return plain_text(self.reason or "")
        parts = self._shown_texts() or [plain_text(self.answer)]
        if self.sources:
            parts.append("\n".join(["Sources:", *source_lines(self.sources)]))
        if self.support:
            parts.append(self.support)
        return "\n\n".join(parts)

    def _shown_texts(self) -> list[str]:
        return [table_text(part) if isinstance(part, Table) else plain_text(part) for part in self.shown.values()]


def _json_part(part: str | Table) -> str | dict[str, Any]:
    if not isinstance(part, Table):
        return cell_text(part)
    return {
        "columns": list(map(cell_text, part.columns)),
        "rows": [list(map(_json_cell, row)) for row in part.rows[:_MOST_JSON_ROWS]],
        "row_count": len(part.rows),
        "capped": part.capped,
    }


def _json_cell(value: object) -> object:
    """The value itself where JSON holds it exactly, and else its text."""
    is_exact_integer = isinstance(value, int) and abs(value) <= _LARGEST_EXACT_INTEGER
    is_finite_float = isinstance(value, float) and math.isfinite(value)
    return value if value is None or is_exact_integer or is_finite_float else cell_text(value)


def _json_source(value: object) -> object:
    if isinstance(value, Mapping):
        return {str(name): _json_source(item) for name, item in value.items()}
    return list(map(_json_source, value)) if isinstance(value, list | tuple) else _json_cell(value)
