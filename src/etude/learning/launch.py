"""This process's place among those that `torchrun` or Accelerate started."""

import os


def learners() -> int:
    launched = "RANK" in os.environ and "MASTER_ADDR" in os.environ
    return int(os.environ.get("WORLD_SIZE", "1")) if launched else 1


def is_follower() -> bool:
    """The first process runs the loop and holds the run folder. The others only compute gradients for it."""
    return learners() > 1 and int(os.environ["RANK"]) > 0
