from types import SimpleNamespace

import pytest

from etude.evaluation import progress


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0, monotonic=lambda: clock.now)
    monkeypatch.setattr(progress, "time", clock)
    return clock


def test_the_first_episodes_of_a_batch_give_no_time_left(clock, capsys):
    with progress.Bar("Testing", 100, together=True) as bar:
        for done in (1, 80):
            clock.now += 60
            bar.reach(done)
    assert capsys.readouterr().err.splitlines() == ["Testing 1/100", "Testing 80/100  0:00:30 left"]


def test_a_log_gets_a_bare_count_once_a_minute(clock, capsys):
    with progress.Bar("Testing", 6) as bar:
        for _ in range(6):
            clock.now += 25
            bar.advance()
    assert capsys.readouterr().err.splitlines() == ["Testing 3/6  0:01:15 left", "Testing 6/6  0:00:00 left"]
