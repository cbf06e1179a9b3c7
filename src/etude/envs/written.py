"""What a built-in environment's `tasks` returns."""

from collections import Counter
from collections.abc import Iterable
from typing import Any


class Written(list[dict[str, Any]]):
    """Tasks, and by reason how many candidates were rejected."""

    def __init__(self, tasks: Iterable[dict[str, Any]] = (), faults: Iterable[str] = ()) -> None:
        super().__init__(tasks)
        self.rejected = Counter(faults)
