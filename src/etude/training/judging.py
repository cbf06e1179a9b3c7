"""A run's judge. What it has spent is kept in the run folder, so that a budget holds across resumes."""

import json
import time
from collections.abc import Iterable, Sequence
from dataclasses import asdict

from etude.core.episode import Episode
from etude.core.errors import EtudeError
from etude.evaluation.score import score
from etude.rewards.judges.judge import Judge, Usage
from etude.storage.atomic import write_json
from etude.storage.episodes import read_episodes
from etude.storage.run import RUN_FORMAT, Run


class Judging:
    """Scores groups with `judge`, at its `weight` in the reward."""

    def __init__(self, judge: Judge, weight: float, run: Run) -> None:
        self.judge = judge
        self._weight = weight
        self._file = run.path / "judge.json"
        self.seconds_each = 0.0
        """Of the last call, for each episode."""
        if self._file.exists():
            try:
                vars(judge.usage).update(asdict(Usage(**json.loads(self._file.read_bytes())["usage"])))
            except (ValueError, KeyError, TypeError) as error:
                raise EtudeError(f"{self._file} is damaged: {error}.") from None

    def score(self, groups: Iterable[Sequence[Episode]]) -> None:
        groups = list(groups)
        started = time.perf_counter()
        try:
            self.judge.score(groups, self._weight)
        finally:
            self._save()
        self.seconds_each = (time.perf_counter() - started) / max(sum(map(len, groups)), 1)

    def score_logs(self, episodes: Sequence[Episode]) -> list[Episode]:
        """They are judged once, and kept in the run."""
        file = self._file.with_name("judged-logs.jsonl")
        try:
            return list(read_episodes(file)) if file.exists() else score(episodes, self.judge, out=file).episodes
        finally:
            self._save()

    def _save(self) -> None:
        write_json(self._file, {"format": RUN_FORMAT, "usage": asdict(self.judge.usage)})
