"""How often the gate passes a candidate, by exact calculation: `python -m benchmarks.gate`.

Each task is gained, lost or unchanged, independently of the others. The discordance is the chance that it is gained or
lost. The gate's own test is applied to every possible count of gains and losses, and their chances are added up.
"""

import json
from dataclasses import replace
from functools import cache

import numpy as np

from etude.evaluation.statistics import paired_sample

TASKS = (30, 100, 200, 1000)
MARGINS = (0.02, 0.05, 0.1)


def passes(tasks: int, gained: np.ndarray, lost: np.ndarray, margin: float, corrected: bool = True) -> np.ndarray:
    """Whether the gate's interval lies above minus the margin, for each pair of counts."""
    one_of_each = paired_sample([1, 0, 0], [0, 0, 1])
    counts = np.stack([lost, tasks - gained - lost, gained], axis=-1).astype(float)
    return replace(one_of_each, counts=counts, corrected=corrected).shows_mean_above(-margin)


def binomial(trials: np.ndarray | int, successes: np.ndarray, chance: float) -> np.ndarray:
    """The chance of exactly that many successes."""
    failures = trials - successes
    if chance <= 0:
        return np.where(successes == 0, 1.0, 0.0)
    if chance >= 1:
        return np.where(failures == 0, 1.0, 0.0)
    log_factorial = np.concatenate([[0], np.cumsum(np.log(np.arange(1, np.max(trials, initial=0) + 1)))])
    ways = log_factorial[trials] - log_factorial[successes] - log_factorial[failures]
    return np.exp(ways + successes * np.log(chance) + failures * np.log1p(-chance))


@cache
def passing_counts(tasks: int, margin: float, corrected: bool) -> tuple[np.ndarray, np.ndarray]:
    """For every result that passes, how many tasks differ, and how many of those are gained."""
    differing, gained = np.tril_indices(tasks + 1)
    lost = differing - gained
    # The test's threshold is from 0 to 2 sqrt(tasks) + 3, so only a narrow band of results needs the test itself.
    excess = gained - lost + tasks * margin
    passed = excess > 0
    close = passed & (excess < 2 * np.sqrt(tasks) + 3)
    passed[close] = passes(tasks, gained[close], lost[close], margin, corrected)
    return differing[passed], gained[passed]


def pass_rate(tasks: int, margin: float, drop: float, discordance: float, corrected: bool = True) -> float:
    """For a candidate whose true success is `drop` below the baseline's."""
    differing, gained = passing_counts(tasks, margin, corrected)
    chances = binomial(tasks, np.arange(tasks + 1), discordance)[differing]
    likely = chances > 1e-15  # the rest add up to less than 1e-9
    share_gained = (discordance - drop) / (2 * discordance)
    return float(chances[likely] @ binomial(differing[likely], gained[likely], share_gained))


def highest_false_pass_rate(tasks: int, margin: float, points: int = 200, corrected: bool = True) -> float:
    """For a candidate that is worse by the margin, from one that only loses tasks to one that differs on all."""
    return max(pass_rate(tasks, margin, margin, share, corrected) for share in np.geomspace(margin, 1, points))


def tasks_for_power(margin: float, discordance: float, power: float = 0.8) -> int:
    """The first multiple of 10 at which an equal candidate passes that often, from just under the normal estimate."""
    tasks = max(30, int(7 * discordance / margin**2) // 10 * 10)
    while pass_rate(tasks, margin, 0, discordance) < power:
        tasks += 10
    return tasks


def main() -> None:
    for margin in MARGINS:
        for tasks in TASKS:
            rates = {
                "worse_at_most": highest_false_pass_rate(tasks, margin),
                "worse_only_losing": pass_rate(tasks, margin, margin, margin),
                "worse_at_most_uncorrected": highest_false_pass_rate(tasks, margin, corrected=False),
                **{f"equal_{share:.0%}_differ": pass_rate(tasks, margin, 0, share) for share in (0.02, 0.1, 0.2)},
            }
            rounded = {name: round(rate, 4) for name, rate in rates.items()}
            print(json.dumps({"margin": margin, "tasks": tasks, **rounded}), flush=True)
    sizes = range(30, 201)
    highest = max((highest_false_pass_rate(n, margin, 25), n, margin) for n in sizes for margin in MARGINS)
    print(json.dumps({"every_size_to_200": dict(zip(("worse_at_most", "tasks", "margin"), highest, strict=True))}))
    for margin in 0.05, 0.1:
        needed = {f"{share:.0%}_differ": tasks_for_power(margin, share) for share in (0.02, 0.1, 0.2)}
        print(json.dumps({"margin": margin, "tasks_for_80%_power": needed}), flush=True)


if __name__ == "__main__":
    main()
