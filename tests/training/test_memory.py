import sys

import pytest
import torch

from etude.training.reporting.memory import PeakMemory


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux can clear a process's peak")
def test_the_peak_counts_freed_memory_and_not_an_earlier_runs():
    memory = PeakMemory(torch.device("cpu"))
    before = memory.read()
    torch.ones(100 * 2**20, dtype=torch.uint8)
    assert memory.read() - before == pytest.approx(100, abs=20)
    assert PeakMemory(torch.device("cpu")).read() < before + 50
