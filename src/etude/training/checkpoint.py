"""Everything a run needs to go on, in one file. Replacing that file is what makes a step count."""

from dataclasses import dataclass, field
from pathlib import Path

import safetensors
import safetensors.torch
from pydantic import BaseModel, ValidationError
from torch import Tensor

from etude.core.errors import EtudeError
from etude.storage.atomic import write_bytes
from etude.storage.run import RUN_FORMAT
from etude.training.curriculum import Progress
from etude.training.task_sampler import Memory

FILE = "checkpoint.safetensors"
_COPIES = ("best", "healthy", "on_trial")


class Best(BaseModel):
    """The checkpoint that did best in validation. Step 0 is the end of the warm start."""

    step: int
    score: float
    is_start: bool = False
    """Whether it is the model that the run started from, before any warm start."""


class State(BaseModel):
    format: int = RUN_FORMAT
    warm_start_steps: int = 0
    steps: int = 0
    seconds: float = 0.0
    rl_started: bool = False
    picker: Memory = Memory()
    picked: list[list[str]] = []
    """The tasks of the steps that were being sampled ahead."""
    schedule: Progress = Progress()
    flops: int = 0
    peak_memory_mb: float = 0.0
    best: Best | None = None
    start_validation: dict[str, float | None] | None = None
    """The success and reward in validation of the model that the run started from."""
    warned: list[str] = []
    """The kinds of the audit's findings so far."""
    stopped: list[str] = []
    """The findings that ended RL."""
    healthy_step: int = 0
    on_trial_step: int = 0


@dataclass
class Checkpoint:
    state: State = field(default_factory=State)
    learner: dict[str, Tensor] = field(default_factory=dict)
    best: dict[str, Tensor] = field(default_factory=dict)
    healthy: dict[str, Tensor] = field(default_factory=dict)
    on_trial: dict[str, Tensor] = field(default_factory=dict)

    def save(self, folder: Path) -> None:
        tensors = self.learner | {f"{copy}/{name}": w for copy in _COPIES for name, w in getattr(self, copy).items()}
        write_bytes(folder / FILE, safetensors.torch.save(tensors, metadata={"state": self.state.model_dump_json()}))

    @classmethod
    def load(cls, folder: Path) -> "Checkpoint":
        """The folder's checkpoint, or that of a run which has not begun."""
        if not (folder / FILE).exists():
            return cls()
        try:
            with safetensors.safe_open(folder / FILE, "pt") as file:
                state = State.model_validate_json(file.metadata()["state"])
                tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
        except (OSError, KeyError, TypeError, ValidationError, safetensors.SafetensorError) as error:
            raise EtudeError(f"{folder / FILE} is damaged: {str(error).splitlines()[0]}") from None
        copies = [
            {name.removeprefix(f"{copy}/"): tensors.pop(name) for name in list(tensors) if name.startswith(f"{copy}/")}
            for copy in _COPIES
        ]
        return cls(state, tensors, *copies)
