"""The settings of reward design. Any other name is a setting of the models, or of a tool agent's episodes."""

from collections.abc import Mapping
from typing import Any

from pydantic import Field

from etude.core.settings import Settings, require_known, validated
from etude.core.settings.layers import merge
from etude.core.settings.parts import DESIGN
from etude.reward_design.teams.settings import TeamSettings

DEFAULT_WRITER = "HuggingFaceTB/SmolLM2-1.7B-Instruct"


class DesignSettings(TeamSettings):
    """The settings of the search and the supervisor, with those of the team's PPO."""

    seed: int = Field(0, ge=0, lt=2**63)
    """Fixes the writer's samples and all training."""
    options: dict[str, Any] = Field({})
    """The world's or environment's own options."""
    rounds: int = Field(3, ge=0)
    """Rounds of search. Each is one call of the writer."""
    candidates: int = Field(8, ge=1, le=256)
    """Programs that the writer samples in a call."""
    temperature: float = Field(0.9, ge=0)
    """The writer's sampling temperature."""
    trial_steps: int = Field(80_000, ge=2)
    """World steps of training on a candidate. The worse half of a round stops halfway."""
    confirm_seeds: int = Field(2, ge=0)
    """Fresh seeds on which the two best candidates are tried again."""
    steps: int = Field(400_000, ge=0)
    """World steps of the team's supervised training."""
    check_steps: int = Field(40_000, ge=1)
    """World steps between the supervisor's checks."""
    calls: int = Field(3, ge=0)
    """The most calls of the writer that the supervisor may make. With 0 it only reports."""
    test_episodes: int = Field(200, ge=1)
    """Episodes in the closing test."""
    animate: bool = True
    """Draw an episode of the team under each reward that it trained on, if the world can be drawn."""


def split_settings(*layers: Mapping[str, Any]) -> tuple[DesignSettings, dict[str, Any]]:
    """Merge the layers, of which later ones win. Return the settings of design, and all the other values."""
    given = merge(*layers)
    own = DesignSettings.model_fields
    require_known(given, own)
    rest = {name: value for name, value in given.items() if name not in own}
    DESIGN.check(rest)
    Settings.of(rest)  # refuses a bad value
    return validated(DesignSettings, {name: value for name, value in given.items() if name in own}), rest
