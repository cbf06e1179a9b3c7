"""Checks that need no episodes. They evaluate a reward on signals that are drawn from their declared ranges."""

from collections.abc import Iterable, Mapping

import numpy as np

from etude.reward_design.trail import Verdict
from etude.rewards.programs.expression import parse
from etude.rewards.programs.program import Reward
from etude.rewards.programs.signals import Array, Readings, Signal

MAX_PAY = 1000
"""What one component may pay or charge in a step."""
TINY = 1e-9
_DRAWS = 512
_MOSTLY = 0.9


class Draws:
    """A third of the values are at each end of their range, where a division or a root is likeliest to fail."""

    def __init__(self, signals: Mapping[str, Signal], agents: int) -> None:
        self._signals, self._agents, random = signals, agents, np.random.default_rng(0)

        def draw(signal: Signal) -> Array:
            shares = random.uniform(-1, 2, (_DRAWS, agents if signal.per_agent else 1, signal.size)).clip(0, 1)
            return np.asarray(signal.low + (signal.high - signal.low) * shares)

        self._now, self._before = ({name: draw(signal) for name, signal in signals.items()} for _ in range(2))

    def soundness(self, reward: Reward, *seen: Array) -> list[Verdict]:
        """Finite and bounded. Each of `seen` is more pay to look at, with components on its first axis."""
        every = [paid.reshape(len(paid), -1) for paid in (self._pay(reward, self._now), *seen)]
        most = dict(zip(reward.expressions, np.abs(np.concatenate(every, 1)).max(1), strict=True))
        broken = [name for name, value in most.items() if not np.isfinite(value)]
        huge = [name for name, value in most.items() if MAX_PAY < value < np.inf]
        return [
            blame("finite", broken, f"{', '.join(broken)} can be NaN or infinite."),
            blame("bounded", huge, f"{', '.join(huge)} can be more than {MAX_PAY} in one step."),
        ]

    def leanings(self, reward: Reward) -> dict[str, tuple[int, list[str]]]:
        """By signal: 1 if the reward nearly always rises with it or -1 if it falls, and the components that do so."""
        found = {}
        for name, signal in self._signals.items():
            ends = ({name: np.full_like(self._now[name], end)} for end in (signal.high, signal.low))
            high_CN, low_CN = (self._pay(reward, self._now | end).mean(-1) for end in ends)
            gains_N = (high_CN - low_CN).sum(0)
            if signal.size == 1 and (moved_N := np.abs(gains_N) > TINY).any():
                lean = np.sign(gains_N[moved_N]).mean()
                if abs(lean) >= _MOSTLY:
                    found[name] = int(np.sign(lean)), gainers(reward, np.sign(lean) * (high_CN - low_CN).mean(1))
        return found

    def rule(self, reward: Reward, rule: str) -> Verdict:
        """Whether breaking a rule pays, when only the signals that it names are changed."""
        broken = parse(rule, self._signals)
        other = self._now | {name: np.roll(self._now[name], 1, 0) for name in broken.names}
        here_N, there_N = (
            np.broadcast_to(broken(now, self._before), (_DRAWS, self._agents, 1)).any((1, 2))
            for now in (self._now, other)
        )
        gains_CN = (self._pay(reward, self._now) - self._pay(reward, other)).mean(-1)[:, here_N & ~there_N]
        pays = gains_CN.size and (gains_CN.sum(0) > TINY).mean() > (gains_CN.sum(0) < -TINY).mean()
        payers = gainers(reward, gains_CN.mean(1)) if pays else []
        return blame("rule", payers, f"It pays for breaking the rule `{rule}`.")

    def _pay(self, reward: Reward, now: Readings) -> Array:
        return reward.pay(now, self._before, self._agents)


def blame(check: str, components: list[str], reason: str) -> Verdict:
    """It passes if no component is to blame."""
    return Verdict(check=check, passed=not components, reason=reason if components else "", components=components)


def gainers(reward: Reward, gains_C: Iterable[float]) -> list[str]:
    """The components that gain, the greatest first."""
    gains = dict(zip(reward.expressions, gains_C, strict=True))
    return sorted((name for name in gains if gains[name] > TINY), key=lambda name: -gains[name])
