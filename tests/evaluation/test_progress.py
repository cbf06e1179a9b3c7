from types import SimpleNamespace

from etude.evaluation import progress


def test_a_log_gets_a_bare_count_once_a_minute(monkeypatch, capsys):
    clock = SimpleNamespace(now=0, monotonic=lambda: clock.now)
    monkeypatch.setattr(progress, "time", clock)
    with progress.Bar("Testing", 6) as bar:
        for _ in range(6):
            clock.now += 25
            bar.advance()
    assert capsys.readouterr().err.splitlines() == ["Testing 3/6  0:01:15 left", "Testing 6/6  0:00:00 left"]
