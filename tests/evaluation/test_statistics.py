import random

import pytest

from etude.evaluation.statistics import paired_difference, wilson


@pytest.mark.parametrize(
    ("wins", "n", "expected"), [(50, 100, (0.4038, 0.5962)), (0, 10, (0, 0.2775)), (10, 10, (0.7225, 1))]
)
def test_wilsons_interval(wins, n, expected):
    assert wilson([True] * wins + [False] * (n - wins)) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(("gain", "loss"), [(0.1, 0.1), (0.3, 0.05), (0.8, 0.0)])
def test_the_paired_interval_holds_the_true_change_about_95_times_in_100(gain, loss):
    stream, held = random.Random(0), 0
    for _ in range(1000):
        pairs = stream.choices([(False, True), (True, False), (True, True)], [gain, loss, 1 - gain - loss], k=100)
        _, (low, high) = paired_difference(*zip(*pairs, strict=True))
        held += low <= gain - loss <= high
    assert 930 <= held <= 975
