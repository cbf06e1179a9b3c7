"""Chooses the checkpoint that a run hands over. It sees validation tasks alone."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import Tensor

from etude.core.episode import Episode
from etude.evaluation.progress import console
from etude.evaluation.statistics import mean, success_rate
from etude.rollout.setup import Setup
from etude.storage.episodes import read_episodes, write_episodes
from etude.training.callbacks.audit import Snapshot
from etude.training.checkpoint import Best, Checkpoint
from etude.training.judging import Judging

Figures = dict[str, float | None]


@dataclass(frozen=True)
class Kept:
    """The weights to hand over, and the RL step that they are from."""

    step: int
    weights: dict[str, Tensor]
    is_start: bool = False
    closing_validation: Figures | None = None
    """Of the last step, if it lay off the schedule of validations."""


class Selection:
    """`play` gives the validation episodes of the current weights, which are kept in `folder`."""

    def __init__(
        self,
        setup: Setup,
        folder: Path,
        checkpoint: Checkpoint,
        snapshot: Snapshot,
        play: Callable[[], list[Episode]],
        judging: Judging | None,
    ) -> None:
        self._setup, self._folder, self._checkpoint, self._state = setup, folder, checkpoint, checkpoint.state
        self._snapshot, self._play, self._judging = snapshot, play, judging

    def enter_start(self) -> None:
        """Validate the model that the run starts from, so that training never hands back a worse one."""
        self._state.start_validation = self.compete(is_start=True)

    def compete(self, is_start: bool = False) -> Figures:
        """Validate, and keep the current weights as the best if none before did better."""
        episodes, score, wins = self._validate("the start" if is_start else f"RL step {self._state.steps}")
        entry = Best(step=self._state.steps, score=score, is_start=is_start)
        write_episodes(self._file(entry), episodes)
        if wins:
            self._state.best, self._checkpoint.best = entry, self._snapshot()
        return _figures(episodes)

    def best(self) -> Kept:
        """The last step competes even off the schedule. That isn't saved, so that a run which is later given more
        steps equals one that never stopped.
        """
        state, settings, best = self._state, self._setup.settings, self._state.best
        if state.stopped and (best is None or best.step > state.healthy_step):
            return Kept(state.healthy_step, self._checkpoint.healthy)
        if best is None:
            return Kept(state.steps, self._snapshot())
        in_warm_start = 0 < state.warm_start_steps < settings.warm_start_steps
        closing = None
        if (in_warm_start or state.steps % settings.validate_every) and not state.stopped:
            episodes, _, wins = self._validate(f"RL step {state.steps}")
            closing = _figures(episodes)
            if wins:
                return Kept(state.steps, self._snapshot(), closing_validation=closing)
        return Kept(best.step, self._checkpoint.best, best.is_start, closing)

    def summary(self, kept: Kept) -> dict[str, Any]:
        """The entries of `summary.json` that tell how the checkpoint was chosen."""
        return {
            "kept_step": kept.step,
            "kept_start": kept.is_start,
            "start_validation": self._state.start_validation,
            "closing_validation": kept.closing_validation,
        }

    def verdict(self, kept: Kept, diagnosis: str | None) -> str | None:
        """The run's diagnosis, which says so first if training made the model worse."""
        if not (kept.is_start and self._state.warm_start_steps + self._state.steps):
            return diagnosis
        worse = (
            "Every checkpoint did worse in validation than the starting model, so the run hands that back unchanged."
        )
        return f"{worse} {diagnosis or 'Lower the learning rate, and check that the reward pays for success.'}"

    def _validate(self, label: str) -> tuple[list[Episode], float, bool]:
        """The current weights' episodes, the figure that checkpoints are chosen by, and whether none did better."""
        episodes, best = self._play(), self._state.best
        to_beat, success = best.score if best else -math.inf, success_rate(episodes)
        by_success = self._setup.success_steers and success is not None  # an agent's function may return no success
        if self._judging:
            rivals = list(read_episodes(self._file(best))) if best else []
            self._judging.score(zip(*filter(None, (episodes, rivals)), strict=True))
            if rivals and not by_success:
                to_beat = mean(episode.reward for episode in rivals) or 0.0
        reward = mean(episode.reward for episode in episodes)
        shown = ("" if success is None else f"success {success:.0%}  ") + f"reward {reward or 0:.2f}"
        console.print(f"Validation at {label}: {shown}")
        score = (success if by_success else reward) or 0.0
        return episodes, score, score >= to_beat and (by_success or reward is not None)

    def _file(self, entry: Best) -> Path:
        return self._folder / ("validation-0-start.jsonl" if entry.is_start else f"validation-{entry.step:06d}.jsonl")


def _figures(episodes: list[Episode]) -> Figures:
    return {"success": success_rate(episodes), "reward": mean(episode.reward for episode in episodes)}
