"""A client that marks a tool as `strict` may run its calls unchecked, so it must get none that breaks the schema."""

from collections.abc import Mapping, Sequence
from typing import Any

from etude.core.policy import Call
from etude.policies.openai_api.bodies import Refusal
from etude.rollout.arguments import misfit


class BrokenCall(Refusal):
    """Takes the place of a reply that has such a call. Clients don't send a request again after this status."""

    def __init__(self, tool: str, fault: str) -> None:
        message = f"The model's call of {tool} breaks that tool's strict schema: {fault}."
        super().__init__(message, status=422, param="tools", code="invalid_tool_call")


def require_strict_calls(schemas: Mapping[str, dict[str, Any]], calls: Sequence[Call], is_cut: bool) -> None:
    """Check the calls of the tools in `schemas`. If the reply `is_cut`, its last call goes out marked as unfinished."""
    for call in calls[:-1] if is_cut else calls:
        if call.name in schemas and (fault := misfit(schemas[call.name], call.arguments)):
            raise BrokenCall(call.name, fault)
