"""Five rewards for one world, each trained from new weights for the same steps, on seeds that no search used.

python -m benchmarks.design.arms assembly --seeds 0 1 2
"""

import argparse
from pathlib import Path

import etude
from benchmarks.design.rewards import SHAPED, program_of, record, world_of
from etude.reward_design.settings import DEFAULT_WRITER, split_settings
from etude.reward_design.teams.ppo import TeamLearner
from etude.rewards.programs.reward import Reward

STEPS = {"assembly": 160_000, "foraging": 60_000, "spread": 80_000}
TRAINING_SEEDS = {"assembly": 5, "foraging": 5, "spread": 1}
TEST_EPISODES = 300


def measure(name: str, world: etude.World, program: etude.Program, seeds: int | None = None) -> dict[str, object]:
    runs = []
    for seed in range(100, 100 + (seeds or TRAINING_SEEDS[name])):
        learner = TeamLearner(world, split_settings(world.defaults)[0], seed)
        points = learner.train(Reward(program, world.signals), STEPS[name])
        tested = learner.test(TEST_EPISODES, seed)
        reached = next((point.steps for point in points if point.success >= 0.8), None)
        runs.append({"success": tested.success_B.mean(), "score": tested.score_B.mean(), "steps_to_80": reached})
    return {"reward": str(program).splitlines(), "runs": runs}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("world", choices=STEPS)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--out", type=Path, default=Path("runs/design"))
    arguments = parser.parse_args()
    name = arguments.world
    world = world_of(arguments.world)
    for arm, weights in ("sparse", {world.sparse: 1}), ("shaped", SHAPED[name]):
        record(f"{name}-{arm}", measure(name, world, program_of(world, weights)))
    for seed in arguments.seeds:
        for arm, writer in ("searched", DEFAULT_WRITER), ("random", "random"):
            run = arguments.out / f"{name}-{arm}-{seed}"
            design = etude.design_reward(name, run=run, writer=writer, seed=seed, steps=0, precision="bf16")
            written = [version for version in design.history if version["source"] == "writer"]
            counts = {
                "written": len(written),
                "passed_as_written": sum(1 for version in written if version["trial"]),
                "trial_steps": sum(version["trial"]["steps"] for version in design.history if version["trial"]),
            }
            record(f"{name}-{arm}-{seed}", measure(name, world, design.reward) | counts)
            if arm == "searched":
                first = etude.Program.of(fields=next(version["program"] for version in written if version["program"]))
                record(f"{name}-first-{seed}", measure(name, world, first))


if __name__ == "__main__":
    main()
