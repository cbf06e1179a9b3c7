"""`etude.score`: judges stored episodes, and measures the judge where success is known."""

import os
import time
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from etude.core.episode import JUDGE, Episode
from etude.core.errors import unknown
from etude.core.settings import Settings
from etude.core.settings.parts import LOAD_JUDGE, SCORE
from etude.evaluation.progress import Bar
from etude.rewards.groups import EpisodeSource, judged_together, stored
from etude.rewards.judges.agreement import Agreement, judge_agreement
from etude.rewards.judges.judge import Usage
from etude.rewards.judges.load import JudgeLike, load_judge
from etude.storage.episodes import read_episodes, require_episode_file
from etude.storage.output import Output

_GROUPS_AT_ONCE = 16


@dataclass(frozen=True)
class Scored:
    """The result of `score`: all `episodes` in their order, and how many were `scored` and `unscored`.

    `agreement` is the judge's with success, where that is known. `usage` counts its requests, tokens and cost.
    `seconds` leaves out the loading of the judge.
    """

    scored: int
    unscored: int
    agreement: Agreement | None
    usage: Usage
    seconds: float
    episodes: list[Episode] = field(repr=False)


def score(
    episodes: EpisodeSource,
    judge: JudgeLike,
    *,
    out: str | os.PathLike[str] | None = None,
    force: bool = False,
    **settings: Any,
) -> Scored:
    """Have a judge score each task's stored episodes against one another.

    - `episodes` is an episode file, a run folder, or episodes, which are copied and not changed.
    - `judge` is a `Judge`, or a name that `load_judge` takes.
    - `out` is a file that gets all the episodes, in their order. It may be their own file. Any other that holds
      different episodes or scores is replaced only with `force`.
    - Other keywords are settings.

    Each reward becomes the judge's score. Other components stay, at weight 0 unless the setting `weights` names them.
    Returns the scored `episodes`, the counts `scored` and `unscored`, the judge's `usage`, and its `agreement` with
    success where that is known.
    """
    found = stored(episodes)
    output = _output(Path(out), episodes, found, force) if out else None
    SCORE.check(settings)
    weights = _weights(found, settings)
    loaded = load_judge(judge, **LOAD_JUDGE.pick(settings))
    for episode in found:
        episode.components.pop(JUDGE, None)
        episode.weights = {name: weights.get(name, 0.0) for name in episode.components}
        episode.verdict = None
        if not episode.messages:
            episode.reward = None
    groups = judged_together(found)
    started = time.perf_counter()
    with Bar("Judging", len(groups)) as bar:
        for start in range(0, len(groups), _GROUPS_AT_ONCE):
            batch = groups[start : start + _GROUPS_AT_ONCE]
            loaded.score(batch, weights.get(JUDGE, 1.0))
            bar.reach(start + len(batch), f"{loaded.usage.prompt_tokens:,} tokens")
    seconds = time.perf_counter() - started
    if output:
        output.write_episodes(found)
    count = sum(1 for episode in found if episode.verdict is not None)
    return Scored(count, len(found) - count, judge_agreement(found), replace(loaded.usage), seconds, found)


def _output(out: Path, source: EpisodeSource, episodes: list[Episode], force: bool) -> Output:
    """A file of other episodes is refused here, before the judge has cost anything."""
    require_episode_file(out)
    is_in_place = isinstance(source, str | os.PathLike) and Path(source).resolve() == out.resolve()
    output = Output(out, [source], force or is_in_place)
    if output.is_taken:
        held = [episode.messages for episode in read_episodes(out)]
        if held != [episode.messages for episode in episodes[: len(held)]]:
            raise output.refusal()
    return output


def _weights(episodes: list[Episode], settings: dict[str, Any]) -> dict[str, float]:
    weights = Settings.of(settings).weights
    known = {JUDGE, *(name for episode in episodes for name in episode.components)}
    if strangers := weights.keys() - known:
        raise unknown("reward component", min(strangers), known)
    return weights
