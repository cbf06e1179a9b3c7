"""Chooses the checkpoint that a run hands over. It sees validation tasks alone."""

import math
from collections.abc import Callable
from pathlib import Path

from torch import Tensor

from etude.core.episode import Episode
from etude.core.setup import Setup
from etude.evaluation.progress import console
from etude.evaluation.statistics import mean, success_rate
from etude.storage.episodes import read_episodes, write_episodes
from etude.training.checkpoint import Best, Checkpoint
from etude.training.judging import Judging
from etude.training.watch import Snapshot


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

    def compete(self) -> dict[str, float | None]:
        """Validate, and keep the current weights as the best if none before did better."""
        episodes, score, wins = self._validate()
        write_episodes(self._file(self._state.steps), episodes)
        if wins:
            self._state.best, self._checkpoint.best = Best(step=self._state.steps, score=score), self._snapshot()
        return {"success": success_rate(episodes), "reward": mean(episode.reward for episode in episodes)}

    def best(self) -> tuple[int, dict[str, Tensor]]:
        """The step and weights to hand over.

        The last step competes even off the schedule. That isn't saved, so that a run which is later given more steps
        equals one that never stopped.
        """
        state = self._state
        best, off_schedule = state.best, state.steps % self._setup.settings.validate_every
        if state.stopped and (best is None or best.step > state.healthy_step):
            return state.healthy_step, self._checkpoint.healthy
        if best is None or (off_schedule and not state.stopped and self._validate()[2]):
            return state.steps, self._snapshot()
        return best.step, self._checkpoint.best

    def _validate(self) -> tuple[list[Episode], float, bool]:
        """The current weights' episodes, the figure that checkpoints are chosen by, and whether none did better."""
        episodes, best = self._play(), self._state.best
        to_beat, success = best.score if best else -math.inf, success_rate(episodes)
        by_success = self._setup.success_steers and success is not None  # an agent's function may return no success
        if self._judging:
            rivals = list(read_episodes(self._file(best.step))) if best else []
            self._judging.score(zip(*filter(None, (episodes, rivals)), strict=True))
            if rivals and not by_success:
                to_beat = mean(episode.reward for episode in rivals) or 0.0
        reward = mean(episode.reward for episode in episodes)
        shown = ("" if success is None else f"success {success:.0%}  ") + f"reward {reward or 0:.2f}"
        console.print(f"Validation at RL step {self._state.steps}: {shown}")
        score = (success if by_success else reward) or 0.0
        return episodes, score, score >= to_beat and (by_success or reward is not None)

    def _file(self, step: int) -> Path:
        return self._folder / f"validation-{step:06d}.jsonl"
