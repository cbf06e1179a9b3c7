"""A score test and its 95% interval, for the mean of values that lie within known bounds.

Student's interval takes the variance from the sample, so it has no width when all values agree. A score test takes the
variance of the likeliest distribution that has the mean under test, and that distribution may put weight on a bound
that the sample never reached. For values of 0 and 1 this is Wilson's interval, and for paired outcomes it is Tango's.
"""

from bisect import bisect_left
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike, NDArray

from etude.rewards.intervals import Z

MOST_VALUES = 10**9
"""The largest sample that `size_to_show_mean_above` considers."""

_BISECTIONS = 40

Floats = NDArray[np.float64]


@dataclass(frozen=True)
class BoundedSample:
    """Each of `values` was seen `counts` times, and no value can lie outside `low` to `high`.

    `shows_mean_above` also takes `counts` with a row for each of many samples.
    """

    values: Floats
    counts: Floats
    low: float
    high: float
    corrected: bool = False
    """Whether to correct for continuity and skewness, without which the test can err 3 to 5% of the time."""

    @classmethod
    def of(cls, values: ArrayLike, low: float, high: float, *, corrected: bool = False) -> "BoundedSample":
        """The sample of these values, each of which is known to lie from `low` to `high`."""
        distinct, counts = np.unique(np.asarray(values, dtype=np.float64), return_counts=True)
        return cls(distinct, counts.astype(np.float64), low, high, corrected)

    def negated(self) -> "BoundedSample":
        """The same sample with every sign turned, which makes a test from below into one from above."""
        return replace(self, values=-self.values, low=-self.high, high=-self.low)

    def shows_mean_above(self, bound: float) -> NDArray[np.bool_]:
        """Whether a true mean of `bound` or less is ruled out, at the one-sided level of 2.5%."""
        size = self.counts.sum(axis=-1)
        excess = self.counts @ (self.values - bound)
        if bound <= self.low:
            return np.asarray(excess > 0)
        variance, third_moment = self._likeliest_moments(bound)
        threshold = Z * np.sqrt(size * variance)
        if self.corrected:
            # Where rare large values drive the sum, its upper tail is heavier than the normal one. The ratio of the
            # moments is about the size of one such value, which covers both that and the step that it makes.
            rare_value = np.divide(third_moment, variance, out=np.zeros_like(variance), where=variance > 0)
            threshold = threshold + np.maximum(rare_value, 0) + self._continuity_correction()
        return np.asarray((excess > 0) & (excess > threshold))

    def interval(self) -> tuple[float, float]:
        """The 95% interval: the means that neither one-sided test rules out."""
        return self.lower_end(), 0.0 - self.negated().lower_end()  # a plain minus would turn 0.0 into -0.0

    def size_to_show_mean_above(self, bound: float) -> int | None:
        """The smallest size at which a sample in these proportions shows a mean above `bound`, or None."""
        shares = self.counts / self.counts.sum()

        def is_enough(size: int) -> bool:
            return bool(replace(self, counts=shares * size).shows_mean_above(bound))

        size = bisect_left(range(MOST_VALUES), True, lo=1, key=is_enough)
        return size if size < MOST_VALUES else None

    def _likeliest_moments(self, mean: float) -> tuple[Floats, Floats]:
        """The second and third central moments of the likeliest distribution with this mean, below the sample's.

        By Lagrange's method, that distribution divides each value's share by `1 + tilt * deviation`. Where even the
        largest tilt doesn't bring its mean down far enough, the weight that is left over goes to `low`.
        """
        shares = self.counts / self.counts.sum(axis=-1, keepdims=True)
        deviations = self.values - mean
        lowest = self.low - mean
        tilt = np.zeros(shares.shape[:-1])
        step = -1 / lowest
        for _ in range(_BISECTIONS):
            step /= 2
            weights = shares / (1 + (tilt + step)[..., None] * deviations)
            tilt = np.where(weights @ deviations > 0, tilt + step, tilt)
        weights = shares / (1 + tilt[..., None] * deviations)
        left_over = np.maximum(1 - weights.sum(axis=-1), 0)
        return weights @ deviations**2 + left_over * lowest**2, weights @ deviations**3 + left_over * lowest**3

    def _continuity_correction(self) -> Floats:
        """Half the step between two values that are equally common, and less as the sample gathers on one value."""
        shares = self.counts / self.counts.sum(axis=-1, keepdims=True)
        deviations = self.values - (shares @ self.values)[..., None]
        variance = (shares * deviations**2).sum(axis=-1)
        seen = np.where(shares > 0, self.values, np.nan)
        spread = np.nanmax(seen, axis=-1) - np.nanmin(seen, axis=-1)
        return np.asarray(np.divide(2 * variance, spread, out=np.zeros_like(variance), where=spread > 0))

    def lower_end(self) -> float:
        """The lower end of the 95% interval, found by bisection."""
        ruled_out = self.low
        possible = float(self.counts @ self.values / self.counts.sum())
        for _ in range(_BISECTIONS):
            middle = (ruled_out + possible) / 2
            if self.shows_mean_above(middle):
                ruled_out = middle
            else:
                possible = middle
        return ruled_out
