"""The 95% interval of a rate, which reports and judges' agreement share."""

import math
from statistics import NormalDist

Z = NormalDist().inv_cdf(0.975)


def wilson_interval(rate: float, n: float, z: float = Z) -> tuple[float, float]:
    """Return Wilson's score interval for a rate over `n` trials. It holds near 0 and 1, and for few trials.

    `z` is its width in standard errors, and by default gives 95%.
    """
    centre = (rate + z**2 / (2 * n)) / (1 + z**2 / n)
    half = z * math.sqrt(rate * (1 - rate) / n + z**2 / (4 * n**2)) / (1 + z**2 / n)
    low = centre - half if rate > 0 else 0.0
    high = centre + half if rate < 1 else 1.0
    return low, high
