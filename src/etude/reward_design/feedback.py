"""Describes a team's training to the writer, in few tokens."""

from collections.abc import Sequence

import numpy as np

from etude.reward_design.teams.ppo import UpdateMetrics
from etude.reward_design.teams.rollouts import Rollouts
from etude.reward_design.teams.world import World
from etude.rewards.programs.reward import Reward

_VALUES = 5
"""How many values of each curve are shown, evenly spaced."""


def describe_training(updates: Sequence[UpdateMetrics]) -> str:
    """Return the curve of each component's return over training, beside that of the true success."""
    curves = {
        "success rate": [update.success for update in updates],
        "task score": [update.score for update in updates],
        "episode length": [update.length for update in updates],
    }
    curves |= {name: [update.components[name] for update in updates] for name in updates[0].components}
    lines = ["During training, from start to end:"]
    for name, values in curves.items():
        if np.ptp(values) < 0.005:
            lines.append(f"- {name}: stayed at {values[0]:.2f}")
            continue
        places = np.unique(np.linspace(0, len(values) - 1, _VALUES).round().astype(int))
        shown = ", ".join(f"{value:.2g}" for value in np.array(values)[places].round(2))
        extremes = f"min {min(values):.2g}, mean {np.mean(values):.2g}, max {max(values):.2g}"
        lines.append(f"- {name}: {shown} ({extremes})")
    return "\n".join(lines)


def describe_extremes(world: World, played: Rollouts, reward: Reward) -> str:
    """Describe the episode that the reward pays best, and the one that it pays worst."""
    earned_B = played.earnings(reward).sum(0)
    best = describe_episode(world, played, reward, int(earned_B.argmax()))
    worst = describe_episode(world, played, reward, int(earned_B.argmin()))
    return f"Best paid episode: {best}\nWorst paid episode: {worst}"


def describe_episode(world: World, played: Rollouts, reward: Reward, number: int) -> str:
    """Return an episode's outcome, its pay, and how often each event happened."""
    episode = played[number : number + 1]
    steps = int(episode.steps_B[0])
    events = [name for name, signal in world.signals.items() if signal.event]
    counts = {name: episode.signals[name][1 : steps + 1].sum() for name in events}
    happened = ", ".join(f"{name} {count:.3g}" for name, count in counts.items() if count) or "no events"
    outcome = "succeeded" if episode.success_B[0] else "failed"
    return f"{outcome} in {steps} steps, earned {episode.earnings(reward).sum():.3g}, with {happened}."
