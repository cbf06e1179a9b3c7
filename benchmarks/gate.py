"""How often the gate passes a candidate, by simulation: `python -m benchmarks.gate`.

The baseline solves 70% of the tasks. A share of all tasks is `changed`: one side solves them and the other doesn't.
"""

import argparse
import json
import random

import etude


def pass_rate(tasks: int, drop: float, changed: float, margin: float, trials: int) -> float:
    stream, lost, gained = random.Random(0), (changed + drop) / 2, (changed - drop) / 2
    kinds, shares = (
        [(True, True), (True, False), (False, True), (False, False)],
        [0.7 - lost, lost, gained, 0.3 - gained],
    )
    passes = 0
    for _ in range(trials):
        sides = zip(*stream.choices(kinds, shares, k=tasks), strict=True)
        baseline, candidate = (
            [etude.Episode(task_id=str(n), success=ok) for n, ok in enumerate(side)] for side in sides
        )
        passes += etude.gate(baseline, candidate, margin=margin).passed
    return passes / trials


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=1000)
    trials = parser.parse_args().trials
    cases = [(200, drop, changed, 0.05) for drop in (0.1, 0.05, 0) for changed in (0.1, 0.2)]
    for tasks, drop, changed, margin in [*cases, (314, 0, 0.1, 0.05), (157, 0, 0.2, 0.1)]:
        rate = pass_rate(tasks, drop, changed, margin, trials)
        print(
            json.dumps({"tasks": tasks, "drop": drop, "changed": changed, "margin": margin, "passes": rate}), flush=True
        )


if __name__ == "__main__":
    main()
