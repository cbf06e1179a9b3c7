"""What a run's stages, or an evaluation's policies, did on the held-out tasks. Each figure belongs to its weights."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import median

from etude.core.episode import Episode
from etude.evaluation.report import Score
from etude.evaluation.splits.identity import held_out_episodes
from etude.evaluation.statistics import mean, paired_change
from etude.serving.viewer.folder import STAGE_FILES, Folder, Json, Stored
from etude.serving.viewer.transcript import listed
from etude.storage.sides import SIDES_FILE, Sides

STAGE_NAMES = {"base": "base model", "warm_start": "warm start", "final": "final"}


@dataclass(frozen=True)
class Tested:
    """The held-out episodes of one stage or policy."""

    name: str
    stored: Sequence[Stored]

    @property
    def episodes(self) -> list[Episode]:
        return [stored.episode for stored in self.stored]

    def gain_over(self, baseline: "Tested", figure: Callable[[Episode], float | None]) -> Json | None:
        """The change in a figure on the tasks that both played, with its 95% interval."""
        before = {episode.task_id: figure(episode) for episode in baseline.episodes}
        delta, ci95 = paired_change((before.get(episode.task_id), figure(episode)) for episode in self.episodes)
        return None if delta is None else {"delta": delta, "ci95": ci95}


def tests(folder: Folder) -> list[Tested]:
    """Those of each stage in the order of training, or of each policy in the order in which they were given."""
    if folder.kind == "evaluation":
        return _policies(folder)
    found = []
    for stage, file in STAGE_FILES.items():
        if file not in folder.files or (stage == "final" and not folder.summary):
            continue
        with folder.noting_damage():
            if stored := _held_out(folder, folder.read(file)):
                found.append(Tested(STAGE_NAMES[stage], stored))
    return found


def side_by_side(folder: Folder) -> Json:
    """A row for each held-out task, with its episode under each stage or policy."""
    columns = tests(folder)
    rows: dict[str, list[Json | None]] = {}
    for column, tested in enumerate(columns):
        for stored in tested.stored:
            rows.setdefault(stored.episode.task_id, [None] * len(columns))[column] = listed(stored)
    return {"columns": [tested.name for tested in columns], "tasks": list(rows.values())}


def scores(folder: Folder, colour: Callable[[str], int]) -> Json:
    """The figures of each stage or policy. A run's final stage, or the first policy, has the folder's own colour."""
    found = []
    for tested in tests(folder):
        played = tested.episodes
        # An episode's time is a latency only if it had the model to itself.
        latencies = [episode.seconds for episode in played if not episode.batched and episode.end != "error"]
        cost = mean(episode.cost for episode in played)
        score = Score.of(
            f"{folder.name}, {tested.name}",
            played,
            latency_p50_s=median(latencies) if latencies else None,
            cost_per_1k=None if cost is None else 1000 * cost,
        )
        file = tested.stored[0].file
        series = folder.name if file.startswith((STAGE_FILES["final"], "0-")) else f"{folder.name}/{file}"
        found.append(score.as_dict() | {"colour": colour(series)})
    return {"scores": found}


def _policies(folder: Folder) -> list[Tested]:
    """Each is called by its name, and also by its number if it was evaluated twice."""
    played = list(filter(None, map(folder.read, folder.episode_files)))
    names = [stored[0].episode.policy or "policy" for stored in played]
    counts = Counter(names)
    return [
        Tested(name if counts[name] == 1 else f"{name} ({number})", stored)
        for number, (name, stored) in enumerate(zip(names, played, strict=True), 1)
    ]


def _held_out(folder: Folder, stored: list[Stored]) -> list[Stored]:
    """As in the run's summary, a test task that turns out to have been trained on doesn't count."""
    if f"tasks/{SIDES_FILE}" not in folder.files:
        return stored
    sides = Sides.read(folder.path / "tasks" / SIDES_FILE)
    kept = set(map(id, held_out_episodes([one.episode for one in stored], sides)))
    return [one for one in stored if id(one.episode) in kept]
