"""GRPO under a judge, with imitation of the attempt that the judge likes best among many. It never reads `success`.

It is `explore` for tasks without gold answers. The judge's favourite takes the place of a first success. But the best
of many wrong attempts is wrong too, and mostly leads the others by little. So only the clearer favourites are imitated.
"""

import random
from collections.abc import Mapping
from statistics import fmean, median
from typing import Annotated, Any, ClassVar

from pydantic import Field

from etude.core.episode import Episode
from etude.learning.examples import Example
from etude.methods.explore import Explore
from etude.methods.grpo import grpo
from etude.methods.method import Method
from etude.methods.replay import ReplayBuffer
from etude.methods.step import Favourite, Groups, Step

_RARE = 0.5  # the highest share of a group's episodes at which the best is imitated
_MEMORY = 0.85  # of the running share of misses, from one step to the next
_FEWEST_MISSES = 0.05
_ANNEALING = 0.7
_REMEMBERED_LEADS = 48


class BestOf(Method):
    """The default method under a judge, where an environment has `likely_values`.

    The learning rate falls with the share of episodes that miss the best reward, so that the policy settles.
    """

    base_defaults: ClassVar[Mapping[str, Any]] = Explore.base_defaults
    averages_weights = True

    search: Annotated[int, Field(ge=0)] | None = None
    """Further episodes of each task, which the judge compares with its group: 16, or 0 where it plays one itself."""
    replay: Annotated[int, Field(ge=0)] = 8
    """Earlier favourites that are trained on again in each step."""

    def __init__(self) -> None:
        self._buffer = ReplayBuffer()
        self._miss_rate = 1.0
        self._leads: list[float] = []

    def collect(self, step: Step) -> Groups:
        with step.keeping_tree():
            groups = step.roll_out()
            favourites = step.favourites(groups, self.search)
        shares = [
            (best, _share_as_good(group, best.episode)) for group, best in zip(groups, favourites, strict=True) if best
        ]
        rare = [best for best, share in shares if share <= _RARE]
        # What the judge wrote itself is no best of many, so it needs no clear lead.
        clear = [best.episode for best in rare if best.episode.policy != step.policy.name]
        clear += self._clear([best for best in rare if best.episode.policy == step.policy.name])
        self._buffer.add(clear)
        if shares:
            self._miss_rate = _MEMORY * self._miss_rate + (1 - _MEMORY) * (1 - fmean(share for _, share in shares))
        step.metrics["found"] = len(clear)
        return groups

    def examples(self, groups: Groups, step: Step) -> list[Example]:
        step.learning_rate *= max(self._miss_rate, _FEWEST_MISSES) ** _ANNEALING
        replayed = self._buffer.examples(self.replay, random.Random(step.seed))
        step.metrics["replayed"] = len(replayed)
        return grpo(groups) + replayed

    def state_dict(self) -> dict[str, Any]:
        return {"buffer": self._buffer.state(), "miss_rate": self._miss_rate, "leads": self._leads}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._buffer.restore(state["buffer"])
        self._miss_rate = state["miss_rate"]
        self._leads = state["leads"]

    def _clear(self, rare: list[Favourite]) -> list[Episode]:
        """Those whose lead is in the upper half of the latest. A judge's scores have no fixed scale."""
        self._leads = [*self._leads, *(best.lead for best in rare)][-_REMEMBERED_LEADS:]
        return [best.episode for best in rare if best.lead > 0 and best.lead >= median(self._leads)]


def _share_as_good(group: list[Episode], best: Episode) -> float:
    return fmean(episode.reward is not None and episode.reward >= (best.reward or 0.0) for episode in group)
