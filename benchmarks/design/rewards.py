"""Rewards that the benchmarks compare with. The writer never sees them."""

import json
from pathlib import Path

import etude
from etude.reward_design.subject import find_subject, make_world
from etude.rewards.programs.expression import parse

RESULTS = Path(__file__).with_name("results")

SHAPED = {
    "assembly": {
        "fitted": 1,
        "built": 2,
        "decrease(table_distance)": 0.2,
        "decrease(screw_distance)": 0.05,
        "picked": 0.2,
        "dropped": -0.2,
        "thrown": -1,
        "collided": -0.1,
    },
    "foraging": {"collected": 1, "decrease(food_distance)": 0.1, "cleared": 2},
    "spread": {"gap": -0.5, "collided": -0.5, "covered": 0.5},
}
"""Written directly, with the world's code at hand. That of `assembly` was the fastest of three, on other seeds."""


def world_of(name: str, **options: object) -> etude.World:
    return make_world(find_subject(name), options)


def program_of(world: etude.World, weights: dict[str, float]) -> etude.Program:
    components = (
        {
            "name": f"term_{number}",
            "expression": expression,
            "weight": weight,
            "scope": "agent" if parse(expression, world.signals).per_agent else "team",
        }
        for number, (expression, weight) in enumerate(weights.items(), 1)
    )
    return etude.Program.of(*components)


def record(name: str, result: object) -> None:
    RESULTS.mkdir(exist_ok=True)
    (RESULTS / f"{name}.json").write_text(json.dumps(result, indent=1) + "\n")
    print(name, json.dumps(result), flush=True)
