"""This process's place among those that `torchrun` or Accelerate started."""

import os


def learners() -> int:
    """How many processes were launched together. It is 1 with no launcher."""
    launched = "RANK" in os.environ and "MASTER_ADDR" in os.environ
    return int(os.environ.get("WORLD_SIZE", "1")) if launched else 1


def is_follower() -> bool:
    """Whether this process only computes gradients for rank 0, which runs the loop and holds the run folder."""
    return learners() > 1 and int(os.environ["RANK"]) > 0
