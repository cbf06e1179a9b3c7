"""Measures each step, and stores it. The checkpoint's atomic write is what makes a step count."""

import hashlib
import json
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from etude.core.errors import EtudeError
from etude.learning.learner import Update
from etude.methods.step import Groups, Step
from etude.storage.run import ADAPTER_WEIGHTS, THRESHOLD_FILE, append_metrics, keep_metrics, withdraw_results
from etude.storage.sides import SIDES_FILE
from etude.training.callbacks.callback import Callback
from etude.training.checkpoint import RL
from etude.training.job import Job
from etude.training.method_state import encode_state
from etude.training.phases import Phase
from etude.training.reporting import metrics
from etude.training.reporting.memory import PeakMemory


class StepMetrics(Callback):
    """Counts the step, starts its row of metrics, and stores its episodes. Other callbacks read both."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._started = 0.0
        self._flops_before = 0

    def before_step(self, step: Step) -> None:
        self._started = time.perf_counter()
        self._flops_before = self._job.policy.engine.flops

    def after_step(self, step: Step, groups: Groups, update: Update) -> None:
        job = self._job
        seconds = time.perf_counter() - self._started
        job.state.flops += job.policy.engine.flops - self._flops_before
        job.state.count_step(step.phase)
        row = {"phase": step.phase, "step": step.number, "learning_rate": step.learning_rate}
        row |= metrics.measure(groups, update, seconds) | {"flops": job.state.flops}
        step.metrics = row | _methods_figures(step.metrics, row)
        file = job.run.path / "episodes" / f"{step.phase}-{step.number:06d}.jsonl"
        job.store_episodes(file, (episode for group in groups for episode in group))


class Checkpoints(Callback):
    """Saves the step's row and the checkpoint, and keeps the run usable as a policy at every step."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._memory = PeakMemory(job.policy.engine.device)
        self._phase: Phase | None = None
        keep_metrics(job.run, job.state.warm_start_steps + job.state.steps)

    @contextmanager
    def during(self, phase: Phase) -> Iterator[None]:
        self._phase = phase
        yield
        self._phase = None

    def after_step(self, step: Step, groups: Groups, update: Update) -> None:
        job = self._job
        if self._phase and step.phase == RL:
            job.checkpoint.method = encode_state(self._phase.method.state_dict())
        step.metrics["seconds"] = job.seconds
        append_metrics(job.run, step.metrics)
        self.save()
        with job.adapter.swapped(job.checkpoint.best or job.candidate()):
            self.save_adapter()

    def save(self) -> None:
        job = self._job
        job.state.seconds = job.seconds
        job.state.peak_memory_mb = max(job.state.peak_memory_mb, self._memory.read())
        job.checkpoint.learner = job.learner.state()
        job.checkpoint.save(job.run.path)

    def save_adapter(self) -> None:
        """Results that other weights earned are withdrawn first."""
        job = self._job
        folder = job.run.path / "adapter"
        if (job.run.path / "eval" / "final.jsonl").exists() or (job.run.path / THRESHOLD_FILE).exists():
            saved = folder / ADAPTER_WEIGHTS
            if not saved.exists() or hashlib.sha256(saved.read_bytes()).hexdigest() != job.adapter.sha256():
                withdraw_results(job.run)
        job.policy.save(folder)
        if not (folder / SIDES_FILE).exists():  # so that a copy of the folder still says what it was trained on
            job.splits.sides.write(folder / SIDES_FILE)


class OnStep(Callback):
    """Gives each step's row to the user's function."""

    def __init__(self, function: Callable[[metrics.Row], object]) -> None:
        self._function = function

    def after_step(self, step: Step, groups: Groups, update: Update) -> None:
        self._function(step.metrics)


def _methods_figures(figures: metrics.Row, own: metrics.Row) -> metrics.Row:
    """What the method put in `step.metrics`, as JSON values."""
    if taken := figures.keys() & {*own, "validation", "findings", "stage", "lag", "seconds", "format"}:
        raise EtudeError(f"step.metrics[{min(taken)!r}] is a figure of Etude's own. Give yours another name.")
    try:
        plain: metrics.Row = json.loads(json.dumps(figures, default=float, allow_nan=False))
    except (TypeError, ValueError) as error:
        raise EtudeError(f"step.metrics must hold finite numbers, or other JSON values: {error}.") from None
    return plain
