"""One goal sentence on `foraging` at several team sizes, with no edit.

The reward that `arms` searched for two agents is used as it is for 4 and 8. Then the search runs again for 6.

python -m benchmarks.design.transfer
"""

import argparse
from pathlib import Path

import etude
from benchmarks.design.arms import measure
from benchmarks.design.rewards import program_of, record, world_of


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("runs/design"))
    out = parser.parse_args().out
    results = {}
    for agents in 4, 6, 8:
        world = world_of("foraging", agents=agents)
        if agents == 6:
            settings = {"options": {"agents": agents}, "steps": 0, "rounds": 1, "precision": "bf16"}
            program = etude.design_reward("foraging", run=out / "foraging-6", **settings).reward
        else:
            program = etude.read_program(out / "foraging-searched-0")
        rewards = {"designed": program, "sparse": program_of(world, {world.sparse: 1})}
        results[agents] = {name: measure("foraging", world, reward, seeds=2) for name, reward in rewards.items()}
    record("transfer", results)


if __name__ == "__main__":
    main()
