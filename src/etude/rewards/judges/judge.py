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
    """A score from 0 to 1 for one attempt, and the judge's reason for it."""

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
    estimated: int = 0
    """Distinct episodes that a run scored without the judge: by its reward model, or by an equal answer."""
    failed_groups: int = 0
    requests: int = 0
    prompt_tokens: int = 0
    completion_tokens: int = 0
    saved_tokens: int = 0
    """The prompt tokens spared by not sending each episode whole. For an endpoint, it is scaled from characters."""
    cost: float | None = None
    dearest_request: float | None = None
    """The cost of the most expensive request, from which the next one's is estimated."""


class Judge:
    """Scores the episodes of a group against one another, with no gold answer.

    `etude.load_judge` gives the built-in judges. For one of your own, subclass this and write `rate`. Set `name` to
    what reports and stored verdicts should call it.
    """

    name: str = "judge"
    _failures = 0

    @property
    def usage(self) -> Usage:
        """The episodes, requests, tokens and cost of all that this judge has scored so far."""
        # It is made on first use, since a subclass need not call `__init__`.
        usage: Usage = vars(self).setdefault("_usage", Usage())
        return usage

    def rate(self, case: Case) -> Ratings:
        """Return a score from 0 to 1, or a score and a reason, for each of `case.attempts`, in their order.

        `case.context` is how all the attempts begin, and `case.tools` holds the tools' schemas. The context and each
        attempt are tuples of `(role, text)`. An exception leaves the group unscored, and an `EtudeError` stops the job.
        """
        raise NotImplementedError(f"{type(self).__name__} needs a `rate(self, case)` method")

    def score(self, groups: Iterable[Sequence[Episode]], weight: float = 1.0) -> None:
        """Score each group's episodes in place.

        Each gets its `verdict` and the component `judge`, whose weight is `weight`, and its reward becomes the weighted
        sum of its components. An episode that broke, or that another component left unscored, stays unscored and isn't
        shown to the judge. Raises `EtudeError` once three groups in a row have failed.
        """
        kept = [list(filter(_can_be_judged, group)) for group in groups]
        sound = [group for group in kept if group]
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
        if len(faults) == len(sound):
            self._failures += len(faults)
        else:
            self._failures = 0
        if faults and self._failures >= _MOST_FAILURES:
            raise EtudeError(f"The judge {self.name} failed on {self._failures} groups in a row. Last: {faults[-1]}")

    def _rate_all(self, cases: Sequence[tuple[Case, list[int]]]) -> list[list[Rating] | str]:
        """Return each case's ratings, or why there are none. A case comes with the attempt of each of its episodes."""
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
        episode.weights[JUDGE] = weight
        episode.verdict = None
        episode.reward = None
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
    """Return `count` ratings from 0 to 1, or raise `ValueError`. Nothing is padded, dropped or clamped."""
    found = [Rating(*rating) if isinstance(rating, tuple | list) else Rating(rating) for rating in ratings]
    if len(found) != count:
        raise ValueError(f"it gave {len(found)} scores for {count} episodes")
    for score, _ in found:
        if not (isinstance(score, Real) and 0 <= score <= 1):
            raise ValueError(f"the score {score!r:.40} is not a number from 0 to 1")
    return [Rating(float(score), str(reason)) for score, reason in found]


def judge_failed(episode: Episode) -> bool:
    """Whether the episode's error is the judge's, and so says nothing about the episode itself."""
    return (episode.error or "").startswith(f"{JUDGE}: ")


def _can_be_judged(episode: Episode) -> bool:
    failed_elsewhere = episode.reward is None and episode.error and not judge_failed(episode)
    return bool(episode.messages) and episode.end != "error" and not failed_elsewhere
