"""The settings of episodes."""

from typing import Annotated, Any, ClassVar

from pydantic import Field

from etude.core.episode import Fault
from etude.core.settings.section import MayChange, Section


class EpisodeSettings(Section):
    """The limits and conditions under which episodes are played."""

    subject: ClassVar[str] = "episodes"

    max_turns: int = Field(8, ge=1)
    """Turns in an episode."""
    max_tokens: int = Field(128, ge=1)
    """Tokens that the policy may write in one turn."""
    max_episode_tokens: int | None = Field(None, ge=1)
    """Tokens that the policy may write in one episode."""
    max_result_chars: int = Field(4000, ge=16)
    """A longer tool result is clipped, visibly."""
    tool_timeout: float = Field(30, gt=0, le=1e6)
    """Seconds for one tool call or hook."""
    reward_timeout: float = Field(30, gt=0, le=1e6)
    """Seconds for `success` or one reward."""
    agent_timeout: float = Field(1800, gt=0, le=1e6)
    """Seconds for one episode of your own agent."""
    eval_temperature: float = Field(0, ge=0)
    """Sampling temperature in validation and evaluation. 0 is greedy."""
    faults: dict[Fault, Annotated[float, Field(ge=0, le=1)]] = {}
    """The chance that a call gets an injected `error`, `timeout` or `empty` result. It follows from the seed."""
    options: dict[str, Any] = {}
    """The environment's own options. A secret among them is never stored, so each command needs it again."""
    concurrency: MayChange[int] = Field(128, ge=1)
    """Episodes in play at once."""
    deterministic: bool | None = None
    """Keep batching independent of the clock. Unset, it is on when every tool is sync."""
    seed: int = Field(0, ge=0, lt=2**63)
    """Fixes the task order, the adapter's start and all sampling."""
