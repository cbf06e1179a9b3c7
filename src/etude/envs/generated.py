"""The list that a built-in environment's `tasks` returns, which also says what its generator dropped."""

from collections import Counter
from collections.abc import Iterable
from typing import Any


class GeneratedTasks(list[dict[str, Any]]):
    """A list of tasks. Its attribute `rejected` counts, by reason, the candidates that were dropped."""

    def __init__(self, tasks: Iterable[dict[str, Any]] = (), faults: Iterable[str] = ()) -> None:
        super().__init__(tasks)
        self.rejected = Counter(faults)
