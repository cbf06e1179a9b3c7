"""The most memory that a run has used."""

import contextlib
import sys
from pathlib import Path

import torch

from etude.models.allocator import return_freed_memory


class PeakMemory:
    """In megabytes: the accelerator's where it is CUDA, and otherwise the process's resident memory.

    Only on CUDA and on Linux can the peak of an earlier run in the same process be cleared.
    """

    def __init__(self, device: torch.device) -> None:
        self._device = device
        return_freed_memory()
        with contextlib.suppress(OSError):
            Path("/proc/self/clear_refs").write_text("5")
        if device.type == "cuda":
            torch.cuda.reset_peak_memory_stats(device)

    def read(self) -> float:
        if self._device.type == "cuda":
            return torch.cuda.max_memory_allocated(self._device) / 2**20
        if sys.platform == "win32":
            return 0.0
        with contextlib.suppress(OSError, IndexError):  # on Linux, `ru_maxrss` is inherited from the parent process
            return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) / 2**10
        import resource

        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
