import pytest

import etude
from tests.training.quiz import QUICK, Quiz


@pytest.fixture
def quiz(model, tmp_path, monkeypatch):
    """Trains on `Quiz`, and draws no curve, which would take longer than the run."""
    monkeypatch.setattr("etude.training.reporting.curve.draw_curve", lambda *_: None)

    def train(tasks, run="run", env=Quiz, **settings):
        return etude.train(env, tasks, run=tmp_path / run, **{"model": model, "steps": 0, **QUICK, **settings})

    return train
