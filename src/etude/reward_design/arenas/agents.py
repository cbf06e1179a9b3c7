"""A tool agent's environment as an arena.

Training a language model on each candidate would take minutes. So episodes are played once, by the model and by the
reference solver, and a reward's fitness is how often it ranks a success above a failure of the same task.
"""

from collections.abc import Mapping, Sequence
from functools import cached_property
from statistics import fmean
from typing import Any

import numpy as np

from etude.core.episode import PROGRAM, Episode
from etude.core.errors import EtudeError
from etude.core.task import Task
from etude.evaluation.audit.probe import probe
from etude.evaluation.playing import EPISODE_SETTINGS
from etude.policies.load import load_policy
from etude.policies.scripted import ScriptedPolicy
from etude.reward_design.arenas.arena import Arena
from etude.reward_design.arenas.draws import TINY
from etude.reward_design.brief import Brief
from etude.reward_design.memory import Memory
from etude.reward_design.trail import Trial, Verdict
from etude.rewards.programs.episode_signals import CORRECT, readings
from etude.rewards.programs.program import Reward
from etude.rewards.programs.signals import Array
from etude.rollout.batch import play_groups, require_some_scored
from etude.rollout.setup import Setup

_PROBED_TASKS = 4
_SAMPLES = 4


class AgentArena(Arena):
    is_noisy = False

    def __init__(
        self, setup: Setup, tasks: Sequence[Task], brief: Brief, given: Mapping[str, Any], memory: Memory
    ) -> None:
        super().__init__(brief, 1, CORRECT)
        self._setup, self._tasks, self._given, self._memory = setup, tasks, given, memory
        limits = setup.settings.model_dump(mode="json", include=EPISODE_SETTINGS)
        self._conditions = [limits, str(setup.data), setup.has("reference"), list(brief.signals)]

    def criticise(self, reward: Reward) -> list[Verdict]:
        verdicts = self.draws.soundness(reward, *(self._pay(reward, group) for group in self._groups))
        if not all(verdict.passed for verdict in verdicts):
            return verdicts
        verdicts += [self.draws.rule(reward, rule) for rule in self.brief.rules]
        if not self._setup.has("reference"):
            return verdicts
        found = self._memory.value("exploits", [str(reward.program), self._conditions], lambda: self._exploits(reward))
        return [*verdicts, *map(Verdict.model_validate, found)]

    def trials(self, rewards: Sequence[Reward], seed: int, halve: bool) -> list[Trial | Verdict]:
        return list(map(self._trial, rewards))

    def _trial(self, reward: Reward) -> Trial:
        """`success` is that of the episodes which the reward pays best in their group."""
        ranks, picks, wins, losses = list[float](), [], [], []
        for group in self._groups:
            paid_CE, won_E = self._pay(reward, group), np.array([bool(episode.success) for episode in group])
            paid_E = paid_CE.sum(0)
            gaps = (paid_E[won_E, None] - paid_E[~won_E]).ravel()
            ranks += ((gaps > TINY) + 0.5 * (np.abs(gaps) <= TINY)).tolist()
            picks.append(float(won_E[paid_E >= paid_E.max() - TINY].mean()))
            wins.append(paid_CE[:, won_E])
            losses.append(paid_CE[:, ~won_E])
        if not ranks:
            raise EtudeError(
                "No task had both a success and a failure, so rewards cannot be ranked. "
                "Add a `reference` to the environment, or set `model` to one that sometimes succeeds."
            )
        means = zip(reward.expressions, *(np.concatenate(side, 1).mean(1) for side in (wins, losses)), strict=True)
        lines = [f"- {name}: {won:.2g} in successes, {lost:.2g} in failures" for name, won, lost in means]
        feedback = "\n".join([f"It ranks a success above a failure {fmean(ranks):.0%} of the time.", *lines])
        won_S, lost_F = (np.concatenate(side, 1).sum(0) for side in (wins, losses))
        margin = (won_S.mean() - lost_F.mean()) / (np.concatenate([won_S, lost_F]).std() + TINY)
        return Trial(
            fitness=fmean(ranks), success=fmean(picks), score=fmean(ranks), tie_break=margin, feedback=feedback
        )

    def _pay(self, reward: Reward, group: Sequence[Episode]) -> Array:
        now, before = readings(group, self.brief.signals)
        return reward.pay(now, before, 1)[..., 0]

    @cached_property
    def _groups(self) -> list[list[Episode]]:
        stored = self._memory.value("episodes", self._conditions, self._play)
        return [list(map(Episode.model_validate, group)) for group in stored]

    def _play(self) -> list[list[Any]]:
        setup, settings = self._setup, self._setup.settings
        players = [(load_policy(settings.model, **settings.model_dump()), _SAMPLES), (ScriptedPolicy([]), 1)]
        players += [(load_policy("reference"), 1)] * setup.has("reference")
        played = [play_groups(setup, self._tasks, p, size, settings.temperature, settings.seed) for p, size in players]
        groups = [[episode for part in parts for episode in part] for parts in zip(*played, strict=True)]
        require_some_scored([episode for group in groups for episode in group], self._tasks)
        kept = ([e.model_dump(mode="json", exclude={"traces"}) for e in group if not e.error] for group in groups)
        return [group for group in kept if group]

    def _exploits(self, reward: Reward) -> list[Any]:
        setup = Setup.of(self._setup.env, self._setup.data, self._given, {"program": reward.program})
        verdicts = [
            Verdict(
                check=finding.kind,
                passed=False,
                reason=finding.evidence,
                components=[finding.component.removeprefix(PROGRAM)] if finding.component else [],
            )
            for finding in probe(setup, self._tasks[:_PROBED_TASKS], load_policy("reference"), None).findings
        ]
        return [verdict.model_dump() for verdict in verdicts or [Verdict(check="exploits", passed=True)]]


def agent_brief(setup: Setup, goal: str, rules: Sequence[str]) -> Brief:
    signals = setup.signals
    if CORRECT not in signals:
        raise EtudeError(
            f"{setup.env.__name__} has no `success`, by which rewards are ranked. Add one, or use --judge."
        )
    tools = f" with the tools {', '.join(setup.tools)}" if setup.tools else ""
    return Brief(f"An AI agent works on a task{tools}. It is paid once, at the end.", goal, signals, rules)
