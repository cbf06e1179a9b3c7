import pytest

import etude
from tests.training.quiz import QUICK, Quiz


@pytest.fixture
def quiz(model, tmp_path, no_curve):
    """Trains on `Quiz`."""

    def train(tasks, run="run", env=Quiz, **settings):
        return etude.train(env, tasks, run=tmp_path / run, **{"model": model, "steps": 0, **QUICK, **settings})

    return train
