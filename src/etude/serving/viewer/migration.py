"""Restores what release 0.1.0 did not store: a step's advantages, and which field of a task is its gold answer.

That release had one way to compute advantages, so the run's settings and a step's episodes give the values that it
trained. Nothing is written to the run.
"""

from collections.abc import Sequence

from etude.core.episode import Episode
from etude.learning.advantages import advantages, is_scored, pooled_spread
from etude.storage.run import Run

_BUILT_IN_LABELS = {"sql": "sql", "email": "answer"}


def label_of(run: Run) -> str | None:
    """The `Env.label` of the run's environment. The viewer runs no user's code to find one that wasn't stored."""
    label: str | None = run.manifest.get("label", _BUILT_IN_LABELS.get(run.env))
    return label


def restore_advantages(run: Run, episodes: Sequence[Episode]) -> None:
    """Fill in `advantages` on the episodes of one RL step, if release 0.1.0 stored it. Other steps stay as they are."""
    if not _is_from_first_release(run, episodes):
        return
    settings = run.settings
    groups = _trained_groups(episodes, settings.group_size)
    spread = pooled_spread(groups) if settings.advantage_scale == "step" else None
    for group in groups:
        by_turn = advantages(group, spread, settings.negative_weight).tolist()
        for episode, values in zip(group, by_turn, strict=True):
            if is_scored(episode):
                episode.advantages = values[: episode.turns]


def _is_from_first_release(run: Run, episodes: Sequence[Episode]) -> bool:
    if any(episode.advantages is not None for episode in episodes):
        return False
    # A run that was resumed since then has a `method`, but its earlier episodes still lack even the field.
    lacks_field = not any("advantages" in episode.model_fields_set for episode in episodes)
    return "method" not in run.manifest["settings"] or lacks_field


def _trained_groups(episodes: Sequence[Episode], group_size: int) -> list[list[Episode]]:
    """A step's file lists its groups one after another. Offline RL put all tasks with one episode into one group."""
    by_task: list[list[Episode]] = []
    for episode in episodes:
        if by_task and _continues(by_task[-1], episode, group_size):
            by_task[-1].append(episode)
        else:
            by_task.append([episode])
    groups = [group for group in by_task if len(group) > 1]
    alone = [group[0] for group in by_task if len(group) == 1]
    return [*groups, alone] if alone else groups


def _continues(group: Sequence[Episode], episode: Episode, group_size: int) -> bool:
    """Offline RL could draw one task twice in a row. The second group starts when the first is full, or repeats."""
    is_same_task = episode.task_id == group[0].task_id and episode.task == group[0].task
    if not is_same_task or len(group) == group_size:
        return False
    return not episode.id or all(episode.id != member.id for member in group)
