"""Has a judge score the logs that a run learns from, a part at a time."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from etude.core.episode import Episode
from etude.evaluation.score import score
from etude.methods.logged_episodes import LoggedEpisodes
from etude.rewards.judges.judge import Judge
from etude.storage.episodes import read_episodes, write_episodes

_EPISODES_AT_ONCE = 1024


def judged_logs(episodes: Sequence[Episode], judge: Judge, file: Path) -> LoggedEpisodes:
    """The episodes with the judge's scores. They are kept in `file`, and if that exists, none is judged again."""
    if not file.exists():
        logs = LoggedEpisodes.of(episodes)
        parts = (score([logs[place] for place in part], judge).episodes for part in _parts(logs))
        write_episodes(file, (episode for part in parts for episode in part))
    return LoggedEpisodes.kept(read_episodes(file), file.parent)


def _parts(logs: LoggedEpisodes) -> Iterator[list[int]]:
    """A task's episodes stay in one part, unless they would fill more than one."""
    part: list[int] = []
    for task in logs.by_task(range(len(logs))):
        for start in range(0, len(task), _EPISODES_AT_ONCE):
            part += task[start : start + _EPISODES_AT_ONCE]
            if len(part) >= _EPISODES_AT_ONCE:
                yield part
                part = []
    if part:
        yield part
