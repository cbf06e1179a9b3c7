"""The settings of a judge."""

from typing import ClassVar, Literal

from pydantic import Field

from etude.core.settings.section import MayChange, Section


class JudgeSettings(Section):
    """The judge, which scores episodes that have no gold answer."""

    subject: ClassVar[str] = "a judge"

    judge: str | None = None
    """A model, an endpoint or a reward model, whose scores are the component `judge`. `success` then has weight 0."""
    rubric: str = Field("", max_length=20_000)
    """What the judge should value, in plain words."""
    judge_chars: int = Field(12_000, ge=300)
    """Characters of an episode that the judge sees. A longer one is shortened, visibly."""
    judge_precision: Literal["auto", "fp32", "bf16", "int8"] = "auto"
    """The `precision` of a local judge."""
    judge_share: float = Field(0.4, gt=0, le=1)
    """The largest share of a training group that a local judge reads. A reward model that learns from it scores the
    rest. With 1 there is no reward model."""
    judge_budget: MayChange[float | None] = Field(None, ge=0)
    """The most that an endpoint may cost as the judge, by its entry in `prices`."""
    judge_cache: MayChange[str | None] = "auto"
    """The SQLite file that keeps verdicts. `auto` is in the user's cache folder, and `none` keeps nothing."""
