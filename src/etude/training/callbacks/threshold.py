"""Sets the agreement below which the trained agent says that it doesn't know. It sees validation tasks alone."""

import logging
import math
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from etude.evaluation.splits.splits import sample
from etude.evaluation.votes.calibration import measure_threshold
from etude.evaluation.votes.threshold import ASKING_VOTES, FEWEST_TASKS, Threshold, read_threshold, write_threshold
from etude.evaluation.votes.voting import is_safe_to_repeat
from etude.training.callbacks.callback import Callback
from etude.training.job import Job
from etude.training.phases import Phase

log = logging.getLogger("etude")

_MOST_TASKS = 200
_SHARE_OF_MINUTES = 0.06


class ThresholdSetting(Callback):
    """It keeps a share of the run's minutes free for its votes, which come after the last step."""

    def __init__(self, job: Job) -> None:
        self._job = job
        settings = job.settings
        self._votes = max(settings.votes, ASKING_VOTES)  # `ask` will play as many
        labelled = [task for task in job.splits.validation if job.setup.is_labelled(task)]
        self._tasks = sample(labelled, _MOST_TASKS)
        self._seconds = None if settings.minutes is None else settings.minutes * 60 * _SHARE_OF_MINUTES
        has_success = job.setup.has("success") or bool(job.setup.env.categories)
        self._is_wanted = (
            is_safe_to_repeat(job.setup)
            and has_success
            and settings.min_agreement is None
            and len(self._tasks) >= FEWEST_TASKS
            and job.sampling.can_sample_here
        )

    @contextmanager
    def during(self, phase: Phase) -> Iterator[None]:
        recent = self._job.recent_seconds
        if self._is_wanted and self._seconds is not None:
            without_sharing = self._votes * recent.get("validation", math.inf)
            recent["threshold"] = min(self._seconds, without_sharing)
        yield

    def settle(self) -> Threshold | None:
        """That of the present weights. One that the run holds for them stays, since the user may have set it."""
        job = self._job
        digest = job.adapter.sha256()
        threshold = read_threshold(job.run.path, digest)
        if threshold or not self._is_wanted:
            return threshold
        threshold = self._measure(digest)
        if threshold:
            write_threshold(job.run, threshold)
        else:
            again = shlex.join(["etude", "calibrate", str(job.run.path)])
            log.info("Too few validation tasks could be voted on in time to set a threshold. `%s` sets it.", again)
        return threshold

    def _measure(self, digest: str) -> Threshold | None:
        job = self._job
        greedy_seconds = job.recent_seconds.get("validation", 0.0) / len(job.splits.validation)
        if self._seconds is not None and self._seconds < FEWEST_TASKS * greedy_seconds:  # a vote takes longer still
            return None
        setup = replace(job.setup, settings=job.settings.but(votes=self._votes))
        generated = "validation" in job.run.manifest["generated"]
        policy = job.sampling.sampler()
        return measure_threshold(setup, self._tasks, policy, digest, generated=generated, seconds=self._seconds)
