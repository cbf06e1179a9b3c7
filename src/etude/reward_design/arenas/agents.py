"""A tool agent's environment as an arena.

Training a language model on each candidate would take minutes. So episodes are played once, by the model and by the
reference solver, and a reward's fitness is how often it ranks a success above a failure of the same task.
That says nothing of the rest of a goal, so every reward is also held to the goal's clauses.
"""

from collections.abc import Mapping, Sequence
from functools import cached_property
from statistics import fmean
from typing import Any

import numpy as np

from etude.core.episode import PROGRAM, Episode
from etude.core.errors import EtudeError
from etude.core.settings.program import Program
from etude.core.task import Task
from etude.evaluation.audit.probe import probe
from etude.evaluation.playing import EPISODE_SETTINGS
from etude.policies.load import load_in_job, load_policy
from etude.policies.scripted import ScriptedPolicy
from etude.reward_design.arenas.arena import Arena
from etude.reward_design.arenas.coverage import Coverage
from etude.reward_design.arenas.signal_samples import TINY
from etude.reward_design.brief import Brief
from etude.reward_design.clauses import clauses
from etude.reward_design.result_cache import ResultCache
from etude.reward_design.trail import CheckResult, Trial
from etude.rewards.programs.episode_signals import CORRECT, readings
from etude.rewards.programs.reward import Reward
from etude.rewards.programs.signals import Array
from etude.rollout.batch import play_groups, require_some_scored
from etude.rollout.setup import Setup

_PROBED_TASKS = 4
_SAMPLES = 4


class AgentArena(Arena):
    """Ranks rewards on stored episodes of `tasks`, and checks them with the exploits of `etude audit`."""

    is_noisy = False
    sparse_name = "reward that was read from the goal"

    def __init__(
        self, setup: Setup, tasks: Sequence[Task], brief: Brief, given: Mapping[str, Any], cache: ResultCache
    ) -> None:
        super().__init__(brief, 1, CORRECT)
        self.coverage = Coverage(clauses(brief.goal, brief.signals), brief.signals)
        self.sparse = self.completed(self.sparse)
        self._setup = setup
        self._tasks = tasks
        self._given = given
        self._cache = cache
        limits = setup.settings.model_dump(mode="json", include=EPISODE_SETTINGS)
        # The stored episodes and the exploits' results depend on these, so they are part of the cache's keys.
        self._conditions = [limits, str(setup.data), setup.has("reference"), list(brief.signals)]

    def completed(self, program: Program) -> Program:
        return self.coverage.completed(program)

    def criticise(self, reward: Reward) -> list[CheckResult]:
        verdicts = self.samples.soundness(reward, *(self._pay(reward, group) for group in self._groups))
        if not all(verdict.passed for verdict in verdicts):
            return verdicts
        verdicts += [self.samples.rule(reward, rule) for rule in self.brief.rules]
        verdicts.append(self.coverage.check(reward))
        if not self._setup.has("reference"):
            return verdicts
        found = self._cache.value("exploits", [str(reward.program), self._conditions], lambda: self._exploits(reward))
        return [*verdicts, *map(CheckResult.model_validate, found)]

    def trials(self, rewards: Sequence[Reward], seed: int, halve: bool) -> list[Trial | CheckResult]:
        return list(map(self._trial, rewards))

    def _trial(self, reward: Reward) -> Trial:
        """The trial's `success` is that of the episodes which the reward pays best in their group.

        The axes are C for components, E for a group's episodes, S for all successes and F for all failures.
        """
        pair_scores: list[float] = []  # 1 where a success is paid more than a failure, and 0.5 for a tie
        best_paid_success = []
        successes = []
        failures = []
        for group in self._groups:
            paid_CE = self._pay(reward, group)
            paid_E = paid_CE.sum(0)
            won_E = np.array([bool(episode.success) for episode in group])
            gaps = (paid_E[won_E, None] - paid_E[~won_E]).ravel()
            pair_scores += np.select([gaps > TINY, np.abs(gaps) <= TINY], [1.0, 0.5], 0.0).tolist()
            best_paid_success.append(float(won_E[paid_E >= paid_E.max() - TINY].mean()))
            successes.append(paid_CE[:, won_E])
            failures.append(paid_CE[:, ~won_E])
        if not pair_scores:
            raise EtudeError(
                "No task had both a success and a failure, so rewards cannot be ranked. "
                "Add a `reference` to the environment, or set `model` to one that sometimes succeeds."
            )
        fitness = fmean(pair_scores)
        won_CS = np.concatenate(successes, 1)
        lost_CF = np.concatenate(failures, 1)
        lines = [f"It ranks a success above a failure {fitness:.0%} of the time."]
        for name, won, lost in zip(reward.expressions, won_CS.mean(1), lost_CF.mean(1), strict=True):
            lines.append(f"- {name}: {won:.2g} in successes, {lost:.2g} in failures")
        won_S = won_CS.sum(0)
        lost_F = lost_CF.sum(0)
        margin = (won_S.mean() - lost_F.mean()) / (np.concatenate([won_S, lost_F]).std() + TINY)
        return Trial(
            fitness=fitness,
            success=fmean(best_paid_success),
            score=fitness,
            tie_break=margin,
            feedback="\n".join(lines),
        )

    def _pay(self, reward: Reward, group: Sequence[Episode]) -> Array:
        now, before = readings(group, self.brief.signals)
        return reward.pay(now, before, 1)[..., 0]

    @cached_property
    def _groups(self) -> list[list[Episode]]:
        stored = self._cache.value("episodes", self._conditions, self._play)
        return [list(map(Episode.model_validate, group)) for group in stored]

    def _play(self) -> list[list[Any]]:
        """Each task's episodes as JSON: those of the model, one that does nothing, and the reference's."""
        settings = self._setup.settings
        players = [(load_in_job(settings.model, settings), _SAMPLES), (ScriptedPolicy([]), 1)]
        if self._setup.has("reference"):
            players.append((load_policy("reference"), 1))
        groups: list[list[Episode]] = [[] for _ in self._tasks]
        for policy, size in players:
            played = play_groups(self._setup, self._tasks, policy, size, settings.temperature, settings.seed)
            for group, episodes in zip(groups, played, strict=True):
                group += episodes
        require_some_scored([episode for group in groups for episode in group], self._tasks)
        stored = []
        for group in groups:
            sound = [episode.model_dump(mode="json", exclude={"traces"}) for episode in group if not episode.error]
            if sound:
                stored.append(sound)
        return stored

    def _exploits(self, reward: Reward) -> list[Any]:
        """Audit the environment under this reward. Return each finding as a failed check, in JSON."""
        setup = Setup.of(self._setup.env, self._setup.data, self._given, {"program": reward.program})
        audit = probe(setup, self._tasks[:_PROBED_TASKS], load_policy("reference"), None)
        if audit.passed:
            return [CheckResult(check="exploits", passed=True).model_dump()]
        verdicts = []
        for finding in audit.findings:
            blamed = [finding.component.removeprefix(PROGRAM)] if finding.component else []
            verdicts.append(CheckResult(check=finding.kind, passed=False, reason=finding.evidence, components=blamed))
        return [verdict.model_dump() for verdict in verdicts]


def agent_brief(setup: Setup, goal: str, rules: Sequence[str]) -> Brief:
    """Describe a tool agent's environment to the writer. One that has no `success` is refused."""
    signals = setup.signals
    if CORRECT not in signals:
        raise EtudeError(
            f"{setup.env.__name__} has no `success`, by which rewards are ranked. Add one, or use --judge."
        )
    tools = f" with the tools {', '.join(setup.tools)}" if setup.tools else ""
    return Brief(f"An AI agent works on a task{tools}. It is paid once, at the end.", goal, signals, rules)
