import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import etude
from tests import tiny


def test_tensorboard_gets_every_number_of_every_step(command, model):
    flags = ["--model", model, "--steps", 2, "--run", "r", "--tensorboard", "r/board", "--set=eval_limit=1"]
    assert command("train", f"{tiny.__name__}:Colours", *flags, "--set=max_turns=2")[0] == 0
    events, rows = EventAccumulator("r/board").Reload(), etude.Run("r").metrics()
    assert set(events.Tags()["scalars"]) == {name for row in rows for name in etude.scalars(row)}
    found = [(event.step, event.value) for event in events.Scalars("rl/components/success")]
    assert found == [(row["step"], pytest.approx(row["components"]["success"])) for row in rows]
