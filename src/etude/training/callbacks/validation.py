"""Chooses the checkpoint that a run hands over. It sees validation tasks alone."""

import math
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

from torch import Tensor

from etude.core.episode import Episode
from etude.evaluation.progress import console
from etude.evaluation.splits.splits import sample
from etude.evaluation.statistics import mean, success_rate
from etude.learning.learner import Update
from etude.methods.step import Groups, Step
from etude.storage.episodes import read_episodes, write_episodes
from etude.training.callbacks.callback import Callback
from etude.training.checkpoint import RL, Best
from etude.training.job import Job

Figures = dict[str, float | None]

_FIRST_LOOK = 12


@dataclass(frozen=True)
class Kept:
    """The weights to hand over, and the RL step that they are from."""

    step: int
    weights: dict[str, Tensor]
    is_start: bool = False
    closing_validation: Figures | None = None
    """Of the last step, if it lay off the schedule of validations."""


@dataclass(frozen=True)
class _Trial:
    """One validation. `score` is the figure that checkpoints are chosen by."""

    episodes: list[Episode]
    score: float
    is_best: bool

    @property
    def figures(self) -> Figures:
        return {"success": success_rate(self.episodes), "reward": mean(episode.reward for episode in self.episodes)}


class Validation(Callback):
    """Validates the start, the end of the warm start, and every `validate_every` RL steps. The later wins a tie."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._state = job.state

    def validate_start(self) -> None:
        """The starting model competes too, so that training never hands back a worse one."""
        job = self._job
        state = self._state
        is_new = not (state.warm_start_steps or state.steps or state.best)
        will_train = job.settings.warm_start_steps or job.settings.steps
        if is_new and will_train and job.splits.validation:
            state.start_validation = self._compete(is_start=True)

    def after_step(self, step: Step, groups: Groups, update: Update) -> None:
        every = step.settings.validate_every if step.phase == RL else step.total
        if step.number % every == 0 and self._job.splits.validation:
            step.metrics["validation"] = self._compete(is_start=False)

    def best(self) -> Kept:
        """The last step competes even off the schedule.

        That result isn't saved, so that a run which is later given more steps equals one that never stopped.
        """
        job = self._job
        state = self._state
        best = state.best
        if state.stopped and (best is None or best.step > state.healthy_step):
            return Kept(state.healthy_step, job.checkpoint.healthy)
        if best is None:
            return Kept(state.steps, job.candidate())
        is_in_warm_start = 0 < state.warm_start_steps < job.settings.warm_start_steps
        is_off_schedule = is_in_warm_start or state.steps % job.settings.validate_every != 0
        if state.stopped or not is_off_schedule:
            return Kept(best.step, job.checkpoint.best, best.is_start)
        trial = self._validate(f"RL step {state.steps}")
        if trial.is_best:
            return Kept(state.steps, job.candidate(), closing_validation=trial.figures)
        return Kept(best.step, job.checkpoint.best, best.is_start, trial.figures)

    def _compete(self, is_start: bool) -> Figures:
        """Validate, and keep the present weights as the best if none before did better."""
        trial = self._validate("the start" if is_start else f"RL step {self._state.steps}", is_start)
        entry = Best(step=self._state.steps, score=trial.score, is_start=is_start)
        write_episodes(self._file(entry), trial.episodes)
        if trial.is_best:
            self._state.best = entry
            self._job.checkpoint.best = self._job.candidate()
        return trial.figures

    def _validate(self, label: str, is_start: bool = False) -> _Trial:
        job = self._job
        best = self._state.best
        with job.adapter.swapped(job.checkpoint.average) if job.checkpoint.average else nullcontext():
            episodes = self._hopeless_start() if is_start else None
            episodes = episodes or job.play_held_out(job.splits.validation, "validation", "Validating")
        success = success_rate(episodes)
        by_success = job.setup.success_steers and success is not None  # an agent's function may return no success
        to_beat = best.score if best else -math.inf
        if job.judging and best:  # a judge's scores compare only within a group
            rivals = list(read_episodes(self._file(best)))
            job.judging.score(zip(episodes, rivals, strict=True))
            if not by_success:
                to_beat = mean(episode.reward for episode in rivals) or 0.0
        elif job.judging:
            job.judging.score([episode] for episode in episodes)
        reward = mean(episode.reward for episode in episodes)
        shown_success = "" if success is None else f"success {success:.0%}  "
        console.print(f"Validation at {label}: {shown_success}reward {reward or 0:.2f}")
        score = (success if by_success else reward) or 0.0
        return _Trial(episodes, score, is_best=score >= to_beat and (by_success or reward is not None))

    def _hopeless_start(self) -> list[Episode] | None:
        """The episodes of a first few tasks, if all fail. Such a model is slow too, since it uses up its turns.

        It is asked only where a warm start follows, and the settings spend no time on testing the starting model.
        """
        job = self._job
        is_large = len(job.splits.validation) > 2 * _FIRST_LOOK
        if job.settings.test_base or not job.settings.warm_start_steps or job.judging or not is_large:
            return None
        episodes = job.play_held_out(sample(job.splits.validation, _FIRST_LOOK), "validation", "Validating")
        return episodes if job.setup.success_steers and success_rate(episodes) == 0 else None

    def _file(self, entry: Best) -> Path:
        name = "validation-0-start.jsonl" if entry.is_start else f"validation-{entry.step:06d}.jsonl"
        return self._job.run.path / "eval" / name
