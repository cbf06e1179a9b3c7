"""What an endpoint's error means. Makers share no codes for these, so each test knows the words that they use."""

import re
from typing import Any

import openai

_CONTEXT_FULL = re.compile(r"context[ _](length|size|window)|maximum context|prompt is too long", re.IGNORECASE)
_COUNTS_THE_REPLY = re.compile(r"in the completion|max_(completion_)?tokens|output tokens")
# Gemini says "exceeded your current quota" of its limit for each minute too, so those words prove nothing.
_OUT_OF_QUOTA = re.compile(
    r"insufficient[ _](quota|balance|credits)|exceeded_current_quota|billing_hard_limit|per[ -]?day", re.IGNORECASE
)
_FILTERED = re.compile(
    r"content_filter|content_policy_violation|data_inspection_failed|(prompt|input) was flagged|Content Exists Risk"
)
_UNWANTED = re.compile(
    r"unsupported|not (supported|permitted|allowed)|extra_forbidden|unknown|unrecogni[sz]ed|remove", re.IGNORECASE
)


def overflows(error: Exception) -> bool:
    """Whether the endpoint refused a request as too long for its context."""
    return bool(_CONTEXT_FULL.search(f"{error} {getattr(error, 'code', '')}"))


def lacks_room_for_reply(error: Exception) -> bool:
    """Whether the overflow counts the request's token limit, so that the prompt alone may still fit."""
    return overflows(error) and bool(_COUNTS_THE_REPLY.search(str(error)))


def is_out_of_quota(status: int, body: str) -> bool:
    """Whether the account has no credit, or none of its day's allowance, left. A rate limit passes; this doesn't."""
    if status == 400:  # such an error may quote the request, whose text could hold any of the other words
        return "credit balance is too low to access" in body
    return status == 402 or (status in (401, 403, 429) and bool(_OUT_OF_QUOTA.search(body)))


async def forbid_retry_without_quota(response: Any) -> None:
    """A hook for the HTTP client. OpenAI's client retries every 429, unless a header tells it not to."""
    if response.status_code == 429:
        await response.aread()
        if is_out_of_quota(429, response.text):
            response.headers["x-should-retry"] = "false"


def is_filtered(error: openai.APIStatusError) -> bool:
    """Whether a content filter turned the prompt away."""
    return error.status_code in (400, 403) and bool(_FILTERED.search(error.response.text))


def is_bad_request(error: openai.APIStatusError) -> bool:
    """Whether the endpoint found fault with the request's fields."""
    return error.status_code in (400, 422) and not overflows(error)


def names(error: openai.APIStatusError, field: str) -> bool:
    """Whether the error speaks of this field. Its message may not, where its body lists the faults."""
    return bool(re.search(rf"\b{re.escape(field)}\b", error.response.text))


def rejects(error: openai.APIStatusError, field: str) -> bool:
    """Whether the error says that this field must not be sent."""
    return names(error, field) and bool(_UNWANTED.search(error.response.text))
