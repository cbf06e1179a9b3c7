"""A judge scores the episodes of a group against one another, with no gold answer.

Identical episodes get identical scores. A group that cannot be judged is unscored, never zero, and a judge that keeps
failing stops the job.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import NamedTuple

from etude.core.episode import JUDGE, Episode, Verdict
from etude.core.errors import EtudeError, describe
from etude.core.tools import as_text
from etude.rewards.judges.cache import digest
from etude.rewards.judges.case import Case, as_case

_MOST_FAILURES = 3
"""Groups in a row, counted over calls in which none was judged."""


class Rating(NamedTuple):
    score: float
    reason: str = ""


Ratings = Sequence[float | tuple[float, str]]


@dataclass
class Usage:
    """What a judge has done so far. `cost` is None without a price."""

    episodes: int = 0
    distinct: int = 0
    cached: int = 0
    """Distinct episodes whose verdict came from the cache."""
    failed_groups: int = 0
    requests: int = 0
    prompt_tokens: int = 0
    completion_tokens: int = 0
    saved_tokens: int = 0
    """The prompt tokens spared by not sending each episode whole. For an endpoint, it is scaled from characters."""
    cost: float | None = None
    dearest_request: float | None = None


class Judge:
    """Subclass this with `rate` for a judge of your own. `etude.load_judge` gives the built-in ones."""

    name: str = "judge"
    _failures = 0

    @property
    def usage(self) -> Usage:
        usage: Usage = vars(self).setdefault("_usage", Usage())
        return usage

    def rate(self, case: Case) -> Ratings:
        """For each of `case.attempts`, a score from 0 to 1, or a score and a reason."""
        raise NotImplementedError(f"{type(self).__name__} needs a `rate(self, case)` method")

    def score(self, groups: Iterable[Sequence[Episode]], weight: float = 1.0) -> None:
        """Give each episode its `verdict` and the component `judge`, and make its reward the weighted sum anew.

        An episode that broke, or that another component left unscored, stays unscored and isn't shown.
        """
        sound = [kept for group in groups if (kept := [episode for episode in group if _can_be_judged(episode)])]
        cases = [as_case(group) for group in sound]
        faults = []
        for group, (case, numbers), ratings in zip(sound, cases, self._rate_all(cases), strict=True):
            self.usage.episodes += len(group)
            self.usage.distinct += len(case.attempts)
            if isinstance(ratings, str):
                faults.append(ratings)
            key = digest(self.name, case.context, case.attempts)[:16]
            for episode, number in zip(group, numbers, strict=True):
                self._record(episode, key, ratings if isinstance(ratings, str) else ratings[number], weight)
        self.usage.failed_groups += len(faults)
        self._failures = self._failures + len(faults) if len(faults) == len(sound) else 0
        if faults and self._failures >= _MOST_FAILURES:
            raise EtudeError(f"The judge {self.name} failed on {self._failures} groups in a row. Last: {faults[-1]}")

    def _rate_all(self, cases: Sequence[tuple[Case, list[int]]]) -> list[list[Rating] | str]:
        """For each case and its episodes' attempts: the ratings, or why there are none."""
        results: list[list[Rating] | str] = []
        for case, _ in cases:
            try:
                results.append(checked(self.rate(case), len(case.attempts)))
            except EtudeError:
                raise
            except Exception as error:
                results.append(describe(error))
        return results

    def _record(self, episode: Episode, group: str, rating: Rating | str, weight: float) -> None:
        episode.components.pop(JUDGE, None)
        episode.weights[JUDGE], episode.verdict, episode.reward = weight, None, None
        if judge_failed(episode):
            episode.error = None
        if isinstance(rating, str):
            episode.error = as_text(f"{JUDGE}: {self.name} failed: {rating}")
        else:
            episode.verdict = Verdict(judge=self.name, group=group, score=rating.score, reason=as_text(rating.reason))
            episode.components[JUDGE] = rating.score
        if episode.verdict or not weight:
            episode.reward = math.fsum(episode.weights.get(n, 0) * value for n, value in episode.components.items())


def checked(ratings: Ratings, count: int) -> list[Rating]:
    """Nothing is padded, dropped or clamped. Raises `ValueError`."""
    found = [Rating(*rating) if isinstance(rating, tuple | list) else Rating(rating) for rating in ratings]
    if len(found) != count:
        raise ValueError(f"it gave {len(found)} scores for {count} episodes")
    for score, _ in found:
        if not (isinstance(score, Real) and 0 <= score <= 1):
            raise ValueError(f"the score {score!r:.40} is not a number from 0 to 1")
    return [Rating(float(score), str(reason)) for score, reason in found]


def judge_failed(episode: Episode) -> bool:
    """Whether its error is the judge's, and says nothing about the episode itself."""
    return (episode.error or "").startswith(f"{JUDGE}: ")


def _can_be_judged(episode: Episode) -> bool:
    failed_elsewhere = episode.reward is None and episode.error and not judge_failed(episode)
    return bool(episode.messages) and episode.end != "error" and not failed_elsewhere
