"""`etude.audit`: of a run, or of an environment."""

import os
import re
from typing import Any

from etude.core.env import Env
from etude.core.episode import PROGRAM, SUCCESS
from etude.core.errors import EtudeError
from etude.evaluation.audit.finding import Audit
from etude.evaluation.audit.probe import probe
from etude.evaluation.audit.signs import signs
from etude.evaluation.splits.splits import sample
from etude.policies.load import PolicyLike, load_policy
from etude.rewards.judges.load import JudgeLike, judge_name, load_judge
from etude.rewards.programs.episode_signals import CORRECT
from etude.rollout.gather import TaskSource, usable
from etude.rollout.lookup import names_env
from etude.rollout.setup import Setup
from etude.storage.run import Run, step_episodes

_TASKS, _TASKS_JUDGED = 40, 8
_FEW_STEPS = 6


def audit(
    target: str | os.PathLike[str] | type[Env],
    tasks: TaskSource = None,
    *,
    data: Any = None,
    policy: PolicyLike | None = None,
    judge: JudgeLike | None = None,
    **settings: Any,
) -> Audit:
    """Look for reward hacking in a run's episodes, or try cheap exploits on an environment's training tasks.

    All other arguments are for an environment, and keywords are settings. `policy` does the honest work that exploits
    are compared with: by default the reference solver.
    """
    if not callable(target) and (Run.exists(target) or not names_env(os.fspath(target))):
        if settings or any(given is not None for given in (tasks, data, policy, judge)):
            raise EtudeError(f"{os.fspath(target)} is a run, which is audited as it was trained. Give nothing else.")
        run = Run(target)
        steps = sum(row["phase"] == "rl" for row in run.metrics())
        few = " That is too few to show a trend: audit its environment too." * (steps < _FEW_STEPS)
        findings = signs(run, steps)
        if steps and run.settings.audit == "stop" and not _success_steered(run, steps):
            findings = findings or signs(run, steps, blind=True)  # as training saw it
        return Audit(findings, [f"The run has {steps} steps of RL.{few}"])
    env = target if callable(target) else os.fspath(target)
    setup = Setup.of(env, data, settings, {"judge": judge_name(judge)} if judge else {})
    setup.require_tools_at_hand("audit")
    limit = setup.settings.eval_limit or (_TASKS_JUDGED if judge else _TASKS)
    chosen = sample(usable(setup, tasks, "train"), limit)
    if policy is None and setup.has("reference") and all(map(setup.is_labelled, chosen)):
        policy = "reference"
    values = setup.settings.model_dump()
    worker = None if policy is None else load_policy(policy, **settings)
    return probe(setup, chosen, worker, load_judge(judge, **values) if judge else None)


def _success_steered(run: Run, step: int) -> bool:
    """`Setup.success_steers` from the run's own files, since its environment may have moved or need a server."""
    components = run.settings.program.components if run.settings.program else ()
    names = [SUCCESS, *(PROGRAM + c.name for c in components if re.search(rf"\b{CORRECT}\b", c.expression))]
    return any(episode.weights.get(name) for episode in step_episodes(run, step) for name in names)
