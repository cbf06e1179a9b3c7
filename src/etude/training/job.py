"""What the parts of one training run share: its inputs, its policy and learner, its state and its clock."""

import time
from collections.abc import Iterable, Sequence
from pathlib import Path

from torch import Tensor

from etude.core.episode import JUDGE, Episode
from etude.core.settings.parts import LEARNER
from etude.core.task import Task
from etude.evaluation.playing import awaited_once, play_voted
from etude.evaluation.splits.splits import Splits
from etude.learning.gradients import Gradients
from etude.learning.learner import Learner
from etude.policies.local import LocalPolicy
from etude.rewards.judges.judge import Judge
from etude.rollout.backends.sampling import Sampling
from etude.rollout.setup import Setup
from etude.storage.episodes import write_episodes
from etude.storage.run import Run
from etude.training.checkpoint import Checkpoint
from etude.training.judging import Judging


class Job:
    """Making one restores the run's last checkpoint. `started` is when this process began, on the monotonic clock."""

    def __init__(
        self,
        setup: Setup,
        splits: Splits,
        run: Run,
        policy: LocalPolicy,
        gradients: Gradients,
        judge: Judge | None,
        started: float,
    ) -> None:
        self.setup = setup
        self.settings = setup.settings
        self.splits = splits
        self.run = run
        self.policy = policy
        self.adapter = policy.engine.adapter
        self.sampling = Sampling(setup, policy, run.path / "sampler")
        self.checkpoint = Checkpoint.load(run.path)
        self.state = self.checkpoint.state
        self.judging = Judging(judge, setup, run, self.state.judge) if judge else None
        self.recent_seconds: dict[str, float] = {}
        """How long each kind of work took lately. Their sum is what one more step and the run's close would take."""
        self._gradients = gradients
        self._started = started - self.state.seconds
        optimizer = self.settings.optimizer if self.state.rl_started else self.settings.warm_start_optimizer
        self.learner = self._new_learner(optimizer)
        if self.checkpoint.learner:
            self.learner.restore(self.checkpoint.learner)

    @property
    def seconds(self) -> float:
        """The run's time so far, over all its resumes."""
        return time.monotonic() - self._started

    @property
    def seconds_left(self) -> float | None:
        """Of the setting `minutes`, less the time that one more step and the closing evaluation would take."""
        if self.settings.minutes is None:
            return None
        return self.settings.minutes * 60 - self.seconds - sum(self.recent_seconds.values())

    def candidate(self) -> dict[str, Tensor]:
        """The weights that stand for the present step in validation and tests: their average, if one is kept."""
        return {name: weight.clone() for name, weight in self.checkpoint.average.items()} or self.adapter.snapshot()

    def begin_rl(self) -> None:
        """RL gets an optimizer with fresh moments, and the present weights as its KL reference."""
        self.learner = self._new_learner(self.settings.optimizer)
        self.state.rl_started = True

    def play_held_out(self, tasks: Sequence[Task], kind: str, label: str, *, voted: bool = False) -> list[Episode]:
        """One episode of each task under the present weights, which each episode names by their digest.

        If it is `voted`, each is the winner of a vote. Those are played in this process, also where there are workers.
        """
        started = time.perf_counter()
        if voted:
            episodes = play_voted(self.setup, tasks, self.sampling.sampler(), label)
            self.policy.engine.clear_activations()
        else:
            batch = self.sampling.start(self.setup, tasks, 1, self.settings.eval_temperature, self.settings.seed)
            episodes = awaited_once(batch, tasks, label)
        digest = self.adapter.sha256()
        for episode in episodes:
            episode.adapter_sha256 = digest
        self.recent_seconds[kind] = time.perf_counter() - started
        return episodes

    def store_episodes(self, file: Path, episodes: Iterable[Episode]) -> None:
        """Where a judge is the reward, an episode that it hasn't seen is stored with no reward."""
        if self.setup.weights.get(JUDGE):
            episodes = (e if e.verdict else e.model_copy(update={"reward": None}) for e in episodes)
        write_episodes(file, episodes)

    def _new_learner(self, optimizer: str) -> Learner:
        sampler_differs = bool(self.settings.steps_ahead or self.settings.vllm)
        own = LEARNER.pick(self.settings) | {"optimizer": optimizer}
        return Learner(self.policy, gradients=self._gradients, sampler_differs=sampler_differs, **own)
