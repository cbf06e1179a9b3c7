"""The episodes of a task that a step compared, with what its search found and when a success of it was replayed."""

from collections.abc import Sequence
from itertools import groupby
from pathlib import PurePosixPath

from etude.core.errors import EtudeError
from etude.serving.viewer.confidence import confidence
from etude.serving.viewer.folder import Folder, Json, Stored
from etude.serving.viewer.migration import label_of, restore_advantages
from etude.serving.viewer.transcript import WELL_FORMED, shown


def groups(folder: Folder, file: str, line: int | None = None) -> Json:
    """The groups of a file, or only the group of one of its lines. A held-out episode is a group of its own."""
    if file not in folder.episode_files:
        raise EtudeError(f"It has no episodes in {file!r}.")
    if file.startswith(("episodes/", "found/")):
        found = _step_groups(folder, PurePosixPath(file).name)
    else:
        parsed = (folder.parse(file, number, text) for number, text in folder.lines(file) if line in (None, number))
        found = [[stored] for stored in parsed if stored]
    if line is not None:
        found = [group for group in found if any((one.file, one.line) == (file, line) for one in group)]
    return {"groups": [_described(folder, group) for group in found]}


def _step_groups(folder: Folder, name: str) -> list[list[Stored]]:
    """A success that the search found joins the group of its task, if the step played that task."""
    played, searched = (
        folder.read(file) if file in folder.files else [] for file in (f"episodes/{name}", f"found/{name}")
    )
    if name.startswith("rl-"):
        with folder.noting_damage():
            restore_advantages(folder.run, [stored.episode for stored in played])
    found = [list(group) for _, group in groupby(played, key=lambda stored: stored.episode.task_id)]
    by_task = {group[0].episode.task_id: group for group in found}
    for success in searched:
        if success.episode.task_id in by_task:
            by_task[success.episode.task_id].append(success)
        else:
            found.append([success])
    return found


def _described(folder: Folder, group: Sequence[Stored]) -> Json:
    """`label` names the task's field that holds the gold answer, where that is known."""
    episodes = []
    for stored in group:
        episodes.append(shown(stored) | {"value": stored.episode.reward, "confidence": None})
        with folder.noting_damage():
            episodes[-1]["confidence"] = confidence(folder, stored.episode)
    described: Json = {"episodes": episodes, "label": None, "replay": None}
    if folder.kind == "run":
        with folder.noting_damage():
            described["label"] = label_of(folder.run) if _may_have_gold_answer(group) else None
            described["replay"] = _replay(folder, group[0])
    return described


def _may_have_gold_answer(group: Sequence[Stored]) -> bool:
    """A task that is scored by constraints has many right answers. Its `label` names what they need, such as a budget.

    An episode that was never scored doesn't show which kind its task is.
    """
    scored = [stored.episode for stored in group if stored.episode.components]
    return bool(scored) and not any(WELL_FORMED in episode.metrics for episode in scored)


def _replay(folder: Folder, stored: Stored) -> Json | None:
    """How many kept episodes the step replayed and of which `tasks`, and the `steps` that replayed one of this task."""
    rows = {f"rl-{row['step']:06d}.jsonl": row for row in folder.rows if row["phase"] == "rl"}
    own = rows.get(PurePosixPath(stored.file).name, {})
    if "replayed" not in own:
        return None
    steps = [row["step"] for row in rows.values() if stored.episode.task_id in row.get("replayed_tasks", ())]
    return {"count": own["replayed"], "tasks": own.get("replayed_tasks", []), "steps": steps}
