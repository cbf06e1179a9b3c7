"""A reward model that is distilled from a judge while a run trains, and that knows where it is unsure.

It is a Gaussian process on the words of an attempt and of its request. So it learns from a few dozen verdicts, needs no
download and no training steps, and is a function of its verdicts alone, which makes it exact to resume.

The axes are V for verdicts, A for attempts and F for features.
"""

import re
import zlib
from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from etude.rewards.judges.case import Lines, is_failure, shortened, split

Array = NDArray[np.float64]

_REQUEST_CHARS = 500
_ATTEMPT_CHARS = 1000
_BUCKETS = 4096
_WORD = re.compile(r"\w+|[<>*+/=-]")
# The variance of each part of a score, beside that of one word of an attempt, which is 1.
_BY_REQUEST = 16.0
_BY_COVERAGE = 4.0
_BY_TASK = 400.0
_NOISE = 4.0


class Text(NamedTuple):
    """What the model reads of an episode."""

    request: str
    attempt: str

    @classmethod
    def of(cls, episode: Lines) -> "Text":
        """Of a tool's result it reads only whether that is an error."""
        given, attempt = split(episode)
        request = shortened(tuple(line for line in given if line.role == "user"), _REQUEST_CHARS)
        own = shortened(tuple(line for line in attempt if line.role != "result"), _ATTEMPT_CHARS)
        failures = ["failed_call" for line in attempt if is_failure(line)]
        return cls("\n".join(line.text for line in request), "\n".join([*(line.text for line in own), *failures]))


class Example(BaseModel):
    """One verdict of the judge, as a checkpoint stores it."""

    text: Text
    score: float


class Estimate(NamedTuple):
    """What the judge's scores of some attempts may be: a normal distribution."""

    mean_A: Array
    covariance_AA: Array

    def chances_of_best(self, draws: int = 512) -> Array:
        """For each attempt, the chance that the judge would put it first. The draws are the same in every call."""
        values_A, vectors_AA = np.linalg.eigh(self.covariance_AA)
        root_AA = vectors_AA * np.sqrt(values_A.clip(min=0)) @ vectors_AA.T
        count = len(self.mean_A)
        scores = self.mean_A + np.random.default_rng(0).standard_normal((draws, count)) @ root_AA
        return np.bincount(scores.argmax(1), minlength=count) / draws


class Regression:
    """The posterior after `examples`, of which there must be at least one."""

    def __init__(self, examples: Sequence[Example]) -> None:
        texts = [example.text for example in examples]
        requests = {text.request for text in texts}
        holding_F = np.sum([_indicators(_words(request)) for request in requests], 0)
        # A word says nothing about which requests are alike if most have it, or if only one does.
        self._rarity_F = np.where(holding_F > 1, np.log((len(requests) + 1) / (holding_F + 0.5)), 0)
        self._known = self._features(texts)
        scores_V = np.array([example.score for example in examples])
        self._mean = float(scores_V.mean())
        self._inverse_VV = np.linalg.inv(_kernel(self._known, self._known) + _NOISE * np.eye(len(texts)))
        self._weights_V = self._inverse_VV @ (scores_V - self._mean)
        self._scale = float((scores_V - self._mean) @ self._weights_V) / len(texts)
        """What turns the kernel into a variance of scores, by maximum likelihood."""

    def estimate(self, texts: Sequence[Text]) -> Estimate:
        """The estimate for some attempts, of one request or of several."""
        asked = self._features(texts)
        cross_AV = _kernel(asked, self._known)
        covariance_AA = _kernel(asked, asked) - cross_AV @ self._inverse_VV @ cross_AV.T
        return Estimate(self._mean + cross_AV @ self._weights_V, self._scale * covariance_AA)

    def _features(self, texts: Sequence[Text]) -> "_Features":
        attempts = []
        requests = []
        coverage = []
        for text in texts:
            said = _words(text.attempt)
            asked = _words(text.request)
            attempts.append(_indicators([*said, *map(" ".join, pairwise(said))]))
            weighted_F = _indicators(asked) * self._rarity_F
            requests.append(weighted_F / max(float(np.linalg.norm(weighted_F)), 1e-9))
            coverage.append([len(set(said) & set(asked)), len(said) / 4])
        tasks = np.array([zlib.crc32(text.request.encode()) for text in texts])
        return _Features(np.array(attempts), np.array(requests), np.array(coverage), tasks)


class _Features(NamedTuple):
    attempts_AF: Array
    requests_AF: Array
    coverage_AF: Array
    """How many of the request's words an attempt uses, and its length."""
    tasks_A: NDArray[np.int64]


def _kernel(left: _Features, right: _Features) -> Array:
    """A word has one worth everywhere, and another among like requests, as MIN has where "lowest" is asked for."""
    shared_words = left.attempts_AF @ right.attempts_AF.T
    likeness = left.requests_AF @ right.requests_AF.T
    coverage = left.coverage_AF @ right.coverage_AF.T
    same_task = left.tasks_A[:, None] == right.tasks_A
    return np.asarray(shared_words * (1 + _BY_REQUEST * likeness) + _BY_COVERAGE * coverage + _BY_TASK * same_task)


@lru_cache(4096)
def _words(text: str) -> tuple[str, ...]:
    return tuple(_WORD.findall(text.casefold()))


def _indicators(words: Sequence[str]) -> Array:
    present_F = np.zeros(_BUCKETS)
    present_F[[zlib.crc32(word.encode()) % _BUCKETS for word in words]] = 1
    return present_F
