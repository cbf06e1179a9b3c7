"""Successes that the policy seldom repeats, kept so that each is trained on several times. Their memory is bounded."""

import random
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from etude.core.episode import Episode, Span, Trace
from etude.learning.examples import Example

_MOST_EPISODES = 256
_MOST_USES = 16
_MOST_TOKENS = 2**17


@dataclass
class _Kept:
    traces: list[Trace]
    uses: int = 0


class ReplayBuffer:
    """It holds the latest success of each task, for 16 uses. When it is full, the most used leave first."""

    def __init__(self) -> None:
        self._kept: dict[str, _Kept] = {}
        self.last_tasks: list[str] = []
        """The ids of the tasks whose successes the last `examples` were of."""

    def __len__(self) -> int:
        return len(self._kept)

    def add(self, episodes: Iterable[Episode]) -> None:
        """Keep the tokens that each episode's model saw and wrote."""
        for episode in episodes:
            self._kept.pop(episode.task_id, None)
            self._kept[episode.task_id] = _Kept(list(map(_tokens_alone, episode.traces)))

    def examples(self, old: int, stream: random.Random) -> list[Example]:
        """Examples of the loss `imitation`: every new success, and `old` earlier ones. Each use halves one's chance."""
        new = [task_id for task_id, kept in self._kept.items() if not kept.uses]
        earlier = [task_id for task_id, kept in self._kept.items() if kept.uses]
        # Sorting by exponential draws samples without replacement, in proportion to the weights.
        earlier.sort(key=lambda task_id: stream.expovariate(1) * 2 ** self._kept[task_id].uses)
        self.last_tasks = [*new, *earlier[:old]]
        examples = []
        for task_id in self.last_tasks:
            kept = self._kept[task_id]
            kept.uses += 1
            examples += [Example(trace, trace.written, [1.0] * len(trace.written)) for trace in kept.traces]
        self._kept = {task_id: kept for task_id, kept in self._kept.items() if kept.uses < _MOST_USES}
        self._trim()
        return examples

    def state(self) -> list[Any]:
        """What `restore` takes."""
        return [(task_id, kept.traces, kept.uses) for task_id, kept in self._kept.items()]

    def restore(self, state: list[Any]) -> None:
        """Hold what it held when it gave this `state`."""
        self._kept = {task_id: _Kept(traces, uses) for task_id, traces, uses in state}

    def _trim(self) -> None:
        sizes = {task_id: sum(len(trace.tokens) for trace in kept.traces) for task_id, kept in self._kept.items()}
        total = sum(sizes.values())
        for task_id in sorted(self._kept, key=lambda task_id: -self._kept[task_id].uses):
            if len(self._kept) <= _MOST_EPISODES and total <= _MOST_TOKENS:
                return
            del self._kept[task_id]
            total -= sizes[task_id]


def _tokens_alone(trace: Trace) -> Trace:
    """Imitation needs no log-probs and no grammar."""
    spans = [Span(turn=span.turn, start=span.start, stop=span.stop) for span in trace.spans]
    return Trace(tokens=trace.tokens, logprobs=[None] * len(trace.tokens), spans=spans)
