"""Puts a run's parts together, runs its phases, and hands over the best checkpoint."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from torch import Tensor

from etude.core.episode import Trace
from etude.core.settings.parts import LOAD_JUDGE
from etude.learning.distributed import leading
from etude.learning.examples import Example
from etude.learning.gradients import Gradients
from etude.methods.imitation import Imitation
from etude.methods.offline import ImitateBest
from etude.policies.local import require_adapters_shape
from etude.rewards.judges.load import load_judge
from etude.storage.atomic import write_json
from etude.storage.run import Run, write_manifest
from etude.training.callbacks.audit import RunningAudit
from etude.training.callbacks.averaging import WeightAverage
from etude.training.callbacks.budget import TimeBudget
from etude.training.callbacks.callback import Callback
from etude.training.callbacks.no_success import StopWithoutSuccess
from etude.training.callbacks.progress import ProgressBar
from etude.training.callbacks.recording import Checkpoints, OnStep, StepMetrics
from etude.training.callbacks.testing import StageTests
from etude.training.callbacks.threshold import ThresholdSetting
from etude.training.callbacks.validation import Validation
from etude.training.collector import Collector
from etude.training.inputs import Inputs
from etude.training.job import Job
from etude.training.logged import check_logs
from etude.training.loop import run_phases
from etude.training.manifest import starting_weights, store_tasks
from etude.training.phases import phases
from etude.training.reporting import curve
from etude.training.reporting.metrics import Row
from etude.training.reporting.summary import summarise


def run_job(
    inputs: Inputs, manifest: Mapping[str, Any], started: float, on_step: Callable[[Row], object] | None
) -> Run:
    """In a run folder that this process has claimed."""
    setup = inputs.setup
    settings = setup.settings
    named_judge = inputs.arguments.judge or settings.judge  # the method's or the environment's defaults may name one
    judge = load_judge(named_judge, **LOAD_JUDGE.pick(settings)) if named_judge else None
    with leading(settings, inputs.path) as (policy, gradients):
        weights = starting_weights(settings.model, policy.adapter_sha256, inputs.path)
        if "start_sha256" in weights and not Run.exists(inputs.path):  # a new run that starts from a stored adapter
            require_adapters_shape(policy, inputs.arguments.settings)
        run = write_manifest(inputs.path, {**manifest, **weights})
        store_tasks(run.path, inputs.splits)
        job = Job(setup, inputs.splits, run, policy, gradients, judge, started)
        logs = job.judging.score_logs(inputs.logs) if job.judging and inputs.logs else inputs.logs
        if logs:
            check_logs(logs, policy, settings)
        with job.sampling.running(partial(_sampled_log_probs, gradients)):
            summary = _train(job, Collector(job, logs), inputs, on_step)
        curve.draw_curve(run.metrics(), summary, run.path / "curve.png")
        write_json(run.path / "summary.json", summary)
    return run


def _train(job: Job, collector: Collector, inputs: Inputs, on_step: Callable[[Row], object] | None) -> dict[str, Any]:
    tests = StageTests(job)
    validation = Validation(job)
    checkpoints = Checkpoints(job)
    threshold_setting = ThresholdSetting(job)
    # The order matters: the step is measured first, and saved before anyone is told of it.
    callbacks: list[Callback] = [tests, StepMetrics(job), threshold_setting, TimeBudget(job)]
    if inputs.method.averages_weights:
        callbacks.append(WeightAverage(job))
    callbacks += [validation, RunningAudit(job), collector, checkpoints, StopWithoutSuccess(job), ProgressBar(job)]
    if on_step:
        callbacks.append(OnStep(on_step))
    tests.test_base()
    validation.validate_start()
    run_phases(phases(job, collector, ImitateBest() if inputs.logs else Imitation(), inputs.method), callbacks)
    kept = validation.best()
    with job.adapter.swapped(kept.weights):
        checkpoints.save_adapter()
        threshold = threshold_setting.settle()
        tests.test_final(threshold)
    checkpoints.save()
    if job.judging:
        tests.judge_together()
        checkpoints.save()
    return summarise(job, tests.episodes, kept, threshold)


def _sampled_log_probs(gradients: Gradients, traces: Sequence[Trace]) -> Tensor:
    examples = [Example(trace, trace.sampled, [0.0] * len(trace.sampled), "policy_gradient") for trace in traces]
    logprobs, _ = gradients.log_probs(examples)
    return logprobs
