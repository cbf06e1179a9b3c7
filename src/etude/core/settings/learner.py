"""The settings of the learner."""

from typing import ClassVar, Literal

from pydantic import Field

from etude.core.settings.section import MayChange, Section


class LearnerSettings(Section):
    """The optimizer, the loss and the memory of the backward pass."""

    subject: ClassVar[str] = "the learner"

    optimizer: Literal["adamw", "muon"] = "adamw"
    """The optimizer of RL. `muon` steps as far on one noisy group as on many, so it needs many groups."""
    learning_rate: float = Field(3e-4, ge=0)
    """The rate of RL. The default suits a 135M model; lower it for larger ones."""
    whiten: bool = True
    """Damp the directions that all tokens share in a layer's input, so that a step changes fewer other answers."""
    loss: Literal["ppo", "cispo"] = "ppo"
    """The form of the clipped loss: `ppo` or `cispo`."""
    clip_low: float = Field(0.2, ge=0, le=1)
    """The ratio is clipped below at 1 minus this."""
    clip_high: float = Field(0.28, ge=0)
    """The ratio is clipped above at 1 plus this."""
    epochs: int = Field(1, ge=1)
    """Updates on each step's episodes. Clipping acts from the second."""
    kl: float = Field(0, ge=0)
    """Weight of the KL penalty to the policy that RL started from."""
    max_grad_norm: float = Field(1.0, gt=0)
    """The gradient's norm is clipped to this."""
    weight_decay: float = Field(0, ge=0)
    """Decoupled weight decay."""
    importance_cap: MayChange[float] = Field(2, ge=1)
    """With `steps_ahead` or `vllm`, a token is weighted by the learner's probability over the sampler's, up to this."""
    reuse_mb: MayChange[int] = Field(640, ge=0)
    """Memory for the sampler's layer outputs, which spare the learner most of its forward pass."""
    tree_tokens: MayChange[int] = Field(768, ge=1)
    """Tokens whose activations the learner holds at once. It splits a larger tree, and recomputes if it must."""
