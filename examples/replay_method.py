"""A method of your own: GRPO, beside imitation of each task's shortest success so far.

etude train sql --method examples/replay_method.py:Replay --set replayed=2
"""

import random
from typing import Any

import etude


class Replay(etude.Method):
    replayed: int = 4
    """How many earlier successes are imitated in each step."""

    def __init__(self) -> None:
        self.shortest: dict[str, etude.Episode] = {}

    def examples(self, groups: list[list[etude.Episode]], step: etude.Step) -> list[etude.Example]:
        if not step.success_steers:
            raise etude.EtudeError("Replay reads `success`, which has no part in this run's reward.")
        for group in groups:
            for episode in group:
                known = self.shortest.get(episode.task_id)
                if episode.success and (known is None or episode.completion_tokens < known.completion_tokens):
                    self.shortest[episode.task_id] = episode
        successes = list(self.shortest.values())
        chosen = random.Random(step.seed).sample(successes, min(self.replayed, len(successes)))
        step.metrics["solved_tasks"] = len(successes)
        return etude.grpo(groups) + etude.imitation(chosen, step.policy)

    def state_dict(self) -> dict[str, Any]:
        return {"shortest": self.shortest}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.shortest = state["shortest"]
