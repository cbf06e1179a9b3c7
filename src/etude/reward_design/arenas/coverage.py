"""Holds a tool agent's reward to the clauses of its goal: checks it, completes it, and says what it leaves out."""

from collections.abc import Mapping, Sequence

import numpy as np

from etude.core.settings.program import MAX_COMPONENTS, Component, Program
from etude.reward_design.arenas.signal_samples import TINY, gainers
from etude.reward_design.clauses import Clause, Wish
from etude.reward_design.trail import CheckResult
from etude.rewards.programs.episode_signals import CORRECT, USED
from etude.rewards.programs.reward import Reward
from etude.rewards.programs.signals import Array, Signal

_SIDE_WEIGHT = 0.1
"""The weight of an added term, as a share of what success pays. So a flawed success still beats a clean failure."""


class Coverage:
    """A reward meets a wish if it moves the right way when the signal of a successful episode goes from 0 to 1."""

    def __init__(self, clauses: Sequence[Clause], signals: Mapping[str, Signal]) -> None:
        wishes = {wish for clause in clauses for wish in clause.wishes}
        self._clauses = clauses
        self._signals = signals
        self._torn = {wish.signal for wish in wishes if Wish(wish.signal, not wish.rises) in wishes}
        """The signals of which the goal wants both more and less."""

    def check(self, reward: Reward) -> CheckResult:
        """The check `clauses`. It blames the components that work against the goal."""
        reasons = []
        blamed = []
        for clause, wish in self._unmet(reward):
            reasons.append(
                f"{clause.text!r} needs a reward that {'rises' if wish.rises else 'falls'} with {wish.signal}."
            )
            blamed += gainers(reward, -self._gains(reward, wish))
        components = list(dict.fromkeys(blamed))
        return CheckResult(check="clauses", passed=not reasons, reason=" ".join(reasons), components=components)

    def completed(self, program: Program) -> Program:
        """The program with a term for each wish that it doesn't meet."""
        reward = Reward(program, self._signals)
        for_success = float(self._gains(reward, Wish(CORRECT, True)).sum())
        scale = for_success if for_success > TINY else 1.0
        components = list(program.components)
        for wish, clause in {wish: clause for clause, wish in self._unmet(reward)}.items():
            name = wish.signal
            while any(component.name == name for component in components):
                name = f"{name[:50]}_{len(components)}_goal"
            # A tool is paid for once, or calling it again and again would pay.
            is_capped = wish.rises and wish.signal.startswith(USED)
            size = scale if wish.signal == CORRECT else _SIDE_WEIGHT * scale
            term = Component(
                name=name,
                expression=f"min({wish.signal}, 1)" if is_capped else wish.signal,
                weight=float(f"{size if wish.rises else -size:.3g}"),
                reason=f"The goal says: {clause.text}"[:500],
            )
            components.append(term)
        return Program(components=tuple(components[:MAX_COMPONENTS]))

    def uncovered(self, reward: Reward) -> dict[str, str]:
        """By clause, why the reward doesn't cover all of it."""
        unmet = dict(self._unmet(reward))
        found = {}
        for clause in self._clauses:
            if torn := [wish.signal for wish in clause.wishes if wish.signal in self._torn]:
                found[clause.text] = f"the goal asks for both more and less of {torn[0]}"
            elif wish := unmet.get(clause):
                found[clause.text] = f"the reward doesn't {'rise' if wish.rises else 'fall'} with {wish.signal}"
            elif clause.unknown:
                found[clause.text] = f"no signal is known to measure {', '.join(map(repr, clause.unknown))}"
            elif not clause.wishes:
                found[clause.text] = "no signal is known to measure it"
        return found

    def account(self, reward: Reward) -> list[str]:
        """A line for each clause: the components that cover it, or why it is not covered."""
        uncovered = self.uncovered(reward)
        lines = []
        for clause in self._clauses:
            if clause.text in uncovered:
                lines.append(f"Not covered: {clause.text!r}, since {uncovered[clause.text]}.")
            else:
                names = (name for wish in clause.wishes for name in gainers(reward, self._gains(reward, wish)))
                lines.append(f"Covered: {clause.text!r}, by {', '.join(dict.fromkeys(names))}.")
        return lines

    def _unmet(self, reward: Reward) -> list[tuple[Clause, Wish]]:
        wished = ((clause, wish) for clause in self._clauses for wish in clause.wishes)
        return [
            (clause, wish)
            for clause, wish in wished
            if wish.signal not in self._torn and not self._gains(reward, wish).sum() > TINY
        ]

    def _gains(self, reward: Reward, wish: Wish) -> Array:
        """What each component pays for doing as wished."""
        before = {name: np.zeros((2, 1, 1)) for name in self._signals}
        usual = dict.fromkeys([CORRECT, "turns"], np.ones((2, 1, 1)))
        now = before | usual | {wish.signal: np.array([0.0, 1.0]).reshape(2, 1, 1)}
        without, within = reward.pay(now, before, 1)[..., 0].T
        return np.asarray(within - without if wish.rises else without - within)
