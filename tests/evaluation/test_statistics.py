from dataclasses import replace

import numpy as np
import pytest

import etude
from benchmarks.gate import MARGINS, TASKS, binomial, highest_false_pass_rate, pass_rate, passes
from etude.evaluation.report import Retention, Score
from etude.evaluation.statistics import mean_interval, paired_difference, paired_sample, task_interval, wilson


@pytest.mark.parametrize(
    ("wins", "n", "expected"), [(50, 100, (0.4038, 0.5962)), (0, 10, (0, 0.2775)), (10, 10, (0.7225, 1))]
)
def test_wilsons_interval(wins, n, expected):
    assert wilson([True] * wins + [False] * (n - wins)) == pytest.approx(expected, abs=1e-4)
    assert task_interval([1] * wins + [0] * (n - wins)) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(("count", "quantile"), [(2, 12.706), (3, 4.303), (6, 2.571), (30, 2.045), (200, 1.972)])
def test_students_interval(count, quantile):
    assert mean_interval([1] + [0] * (count - 1))[1] * count - 1 == pytest.approx(quantile, rel=2e-3)


def sides(tasks, gained, lost):
    same = [1] * (tasks - gained - lost)
    return [0] * gained + [1] * lost + same, [1] * gained + [0] * lost + same


@pytest.mark.parametrize(("tasks", "gained", "lost"), [(30, 0, 3), (100, 12, 2), (44, 1, 0), (50, 20, 30)])
def test_without_its_corrections_the_paired_interval_is_tangos(tasks, gained, lost):
    def score(change):
        linear = -gained - lost + (2 * tasks - gained + lost) * change
        losing = (np.sqrt(linear**2 + 8 * tasks * lost * change * (1 - change)) - linear) / (4 * tasks)
        return (gained - lost - tasks * change) / np.sqrt(tasks * (2 * losing + change * (1 - change)))

    ends = replace(paired_sample(*sides(tasks, gained, lost)), corrected=False).interval()
    assert list(map(score, ends)) == pytest.approx([1.96, -1.96], abs=1e-3)


@pytest.mark.parametrize("tasks", TASKS)
@pytest.mark.parametrize("margin", MARGINS)
def test_a_candidate_that_is_worse_by_the_margin_passes_at_most_3_times_in_100(tasks, margin):
    assert 0.015 < highest_false_pass_rate(tasks, margin, points=20) <= 0.03


def test_an_equal_candidate_passes_given_enough_tasks():
    assert pass_rate(200, 0.05, 0, 0.02) > 0.95
    assert pass_rate(350, 0.05, 0, 0.1) > 0.8


@pytest.mark.parametrize(("tasks", "gained", "lost"), [(30, 0, 0), (30, 2, 0), (100, 0, 1), (100, 4, 2), (100, 5, 5)])
def test_the_calculated_decision_is_the_gates(tasks, gained, lost):
    baseline, candidate = (
        [etude.Episode(task_id=str(n), success=bool(value)) for n, value in enumerate(side)]
        for side in sides(tasks, gained, lost)
    )
    assert etude.gate(baseline, candidate).passed == passes(tasks, np.array(gained), np.array(lost), 0.05)


@pytest.mark.parametrize("tasks", [30, 100, 200, 1000])
@pytest.mark.parametrize(("down", "up"), [(-1 / 3, 0), (-1 / 3, 1 / 3), (-0.5, 1), (-0.07, 1), (-1, 0.01)])
def test_means_of_tries_and_rewards_that_are_worse_by_the_margin_seldom_pass(tasks, down, up):
    ups = np.arange(tasks + 1)
    every_result = replace(paired_sample([1, 0], [1 + down, up]), counts=np.stack([tasks - ups, ups], axis=-1))
    chances = binomial(tasks, ups, (-0.05 - down) / (up - down))
    assert chances @ every_result.shows_mean_above(-0.05) <= 0.03


def test_reports_give_the_same_interval_for_success_and_for_reward():
    before, after = sides(30, 0, 1)
    old, new = ([etude.Episode(task_id="t", success=bool(v), reward=v) for v in side] for side in (before, after))
    scores = [Score.of("old", old), Score.of("new", new, old)]
    change = paired_difference(before, after)
    assert (scores[1].delta, scores[1].delta_ci95) == Retention("source", scores).reward_change(scores[1]) == change
    assert change[1][0] < -1 / 6  # the Wilson interval of 1 loss in 30 reaches 16.7%


def test_policies_with_no_scored_task_in_common_have_no_change():
    scored = etude.Episode(task_id="t", success=True)
    unscored = etude.Episode(task_id="t")
    assert Score.of("new", [scored, unscored], [unscored, scored]).delta is None
