"""GRPO that searches for a first success where a group has none, and replays the successes that are rare.

Only the step's own groups enter the policy gradient. What was searched for or replayed is learned by imitation, which
raises the log of the chance of success however small that chance is.
"""

import random
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Annotated, Any, ClassVar

from pydantic import Field

from etude.core.episode import Episode
from etude.learning.examples import Example
from etude.methods.grpo import grpo
from etude.methods.method import Method
from etude.methods.recovery import recoveries
from etude.methods.replay import ReplayBuffer
from etude.methods.step import Groups, Step

_RARE = 0.5  # the highest share of a group's episodes at which a success is kept
_MOST_WIDENING = 4
_MOST_BARREN_WIDENING = 2
_FURTHER_TASKS = 24
_MEMORY = 0.85  # of the running figures, from one step to the next
_FEWEST_FAILURES = 0.05
_ANNEALING = 0.7
_BUDGET_UNIT = 4


@dataclass
class _Progress:
    """Running figures of the steps so far."""

    failure_rate: float | None = None
    found_likely: float = 0.0
    """Successes lately found under `Env.likely_values`, and `found_freely` those found without."""
    found_freely: float = 0.0
    barren_steps: int = 0
    """The steps so far, while none has had a success."""


class Explore(Method):
    """The default method where an environment has `success`.

    The learning rate falls with the share of episodes that fail, so that a policy which is nearly right settles.
    """

    base_defaults: ClassVar[Mapping[str, Any]] = {
        "groups": 6,
        "group_size": 4,
        "optimizer": "muon",
        "learning_rate": 7e-4,
    }
    averages_weights = True

    search: Annotated[int, Field(ge=0)] = 16
    """Further episodes for a task with no success. Up to four times as many go to each when few tasks need them."""
    replay: Annotated[int, Field(ge=0)] = 8
    """Earlier successes that are trained on again in each step."""

    def __init__(self) -> None:
        self._buffer = ReplayBuffer()
        self._record = _Progress()

    def collect(self, step: Step) -> Groups:
        if not step.success_steers:  # in a stage of the schedule that gives it no weight
            return step.roll_out()
        with step.keeping_tree():
            groups = step.roll_out()
            unsolved = [group for group in groups if _success_rate(group) == 0]
            found = self._search(step, unsolved, self._budget(len(groups), len(unsolved)))
        rates = [_success_rate(group) for group in groups]
        rare = [_best_paid(group) for group, rate in zip(groups, rates, strict=True) if rate and rate <= _RARE]
        self._buffer.add(episode for episode in [*found, *rare] if _beats_failures(episode, groups))
        self._note([rate for rate in rates if rate is not None])
        return groups

    def examples(self, groups: Groups, step: Step) -> list[Example]:
        if not step.success_steers:
            return grpo(groups)
        failure_rate = 1.0 if self._record.failure_rate is None else self._record.failure_rate
        step.learning_rate *= max(failure_rate, _FEWEST_FAILURES) ** _ANNEALING
        replayed = self._buffer.examples(self.replay, random.Random(step.seed))
        step.metrics["replayed"] = len(replayed)
        step.metrics["replayed_tasks"] = self._buffer.last_tasks
        recovered = recoveries(groups, step)
        step.metrics["recoveries"] = len(recovered)
        return grpo(groups) + replayed + recovered

    def state_dict(self) -> dict[str, Any]:
        return {"buffer": self._buffer.state(), "record": asdict(self._record)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._buffer.restore(state["buffer"])
        self._record = _Progress(**state["record"])

    def _budget(self, tasks: int, unsolved: int) -> int:
        """Each unsolved task's episodes. They grow as such tasks become few, and while nothing has ever succeeded."""
        widening = max(tasks / max(unsolved, 1), min(1 + self._record.barren_steps, _MOST_BARREN_WIDENING))
        return round(self.search * min(widening, _MOST_WIDENING))

    def _search(self, step: Step, unsolved: Groups, budget: int) -> list[Episode]:
        """Search among the likely values, and then freely. Each gets less of the budget as the other finds more."""
        record = self._record
        # A first success is mostly on a task that happens to be easy, so more tasks help more than a deeper search.
        further = _FURTHER_TASKS if record.barren_steps else 0
        own_budget = budget if further else _share(budget, record.found_likely, record.found_freely)
        likely = step.search(unsolved, own_budget, likely=True, further=further)
        record.found_likely = _MEMORY * record.found_likely + len(likely.found)
        solved = {episode.task_id for episode in likely.found}
        left = [group for group in unsolved if group[0].task_id not in solved]
        free = step.search(left, _share(budget, record.found_freely, record.found_likely))
        record.found_freely = _MEMORY * record.found_freely + len(free.found)
        step.metrics["searched"] = likely.episodes + free.episodes
        step.metrics["found"] = len(likely.found) + len(free.found)
        return likely.found + free.found

    def _note(self, rates: list[float]) -> None:
        record = self._record
        if not rates:
            return
        failure_rate = 1 - sum(rates) / len(rates)
        before = failure_rate if record.failure_rate is None else record.failure_rate
        record.failure_rate = _MEMORY * before + (1 - _MEMORY) * failure_rate
        is_barren = record.failure_rate == 1 and not self._buffer
        record.barren_steps = record.barren_steps + 1 if is_barren else 0


def _best_paid(group: list[Episode]) -> Episode:
    """The first of the successes with the highest reward. The likeliest would keep a habit that is only often lucky."""
    return max((episode for episode in group if episode.success), key=lambda episode: episode.reward or 0.0)


def _beats_failures(success: Episode, groups: Groups) -> bool:
    """A success that the reward ranks no higher than a failure, as for an unsafe call, is not to be imitated."""
    failures = [
        episode.reward
        for group in groups
        for episode in group
        if episode.task_id == success.task_id and not episode.success and episode.reward is not None
    ]
    return success.reward is not None and all(success.reward > reward for reward in failures)


def _success_rate(group: list[Episode]) -> float | None:
    """It is None if no episode could be scored."""
    known = [episode.success for episode in group if episode.success is not None]
    return sum(known) / len(known) if known else None


def _share(budget: int, own_finds: float, other_finds: float) -> int:
    """In whole rounds, since a round costs its passes through the model however few episodes it has."""
    episodes = budget * (own_finds + 1) / (own_finds + 2 * other_finds + 1)
    return min(round(episodes / _BUDGET_UNIT) * _BUDGET_UNIT, budget)
