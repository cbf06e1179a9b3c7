"""`etude.study`: trains each variant of a TOML file with each seed, and compares them.

Each finished run leaves one small result file. A study resumes from those alone, so the runs need not be kept.
"""

import gc
import hashlib
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from etude.core.errors import EtudeError
from etude.evaluation.progress import console
from etude.storage.atomic import write_json_lines
from etude.storage.readers.datasets import DatasetSource
from etude.storage.run import Run
from etude.training.study.comparison import Study, compare
from etude.training.study.plan import START, StudyPlan, read_plan, with_paths
from etude.training.study.results import STUDY_FORMAT, measure_run, read_result, require_current, storable
from etude.training.train import train


@dataclass
class _StudyRun:
    """One variant with one seed.

    `keywords` go to `train`, and `record` is their stored form. `result` is empty until the run has finished.
    """

    variant: str
    seed: int
    keywords: dict[str, Any]
    record: dict[str, Any]
    file: Path
    result: dict[str, Any]


def study(
    file: str | os.PathLike[str],
    *,
    out: str | os.PathLike[str] | None = None,
    runs: str | os.PathLike[str] | None = None,
) -> Study:
    """Train each variant of a study's TOML `file` with each seed, and compare the variants with the first.

    A run that already has a result is not trained again. Results and curves go to `out`, by default a folder beside the
    file and of its name. Runs go to `runs`, by default `runs/NAME`. The returned `Study` has the figures of each
    variant in `arms`, and draws the curves with `plot(file)`.
    """
    path = Path(file)
    plan = read_plan(path)
    out = Path(out or path.with_suffix(""))
    runs = Path(runs or Path("runs") / path.stem)
    planned = [_planned(plan, variant, seed, path.parent, out) for seed in plan.seeds for variant in plan.variants]
    origin = None
    if plan.start and not all(run.result for run in planned):
        origin = _start(with_paths(plan.start, path.parent), runs / START)
    digests = [_input_digests(run.keywords, origin) for run in planned]
    for run, own_digests in zip(planned, digests, strict=True):
        require_current(run.result, own_digests, run.file)
    for number, run in enumerate(planned):
        if not run.result:
            console.print(f"Run {number + 1} of {len(planned)}: {run.variant}, seed {run.seed}")
            _train(run, runs, origin, digests[number])
            gc.collect()  # so that this run's model is no part of the next one's memory
    for seed in plan.seeds:
        if len({run.result["test_digest"] for run in planned if run.seed == seed}) > 1:
            raise EtudeError(
                f"{out}: with seed {seed}, the variants were tested on different tasks, so they don't pair."
            )
    results = {variant: [run.result for run in planned if run.variant == variant] for variant in plan.variants}
    compared = compare(results, out)
    compared.plot(out / "curves.png")
    return compared


def _planned(plan: StudyPlan, variant: str, seed: int, folder: Path, out: Path) -> _StudyRun:
    given = plan.variants[variant] | {"seed": seed}
    record = storable(given)
    if plan.start:
        record[START] = storable(plan.start)
    file = out / f"{variant}-{seed}.json"
    return _StudyRun(variant, seed, with_paths(given, folder), record, file, read_result(file, record))


def _start(given: Mapping[str, Any], folder: Path) -> Run:
    """The run that every variant goes on from."""
    console.print("The common start")
    if (folder / "summary.json").exists() and given.get("minutes"):  # with time left over, it would take more steps
        return Run(folder)
    return train(run=folder, **given)


def _train(run: _StudyRun, runs: Path, origin: Run | None, digests: Mapping[str, str]) -> None:
    """Train one variant with one seed, and store its result."""
    keywords = dict(run.keywords)
    if origin:
        keywords |= {"model": os.fspath(origin), "warm_start_steps": 0, "test_base": False}
    trained = train(run=runs / f"{run.variant}-{run.seed}", **keywords)
    figures = measure_run(trained, keywords, origin)
    run.result = {"format": STUDY_FORMAT, "given": run.record, "sha256": digests, **figures}
    write_json_lines(run.file, [run.result])


def _input_digests(keywords: Mapping[str, Any], origin: Run | None) -> dict[str, str]:
    """The digest of each local source of tasks or logs and of the common start, since a name doesn't show an edit."""
    digests = {}
    for key in ("tasks", "val_tasks", "eval_tasks", "from_logs"):
        source = keywords.get(key, "")
        if os.path.isfile(source):  # noqa: PTH113 - `Path.is_file` raises on an overlong name
            digests[key] = _file_digest(Path(source))
        elif (dataset := DatasetSource.of(source)) and dataset.saved_files:
            digests[key] = hashlib.sha256(" ".join(map(_file_digest, dataset.saved_files)).encode()).hexdigest()
    if origin:
        digests[START] = origin.adapter_sha256
    return digests


def _file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
