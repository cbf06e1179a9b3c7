"""A run is a folder, and the only state that training has. `docs/formats.md` lists its files."""

import hashlib
import json
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from etude.core.episode import Episode
from etude.core.errors import EtudeError
from etude.core.redaction import redacted, without_secrets
from etude.core.settings import Settings
from etude.storage.atomic import PARTIAL, append_json_line, write_json, write_json_lines, writing
from etude.storage.episodes import read_episodes
from etude.storage.hub import model_folder
from etude.storage.lock import exclusive_lock

RUN_FORMAT = 1

EXPORT_FILE = "etude.json"

ADAPTER_WEIGHTS = "adapter_model.safetensors"

THRESHOLD_FILE = "threshold.json"

_MANIFEST = "run.json"
_LOCK = ".lock"

_RELEASE_0_1 = {"mask": False, "hints": False, "native_turns": False, "judge_share": 1.0}
"""How that release behaved, in settings that it didn't have."""


class Run(os.PathLike[str]):
    """A training run's folder. It serves wherever a policy or a path does."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        if not self.exists(path):
            raise EtudeError(f"{path} is not a run folder: it has no {_MANIFEST}.")
        self._manifest = read_json(self.path / _MANIFEST)
        if missing := {"env", "data", "settings", "tasks"} - set(self._manifest):
            raise EtudeError(f"{self.path / _MANIFEST} is damaged, or not Etude's: it has no {min(missing)!r}.")

    def __fspath__(self) -> str:
        return str(self.path)

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r})"

    @staticmethod
    def exists(path: str | os.PathLike[str]) -> bool:
        """Whether `path` is a run's folder."""
        return os.path.isfile(Path(path) / _MANIFEST)  # noqa: PTH113 - `Path.is_file` raises on an overlong name

    @property
    def env(self) -> str:
        """The name of the environment."""
        return str(self._manifest["env"])

    @property
    def has_env(self) -> bool:
        """False for a run that was trained from logs, with no environment to test in."""
        return self.env != "etude.training.logged:Logs"

    @property
    def data(self) -> str | None:
        """The path or URL of the environment's data, without its secrets. It is None for any other kind of data."""
        data: str | None = self._manifest["data"]
        return data

    @property
    def allows_text(self) -> bool:
        """Whether its agent could reply in words, as well as call tools."""
        return bool(self._manifest.get("allows_text", True))

    @property
    def settings(self) -> Settings:
        """The settings that it was last trained with."""
        # Release 0.1.0 had one method for logs, and one for all else.
        method = "offline" if "logged" in self._manifest["tasks"] else "grpo"
        return Settings.of(_RELEASE_0_1, {"method": method}, self._manifest["settings"])

    @property
    def adapter(self) -> Path:
        """The folder of the best checkpoint so far, in PEFT's format."""
        folder = self.path / "adapter"
        if not (folder / "adapter_config.json").is_file():
            raise EtudeError(f"{self.path} has no adapter yet. Run its `etude train` command again to go on.")
        return folder

    @property
    def adapter_sha256(self) -> str:
        """The digest of the adapter's weights, which each of the run's results carries too."""
        try:
            return hashlib.sha256((self.adapter / ADAPTER_WEIGHTS).read_bytes()).hexdigest()
        except OSError as error:
            raise EtudeError(f"{self.adapter / ADAPTER_WEIGHTS}: cannot be read: {error.strerror}.") from None

    @property
    def manifest(self) -> Mapping[str, Any]:
        """The content of `run.json`."""
        return self._manifest

    @property
    def summary(self) -> dict[str, Any]:
        """What `etude train --json` prints. It is refused unless it describes the adapter that the run holds now."""
        advice = "Run its `etude train` command again to go on."
        if not (self.path / "summary.json").is_file():
            raise EtudeError(f"{self.path} has not finished. {advice}")
        summary = read_json(self.path / "summary.json")
        if "adapter_sha256" in summary:
            is_current = summary["adapter_sha256"] == self.adapter_sha256
        else:  # release 0.1.0 stored no digest, and only a further step can have changed its adapter
            is_current = summary["warm_start_steps"] + summary["steps"] == len(self.metrics())
        if not is_current:
            raise EtudeError(f"The results in {self.path} are of other weights than its adapter has now. {advice}")
        return summary

    def final_test(self) -> Path:
        """The file of the adapter's episodes on the test tasks. It is refused whenever `summary` is."""
        self.summary  # noqa: B018 - reading it checks it
        return self.path / "eval" / "final.jsonl"

    def metrics(self) -> list[dict[str, Any]]:
        """A row for each step. A last line that a kill cut short is left out."""
        path = self.path / "metrics.jsonl"
        lines = path.read_bytes().split(b"\n")[:-1] if path.is_file() else []
        try:
            return list(json.loads(b"[" + b",\n".join(lines) + b"]"))  # as one array, the rows share their keys
        except ValueError as error:
            raise EtudeError(f"{path} is damaged: {error}.") from None

    def episodes(self) -> Iterator[Episode]:
        """Every training episode, in order."""
        for path in episode_files(self):
            yield from read_episodes(path)


def episode_files(run: Run) -> list[Path]:
    return [path for phase in ("warm_start", "rl") for path in sorted(run.path.glob(f"episodes/{phase}-*.jsonl"))]


def latest_episodes(run: Run, count: int) -> list[Episode]:
    """The last training episodes, in order."""
    episodes: list[Episode] = []
    for path in reversed(episode_files(run)):
        if len(episodes) >= count:
            break
        episodes[:0] = read_episodes(path)
    return episodes[-count:]


def step_episodes(run: Run, step: int) -> list[Episode]:
    """Those of one step of RL."""
    return list(read_episodes(run.path / "episodes" / f"rl-{step:06d}.jsonl"))


def call_format(model: str) -> dict[str, Any]:
    """If `model` is a run or an export, the settings that decide how it spells its calls."""
    names = {
        "grammar",
        "mask",
        "hints",
        "tool_format",
        "native_turns",
        "calls_per_turn",
        "thinking",
        "thinking_tokens",
    }
    if model and os.path.isfile(file := model_folder(model) / EXPORT_FILE):  # noqa: PTH113
        if not isinstance(stored := read_json(file).get("settings"), dict):
            raise EtudeError(f"{file} is damaged: it has no `settings`.")
        return Settings.of(_RELEASE_0_1, stored).model_dump(include=names)
    return Run(model).settings.model_dump(include=names) if model and Run.exists(model) else {}


def data_name(data: Any) -> str | None:
    """An environment's data as it is stored: a whole path, or a URL without its secrets."""
    if not isinstance(data, str | os.PathLike):
        return None
    name = os.fspath(data)
    if os.path.exists(name):  # noqa: PTH110
        return str(Path(name).resolve())
    if re.match(r"(postgres(ql)?|(mysql|mariadb)(\+\w+)?)://", name):  # PGPASSWORD or MYSQL_PWD can give the password
        return without_secrets(name)
    return str(redacted(name))


def is_same_data(stored: str | None, given: Any) -> bool:
    """Whether `given` is the data that a run has `stored`, whichever secrets either holds."""
    name = data_name(given)
    return name == stored or (name is not None and stored is not None and _comparable(name) == _comparable(stored))


def withdraw_results(run: Run) -> None:
    """Remove the closing results, before the adapter that earned them is replaced."""
    with writing(run.path):
        for name in ("summary.json", "eval/final.jsonl", "curve.png", THRESHOLD_FILE):
            (run.path / name).unlink(missing_ok=True)


def append_metrics(run: Run, row: Mapping[str, Any]) -> None:
    append_json_line(run.path / "metrics.jsonl", {"format": RUN_FORMAT, **row})


def keep_metrics(run: Run, count: int) -> None:
    """Drop the rows of a step that was never checkpointed."""
    write_json_lines(run.path / "metrics.jsonl", run.metrics()[:count])


def write_manifest(path: Path, manifest: Mapping[str, Any]) -> Run:
    write_json(path / _MANIFEST, {"format": RUN_FORMAT, **manifest})
    return Run(path)


@contextmanager
def claim(path: Path, manifest: Mapping[str, Any]) -> Iterator[None]:
    """Hold a folder that is new, or holds the same run."""
    with writing(path):
        path.mkdir(parents=True, exist_ok=True)
        if not Run.exists(path) and any(p.name != _LOCK and p.suffix != PARTIAL for p in path.iterdir()):
            raise EtudeError(f"{path} holds other files, and is not a run folder. Give --run a new or empty folder.")
    with exclusive_lock(path, path / _LOCK, "give --run another folder"):
        if Run.exists(path) and (changes := _changes(Run(path), manifest)):
            raise EtudeError(
                f"{path} was made with other settings: {'; '.join(changes)}. "
                "Use the same ones, and the same tasks, to resume it, or give --run a new folder."
            )
        for leftover in path.rglob(f".*{PARTIAL}"):
            leftover.unlink()
        yield


def _changes(run: Run, manifest: Mapping[str, Any]) -> list[str]:
    before = {"environment": run.env.rpartition(":")[2], "data": run.data, **run.settings.stored()}
    now = {"environment": manifest["env"].rpartition(":")[2], "data": manifest["data"], **manifest["settings"]}
    for settings in before, now:  # a class counts by its name, since its file may move
        settings["method"] = settings["method"].rpartition(":")[2]
    for name, path in manifest["paths"].items():  # a folder may be named from another working directory
        if run.manifest.get("paths", {}).get(name) == path:
            now[name] = before[name]
    changed = [
        name
        for name in now
        if not (name in Settings.model_fields and Settings.may_change(name))
        and _comparable(before[name]) != _comparable(now[name])
    ]
    if changed:
        return [f"{name} was {before[name]!r} and is now {now[name]!r}" for name in changed]
    has_results = any(run.path.glob("eval/*.jsonl"))
    if has_results and run.manifest.get("scoring_sha256") not in (None, manifest["scoring_sha256"]):
        return ["the code of its `success` or rewards was different, so its results would not compare"]
    stored = run.manifest["tasks"]
    given = manifest["tasks"]
    # A digest that an earlier release didn't store cannot be compared.
    differing = [
        split
        for split in {**stored, **given}
        if split not in stored or not stored[split].items() <= given.get(split, {}).items()
    ]
    return [f"its {split} tasks were different" for split in differing]


def _comparable(value: Any) -> Any:
    """Secrets don't count. An option may be stored as it was written, so `"3"` and `3` compare equal."""
    if isinstance(value, dict):
        return {name: _comparable(_as_written(item)) for name, item in value.items()}
    return without_secrets(value) if isinstance(value, str) else value


def _as_written(value: Any) -> Any:
    if isinstance(value, bool):
        return str(value).lower()
    return str(value).removesuffix(".0") if isinstance(value, int | float) else value


def read_json(path: Path) -> dict[str, Any]:
    try:
        content: dict[str, Any] = json.loads(path.read_bytes())
        newer = content["format"] > RUN_FORMAT
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise EtudeError(f"{path} is damaged, or not Etude's: {error}.") from None
    if newer:
        raise EtudeError(f"{path}: format {content['format']} is from a newer Etude. Upgrade to open it.")
    return content
