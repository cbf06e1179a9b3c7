import pytest

import etude
from etude.training.reporting.metrics import diagnose
from tests.tiny import Colours


def rows(rate, phase="rl", **figures):
    usual = {"grad_norm": 1.0, "loss": 0.1, "reward": 0.3, "success": 0.3, "entropy": 0.4 if phase == "rl" else None}
    rest = {"phase": phase, "learning_rate": rate, "episodes": 8, "unscored": 0, "ends": {}, "tied": 0.2}
    return [usual | rest | dict(zip(figures, values, strict=True)) for values in zip(*figures.values(), strict=True)]


FLAT = [0.3, 0.5, 0.2, 0.4, 0.3, 0.4]
RISING = [0.1, 0.2, 0.1, 0.8, 0.9, 0.8]
COLLAPSING = [0.4, 0.1, 0.0, 0.0, 0.0, 0.0]
TIED = [0, 0.5, 0.5, 1, 0.7, 1]


@pytest.mark.parametrize(
    ("steps", "words"),
    [
        (rows(1e-6, reward=FLAT), "The learning_rate of 1e-06 is far too low"),
        (rows(1e-6, "warm_start", loss=FLAT), "The warm_start_learning_rate of 1e-06 is far too low"),
        (rows(0.1, entropy=COLLAPSING, tied=TIED), "far too high: the policy has collapsed"),
        (rows(0.1, entropy=[0.4, 2, 5, 5, 5]), "far too high: the policy's text is turning to noise"),
        (rows(0.1, "warm_start", loss=RISING), "far too high: the loss has risen from 0.1 to 0.83"),
    ],
)
def test_a_rate_that_is_far_off_is_named_with_its_sign(steps, words):
    assert words in diagnose(steps, etude.Settings())


@pytest.mark.parametrize(
    "steps",
    [
        rows(3e-4, reward=FLAT, entropy=COLLAPSING, tied=TIED),
        rows(1e-6, reward=RISING),
        rows(1e-6, reward=FLAT[:4]),
        rows(1e-6, reward=FLAT, grad_norm=[None] * 6),
        rows(0.1, entropy=COLLAPSING, tied=TIED, success=[0.3, 0.6, 1, 1, 1, 1]),
        rows(0.1, entropy=COLLAPSING, tied=TIED, reward=RISING),
        rows(0.1, "warm_start", loss=RISING[::-1]),
        rows(0.1, "warm_start", loss=[-1.0, -1.0, -1.1, -1.1, -1.1]),
        rows(0, "warm_start", loss=FLAT, learning_rate=[step * 3e-7 for step in range(1, 7)]),
    ],
)
def test_a_rate_is_not_blamed_if_it_is_usual_or_works_or_has_hardly_been_used(steps):
    assert diagnose(steps, etude.Settings()) is None


@pytest.mark.slow
def test_a_runs_summary_names_its_rate(model, tmp_path, no_curve):
    """What too high a rate does to a tiny random model differs from run to run, so only a low one is tried."""
    quick = {"val_limit": 0, "eval_limit": 1, "test_base": False, "max_turns": 3, "max_tokens": 16, "audit": "off"}
    steps = {"method": "grpo", "steps": 10, "groups": 3, "group_size": 6}
    run = etude.train(Colours, model=model, run=tmp_path, learning_rate=1e-7, **steps, **quick)
    assert "The learning_rate of 1e-07 is far too low" in run.summary["diagnosis"]
