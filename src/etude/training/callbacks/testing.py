"""Tests the base model, the warm start and the final adapter on the held-out tasks.

Test episodes are only ever reported. Nothing in training reads their results.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from etude.core.episode import Episode
from etude.core.errors import EtudeError
from etude.evaluation.votes.abstention import hold_to
from etude.evaluation.votes.threshold import Threshold, required_agreement
from etude.storage.episodes import read_episodes, write_episodes
from etude.training.callbacks.callback import Callback
from etude.training.checkpoint import WARM_START
from etude.training.job import Job
from etude.training.phases import Phase


class StageTests(Callback):
    """`episodes` has those of each stage that has been tested."""

    def __init__(self, job: Job) -> None:
        self.episodes: dict[str, list[Episode]] = {}
        self._job = job

    def test_base(self) -> None:
        state = self._job.state
        if self._job.settings.test_base:
            self._test_once("base", has_passed=state.warm_start_steps + state.steps > 0)

    @contextmanager
    def during(self, phase: Phase) -> Iterator[None]:
        yield
        if phase.name == WARM_START and phase.done == phase.total:
            self._test_once(WARM_START, has_passed=self._job.state.steps > 0)

    def test_final(self, threshold: Threshold | None) -> None:
        """Under the present weights and their threshold. If an earlier stage had the same, its episodes serve again."""
        digest = self._job.adapter.sha256()
        for episodes in self.episodes.values():
            if episodes and episodes[0].adapter_sha256 == digest:
                self._keep("final", [episode.model_copy(deep=True) for episode in episodes], threshold)
                return
        self._keep("final", self._play("final"), threshold)

    def judge_together(self) -> None:
        """A judge's scores compare only within a group, so each task's episodes of all the stages form one."""
        if self._job.judging:
            self._job.judging.score(zip(*self.episodes.values(), strict=True))
            for stage, episodes in self.episodes.items():
                write_episodes(self._file(stage), episodes)

    def _test_once(self, stage: str, has_passed: bool) -> None:
        file = self._file(stage)
        if file.exists():
            self.episodes[stage] = list(read_episodes(file))
        elif has_passed:
            raise EtudeError(f"{file} is missing, and the run has moved past that stage. Restore it, or start anew.")
        else:
            self._keep(stage, self._play(stage))

    def _play(self, stage: str) -> list[Episode]:
        job = self._job
        return job.play_held_out(job.splits.test, "test", f"Testing ({stage})", voted=job.settings.votes > 1)

    def _keep(self, stage: str, episodes: list[Episode], threshold: Threshold | None = None) -> None:
        hold_to(episodes, required_agreement(self._job.settings, threshold))
        if stage != "base":
            for episode in episodes:
                episode.policy = f"{self._job.run.path} ({stage})"
        self._job.store_episodes(self._file(stage), episodes)
        self.episodes[stage] = episodes

    def _file(self, stage: str) -> Path:
        return self._job.run.path / "eval" / f"{stage}.jsonl"
