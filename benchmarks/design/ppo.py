"""PPO's speed on `assembly`, learning included, and its return on `spread` by that package's own reward.

python -m benchmarks.design.ppo speed spread
"""

import sys
import time

import numpy as np

from benchmarks.design.rewards import SHAPED, program_of, record, world_of
from etude.evaluation.statistics import mean_interval
from etude.reward_design.settings import split_settings
from etude.reward_design.teams.ppo import TeamLearner
from etude.reward_design.teams.rollouts import play
from etude.reward_design.teams.settings import TeamSettings
from etude.rewards.programs.reward import Reward
from etude.rewards.programs.signals import Signal


def speed() -> None:
    world = world_of("assembly")
    rates = []
    reward = Reward(program_of(world, SHAPED["assembly"]), world.signals)
    for seed in range(3):
        learner = TeamLearner(world, TeamSettings(), seed)
        started = time.perf_counter()
        success = learner.train(reward, 400_000)[-1].success
        rates.append({"steps_per_second": round(learner.steps / (time.perf_counter() - started)), "success": success})
    record("speed", rates)


def spread() -> None:
    world = world_of("spread")
    random = np.random.default_rng(0)
    world.signals = {"env_reward": Signal("the package's own reward", -10, 0, per_agent=True, event=True)}
    reward = Reward(program_of(world, {"env_reward": 1}), world.signals)
    learner = TeamLearner(world, split_settings(world.defaults)[0], 0)
    learner.train(reward, 120_000)
    played = {
        "ppo": learner.test(500, 0),
        "random": play(world, lambda seen: random.integers(world.actions, size=seen.shape[:2]), 500, random),
    }
    returns = {name: episodes.earnings(reward)[0].tolist() for name, episodes in played.items()}
    record("spread-return", {name: [np.mean(each), mean_interval(each)] for name, each in returns.items()})


if __name__ == "__main__":
    for part in sys.argv[1:] or ("speed", "spread"):
        {"speed": speed, "spread": spread}[part]()
