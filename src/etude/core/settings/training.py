"""The settings of training."""

from typing import Any, ClassVar, Literal

from pydantic import BaseModel, ConfigDict, Field

from etude.core.settings.section import MayChange, Section


class Stage(BaseModel):
    """One part of a `schedule`. It ends after `steps`, or when training reaches the rate `success`."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    reward: str | None = None
    weights: dict[str, float] = {}
    difficulty: float | None = None
    steps: int | None = Field(None, ge=1)
    success: float | None = Field(None, ge=0, le=1)


class TrainingSettings(Section):
    """The length of a run, its method, its warm start and its validation."""

    subject: ClassVar[str] = "training"

    method: str = "explore"
    """The method of RL: `explore`, `best_of`, `grpo`, `distill`, `imitation`, `offline` or `FILE.py:Class`."""
    method_options: dict[str, Any] = {}
    """The settings that your own method declares. Each can also be given under its bare name."""
    steps: MayChange[int] = Field(50, ge=0)
    """The run's total of RL steps. The warm start is counted apart."""
    minutes: MayChange[float | None] = Field(None, gt=0)
    """The run's total time. Steps stop early enough to leave room for the closing evaluation."""
    groups: int = Field(4, ge=1)
    """Tasks in a step."""
    group_size: int = Field(8, ge=2)
    """Episodes of each task."""
    temperature: float = Field(0.8, gt=0)
    """Sampling temperature in training."""
    revisit: float = Field(0.5, ge=0, le=1)
    """The most of a step that goes to tasks whose last group disagreed. 0 keeps the plain shuffled order."""
    advantage_scale: Literal["group", "step"] = "group"
    """Whose spread of rewards divides an advantage. With `step`, small differences among failures stay small."""
    negative_weight: float = Field(1.0, ge=0, le=1)
    """Scales the advantages below 0. With 0, only a group's better episodes are trained."""
    skip_ties: bool = True
    """Leave tokens with no advantage out of the update, where they would cost time and teach nothing."""
    schedule: tuple[Stage, ...] = ()
    """Stages of RL, each with a `reward`, `weights` or a highest `difficulty`, until its `steps` or `success`."""
    audit: MayChange[Literal["off", "warn", "stop"]] = "warn"
    """What training does at a sign of reward hacking. `stop` ends RL, and hands over the last healthy checkpoint."""
    warm_start_steps: int = Field(0, ge=0)
    """Imitation steps before RL."""
    warm_start_batch: int = Field(4, ge=1)
    """Demonstrations in an imitation step."""
    warm_start_optimizer: Literal["adamw", "muon"] = "muon"
    """Muon learns more from few demonstrations. A rate means about the same to both."""
    warm_start_learning_rate: float = Field(1e-3, ge=0)
    """The peak rate of imitation, which rises for a tenth of its steps and then falls linearly."""
    teacher: str = "reference"
    """The policy that the warm start imitates, or that grades the tokens of the method `distill`."""
    teacher_precision: Literal["auto", "fp32", "bf16", "int8"] = "auto"
    """The `precision` of a local teacher."""
    validate_every: int = Field(10, ge=1)
    """RL steps between validations."""
    val_limit: int = Field(100, ge=0)
    """The most tasks in a validation. With 0 there is none, and the last checkpoint is kept."""
    test_base: bool = True
    """Whether training first tests the model that it starts from."""
