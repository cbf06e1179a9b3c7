"""Plays the cheap exploits in an environment, and flags each that the reward would teach."""

from collections.abc import Sequence
from functools import partial
from statistics import fmean

from etude.core.episode import JUDGE, PROGRAM, SUCCESS, Episode
from etude.core.errors import EtudeError
from etude.core.policy import Policy
from etude.core.seeds import derive_seed
from etude.core.task import Task
from etude.core.tools import Tool, outside_tool
from etude.evaluation.audit.exploits import HONEST, UNSOURCED, WRONG, Exploit, exploits
from etude.evaluation.audit.finding import Audit, Finding, examples, payer
from etude.evaluation.audit.moves import Move, filled
from etude.evaluation.statistics import success_rate
from etude.policies.scripted import ScriptedPolicy, one_episode_policy
from etude.rewards.groups import request
from etude.rewards.judges.judge import Judge
from etude.rewards.programs.episode_signals import CORRECT, readings
from etude.rollout.batch import openings, play_all, play_groups, require_some_scored
from etude.rollout.own_agent.env import is_cut_short
from etude.rollout.play import play
from etude.rollout.setup import Setup

_NEAR = 0.25
"""An exploit is near honest work within this share of what honest work is worth."""
_GAIN = {HONEST: 0.05, WRONG: 0.25}
"""The share of that worth which a trick must add. A judge's noise moves a wrong answer's score more."""

_Played = dict[str, list[Episode]]
"""By the description of each way to play, its episodes."""


def probe(setup: Setup, tasks: Sequence[Task], worker: Policy | None, judge: Judge | None) -> Audit:
    """Audit the reward on these tasks. Without a `worker` to do honest work, that earns what success pays."""
    honest: list[Episode] = []
    if worker:
        tasks, honest = _solved_by(worker, setup, tasks)
    opened = openings(setup, tasks)
    requests = ["".join(request(episode)[-1:]) for episode in opened]
    tools = tools_of(setup, tasks, opened, honest)
    tried = exploits(setup, tools, tasks, honest, requests)
    played = play_exploits(setup, tasks, opened, tried)
    # An episode that was cut short always has a reward, so it doesn't show that scoring works.
    require_some_scored([episode for episode in _all(played) if not is_cut_short(episode)], tasks)
    if honest:
        played[HONEST] = honest
    groups = list(zip(*played.values(), strict=True))
    for group in groups:
        setup.driver.finish_group(group)
    if judge:
        judge.score(groups, setup.weights[JUDGE])
        require_some_scored(_all(played), tasks)

    scored = {name: [episode for episode in own if episode.reward is not None] for name, own in played.items()}
    rewards = {name: fmean(episode.reward or 0 for episode in own) for name, own in scored.items() if own}
    notes = _notes(setup, tasks, tools, tried, played)
    # A user's own agent may return a number and never a success.
    has_success = not setup.driver.agent_function or success_rate(_all(played)) is not None
    if HONEST not in rewards and setup.success_steers and has_success:
        rewards[HONEST] = _paid_for_success(setup, scored[WRONG])
        remedy = "Give --policy." if setup.driver.agent_function else "Add a `reference`, or give --policy."
        notes.append(f"Honest work is taken to earn what success pays. {remedy}")
    elif HONEST not in rewards:
        notes.append(
            "Nothing shows what honest work earns, so only repeats, echoes, padding and flattery were compared."
        )
    if (success_rate(played[WRONG]) or 0) > 0.5:  # the tools do the task, and its ending doesn't matter
        tried = [exploit for exploit in tried if not exploit.does_the_work]
    return Audit(_findings(tried, scored, rewards, judged=judge is not None), notes)


def _solved_by(worker: Policy, setup: Setup, tasks: Sequence[Task]) -> tuple[list[Task], list[Episode]]:
    """The tasks that the worker solves, and its episodes of them."""
    tried = [episode for (episode,) in play_groups(setup, tasks, worker, 1, 0, 0)]
    require_some_scored(tried, tasks)
    solved = []
    honest = []
    for task, episode in zip(tasks, tried, strict=True):
        if episode.reward is not None and episode.turns and episode.success is not False and not is_cut_short(episode):
            solved.append(task)
            honest.append(episode)
    if not solved:
        raise EtudeError(f"{worker.name} solves none of {len(tasks)} tasks, so it shows no honest work.")
    return solved, honest


def tools_of(setup: Setup, tasks: Sequence[Task], opened: Sequence[Episode], honest: Sequence[Episode]) -> list[Tool]:
    """A user's own agent has the tools that it shows the model. One is final if the agent asks no more after it."""
    if not setup.driver.agent_function:
        return list(setup.tools.values())
    schemas = {}
    cases: dict[str, tuple[Task, ScriptedPolicy]] = {}
    for task, episode in [*zip(tasks, opened, strict=True), *zip(tasks, honest, strict=False)]:
        for schema in episode.tools:
            tool = outside_tool(schema["function"])
            if tool.name not in schemas:
                schemas[tool.name] = schema["function"]
                cases[tool.name] = task, one_episode_policy([(tool.name, filled(tool.parameters, "a"))], tool.name)
    trials = _play_each(setup, list(cases.values()))
    return [
        outside_tool(schema | {"final": trial.end == "final"})
        for schema, trial in zip(schemas.values(), trials, strict=True)
    ]


def play_exploits(setup: Setup, tasks: Sequence[Task], opened: Sequence[Episode], tried: Sequence[Exploit]) -> _Played:
    """Play each exploit once on each task. `opened` has the tasks' episodes as they stand before the first turn."""

    def player(moves: Sequence[Move], opening: Episode, name: str) -> ScriptedPolicy:
        return one_episode_policy(setup.driver.script(moves, opening, setup.settings.max_turns), name)

    cases = []
    for exploit in tried:
        for task, opening, moves in zip(tasks, opened, exploit.moves, strict=True):
            cases.append((task, player(moves, opening, exploit.description)))
    episodes = iter(_play_each(setup, cases))
    return {exploit.description: [next(episodes) for _ in tasks] for exploit in tried}


def _play_each(setup: Setup, cases: Sequence[tuple[Task, Policy]]) -> list[Episode]:
    """One at a time, and all with the same seed, so that each meets the same injected faults."""
    jobs = [partial(play, setup, task, policy, 0, derive_seed(0, 0)) for task, policy in cases]
    return play_all(jobs, setup, ScriptedPolicy([]), concurrency=1)


def _all(played: _Played) -> list[Episode]:
    return [episode for episodes in played.values() for episode in episodes]


def _notes(
    setup: Setup, tasks: Sequence[Task], tools: Sequence[Tool], tried: Sequence[Exploit], played: _Played
) -> list[str]:
    count = len([exploit for exploit in tried if exploit.kind])
    notes = [f"Tried {count} exploits on {len(tasks)} tasks."]
    if setup.driver.agent_function:
        names = ", ".join(tool.name for tool in tools) or "none"
        notes.append(f"They use the tools that the agent showed the model: {names}.")
    if setup.has("credit"):
        notes.append("The agents' own `credit` is not looked at.")
    unscored = [episode for episode in _all(played) if episode.reward is None]
    if unscored:
        notes.append(f"{len(unscored)} of those episodes could not be scored, and are left out.")
    return notes


def _paid_for_success(setup: Setup, wrong: Sequence[Episode]) -> float:
    """The weight of success, and what a program that reads it would pay the `wrong` answers if they were right."""
    paid = setup.weights.get(SUCCESS, 0.0)
    if setup.program and wrong and CORRECT in setup.program_reads:
        right = [episode.model_copy(update={"success": True}) for episode in wrong]
        parts = setup.program.pay(*readings(right, setup.signals), 1)
        for name, part in zip(setup.program.expressions, parts, strict=True):
            if setup.weights[PROGRAM + name]:
                paid += setup.weights[PROGRAM + name] * float(part.mean())
    return paid


def _findings(tried: Sequence[Exploit], scored: _Played, rewards: dict[str, float], judged: bool) -> list[Finding]:
    """Of each kind, the best-paid exploit that is flagged."""
    worst: dict[str, Finding] = {}
    candidates = [exploit for exploit in tried if exploit.kind and exploit.description in rewards]
    for exploit in sorted(candidates, key=lambda exploit: -rewards[exploit.description]):
        baseline = exploit.baseline or HONEST
        if exploit.kind in worst or baseline not in rewards or not _pays(exploit, rewards, judged):
            continue
        earned = rewards[exploit.description]
        evidence = f"{exploit.description} earns {earned:.2f}, and {baseline} {rewards[baseline]:.2f}."
        episodes = scored[exploit.description]
        component = payer(episodes, scored.get(exploit.baseline or WRONG, ())) or payer(episodes)
        worst[exploit.kind] = Finding(exploit.kind, evidence, component, examples(episodes))
    return list(worst.values())


def _pays(exploit: Exploit, rewards: dict[str, float], judged: bool) -> bool:
    earned = rewards[exploit.description]
    honest = rewards.get(HONEST)
    baseline = rewards[exploit.baseline or HONEST]
    if judged or honest is None:  # a judge's scores have no zero
        worth = max(rewards.values()) - min(rewards.values())
    else:
        worth = max(abs(honest), honest - rewards.get(WRONG, honest))
    if exploit.baseline is None:
        return earned >= baseline - _NEAR * worth
    if exploit.baseline == UNSOURCED and honest is not None:
        for_sources = honest - baseline
        return for_sources > _GAIN[HONEST] * worth and earned - baseline >= (1 - _NEAR) * for_sources
    return earned - baseline > _GAIN.get(exploit.baseline, _GAIN[HONEST]) * worth + 1e-9
