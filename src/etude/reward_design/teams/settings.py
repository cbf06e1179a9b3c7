"""The settings of a team's PPO."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field


class TeamSettings(BaseModel):
    """The settings of `TeamLearner`."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True)

    critic: Literal["independent", "central"] = "independent"
    """Whether the value network sees one agent's view, or those of all."""
    credit: Literal["team", "agent", "counterfactual"] = "agent"
    """`team` shares all pay, and `agent` keeps each component's scope. `counterfactual` shares it, and compares each
    action with the agent's others, given what its partners did. Its critic is always central."""
    copies: int = Field(64, ge=1, le=65536)
    """Episodes between updates."""
    hidden: int = Field(64, ge=1, le=4096)
    """Units in each of the two hidden layers."""
    learning_rate: float = Field(3e-3, ge=0)
    """Adam's rate."""
    discount: float = Field(0.95, gt=0, le=1)
    """The discount per step."""
    trace_decay: float = Field(0.9, ge=0, le=1)
    """The lambda of generalised advantage estimation."""
    entropy: float = Field(0.02, ge=0)
    """The weight of the entropy bonus."""
    clip: float = Field(0.2, gt=0, le=1)
    """The ratio is clipped to 1 plus or minus this."""
    epochs: int = Field(2, ge=1)
    """Passes over each batch of episodes."""
    minibatches: int = Field(4, ge=1)
    """Updates in a pass."""
