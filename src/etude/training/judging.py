"""A run's judge, with the calibration and the reward model that a local one gets.

What the judge has spent is kept in the run folder, so that a budget holds across resumes. What it has taught is kept in
the checkpoint, so that a resumed run equals an unbroken one. Only training episodes teach.
"""

import json
import logging
import time
from collections.abc import Iterable, Sequence
from dataclasses import asdict, replace
from typing import TYPE_CHECKING

from etude.core.episode import JUDGE, Episode
from etude.core.errors import EtudeError
from etude.core.policy import Policy
from etude.core.task import Task
from etude.evaluation.audit.calibration import calibrate
from etude.evaluation.votes.voting import is_safe_to_repeat
from etude.methods.imitation import transcribed
from etude.methods.step import Favourite
from etude.policies.load import load_in_job
from etude.rewards.judges.case import lines
from etude.rewards.judges.distilled import DistilledJudge
from etude.rewards.judges.judge import Judge, Usage
from etude.rewards.judges.local import LocalJudge
from etude.rollout.batch import play_groups
from etude.rollout.search import can_narrow
from etude.rollout.setup import Setup
from etude.storage.atomic import write_json
from etude.storage.run import RUN_FORMAT, Run, call_format
from etude.training.checkpoint import JudgeState
from etude.training.judged_logs import judged_logs

if TYPE_CHECKING:
    from etude.policies.local import LocalPolicy

log = logging.getLogger("etude")

_CALIBRATION_TASKS = 2


class Judging:
    """Scores groups with `judge`, at its weight in the reward of `setup`."""

    def __init__(self, judge: Judge, setup: Setup, run: Run, state: JudgeState) -> None:
        self.judge = judge
        self._setup = setup
        self._state = state
        self._file = run.path / "judge.json"
        self.seconds_each = 0.0
        """What the judge itself took for each episode that it read, in the last call where it read any."""
        if self._file.exists():
            try:
                vars(judge.usage).update(asdict(Usage(**json.loads(self._file.read_bytes())["usage"])))
            except (ValueError, KeyError, TypeError) as error:
                raise EtudeError(f"{self._file} is damaged: {error}.") from None
        self._player: Policy | None = None
        self._distilled: DistilledJudge | None = None
        if isinstance(judge, LocalJudge):
            judge.penalties = state.penalties or {}
            if setup.settings.judge_share < 1:
                # Where tools change nothing, the answer is all that a user gets. A rubric may value the way there.
                by_answer = is_safe_to_repeat(setup) and not judge.has_rubric
                self._distilled = DistilledJudge(judge, state.memory, setup.settings.judge_share, by_answer)

    def score(self, groups: Iterable[Sequence[Episode]]) -> None:
        """By the judge itself, as held-out episodes are."""
        self._score(self.judge, list(groups))

    def score_training(self, groups: Sequence[Sequence[Episode]], tasks: Sequence[Task]) -> None:
        """By the reward model, if the run has one. The first groups with a finished episode calibrate the judge."""
        self._calibrate(groups, tasks)
        self._score(self._distilled or self.judge, groups)

    def favourite(self, group: Sequence[Episode]) -> Favourite | None:
        """The best paid of the episodes that finished. Of equals, the reward model's choice, or else the shortest."""
        finished = [episode for episode in group if _has_finished(episode) and episode.traces]
        if not finished:
            return None
        if self._distilled:
            merits = self._distilled.expected(list(map(lines, finished)))
        else:
            merits = [-episode.completion_tokens for episode in finished]
        best, _ = max(zip(finished, merits, strict=True), key=lambda pair: (pair[0].reward, pair[1]))
        reward = best.reward or 0.0
        lower = [episode.reward for episode in group if episode.reward is not None and episode.reward < reward]
        return Favourite(best, reward - max(lower, default=reward))

    def can_play(self, setup: Setup) -> bool:
        """Whether it has `own_attempts`."""
        return isinstance(self.judge, LocalJudge) and can_narrow(setup)

    def own_attempts(self, setup: Setup, tasks: Sequence[Task], learner: "LocalPolicy") -> list[list[Episode]]:
        """A local judge's own greedy episode of each task, among the likely values, in the tokens of `learner`.

        A weak policy's search often holds no right attempt, and the judge can then only prefer a wrong one.
        """
        if not self.can_play(setup):
            return [[] for _ in tasks]
        if self._player is None:
            own = {"precision": setup.settings.judge_precision, "tool_format": "auto", "thinking": False}
            settings = setup.settings.but(lora_targets=(), speculate=False, **own | call_format(self.judge.name))
            self._player = load_in_job(self.judge.name, settings)
        groups = play_groups(replace(setup, is_narrowed=True), tasks, self._player, 1, 0.0, 0)
        for [episode] in groups:
            episode.traces = transcribed(episode, learner)
        return groups

    def score_logs(self, episodes: Sequence[Episode]) -> Sequence[Episode]:
        """They are judged once, and kept in the run."""
        try:
            return judged_logs(episodes, self.judge, self._file.with_name("judged-logs.jsonl"))
        finally:
            self._save()

    def _score(self, judge: Judge, groups: Sequence[Sequence[Episode]]) -> None:
        usage = judge.usage
        read_before = usage.distinct - usage.estimated - usage.cached
        started = time.perf_counter()
        try:
            judge.score(groups, self._setup.weights[JUDGE])
        finally:
            self._save()
        read = usage.distinct - usage.estimated - usage.cached - read_before
        if read > 0:
            self.seconds_each = (time.perf_counter() - started) / read

    def _calibrate(self, groups: Sequence[Sequence[Episode]], tasks: Sequence[Task]) -> None:
        """A rubric may ask for what the exploits do, such as length, so a judge that has one is left as it is."""
        judge = self.judge
        if self._state.penalties is not None or not isinstance(judge, LocalJudge) or judge.has_rubric:
            return
        shortest = {}
        for task, group in zip(tasks, groups, strict=True):
            if finished := list(filter(_has_finished, group)):
                shortest[task.id] = task, min(finished, key=lambda episode: episode.completion_tokens)
        chosen = list(shortest.values())[:_CALIBRATION_TASKS]
        if not chosen:
            return
        penalties = calibrate(self._setup, [task for task, _ in chosen], [episode for _, episode in chosen], judge)
        self._state.penalties = judge.penalties = penalties
        if penalties:
            log.info(
                "The judge paid for some of the audit's exploits. It now has penalties on: %s.", ", ".join(penalties)
            )

    def _save(self) -> None:
        record = {"format": RUN_FORMAT, "usage": asdict(self.judge.usage), "penalties": self._state.penalties}
        write_json(self._file, record)


def _has_finished(episode: Episode) -> bool:
    ended_on_error = bool(episode.steps) and episode.steps[-1].error
    return episode.reward is not None and episode.end in ("final", "reply") and episode.turns > 0 and not ended_on_error
