"""The settings of the reward."""

from typing import ClassVar

from etude.core.settings.program import Program
from etude.core.settings.section import Section


class RewardSettings(Section):
    """How the components of the reward are weighted."""

    subject: ClassVar[str] = "the reward"

    reward: str | None = None
    """One of the environment's named presets of reward weights."""
    weights: dict[str, float] = {}
    """Weights by component, over the declared ones and the preset. `success` and `steps` are components too."""
    program: Program | None = None
    """A reward program, which `--program` reads from a file. The environment's own rewards then have weight 0."""
