"""Tells the writer, in few tokens, how training went."""

from collections.abc import Sequence

import numpy as np

from etude.reward_design.teams.ppo import Point
from etude.reward_design.teams.rollouts import Rollouts
from etude.reward_design.teams.world import World
from etude.rewards.programs.program import Reward

_VALUES = 5


def process(points: Sequence[Point]) -> str:
    """Each component's return over training, beside the true success."""
    curves = {
        "success rate": [point.success for point in points],
        "task score": [point.score for point in points],
        "episode length": [point.length for point in points],
    }
    curves |= {name: [point.components[name] for point in points] for name in points[0].components}
    lines = ["During training, from start to end:"]
    for name, values in curves.items():
        if np.ptp(values) < 0.005:
            lines.append(f"- {name}: stayed at {values[0]:.2f}")
            continue
        shown = np.array(values)[np.unique(np.linspace(0, len(values) - 1, _VALUES).round().astype(int))]
        extremes = f"min {min(values):.2g}, mean {np.mean(values):.2g}, max {max(values):.2g}"
        lines.append(f"- {name}: {', '.join(f'{value:.2g}' for value in shown.round(2))} ({extremes})")
    return "\n".join(lines)


def trajectories(world: World, played: Rollouts, reward: Reward) -> str:
    earned_B = played.earnings(reward).sum(0)
    best, worst = (summary(world, played, reward, int(number)) for number in (earned_B.argmax(), earned_B.argmin()))
    return f"Best paid episode: {best}\nWorst paid episode: {worst}"


def summary(world: World, played: Rollouts, reward: Reward, number: int) -> str:
    """An episode's outcome, its pay, and how often each event came."""
    episode = played[number : number + 1]
    steps, events = int(episode.steps_B[0]), (name for name, signal in world.signals.items() if signal.event)
    counts = {name: episode.signals[name][1 : steps + 1].sum() for name in events}
    happened = ", ".join(f"{name} {count:.3g}" for name, count in counts.items() if count) or "no events"
    outcome = "succeeded" if episode.success_B[0] else "failed"
    return f"{outcome} in {steps} steps, earned {episode.earnings(reward).sum():.3g}, with {happened}."
