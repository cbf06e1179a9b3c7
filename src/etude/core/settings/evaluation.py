"""The settings of evaluation."""

from typing import ClassVar

from pydantic import Field

from etude.core.settings.section import MayChange, Section


class EvaluationSettings(Section):
    """How policies are compared on held-out tasks."""

    subject: ClassVar[str] = "evaluation"

    eval_limit: int | None = Field(None, ge=1)
    """The most tasks in an evaluation: a fixed random sample."""
    guide: MayChange[bool] = True
    """In `evaluate`, give the environment's guide to each model that is named and isn't a run or an adapter."""
    shots: MayChange[str | None] = None
    """In `evaluate`, a file of episodes that those models see as earlier turns of each chat."""
    retention_prompts: MayChange[int] = Field(100, ge=1)
    """The most tasks from all the retention files together: a fixed sample, shared evenly among them."""
    retention_tokens: MayChange[int] = Field(1024, ge=1)
    """Tokens that a policy may write in reply to one of their prompts."""
    latency_tasks: MayChange[int] = Field(5, ge=0)
    """Tasks that `evaluate` plays again one at a time, to time a local model without batching."""
    price_per_hour: MayChange[float | None] = Field(None, ge=0)
    """The price of this machine, for the cost of a local model that has no token prices."""
