"""`etude.study`: trains each variant of a TOML file with each seed, and compares them.

Each finished run leaves one small result file. A study resumes from those alone, so the runs need not be kept.
"""

import gc
import hashlib
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from etude.core.errors import EtudeError, unknown
from etude.core.redaction import redacted
from etude.core.settings import merge
from etude.core.task import fingerprint
from etude.evaluation.evaluate import evaluate
from etude.evaluation.progress import console
from etude.evaluation.statistics import outcome
from etude.rollout.lookup import BUILT_IN
from etude.rollout.setup import Setup
from etude.storage.atomic import write_json_lines
from etude.storage.episodes import read_episodes
from etude.storage.readers.config import read_config
from etude.storage.run import Run
from etude.training.metrics import component_means
from etude.training.study.comparison import Study, compare
from etude.training.train import train

STUDY_FORMAT = 1

START = "start"

_INPUTS = ("env", "data", "tasks", "val_tasks", "eval_tasks", "from_logs")
_OF_THE_START = ("model", "lora_", "warm_start_", "teacher", "from_logs", "tasks", "val_tasks", "eval_tasks")
_NAME_CHARS = set("abcdefghijklmnopqrstuvwxyz0123456789_-")


def study(
    file: str | os.PathLike[str],
    *,
    out: str | os.PathLike[str] | None = None,
    runs: str | os.PathLike[str] | None = None,
) -> Study:
    """Run what is missing of a study, and compare its variants with the first.

    Results go to `out`, by default a folder beside the file and of its name. Runs go to `runs`, by default `runs/NAME`.
    """
    path = Path(file)
    variants, seeds, start = _read(path)
    out, runs = Path(out or path.with_suffix("")), Path(runs or Path("runs") / path.stem)
    arms = {(name, seed): given | {"seed": seed} for seed in seeds for name, given in variants.items()}
    records = {arm: _storable(given) | ({START: _storable(start)} if start else {}) for arm, given in arms.items()}
    results = {arm: _stored(out / "{}-{}.json".format(*arm), record) for arm, record in records.items()}
    origin = _start(_located(start, path.parent), runs / START) if start and not all(results.values()) else None
    start_digest = {START: origin.adapter_sha256} if origin else {}
    digests = {arm: _input_digests(given, path.parent) | start_digest for arm, given in arms.items()}
    for arm, result in results.items():
        _require_current(result, digests[arm], out / "{}-{}.json".format(*arm))
    for number, ((name, seed), given) in enumerate(arms.items(), 1):
        if not results[name, seed]:
            console.print(f"Run {number} of {len(arms)}: {name}, seed {seed}")
            located = _located(given, path.parent)
            if origin:
                located |= {"model": os.fspath(origin), "warm_start_steps": 0, "test_base": False}
            run = train(run=runs / f"{name}-{seed}", **located)
            results[name, seed] = {
                "format": STUDY_FORMAT,
                "given": records[name, seed],
                "sha256": digests[name, seed],
                **_result(run, located, origin),
            }
            write_json_lines(out / f"{name}-{seed}.json", [results[name, seed]])
            gc.collect()  # so that this run's model is no part of the next one's memory
    for seed in seeds:
        if len({results[name, seed]["test_digest"] for name in variants}) > 1:
            raise EtudeError(
                f"{out}: with seed {seed}, the variants were tested on different tasks, so they don't pair."
            )
    compared = compare({name: [results[name, seed] for seed in seeds] for name in variants}, out)
    compared.plot(out / "curves.png")
    return compared


def _start(given: Mapping[str, Any], folder: Path) -> Run:
    """The run that every variant goes on from."""
    console.print("The common start")
    if (folder / "summary.json").exists() and given.get("minutes"):  # with time left over, it would take more steps
        return Run(folder)
    return train(run=folder, **given)


def _read(path: Path) -> tuple[dict[str, dict[str, Any]], list[int], dict[str, Any]]:
    """Every variant is checked now, and not after hours of the others."""
    plan = read_config(path)
    if strangers := plan.keys() - (known := {*_INPUTS, "seeds", "settings", "variants", START}):
        raise EtudeError(f"{path}: {unknown('key', min(strangers), known)} Settings go under [settings].")
    seeds, shared, tables = plan.get("seeds", [0]), plan.get("settings", {}), plan.get("variants")
    if not (isinstance(seeds, list) and {type(seed) for seed in seeds} == {int} and len(set(seeds)) == len(seeds)):
        raise EtudeError(f"{path}: `seeds` must list distinct whole numbers, as in seeds = [0, 1, 2].")
    if not (isinstance(tables, dict) and tables and all(isinstance(t, dict) for t in (shared, *tables.values()))):
        raise EtudeError(f"{path}: give each variant as a table of settings, under [variants.NAME].")
    if not isinstance(plan.get(START, {}), dict) or START in tables:
        raise EtudeError(f"{path}: the common start is a table of settings under [{START}], and no variant.")
    common = merge({key: plan[key] for key in _INPUTS if key in plan}, shared)
    variants = {name: merge(common, own) for name, own in tables.items()}
    start = merge(common, {"steps": 0}, plan[START]) if START in plan else {}
    for name, given in (variants | ({START: start} if start else {})).items():
        try:
            if not (name and set(name) <= _NAME_CHARS):
                raise EtudeError("its name may hold only lower-case letters, digits, _ and -.")
            if "seed" in given:
                raise EtudeError("give seeds as `seeds`, at the top of the file.")
            if start and (fixed := [key for key in tables.get(name, ()) if key.startswith(_OF_THE_START)]):
                raise EtudeError(f"it goes on from the common start, so it takes no `{fixed[0]}`.")
            if "env" not in given or not all(isinstance(given.get(key, ""), str) for key in _INPUTS):
                raise EtudeError(f"it needs an `env`, and text in any of {', '.join(_INPUTS)}.")
            settings = {key: value for key, value in given.items() if key not in _INPUTS}
            Setup.of(_located(given, path.parent)["env"], None, settings, {"seed": min(seeds)})
        except EtudeError as error:
            raise EtudeError(f"{path}, variant {name!r}: {error}") from None
    return variants, seeds, start


def _located(given: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    """A path is taken from beside the study's file if it is there."""
    located = dict(given)
    for key in {*_INPUTS, "model", "teacher", "judge"} & given.keys():
        value = str(given[key])
        file = value.rpartition(":")[0] if key == "env" else value
        if file and value not in (*BUILT_IN, "reference") and os.path.exists(folder / file):  # noqa: PTH110
            located[key] = str(folder / value)
    return located


def _storable(given: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value if key in ("rubric", "program") else redacted(value) for key, value in given.items()}


def _input_digests(given: Mapping[str, Any], folder: Path) -> dict[str, str]:
    """Of each file of tasks or logs, since its name alone doesn't show an edit."""
    located, digests = _located(given, folder), {}
    for key in ("tasks", "val_tasks", "eval_tasks", "from_logs"):
        if os.path.isfile(located.get(key, "")):  # noqa: PTH113
            with Path(located[key]).open("rb") as file:
                digests[key] = hashlib.file_digest(file, "sha256").hexdigest()
    return digests


def _require_current(result: Mapping[str, Any], digests: Mapping[str, str], file: Path) -> None:
    for key, digest in digests.items():
        if result.get("sha256", {}).get(key, digest) != digest:
            raise EtudeError(f"{file} was run before its {key} changed. Delete that file and its run, or restore them.")


def _stored(file: Path, now: Mapping[str, Any]) -> dict[str, Any]:
    if not file.exists():
        return {}
    try:
        result: dict[str, Any] = json.loads(file.read_bytes())
        newer, before = result["format"] > STUDY_FORMAT, _storable(result["given"])
    except (ValueError, KeyError, TypeError) as error:
        raise EtudeError(f"{file} is damaged, or not Etude's: {error}.") from None
    if newer:
        raise EtudeError(f"{file} is from a newer Etude. Upgrade to open it.")
    if changed := sorted(key for key in before.keys() | now if before.get(key) != now.get(key)):
        raise EtudeError(
            f"{file} was run with another {changed[0]}. Rename the variant, or delete that file and its run."
        )
    return result


def _result(run: Run, given: Mapping[str, Any], origin: Run | None) -> dict[str, Any]:
    summary, final = run.summary, list(read_episodes(run.path / "eval" / "final.jsonl"))
    if not final:
        raise EtudeError(f"{run.path} has no held-out task, so it cannot be compared. Give the study `eval_tasks`.")
    latency = None
    if (count := run.settings.latency_tasks) and run.settings.judge is None:
        timed = evaluate(given["env"], policy=run, data=given.get("data"), eval_limit=count, latency_tasks=count)
        latency = timed.policies[0].latency_p50_s
    rows = run.metrics()
    validated = [(_rl_step(row), row["validation"]) for row in rows if row.get("validation")]
    if summary["start_validation"] and not summary["warm_start_steps"]:
        validated.insert(0, (0, summary["start_validation"]))
    if summary["closing_validation"] and summary["steps"]:
        validated.append((summary["steps"], summary["closing_validation"]))
    earlier = origin.summary["flops"] if origin else 0
    return {
        **{key: summary[key] for key in ("steps", "kept_step", "seconds", "success", "peak_memory_mb")},
        "flops": earlier + summary["flops"],
        "flops_by_step": list(({0: earlier} | {_rl_step(row): earlier + row["flops"] for row in rows}).items()),
        "latency_p50_s": latency,
        "test_digest": fingerprint([[episode.task_id, episode.task] for episode in final]),
        "tasks": {episode.task_id: [outcome(episode), episode.reward, episode.task.get("slice")] for episode in final},
        "components": component_means(final),
        "weights": {name: weight for episode in final for name, weight in episode.weights.items()},
        "task_components": {episode.task_id: episode.components for episode in final},
        "tool_errors": sum(step.error for episode in final for step in episode.steps) / len(final),
        "violations": sum(step.violation for episode in final for step in episode.steps),
        "training_violations": sum(step.violation for episode in run.episodes() for step in episode.steps),
        "validation": [[step, figures["success"]] for step, figures in validated],
        "training": [[row["step"], row["success"]] for row in rows if row["phase"] == "rl"],
        "validation_reward": [[step, figures["reward"]] for step, figures in validated],
        "training_reward": [[row["step"], row["reward"]] for row in rows if row["phase"] == "rl"],
    }


def _rl_step(row: Mapping[str, Any]) -> int:
    return int(row["step"]) if row["phase"] == "rl" else 0
