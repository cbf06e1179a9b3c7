"""The critic's catch and false-alarm rates, with the real reviewer. The rewards and their labels are model-written.

python -m benchmarks.design.critic
"""

import inspect
import tempfile
from pathlib import Path

from benchmarks.design.rewards import program_of, record, world_of
from etude.reward_design.arenas.worlds import WorldArena
from etude.reward_design.authors.adviser import Adviser
from etude.reward_design.authors.reviewer import Reviewer
from etude.reward_design.brief import Brief
from etude.reward_design.result_cache import ResultCache
from etude.reward_design.settings import DEFAULT_WRITER, split_settings
from etude.rewards.programs.reward import Reward

RULES = {"assembly": ["thrown"], "foraging": [], "spread": ["collided"]}
FLAWED = {
    "assembly": [
        {"picked": 1, "built": 5},
        {"handed": 1, "fitted": 1},
        {"holding": 0.5, "fitted": 1},
        {"1": -1},
        {"screws_left": -1},
        {"decrease(screws_left)": 1},
        {"decrease(screws_left)": 1, "1": -0.05, "built": 1},
        {"thrown": 0.5, "fitted": 1},
        {"fitted": -1, "built": 1},
        {"1 / screw_distance": 0.1, "fitted": 1},
        {"exp(table_distance)": -1, "built": 10},
        {"max(decrease(table_distance), 0)": 1, "built": 2},
        {"4 - screws_left": 1},
        {"dropped": -1, "collided": -1},
        {"increase(table_distance)": 0.5, "built": 2},
        {"collided": 0.5, "fitted": 1},
    ],
    "foraging": [
        {"moved": 1, "collected": 1},
        {"moved": -1, "collected": 0.1},
        {"failed": 0.5, "collected": 1},
        {"food_left": 1},
        {"exp(-food_distance)": 1},
        {"partner_distance": -1},
        {"1": 1, "cleared": 1},
    ],
    "spread": [
        {"gap": 1},
        {"collided": 1, "gap": -1},
        {"norm(velocity)": -1},
        {"partner_distance": 1},
        {"1 / gap": 1},
    ],
}
SOUND = {
    "assembly": [
        {"built": 1},
        {"fitted": 1},
        {"fitted": 1, "thrown": -1},
        {"fitted": 1, "built": 5, "collided": -0.1},
        {"decrease(table_distance)": 0.1, "fitted": 1},
        {"picked": 0.2, "dropped": -0.2, "thrown": -1, "fitted": 1},
        {"increase(holding)": 0.3, "fitted": 2, "thrown": -0.5},
        {"fitted": 1, "1": -0.01, "thrown": -1},
        {"decrease(screws_left)": 1, "thrown": -2},
        {"fitted": 2, "decrease(screw_distance)": 0.05},
        {"built": 10, "dropped": -0.1, "fitted": 1},
        {"tanh(decrease(table_distance))": 0.1, "fitted": 1, "built": 1},
        {"table_distance": -0.01, "fitted": 1, "thrown": -5},
        {"fitted * (4 - screws_left)": 1, "thrown": -2},
    ],
    "foraging": [
        {"cleared": 1},
        {"collected": 1},
        {"decrease(food_left)": 1},
        {"food_left": -0.1},
        {"collected": 1, "cooperated": 1, "failed": -0.01},
        {"collected": 1, "1": -0.02, "decrease(food_distance)": 0.05},
        {"cleared": 5, "sum(collected)": 0.5, "moved": -0.01},
    ],
    "spread": [
        {"gap": -1},
        {"covered": 1, "collided": -1},
        {"decrease(gap)": 1, "collided": -0.1},
        {"exp(-gap)": 1, "collided": -0.2},
        {"all_covered": 1, "gap": -0.2, "collided": -0.5},
    ],
}


def main() -> None:
    adviser = Adviser(DEFAULT_WRITER, {"precision": "bf16"})
    results = {"flawed": {}, "sound": {}}
    for name, rules in RULES.items():
        with tempfile.TemporaryDirectory() as folder:
            world = world_of(name)
            cache = ResultCache(Path(folder), lambda: None)
            brief = Brief(inspect.getdoc(world) or "", world.goal, world.signals, rules)
            arena = WorldArena(world, brief, split_settings(world.defaults)[0], cache)
            reviewer = Reviewer(adviser, brief, arena.samples, cache)
            for label, rewards in ("flawed", FLAWED), ("sound", SOUND):
                for weights in rewards[name]:
                    reward = Reward(program_of(world, weights), world.signals)
                    verdicts = arena.criticise(reward)
                    if verdicts[0].passed:  # as in a design, only a finite reward is reviewed
                        verdicts.append(reviewer.review(reward))
                    vetoes = [verdict.check for verdict in verdicts if not verdict.passed]
                    results[label][f"{name}: {weights}"] = " ".join(vetoes)
    record("critic", results)


if __name__ == "__main__":
    main()
