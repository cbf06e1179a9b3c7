"""A table that an environment shows to a person."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Table:
    """Rows under the names of their columns, for `Env.show_answer`. A cell may be any value, and is shown as text."""

    columns: Sequence[str]
    rows: Sequence[Sequence[Any]]
    capped: bool = False
    """Whether there were more rows than these."""
