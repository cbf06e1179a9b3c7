"""A run's closing summary: its stages on the held-out tasks, the checkpoint that was kept, and what went wrong."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from etude.core.episode import Episode
from etude.evaluation.audit.signs import signs
from etude.evaluation.report import Report, Score
from etude.evaluation.splits.identity import held_out_episodes
from etude.evaluation.votes.threshold import Threshold
from etude.storage.run import RUN_FORMAT, latest_episodes
from etude.training.reporting.metrics import diagnose
from etude.training.reporting.no_success import explain_no_success, has_searched_in_vain

if TYPE_CHECKING:
    from etude.training.callbacks.validation import Kept
    from etude.training.job import Job

STAGES = ("base", "warm_start", "final")
_EXPLAINED_EPISODES = 100


def compare_stages(tested: Mapping[str, Sequence[Episode]], rates: Sequence[str]) -> Report:
    """Each stage that was tested, paired against the base model."""
    scores = []
    for stage, episodes in tested.items():
        baseline = () if stage == "base" else tested.get("base", ())
        if episodes:
            scores.append(Score.of(stage, episodes, baseline, rates))
    return Report(scores)


def summarise(
    job: "Job", tested: Mapping[str, Sequence[Episode]], kept: "Kept", threshold: Threshold | None
) -> dict[str, Any]:
    """The content of `summary.json`."""
    run = job.run
    state = job.state
    tested = {stage: held_out_episodes(episodes, job.splits.sides) for stage, episodes in tested.items()}
    scores = {score.policy: score for score in compare_stages(tested, job.setup.env.rates).policies}
    gains = {f"{stage}_over_base": score for stage, score in scores.items() if stage != "base" and "base" in scores}
    if "warm_start" in scores:
        gains["final_over_warm_start"] = Score.of("final", tested["final"], tested["warm_start"])
    abstention = scores["final"].abstention if "final" in scores else None
    tested_ids = {episode.task_id for episode in tested["final"]}
    tasks = (task for task in job.splits.test if task.id in tested_ids)
    generated = [task for task in tasks if job.setup.env.is_generated(task.value, job.setup.data)]
    findings = [] if job.settings.audit == "off" else signs(run, state.steps)
    return {
        "format": RUN_FORMAT,
        "run": str(run.path),
        "adapter": str(run.adapter),
        "adapter_sha256": run.adapter_sha256,
        "steps": state.steps,
        "warm_start_steps": state.warm_start_steps,
        "seconds": state.seconds,
        "flops": state.flops,
        "peak_memory_mb": state.peak_memory_mb,
        "test_tasks": len(tested["final"]),
        "generated_test_tasks": len(generated),
        **_by_stage(scores),
        "gains": _gains(gains),
        "votes": job.settings.votes,
        "greedy": _greedy_figures(scores, gains) if job.settings.votes > 1 else None,
        "abstention": asdict(abstention) if abstention else None,
        "threshold": threshold.as_dict() if threshold else None,
        "generated": run.manifest["generated"],
        "kept_step": kept.step,
        "kept_start": kept.is_start,
        "start_validation": state.start_validation,
        "closing_validation": kept.closing_validation,
        "diagnosis": _diagnosis(job, kept),
        "findings": list(map(str, findings)),
        "stopped": state.stopped,
        "judge": asdict(job.judging.judge.usage) if job.judging else None,
    }


def _by_stage(scores: Mapping[str, Score]) -> dict[str, Any]:
    return {
        figure: {stage: getattr(scores[stage], figure) if stage in scores else None for stage in STAGES}
        for figure in ("success", "ci95", "reward", "turns", "metrics", "rates")
    }


def _gains(gains: Mapping[str, Score]) -> dict[str, Any]:
    return {name: {"delta": score.delta, "ci95": score.delta_ci95} for name, score in gains.items()}


def _greedy_figures(scores: Mapping[str, Score], gains: Mapping[str, Score]) -> dict[str, Any]:
    """The figures of a run that voted, for its greedy episodes alone."""
    greedy_scores = {stage: score.greedy or score for stage, score in scores.items()}
    greedy_gains = {name: score.greedy or score for name, score in gains.items()}
    return _by_stage(greedy_scores) | {"gains": _gains(greedy_gains)}


def _diagnosis(job: "Job", kept: "Kept") -> str | None:
    """If training made the model worse, that comes first."""
    rows = job.run.metrics()
    if has_searched_in_vain(rows):
        return explain_no_success(rows, latest_episodes(job.run, _EXPLAINED_EPISODES), job.setup)
    diagnosis = diagnose(rows, job.settings)
    has_trained = job.state.warm_start_steps + job.state.steps > 0
    if not (kept.is_start and has_trained):
        return diagnosis
    advice = diagnosis or "Lower the learning rate, and check that the reward pays for success."
    return f"Every checkpoint did worse in validation than the starting model, so the run hands that back. {advice}"
