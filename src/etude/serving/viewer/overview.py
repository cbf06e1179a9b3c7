"""What a folder is, and what it gained."""

from collections.abc import Sequence
from operator import attrgetter

from etude.core.redaction import redacted
from etude.core.settings import Settings
from etude.core.tools import as_text
from etude.evaluation.report import Score, generated_notice
from etude.evaluation.statistics import outcome
from etude.reward_design.trail import Trail
from etude.serving.viewer.audit import audit_gap
from etude.serving.viewer.curves import leading_curves, validations
from etude.serving.viewer.folder import Folder, Json
from etude.serving.viewer.results import STAGE_NAMES, Tested, tests
from etude.training.reporting.metrics import WINDOW, diagnose

_JUDGE_NOTE = (
    "A judge's scores compare only within a group. The stages were judged together on each held-out task, so their "
    "rewards compare, but those of different steps or runs may not."
)


def overview(folder: Folder) -> Json:
    """`about` says what was done. `stages` has the results, and `notes` has what must stand beside them."""
    found: Json = {"about": {}, "stages": [], "notes": [], "settings": {}, "curves": {}}
    parts = {"run": (_setup, _progress, _results, _validation), "design": (_design,), "evaluation": (_evaluation,)}
    for part in (*parts[folder.kind], leading_curves):
        with folder.noting_damage():
            found |= part(folder)
    return found


def _setup(folder: Folder) -> Json:
    run = folder.run
    settings = run.settings.stored()
    defaults = Settings.of().stored()
    origins = run.manifest.get("origins", {})
    splits = run.manifest["tasks"]
    about = {
        "model": settings["model"],
        "environment": run.env if run.has_env else "none, since it learned from logs",
        "method": settings["method"],
        "data": redacted(run.data),
        "logs": ", ".join(filter(None, run.manifest.get("logs", ()))),
        "judge": settings["judge"],
        "tasks": ", ".join(f"{split['count']:,} {name}" for name, split in splits.items()),
    }
    return {
        "about": {name: text for name, text in about.items() if text},
        "settings": {
            name: {"value": as_text(value), "is_default": value == defaults[name], "origin": origins.get(name)}
            for name, value in sorted(settings.items())
        },
        "test_tasks_sha256": splits.get("test", {}).get("sha256"),
    }


def _progress(folder: Folder) -> Json:
    """The diagnosis and findings so far. Those of the summary replace them once the run has finished."""
    rl = [row for row in folder.rows if row["phase"] == "rl"]
    return {
        "steps": len(rl),
        "warm_start_steps": len(folder.rows) - len(rl),
        "episodes": sum(row["episodes"] for row in folder.rows),
        "seconds": folder.rows[-1]["seconds"] if folder.rows else None,
        "diagnosis": diagnose(folder.rows, folder.run.settings) if len(rl) >= WINDOW else None,
        "findings": [kind.replace("_", " ") for kind in rl[-1].get("findings", [])] if rl else [],
        "audit_gap": "The setting audit was off." if folder.run.settings.audit == "off" else audit_gap(folder),
    }


def _results(folder: Folder) -> Json:
    summary = folder.summary
    if summary is None:
        return {"stages": _stages(tests(folder)), "is_finished": False}
    stages = [_summarised_stage(summary, stage) for stage in STAGE_NAMES if summary["turns"][stage] is not None]
    if len(stages) > 1 and stages[-1]["success"] is None:  # the summary has gains in success only
        from_episodes = _stages(tests(folder))
        if len(from_episodes) == len(stages):
            stages = from_episodes
    return {
        "stages": stages,
        "is_finished": True,
        "seconds": summary["seconds"],
        "kept": _kept(summary),
        "diagnosis": summary["diagnosis"],
        "findings": summary["stopped"] or summary["findings"],
        "was_stopped": bool(summary["stopped"]),
        "notes": _notes(folder, summary),
    }


def _summarised_stage(summary: Json, stage: str) -> Json:
    greedy = summary.get("greedy")
    rates = summary["rates"][stage]
    return {
        "name": STAGE_NAMES[stage],
        "tasks": summary["test_tasks"],
        **{figure: summary[figure][stage] for figure in ("success", "ci95", "reward", "turns")},
        "gain": _known(summary["gains"].get(f"{stage}_over_base")),
        "gain_of_rl": _known(summary["gains"].get(f"{stage}_over_warm_start")),
        "reward_gain": None,
        "rates": {name: {"success": summary["metrics"][stage][name], "ci95": ci95} for name, ci95 in rates.items()},
        "votes": summary.get("votes", 1),
        "greedy": {"success": greedy["success"][stage], "ci95": greedy["ci95"][stage]} if greedy else None,
    }


def _known(gain: Json | None) -> Json | None:
    return gain if gain and gain["delta"] is not None else None


def _stages(columns: Sequence[Tested]) -> list[Json]:
    """The same figures from the episodes. A gain is over the first column, and is in reward if there is no success."""
    stages = []
    for tested in columns:
        score = Score.of(tested.name, tested.episodes)
        has_success = score.success is not None
        figure = outcome if has_success else attrgetter("reward")
        gain = None if tested is columns[0] else tested.gain_over(columns[0], figure)
        stages.append(
            {
                "name": tested.name,
                "tasks": score.n,
                **{name: getattr(score, name) for name in ("success", "ci95", "reward", "turns", "votes")},
                "gain": gain if has_success else None,
                "reward_gain": None if has_success else gain,
                "gain_of_rl": None,
                "rates": {},
                "greedy": {"success": score.greedy.success, "ci95": score.greedy.ci95} if score.greedy else None,
            }
        )
    return stages


def _kept(summary: Json) -> Json:
    """The checkpoint that the run handed over, and its `step` on the curves."""
    if summary.get("kept_start") or not (summary["kept_step"] or summary["warm_start_steps"]):
        return {"name": "the starting model", "step": -summary["warm_start_steps"]}
    if summary["kept_step"]:
        return {"name": f"RL step {summary['kept_step']}", "step": summary["kept_step"]}
    return {"name": "the warm start", "step": 0}


def _validation(folder: Folder) -> Json:
    """The success in validation of the starting model, and of the checkpoint that was kept or else the latest one."""
    found = {step: figures.get("success") for step, figures in validations(folder).items()}
    start = -sum(1 for row in folder.rows if row["phase"] != "rl")
    end = _kept(folder.summary)["step"] if folder.summary else max(found, default=start)
    if end == start or found.get(start) is None or found.get(end) is None:
        return {}
    return {"validation": {"before": found[start], "after": found[end]}}


def _notes(folder: Folder, summary: Json) -> list[str]:
    notes = []
    if generated := summary.get("generated_test_tasks"):
        notes.append(generated_notice(generated, summary["test_tasks"]))
    if summary.get("judge"):
        notes.append(_JUDGE_NOTE)
    if not folder.has_adapter:
        notes.append("The adapter is not in this folder, so nothing shows that these results are of its last weights.")
    return notes


def _evaluation(folder: Folder) -> Json:
    return {"stages": _stages(tests(folder))}


def _design(folder: Folder) -> Json:
    trail = Trail.read(folder.path)
    about = {name: trail.job.get(name) for name in ("goal", "world", "env", "writer", "reviewer")}
    about["versions"] = len(trail.versions)
    for version in trail.versions:
        if version.status == "adopted":
            about["reward in use"] = f"Version {version.number}\n{version.program}"
    if trail.checks:
        last = trail.checks[-1]
        about["last check"] = f"Success {last.success:.0%} after {last.steps:,} steps"
    return {"about": {name: as_text(value) for name, value in about.items() if value}, "notes": trail.notes}
