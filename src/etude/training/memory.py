"""The most memory that a run has used, even where an earlier run in the same process used more."""

import sys
from pathlib import Path

import torch

from etude.policies.local.allocator import return_freed_memory


class PeakMemory:
    """In megabytes: the accelerator's where it is CUDA, and otherwise the process's resident memory."""

    def __init__(self, device: torch.device) -> None:
        return_freed_memory()
        self._device, self._earlier = device, _high_water_mark()
        if device.type == "cuda":
            torch.cuda.reset_peak_memory_stats(device)

    def read(self) -> float:
        """A mark that hasn't moved may be an earlier run's. What is resident now then stands in for it."""
        if self._device.type == "cuda":
            return torch.cuda.max_memory_allocated(self._device) / 2**20
        mark = _high_water_mark()
        return mark if mark > self._earlier else _status("VmRSS") or mark


def _status(field: str) -> float:
    try:
        lines = Path("/proc/self/status").read_text().splitlines()
    except OSError:
        return 0.0
    return next((int(line.split()[1]) / 2**10 for line in lines if line.startswith(f"{field}:")), 0.0)


def _high_water_mark() -> float:
    if sys.platform == "win32":
        return 0.0
    import resource

    # On Linux, `ru_maxrss` is inherited from the parent process.
    own = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    return _status("VmHWM") or own
