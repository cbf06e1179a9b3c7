"""The sampler's recurrent states, for the few nodes from which a sequence is likely to go on.

Losing a state costs time and never changes a result, since it is then computed again from an earlier one.
"""

from etude.models.layers.recurrent import SHORTEST_SHARED_RUN, State, States


class StateCache:
    """Holds the states of the last pass, and up to `budget` bytes of earlier ones. They are by slot of the KV cache."""

    def __init__(self, budget: int) -> None:
        self._budget = budget
        self.clear()

    def clear(self) -> None:
        """Forget every state."""
        self._states: dict[int, State] = {}
        """The least recently used comes first."""
        self._landmarks: set[int] = set()
        """Ends of long runs, such as prompts. They stay when a sequence has gone on from them."""

    def for_pass(self, slots: list[int]) -> States:
        """What a pass may start from. `slots` are those of its new nodes, which other nodes may have had before."""
        for slot in slots:
            self._drop(slot)
        return States(self._states, keeps_ends=True)

    def keep(self, states: States) -> None:
        """Take in what a pass has made."""
        for run in states.runs:
            if run.start in self._states:
                state = self._states.pop(run.start)
                if run.start in self._landmarks:
                    self._states[run.start] = state
            if len(run.rows) >= SHORTEST_SHARED_RUN:
                self._landmarks.add(run.end)
        if states.made:
            size = sum(tensor.nbytes for tensor in next(iter(states.made.values())).values())
            for slot in list(self._states)[: max(len(self._states) - self._budget // size, 0)]:
                self._drop(slot)
        self._states.update(states.made)

    def _drop(self, slot: int) -> None:
        self._states.pop(slot, None)
        self._landmarks.discard(slot)
