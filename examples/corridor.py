"""A world of your own. Try: etude design examples/corridor.py:Corridor"""

from types import MappingProxyType

import numpy as np

import etude

END = 7
MOVES = np.array([0, -1, 1, 0])  # how far each action takes a walker


class Corridor(etude.World):
    """Two walkers are in a corridor with a door at its end, and each has a bell."""

    agents = 2
    actions = 4  # an agent may wait, step back, step forward, or ring
    horizon = 12
    goal = "Get both walkers to the door."
    sparse = "arrived"
    defaults = MappingProxyType({"copies": 32, "trial_steps": 3000, "steps": 9000, "check_steps": 3000})
    signals = MappingProxyType(
        {
            "rang": etude.Signal("this walker rings its bell", per_agent=True, event=True),
            "arrived": etude.Signal("both walkers reach the door", event=True),
            "distance": etude.Signal("the distance from this walker to the door", 0, END, per_agent=True),
        }
    )

    def reset(self, count, random):
        self.places = random.integers(2, size=(count, self.agents))
        self.rang = np.zeros_like(self.places)

    def step(self, actions):
        self.places = np.clip(self.places + MOVES[actions], 0, END)
        self.rang = actions == 3
        return self.success()

    def observe(self):
        return np.stack([self.places, self.places[:, ::-1]], -1) / END

    def read(self):
        return {"rang": self.rang, "arrived": self.success(), "distance": END - self.places}

    def success(self):
        return (self.places == END).all(1)

    def score(self):
        return self.places.min(1) / END

    def reference(self):
        return np.full_like(self.places, 2)
