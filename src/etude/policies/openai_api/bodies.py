"""Reads a request's body. Each field is honoured, asks for nothing, or is refused with its name."""

import json
import math
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from etude.core.tools import as_text

MAX_DEPTH = 64

_BOOKKEEPING = (
    *("user", "metadata", "safety_identifier", "service_tier", "prediction", "cache_prompt"),
    *("prompt_cache_key", "prompt_cache_options", "prompt_cache_retention"),
)
"""These label a request or advise on its speed. No value of theirs changes a reply."""

_NEUTRAL: dict[str, tuple[Any, ...]] = {
    **dict.fromkeys(["frequency_penalty", "presence_penalty", "min_p", "min_tokens"], (0,)),
    **dict.fromkeys(["repetition_penalty", "length_penalty", "best_of"], (1,)),
    **dict.fromkeys(["echo", "store", "background", "ignore_eos", "use_beam_search"], (False,)),
    **dict.fromkeys(["continue_final_message", "include_stop_str_in_output"], (False,)),
    **dict.fromkeys(["add_generation_prompt", "skip_special_tokens"], (True,)),
    **dict.fromkeys(["functions", "stop_token_ids", "context_management"], ([],)),
    "logit_bias": ({},),
    "modalities": (["text"],),
    "suffix": ("",),
    "top_k": (0, -1),
}
"""Options that Etude lacks, each with the values that ask for what it does anyway."""

_Body = TypeVar("_Body", bound="Part")


class Refusal(Exception):
    """Becomes an error in OpenAI's shape."""

    def __init__(self, message: str, *, status: int = 400, param: str | None = None, code: str | None = None) -> None:
        super().__init__(message)
        kind = {401: "authentication_error", 429: "rate_limit_error", 500: "server_error"}.get(status)
        self.status = status
        self.param = param
        self.code = code
        self.body = {
            "error": {"message": message, "type": kind or "invalid_request_error", "param": param, "code": code}
        }


def unsupported(param: str, advice: str = "Leave it out.") -> Refusal:
    """The refusal of a field that cannot be honoured."""
    return Refusal(f"{param} is not supported. {advice}", param=param, code="unsupported_parameter")


class Part(BaseModel):
    """A part of a request, in which null means absent. Clients send messages and tools back with marks of their own."""

    model_config = ConfigDict(allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, given: Any) -> Any:
        return {name: value for name, value in given.items() if value is not None} if isinstance(given, dict) else given


class Options(Part):
    """A part whose every field asks for something, so that an unknown one is refused."""

    model_config = ConfigDict(extra="forbid")


def parse(kind: type[_Body], body: bytes) -> _Body:
    """Read a body as a request of this `kind`, or raise a `Refusal` that names the fault."""
    try:
        given = _tidied(json.loads(body), MAX_DEPTH)
    except (ValueError, RecursionError) as error:
        raise Refusal(f"The body is not JSON, or is nested over {MAX_DEPTH} levels deep: {error}.") from None
    if not isinstance(given, dict):
        raise Refusal("The body must be a JSON object.")
    idle = {name for name, value in given.items() if name in _BOOKKEEPING or value in _NEUTRAL.get(name, ())}
    passed_over = idle - kind.model_fields.keys()
    return validated(kind, {name: value for name, value in given.items() if name not in passed_over})


def validated(kind: type[_Body], given: dict[str, Any]) -> _Body:
    """The fields as a request of this `kind`, or a `Refusal` that names the first fault."""
    try:
        return kind.model_validate(given)
    except ValidationError as error:
        fault = error.errors()[0]
        param = ".".join(map(str, fault["loc"]))
        if fault["type"] == "extra_forbidden":
            raise unsupported(param) from None
        raise Refusal(f"{param}: {fault['msg']}.", param=param) from None


def _tidied(value: Any, depth: int) -> Any:
    """JSON can spell half of a surrogate pair, which no tokenizer takes, and numbers that no reply could repeat."""
    if depth < 0:
        raise RecursionError("too deep")
    if isinstance(value, dict):
        return {as_text(name): _tidied(item, depth - 1) for name, item in value.items()}
    if isinstance(value, list):
        return [_tidied(item, depth - 1) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        raise Refusal("The body holds a number that is not finite.")
    return as_text(value) if isinstance(value, str) else value
