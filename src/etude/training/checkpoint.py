"""Everything a run needs to go on, in one file. Replacing that file is what makes a step count."""

from dataclasses import dataclass, field
from pathlib import Path

import safetensors
import safetensors.torch
from pydantic import BaseModel, ValidationError
from torch import Tensor

from etude.core.errors import EtudeError
from etude.rewards.judges.distilled import Memory
from etude.storage.atomic import write_bytes
from etude.storage.run import RUN_FORMAT
from etude.training.curriculum import CurriculumState
from etude.training.task_sampler import SamplerState

FILE = "checkpoint.safetensors"
WARM_START = "warm_start"
RL = "rl"

_PARTS = ("best", "healthy", "on_trial", "method", "average")
"""Each is stored under its name as a prefix. The learner's tensors have none."""


class Best(BaseModel):
    """The checkpoint that did best in validation. Step 0 is the end of the warm start."""

    step: int
    score: float
    is_start: bool = False
    """Whether it is the model that the run started from, before any warm start."""


class JudgeState(BaseModel):
    """What a run has learned about its judge. `penalties` is None until the judge is calibrated."""

    penalties: dict[str, float] | None = None
    memory: Memory = Memory()


class State(BaseModel):
    """All of a checkpoint that is not a tensor."""

    format: int = RUN_FORMAT
    warm_start_steps: int = 0
    steps: int = 0
    seconds: float = 0.0
    rl_started: bool = False
    picker: SamplerState = SamplerState()
    picked: list[list[str]] = []
    """The tasks of the steps that were being sampled ahead."""
    schedule: CurriculumState = CurriculumState()
    judge: JudgeState = JudgeState()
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

    def steps_of(self, phase: str) -> int:
        return self.steps if phase == RL else self.warm_start_steps

    def count_step(self, phase: str) -> None:
        if phase == RL:
            self.steps += 1
        else:
            self.warm_start_steps += 1


@dataclass
class Checkpoint:
    """`best` are the weights that did best in validation, and `healthy` and `on_trial` those of the audit."""

    state: State = field(default_factory=State)
    learner: dict[str, Tensor] = field(default_factory=dict)
    best: dict[str, Tensor] = field(default_factory=dict)
    healthy: dict[str, Tensor] = field(default_factory=dict)
    on_trial: dict[str, Tensor] = field(default_factory=dict)
    method: dict[str, Tensor] = field(default_factory=dict)
    average: dict[str, Tensor] = field(default_factory=dict)
    """The running average of the adapter, if the method asks for one."""

    def save(self, folder: Path) -> None:
        tensors = dict(self.learner)
        for part in _PARTS:
            tensors |= {f"{part}/{name}": tensor for name, tensor in getattr(self, part).items()}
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
        checkpoint = cls(state)
        for key, tensor in tensors.items():
            part, _, name = key.partition("/")
            if part in _PARTS:
                getattr(checkpoint, part)[name] = tensor
            else:
                checkpoint.learner[key] = tensor
        return checkpoint
