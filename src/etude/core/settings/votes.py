"""The settings of votes."""

from typing import ClassVar

from pydantic import Field

from etude.core.settings.section import MayChange, Section


class VoteSettings(Section):
    """How several episodes of a task [vote on its answer](asking.md#votes)."""

    subject: ClassVar[str] = "votes"

    votes: int = Field(1, ge=1, le=128)
    """Episodes of each held-out task, whose commonest outcome counts. `ask` and `serve` take 8 where that is safe."""
    vote_temperature: float = Field(0.7, gt=0)
    """Sampling temperature of a vote's episodes. Its first episode is played at `eval_temperature` instead."""
    min_agreement: MayChange[float | None] = Field(None, ge=0, le=1)
    """The share of the votes that an answer needs. Unset, it is the run's threshold, or else 0.6."""
