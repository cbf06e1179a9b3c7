"""Reads a study's TOML file. Every variant is checked at once, and not after hours of training the others."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from etude.core.errors import EtudeError, unknown
from etude.core.settings import Settings
from etude.core.settings.layers import Layer, merge
from etude.rollout.lookup import BUILT_IN
from etude.rollout.setup import Setup
from etude.storage.readers.config import read_config
from etude.storage.readers.datasets import DatasetSource
from etude.training.method_choice import training_method
from etude.training.study.grid import cross

START = "start"

_INPUTS = ("env", "data", "tasks", "val_tasks", "eval_tasks", "from_logs")
_FIXED_BY_START = ("model", "lora_", "warm_start_", "teacher", "from_logs", "tasks", "val_tasks", "eval_tasks")
"""A variant that goes on from a common start cannot have a setting whose name begins with one of these."""
_NAME_CHARS = set("abcdefghijklmnopqrstuvwxyz0123456789_-")


@dataclass(frozen=True)
class StudyPlan:
    """The keywords of `train` for each variant, and for their common start. `start` is empty if there is none."""

    variants: dict[str, dict[str, Any]]
    seeds: list[int]
    start: dict[str, Any]


def read_plan(path: Path) -> StudyPlan:
    """Read and check the file. An error names the variant that is at fault."""
    config = read_config(path)
    known = {*_INPUTS, "seeds", "settings", "variants", "grid", START}
    if unknown_keys := config.keys() - known:
        raise EtudeError(f"{path}: {unknown('key', min(unknown_keys), known)} Settings go under [settings].")
    seeds = config.get("seeds", [0])
    if not (isinstance(seeds, list) and {type(seed) for seed in seeds} == {int} and len(set(seeds)) == len(seeds)):
        raise EtudeError(f"{path}: `seeds` must list distinct whole numbers, as in seeds = [0, 1, 2].")
    shared = config.get("settings", {})
    try:
        tables = _variant_tables(config)
    except EtudeError as error:
        raise EtudeError(f"{path}: {error}") from None
    common = merge({key: config[key] for key in _INPUTS if key in config}, shared)
    variants = {name: merge(common, table) for name, table in tables.items()}
    start = merge(common, {"steps": 0}, config[START]) if START in config else {}
    runs = variants | {START: start} if start else variants
    for name, given in runs.items():
        fixed = [key for key in tables.get(name, ()) if start and _is_fixed_by_start(key)]
        try:
            _require_trainable(given, fixed, path.parent, min(seeds))
        except EtudeError as error:
            raise EtudeError(f"{path}, variant {name!r}: {error}") from None
    return StudyPlan(variants, seeds, start)


def _variant_tables(config: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """Each variant's own settings, with those that the grid gives it."""
    tables = config.get("variants", {})
    grid = config.get("grid", {})
    are_tables = isinstance(tables, dict) and all(
        isinstance(table, dict) for table in (config.get("settings", {}), grid, *tables.values())
    )
    if not are_tables or not (tables or grid):
        raise EtudeError("give each variant as a table of settings under [variants.NAME], or list values under [grid].")
    if not isinstance(config.get(START, {}), dict) or START in tables:
        raise EtudeError(f"the common start is a table of settings under [{START}], and no variant.")
    for name in tables:
        if not name or not set(name) <= _NAME_CHARS:
            raise EtudeError(f"variant {name!r}: its name may hold only lower-case letters, digits, _ and -.")
    return cross(tables, grid) if grid else dict(tables)


def _is_fixed_by_start(key: str) -> bool:
    """A method's own setting never is, though it may have a name such as `teacher_weight`."""
    return key.startswith(_FIXED_BY_START) and (key in _INPUTS or key in Settings.model_fields)


def _require_trainable(given: Mapping[str, Any], fixed: list[str], folder: Path, seed: int) -> None:
    """`fixed` names those of the variant's own settings that the common start has decided already."""
    if "seed" in given:
        raise EtudeError("give seeds as `seeds`, at the top of the file.")
    if fixed:
        raise EtudeError(f"it goes on from the common start, so it takes no `{fixed[0]}`.")
    if "env" not in given or not all(isinstance(given.get(key, ""), str) for key in _INPUTS):
        raise EtudeError(f"it needs an `env`, and text in any of {', '.join(_INPUTS)}.")
    located = with_paths(given, folder)
    keywords = {key: value for key, value in given.items() if key not in _INPUTS}
    method, settings = training_method(located.get("method"), "from_logs" in given, keywords)
    Setup.of(located["env"], None, Layer("the method", method.defaults), settings, {"seed": seed})


def with_paths(given: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    """The same keywords, with each file that exists in `folder`, beside the study's file, named by its path there."""
    located = dict(given)
    for key in {*_INPUTS, "model", "teacher", "judge", "method"} & given.keys():
        value = str(given[key])
        file = value.rpartition(":")[0] if key in ("env", "method") else value
        is_there = file and value not in (*BUILT_IN, "reference") and os.path.exists(folder / file)  # noqa: PTH110
        if is_there or (key.endswith("tasks") and DatasetSource.of(folder / value)):  # its split may follow its folder
            located[key] = str(folder / value)
    return located
