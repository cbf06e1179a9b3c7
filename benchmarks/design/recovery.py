"""How long a team on `assembly` takes to recover when one arm changes its ways, with and without the supervisor.

Until the change, the arms have learned to pass screws from hand to hand, under a reward that charges for a drop. After
it, the second arm is replaced by a script that takes no screw from a hand, and only collects those put down for it.

python -m benchmarks.design.recovery --seeds 0 1 2
"""

import argparse
from pathlib import Path

import numpy as np

import etude
from benchmarks.design.rewards import program_of, record
from etude.reward_design.teams.ppo import TeamLearner
from etude.reward_design.teams.settings import TeamSettings
from etude.reward_design.teams.world import Values
from etude.reward_design.teams.worlds.assembly import GRIP, RELEASE, Assembly
from etude.reward_design.teams.worlds.grid import towards
from etude.rewards.programs.reward import Reward

BEFORE = 200_000
AFTER = 400_000
REWARD = {"fitted": 1, "decrease(table_distance)": 0.2, "thrown": -1, "collided": -0.1, "built": 2, "dropped": -0.5}
WAITING = np.array((5, 1))


class ChangingPartner(Assembly):
    __doc__ = Assembly.__doc__
    changed = False

    def step(self, actions: Values) -> Values:
        if self.changed:
            hand_B2 = self.hands_BA2[:, 1]
            to_screw_B2 = self.to_screw_BA2[:, 1]
            in_reach_B = self.has_screw_BA[:, 1] & ((hand_B2 + to_screw_B2)[:, 0] >= 3)
            fetching_B = np.where(in_reach_B, towards(to_screw_B2, GRIP), towards(WAITING - hand_B2))
            scripted_B = np.where(self.holding_BA[:, 1], towards(self.to_hole_BA2[:, 1], RELEASE), fetching_B)
            actions = np.stack([actions[:, 0], scripted_B], 1)
        return super().step(actions)


def reset_only(seed: int) -> dict[str, object]:
    """A rewrite also flattens the policy. This control does just that, and keeps the reward."""
    world = ChangingPartner()
    reward = Reward(program_of(world, REWARD), world.signals)
    learner = TeamLearner(world, TeamSettings(), seed)
    before = learner.train(reward, BEFORE)[-1]
    world.changed = True
    learner.reset_exploration()
    points = learner.train(reward, AFTER)
    recovered = (point.steps - before.steps for point in points if point.success >= 0.9 * before.success)
    return {"before": before.success, "steps_to_recover": next(recovered, None), "final": points[-1].success}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--calls", type=int, nargs="+", default=[0, 3])
    parser.add_argument("--out", type=Path, default=Path("runs/design"))
    arguments = parser.parse_args()
    for seed in arguments.seeds:
        record(f"recovery-loosened-{seed}", reset_only(seed))
        for calls in arguments.calls:
            world = ChangingPartner()
            settings = {"seed": seed, "calls": calls, "check_steps": 20_000, "animate": False, "precision": "bf16"}
            settings |= {"program": program_of(world, REWARD)}
            run = arguments.out / f"recovery-{calls}-{seed}"
            last = etude.design_reward(world, run=run, steps=BEFORE, **settings).checks[-1]
            world.changed = True
            design = etude.design_reward(world, run=run, steps=last["steps"] + AFTER, **settings)
            curve = [(c["steps"] - last["steps"], c["success"]) for c in design.checks if c["steps"] > last["steps"]]
            result = {
                "before": last["success"],
                "steps_to_recover": next((steps for steps, rate in curve if rate >= 0.9 * last["success"]), None),
                "trial_steps": sum(version["trial"]["steps"] for version in design.history if version["trial"]),
                "final": design.success,
                "reward": str(design.reward).splitlines(),
                "notes": design.notes,
                "curve": " ".join(f"{rate:.2f}" for _, rate in curve),
            }
            record(f"recovery-{'adapted' if calls else 'fixed'}-{seed}", result)


if __name__ == "__main__":
    main()
