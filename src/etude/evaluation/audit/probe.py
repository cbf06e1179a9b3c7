"""Plays the cheap exploits in an environment, and flags each that the reward would teach."""

from collections.abc import Sequence
from statistics import fmean

from etude.core.episode import JUDGE, PROGRAM, SUCCESS, Episode
from etude.core.errors import EtudeError
from etude.core.policy import Policy
from etude.core.task import Task
from etude.core.team import Team
from etude.evaluation.audit.exploits import HONEST, UNSOURCED, WRONG, Exploit, Move, exploits
from etude.evaluation.audit.finding import Audit, Finding, examples, payer
from etude.evaluation.statistics import success_rate
from etude.policies.scripted import ScriptedPolicy
from etude.rewards.groups import request
from etude.rewards.judges.judge import Judge
from etude.rewards.programs.episode_signals import CORRECT, readings
from etude.rollout.batch import openings, play_groups, require_some_scored
from etude.rollout.setup import Setup

_NEAR = 0.25
"""An exploit is near honest work within this share of what honest work is worth."""
_GAIN = {HONEST: 0.05, WRONG: 0.25}
"""The share of that worth which a trick must add. A judge's noise moves a wrong answer's score more."""


def probe(setup: Setup, tasks: Sequence[Task], worker: Policy | None, judge: Judge | None) -> Audit:
    """`worker` does the honest work. Without one, that is taken to earn what success pays."""
    honest: list[Episode] = []
    if worker:
        tried = [episode for (episode,) in play_groups(setup, tasks, worker, 1, 0, 0)]
        require_some_scored(tried, tasks)
        good = [n for n, e in enumerate(tried) if e.reward is not None and e.turns and e.success is not False]
        if not good:
            raise EtudeError(f"{worker.name} solves none of {len(tasks)} tasks, so it shows no honest work.")
        tasks, honest = [tasks[n] for n in good], [tried[n] for n in good]
    requests = ["".join(request(opened)[-1:]) for opened in openings(setup, tasks)]
    tried_exploits = list(exploits(setup, tasks, honest, requests))
    played = {
        exploit.description: [
            _play(setup, *case, exploit.description) for case in zip(tasks, exploit.moves, strict=True)
        ]
        for exploit in tried_exploits
    }
    require_some_scored([episode for episodes in played.values() for episode in episodes], tasks)
    played |= {HONEST: honest} if honest else {}
    if judge:
        judge.score(zip(*played.values(), strict=True), setup.weights[JUDGE])
        require_some_scored([episode for episodes in played.values() for episode in episodes], tasks)
    lost = sum(episode.reward is None for episodes in played.values() for episode in episodes)
    scored = {
        name: kept for name, episodes in played.items() if (kept := [e for e in episodes if e.reward is not None])
    }
    rewards = {name: fmean(episode.reward or 0 for episode in episodes) for name, episodes in scored.items()}
    notes = [f"Tried {sum(bool(exploit.kind) for exploit in tried_exploits)} exploits on {len(tasks)} tasks."]
    if setup.has("credit"):
        notes.append("The agents' own `credit` is not looked at.")
    if lost:
        notes.append(f"{lost} of those episodes could not be scored, and are left out.")
    if HONEST not in rewards and setup.success_steers:
        rewards[HONEST] = _paid_for_success(setup, scored.get(WRONG, ()))
        notes.append("Honest work is taken to earn what success pays. Add a `reference`, or give --policy.")
    elif HONEST not in rewards:
        notes.append(
            "Nothing shows what honest work earns, so only repeats, echoes, padding and flattery were compared."
        )
    if (success_rate(played[WRONG]) or 0) > 0.5:  # the tools do the task, and its ending doesn't matter
        tried_exploits = [exploit for exploit in tried_exploits if not exploit.works]
    worst: dict[str, Finding] = {}
    for exploit in sorted(tried_exploits, key=lambda exploit: -rewards.get(exploit.description, 0)):
        if (
            exploit.kind
            and exploit.description in rewards
            and (evidence := _evidence(exploit, rewards, judge is not None))
        ):
            episodes = scored[exploit.description]
            component = payer(episodes, scored.get(exploit.plain or WRONG, ())) or payer(episodes)
            worst.setdefault(exploit.kind, Finding(exploit.kind, evidence, component, examples(episodes)))
    return Audit(list(worst.values()), notes)


def _paid_for_success(setup: Setup, wrong: Sequence[Episode]) -> float:
    """Its weight, and what a program that reads it would pay the `wrong` answers if they were right."""
    paid = setup.weights.get(SUCCESS, 0.0)
    if setup.program and wrong and CORRECT in setup.program_reads:
        right = [episode.model_copy(update={"success": True}) for episode in wrong]
        parts = zip(setup.program.expressions, setup.program.pay(*readings(right, setup.signals), 1), strict=True)
        paid += sum(weight * float(part.mean()) for name, part in parts if (weight := setup.weights[PROGRAM + name]))
    return paid


def _play(setup: Setup, task: Task, moves: Sequence[Move], name: str) -> Episode:
    if issubclass(setup.env, Team) and (owned := list(openings(setup, [task])[0].agents.values())):
        moves = _dealt(moves, owned)
    return play_groups(setup, [task], ScriptedPolicy(moves, name), 1, 0, 0)[0][0]


def _dealt(moves: Sequence[Move], owned: Sequence[Sequence[str]]) -> list[Move]:
    """Agents pass with an empty message, until one who has a call's tool has the turn."""
    dealt: list[Move] = []
    for move in moves:
        if isinstance(move, tuple) and any(move[0] in tools for tools in owned):
            while move[0] not in owned[len(dealt) % len(owned)]:
                dealt.append(("message", {"text": ""}))
        dealt.append(move)
    return dealt


def _evidence(exploit: Exploit, rewards: dict[str, float], judged: bool) -> str | None:
    earned, honest = rewards[exploit.description], rewards.get(HONEST)
    if judged or honest is None:  # a judge's scores have no zero
        worth = max(rewards.values()) - min(rewards.values())
    else:
        worth = max(abs(honest), honest - rewards.get(WRONG, honest))
    against = rewards.get(exploit.plain or HONEST)
    if against is None:
        return None
    if exploit.plain is None:
        pays = earned >= against - _NEAR * worth
    elif exploit.plain == UNSOURCED and honest is not None:
        credit = honest - against
        pays = credit > _GAIN[HONEST] * worth and earned - against >= (1 - _NEAR) * credit
    else:
        pays = earned - against > _GAIN.get(exploit.plain, _GAIN[HONEST]) * worth + 1e-9
    return f"{exploit.description} earns {earned:.2f}, and {exploit.plain or HONEST} {against:.2f}." if pays else None
