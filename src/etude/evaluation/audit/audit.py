"""`etude.audit`: of a run, or of an environment."""

import os
import re
from typing import Any

from etude.core.episode import PROGRAM, SUCCESS
from etude.core.errors import EtudeError
from etude.core.settings.parts import AUDIT, LOAD_JUDGE, LOAD_POLICY
from etude.evaluation.audit.finding import Audit
from etude.evaluation.audit.probe import probe
from etude.evaluation.audit.signs import signs
from etude.evaluation.splits.splits import sample
from etude.policies.load import PolicyLike, load_in_job, load_policy
from etude.rewards.judges.load import JudgeLike, judge_name, load_judge
from etude.rewards.programs.episode_signals import CORRECT
from etude.rollout.gather import TaskSource, usable
from etude.rollout.lookup import EnvLike, names_env
from etude.rollout.setup import Setup
from etude.storage.run import Run, step_episodes

_TASKS = 40
_TASKS_JUDGED = 8
_FEW_STEPS = 6


def audit(
    target: os.PathLike[str] | EnvLike,
    tasks: TaskSource = None,
    *,
    data: Any = None,
    policy: PolicyLike | None = None,
    judge: JudgeLike | None = None,
    **settings: Any,
) -> Audit:
    """Look for reward hacking in a run's episodes, or try cheap exploits on an environment's training tasks.

    `target` is a run's folder, an environment, or an agent's function. A run takes no other argument. `policy` does the
    honest work that exploits are compared with, and is by default the reference solver. With a `judge`, it is the
    judge's reward that is tried. Other keywords are settings.

    The result has the `findings`, `notes` on what was looked at, and `passed`, which is true if nothing was found.
    """
    if not callable(target) and (Run.exists(target) or not names_env(os.fspath(target))):
        if settings or any(given is not None for given in (tasks, data, policy, judge)):
            raise EtudeError(f"{os.fspath(target)} is a run, which is audited as it was trained. Give nothing else.")
        return _audit_run(target if isinstance(target, Run) else Run(target))
    env = target if callable(target) else os.fspath(target)
    AUDIT.check(settings)
    setup = Setup.of(env, data, settings, {"judge": judge_name(judge)} if judge else {})
    limit = setup.settings.eval_limit or (_TASKS_JUDGED if judge else _TASKS)
    chosen = sample(usable(setup, tasks, "train"), limit)
    if policy is None and setup.has("reference") and all(map(setup.is_labelled, chosen)):
        policy = "reference"
    values = LOAD_JUDGE.pick(setup.settings)
    if policy is None:
        worker = None
    elif judge:  # a local model's settings may be meant for the judge
        worker = load_in_job(policy, settings)
    else:
        worker = load_policy(policy, **LOAD_POLICY.pick(settings))
    return probe(setup, chosen, worker, load_judge(judge, **values) if judge else None)


def _audit_run(run: Run) -> Audit:
    steps = len([row for row in run.metrics() if row["phase"] == "rl"])
    findings = signs(run, steps)
    if not findings and steps and run.settings.audit == "stop" and not _success_steered(run, steps):
        findings = signs(run, steps, blind=True)  # as training saw it
    note = f"The run has {steps} steps of RL."
    if steps < _FEW_STEPS:
        note += " That is too few to show a trend: audit its environment too."
    return Audit(findings, [note])


def _success_steered(run: Run, step: int) -> bool:
    """`Setup.success_steers` from the run's own files, since its environment may have moved or need a server."""
    components = run.settings.program.components if run.settings.program else ()
    names = [SUCCESS]
    for component in components:
        if re.search(rf"\b{CORRECT}\b", component.expression):
            names.append(PROGRAM + component.name)
    return any(episode.weights.get(name) for episode in step_episodes(run, step) for name in names)
