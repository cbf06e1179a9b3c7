"""Reads OpenTelemetry GenAI spans: OTLP's JSON, Tempo's export of it, or spans as the SDKs print them.

Messages may be in `gen_ai.input.messages` and `gen_ai.output.messages`, or in the older `gen_ai.prompt.N.*` and
`gen_ai.completion.N.*`. A model's span that has no input goes on from the spans before it.
"""

import contextlib
import json
from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime
from typing import Any, NamedTuple

from etude.core.tools import as_text
from etude.logs.messages import mapping, number

_SPAN_LISTS = ("resourceSpans", "batches", "scopeSpans", "instrumentationLibrarySpans", "spans")
_AROUND_MODEL_CALLS = ("invoke_agent", "create_agent", "invoke_workflow", "embeddings")


class OtelSpan(NamedTuple):
    """A span of the trace with the id `trace`, with its GenAI attributes. `start` is in seconds since 1970."""

    trace: str
    start: float
    seconds: float
    attributes: dict[str, Any]


def holds_spans(record: Mapping[str, Any]) -> bool:
    """Whether the record is a span, or an export that holds spans."""
    is_span = "attributes" in record and not {"traceId", "trace_id", "context"}.isdisjoint(record)
    return is_span or any(isinstance(record.get(name), list) for name in _SPAN_LISTS)


def spans(record: Mapping[str, Any]) -> Iterator[OtelSpan]:
    """The spans at any depth of the record that have a GenAI attribute."""
    for name in ("data", *_SPAN_LISTS):
        for inner in record.get(name) or ():
            yield from spans(mapping(inner))
    attributes = record.get("attributes")
    if isinstance(attributes, list):
        attributes = _value({"kvlistValue": {"values": attributes}})
    kept = {key: value for key, value in mapping(attributes).items() if key.startswith(("gen_ai.", "llm.request."))}
    if kept:
        trace = record.get("traceId") or record.get("trace_id") or mapping(record.get("context")).get("trace_id")
        start = _time(record.get("startTimeUnixNano", record.get("start_time")))
        end = _time(record.get("endTimeUnixNano", record.get("end_time")))
        yield OtelSpan(str(trace), start, max(end - start, 0), kept)


def _value(wrapped: Any) -> Any:
    """The plain value of one that OTLP has wrapped in the name of its type."""
    value: Any
    kind, value = next(iter(mapping(wrapped).items()), ("", None))
    if kind == "arrayValue":
        return list(map(_value, value.get("values", ())))
    if kind == "kvlistValue":
        return {pair["key"]: _value(pair.get("value")) for pair in value.get("values", ())}
    return value


def _time(given: Any) -> float:
    """Seconds since 1970, from nanoseconds or ISO 8601."""
    if isinstance(given, str) and not given.isdecimal():
        return datetime.fromisoformat(given).timestamp()
    return (number(given) or 0) / 1e9


def chat_records(trace: Iterable[OtelSpan]) -> Iterator[dict[str, Any]]:
    """A chat record for each model call of one trace, whose spans come in the order of their start."""
    history: list[Any] = []
    record: dict[str, Any] = {}
    for span in trace:
        found = span.attributes
        operation = span.attributes.get("gen_ai.operation.name")
        if operation == "execute_tool":
            result = found.get("gen_ai.tool.call.result", found.get("gen_ai.output"))
            if result is not None and history:
                named = {"tool_call_id": found.get("gen_ai.tool.call.id"), "name": found.get("gen_ai.tool.name")}
                history.append({"role": "tool", "content": as_text(result), **named})
        elif operation not in _AROUND_MODEL_CALLS and (reply := _reply(found)):
            history = [*(_asked(found) or history), {"role": "assistant"} | reply]
            tools = _parsed(found.get("gen_ai.tool.definitions")) or _numbered(found, "llm.request.functions.")
            record = {
                "messages": list(history),
                "tools": tools,
                "episode_id": found.get("gen_ai.conversation.id"),
                "trace_id": span.trace,
                "id": found.get("gen_ai.response.id"),
                "model": found.get("gen_ai.request.model"),
                "time": span.start,
                "seconds": span.seconds,
                "prompt_tokens": found.get("gen_ai.usage.input_tokens", found.get("gen_ai.usage.prompt_tokens")),
                "completion_tokens": found.get(
                    "gen_ai.usage.output_tokens", found.get("gen_ai.usage.completion_tokens")
                ),
            }
            yield record
    if record and len(history) > len(record["messages"]):
        yield {"messages": history} | {name: record[name] for name in ("episode_id", "trace_id", "time")}


def _asked(found: Mapping[str, Any]) -> list[Any]:
    messages = _parsed(found.get("gen_ai.input.messages")) or _numbered(found, "gen_ai.prompt.")
    system = _parsed(found.get("gen_ai.system_instructions"))
    return [{"role": "system", "content": system}, *messages] if messages and system else list(messages)


def _reply(found: Mapping[str, Any]) -> dict[str, Any] | None:
    if replies := _parsed(found.get("gen_ai.output.messages")) or _numbered(found, "gen_ai.completion."):
        return dict(replies[0])
    output = found.get("gen_ai.output")  # any-agent's own attribute
    if output is None:
        return None
    calls = _parsed(output)
    if isinstance(calls, list) and calls and all("tool.name" in mapping(call) for call in calls):
        return {"tool_calls": [{"name": call["tool.name"], "arguments": call.get("tool.args")} for call in calls]}
    return {"content": output}


def _numbered(found: Mapping[str, Any], prefix: str) -> list[dict[str, Any]]:
    """The objects that were flattened to `PREFIX0.name`, `PREFIX1.name` and so on."""
    items: dict[int, dict[str, Any]] = {}
    for key, value in found.items():
        index, _, name = key.removeprefix(prefix).partition(".")
        if key.startswith(prefix) and index.isdecimal():
            items.setdefault(int(index), {})[name] = value
    return [item | {"tool_calls": _numbered(item, "tool_calls.")} for _, item in sorted(items.items())]


def _parsed(value: Any) -> Any:
    """A span may hold a structure as JSON text."""
    with contextlib.suppress(ValueError, TypeError):
        return json.loads(value)
    return value
