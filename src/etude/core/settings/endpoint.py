"""The settings of an endpoint."""

from typing import ClassVar

from pydantic import Field, NonNegativeFloat

from etude.core.settings.section import MayChange, Section


class EndpointSettings(Section):
    """Requests to an OpenAI-compatible endpoint, and what they cost."""

    subject: ClassVar[str] = "an endpoint"

    requests: MayChange[int] = Field(8, ge=1)
    """Episodes in play at once on a remote endpoint."""
    retries: MayChange[int] = Field(5, ge=0)
    """Retries of a remote request, with exponential back-off."""
    request_timeout: MayChange[float] = Field(120, gt=0)
    """Seconds for one remote request."""
    api_key_env: MayChange[str | dict[str, str] | None] = None
    """The variable that holds the endpoint's key, or one for each host. Unset, only OpenAI gets `OPENAI_API_KEY`."""
    prices: MayChange[dict[str, tuple[NonNegativeFloat, NonNegativeFloat]]] = {}
    """By policy or endpoint model: the price of a million prompt tokens, and of a million completion tokens."""
