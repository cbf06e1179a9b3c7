"""Checks that need no episodes. They evaluate a reward on signals that are sampled from their declared ranges.

The axes are C for components and N for samples. The samples are the same in every run.
"""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from etude.reward_design.teams.world import Values
from etude.reward_design.trail import CheckResult
from etude.rewards.programs.expression import parse
from etude.rewards.programs.reward import Reward
from etude.rewards.programs.signals import Array, Readings, Signal

MAX_PAY = 1000
"""What one component may pay or charge in a step."""
TINY = 1e-9
_SAMPLES = 512
_MOSTLY = 0.9
"""A reward has a trend if the signs of its changes average this far from 0, so that 95% of them agree."""


class SignalTrend(NamedTuple):
    """Whether a reward `rises` or falls with a signal, and the `components` that make it do so."""

    rises: bool
    components: list[str]


class SignalSamples:
    """Random values of each signal. A third are at each end of its range, where a division or a root tends to fail."""

    def __init__(self, signals: Mapping[str, Signal], agents: int) -> None:
        self._signals = signals
        self._agents = agents
        random = np.random.default_rng(0)

        def sample(signal: Signal) -> Array:
            shares = random.uniform(-1, 2, (_SAMPLES, agents if signal.per_agent else 1, signal.size)).clip(0, 1)
            return np.asarray(signal.low + (signal.high - signal.low) * shares)

        self._now = {name: sample(signal) for name, signal in signals.items()}
        self._before = {name: sample(signal) for name, signal in signals.items()}

    def soundness(self, reward: Reward, *seen: Array) -> list[CheckResult]:
        """Check that the pay is finite and bounded. Each of `seen` is more pay to check, with components first."""
        every = [paid.reshape(len(paid), -1) for paid in (self._pay(reward, self._now), *seen)]
        largest = dict(zip(reward.expressions, np.abs(np.concatenate(every, 1)).max(1), strict=True))
        broken = [name for name, value in largest.items() if not np.isfinite(value)]
        huge = [name for name, value in largest.items() if MAX_PAY < value < np.inf]
        return [
            blame("finite", broken, f"{', '.join(broken)} can be NaN or infinite."),
            blame("bounded", huge, f"{', '.join(huge)} can be more than {MAX_PAY} in one step."),
        ]

    def trends(self, reward: Reward) -> dict[str, SignalTrend]:
        """Find the signals that the reward nearly always rises with, or nearly always falls with."""
        found = {}
        for name, signal in self._signals.items():
            if signal.size > 1:
                continue
            gains_CN = self._pay_with(reward, name, signal.high) - self._pay_with(reward, name, signal.low)
            gains_N = gains_CN.sum(0)
            changed_N = np.abs(gains_N) > TINY
            if not changed_N.any():
                continue
            direction = np.sign(gains_N[changed_N]).mean()
            if abs(direction) >= _MOSTLY:
                found[name] = SignalTrend(bool(direction > 0), gainers(reward, np.sign(direction) * gains_CN.mean(1)))
        return found

    def rule(self, reward: Reward, rule: str) -> CheckResult:
        """Check whether breaking a rule pays, when only the signals that it names are changed."""
        expression = parse(rule, self._signals)

        def is_broken(now: Readings) -> Values:
            return np.asarray(np.broadcast_to(expression(now, self._before), (_SAMPLES, self._agents, 1)).any((1, 2)))

        changed = self._now | {name: np.roll(self._now[name], 1, 0) for name in expression.names}
        mended_N = is_broken(self._now) & ~is_broken(changed)
        gains_CN = (self._pay(reward, self._now) - self._pay(reward, changed)).mean(-1)[:, mended_N]
        gains_N = gains_CN.sum(0)
        mostly_pays = np.count_nonzero(gains_N > TINY) > np.count_nonzero(gains_N < -TINY)
        payers = gainers(reward, gains_CN.mean(1)) if mostly_pays else []
        return blame("rule", payers, f"It pays for breaking the rule `{rule}`.")

    def _pay(self, reward: Reward, now: Readings) -> Array:
        return reward.pay(now, self._before, self._agents)

    def _pay_with(self, reward: Reward, name: str, value: float) -> Array:
        """The agents' mean pay when one signal is fixed at `value`."""
        now = self._now | {name: np.full_like(self._now[name], value)}
        return np.asarray(self._pay(reward, now).mean(-1))


def blame(check: str, components: list[str], reason: str) -> CheckResult:
    """Return a check's result, which is a pass if no component is to blame."""
    return CheckResult(check=check, passed=not components, reason=reason if components else "", components=components)


def gainers(reward: Reward, gains_C: Iterable[float]) -> list[str]:
    """Return the names of the components whose gain is positive, the greatest first."""
    gains = dict(zip(reward.expressions, gains_C, strict=True))
    return sorted((name for name in gains if gains[name] > TINY), key=lambda name: -gains[name])
