"""Finds the spans in an export, and gives them one form with flat attributes.

It reads OTLP's JSON, the exports of Tempo, Jaeger and Phoenix, spans as the SDKs print them, and LangSmith's runs.
"""

from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from typing import Any, NamedTuple

from etude.core.tools import as_text
from etude.logs.values import fields_of, first_of, is_null, items_of, mapping, number, parsed

_SPAN_LISTS = (
    *("resourceSpans", "resource_spans", "batches", "scopeSpans", "scope_spans", "instrumentationLibrarySpans"),
    *("spans", "runs", "child_runs"),
)
_WRAPPERS = ("data", "result", "trace")
_TRACE_IDS = ("traceId", "traceID", "trace_id", "context.trace_id")
_KEPT = ("gen_ai.", "llm.", "openinference.", "langsmith.", "input.", "output.", "tool.", "session.")
_STRUCTURES = (
    *(".messages", ".system_instructions", ".definitions", ".arguments", ".result", ".args", ".value"),
    *(".parameters", ".json_schema", ".invocation_parameters", ".finish_reasons", ".content", "metadata"),
)
"""The ends of the names of attributes whose value is a structure of its own, and stands for no further attributes."""
_DEFAULT_LIMIT = 128


class Span(NamedTuple):
    """A span of the trace with the id `trace`, with its attributes on models and tools. Times are in seconds."""

    trace: str
    id: str
    parent: str
    name: str
    start: float
    seconds: float
    attributes: dict[str, Any]
    has_failed: bool = False
    is_cut: bool = False
    """Whether it reached its tracer's limit of attributes, and so has lost some."""
    place: int = 0
    """Its place among the spans of its trace."""


def holds_spans(record: Mapping[str, Any]) -> bool:
    """Whether the record is a span, or an export that holds spans."""
    if _is_run(record) or _is_span(record) or any(items_of(record.get(name)) for name in _SPAN_LISTS):
        return True
    return any(map(holds_spans, _inside(record, _WRAPPERS)))


def spans(record: Mapping[str, Any]) -> Iterator[Span]:
    """The spans at any depth of the record."""
    if _is_run(record):
        yield _from_run(record)
    elif _is_span(record):
        yield _from_span(record)
    for inner in _inside(record, _WRAPPERS + _SPAN_LISTS):
        yield from spans(inner)


def _inside(record: Mapping[str, Any], names: tuple[str, ...]) -> Iterator[dict[str, Any]]:
    for name in names:
        value = parsed(record.get(name))
        yield from filter(None, map(fields_of, value if isinstance(value, list) else [value]))


def _is_run(record: Mapping[str, Any]) -> bool:
    return "run_type" in record and not {"inputs", "outputs", "trace_id"}.isdisjoint(record)


def _is_span(record: Mapping[str, Any]) -> bool:
    has_trace = not {*_TRACE_IDS, "context"}.isdisjoint(record)
    return has_trace and not {"attributes", "spanId", "spanID", "context.span_id", "span_kind"}.isdisjoint(record)


def _from_span(record: Mapping[str, Any]) -> Span:
    context = fields_of(record.get("context"))
    columns = {name.removeprefix("attributes."): record[name] for name in record if name.startswith("attributes.")}
    attributes = dict(_flattened(_pairs(first_of(record, "attributes", "tags")) | columns))
    if "span_kind" in record:  # Phoenix moves this attribute to a column
        attributes.setdefault("openinference.span.kind", record["span_kind"])
    if "startTime" in record and "duration" in record:  # Jaeger's, in microseconds
        start = (number(record["startTime"]) or 0) / 1e6
        end = start + (number(record["duration"]) or 0) / 1e6
    else:
        start = _seconds(first_of(record, "startTimeUnixNano", "start_time_unix_nano", "start_time"))
        end = _seconds(first_of(record, "endTimeUnixNano", "end_time_unix_nano", "end_time"))
    above = fields_of(record.get("parent")) or fields_of(next(iter(items_of(record.get("references"))), None))
    statuses = record.get("status_code"), first_of(fields_of(record.get("status")), "code", "status_code")
    dropped = record.get("droppedAttributesCount", attributes.get("otel.dropped_attributes_count"))
    # The SDKs print no count of what they dropped, and an exporter adds attributes of its own.
    own = [name for name in attributes if not name.startswith(("otel.", "span.", "internal.", "error"))]
    return Span(
        trace=_id(first_of(context | dict(record), *_TRACE_IDS)),
        id=_id(first_of(context | dict(record), "spanId", "spanID", "span_id", "context.span_id")),
        parent=_id(
            first_of(above, "span_id", "spanID") or first_of(record, "parentSpanId", "parent_span_id", "parent_id")
        ),
        name=as_text(first_of(record, "name", "operationName") or ""),
        start=start,
        seconds=max(end - start, 0),
        attributes={name: value for name, value in attributes.items() if name.startswith(_KEPT)},
        has_failed=attributes.get("error") is True or any(_is_error(status) for status in statuses),
        is_cut=bool(number(dropped)) or len(own) == _DEFAULT_LIMIT,
    )


def _from_run(run: Mapping[str, Any]) -> Span:
    """A run gets the attributes that LangSmith's own exporter to OpenTelemetry would give it."""
    extra = fields_of(run.get("extra"))
    metadata = fields_of(extra.get("metadata"))
    feedback = fields_of(run.get("feedback_stats"))
    attributes = {
        "langsmith.span.kind": run["run_type"],
        "gen_ai.prompt": run.get("inputs"),
        "gen_ai.completion": run.get("outputs"),
        "gen_ai.request.model": metadata.get("ls_model_name"),
        "gen_ai.tool.definitions": first_of(fields_of(extra.get("invocation_params")), "tools", "functions"),
        "gen_ai.tool.call.id": first_of(metadata | extra, "tool_call_id"),
        "gen_ai.conversation.id": first_of(metadata, "thread_id", "session_id", "conversation_id"),
        "gen_ai.usage.input_tokens": run.get("prompt_tokens"),
        "gen_ai.usage.output_tokens": run.get("completion_tokens"),
        **{f"langsmith.feedback.{name}": fields_of(feedback.get(name)).get("avg") for name in ("reward", "success")},
    }
    if run["run_type"] not in ("llm", "tool"):
        del attributes["gen_ai.prompt"], attributes["gen_ai.completion"]
    start = _seconds(run.get("start_time"))
    return Span(
        trace=_id(first_of(run, "trace_id", "id")),
        id=_id(run.get("id")),
        parent=_id(run.get("parent_run_id")),
        name=as_text(run.get("name", "")),
        start=start,
        seconds=max(_seconds(run.get("end_time")) - start, 0),
        attributes=fields_of(attributes),
        has_failed=bool(run.get("error")),
    )


def _id(value: Any) -> str:
    return "" if value is None else as_text(value)


def _is_error(status: Any) -> bool:
    return status == 2 or str(status).upper().endswith("ERROR")


def _pairs(attributes: Any) -> dict[str, Any]:
    """OTLP and Jaeger list attributes as objects with a `key` and a `value`, and Arrow lists a map as pairs."""
    attributes = parsed(attributes)
    if not isinstance(attributes, list):
        return dict(mapping(attributes))
    pairs = ((pair["key"], pair.get("value")) if isinstance(pair, dict) else pair for pair in attributes)
    return {name: _unwrapped(value) for name, value in pairs}


def _unwrapped(value: Any) -> Any:
    """The plain value of one that OTLP has wrapped in the name of its type."""
    if not isinstance(value, dict):
        return value
    kind, inner = next(iter(fields_of(value).items()), ("", None))
    if kind in ("arrayValue", "array_value"):
        return list(map(_unwrapped, mapping(inner).get("values") or ()))
    if kind in ("kvlistValue", "kvlist_value"):
        return _pairs(mapping(inner).get("values") or [])
    return inner


def _flattened(attributes: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Phoenix nests attributes by the dots in their names, and makes lists of those that are numbered."""
    for key, value in attributes.items():
        name = f"{prefix}{key}"
        if name in ("llm.input_messages", "llm.output_messages", "llm.tools"):
            value = parsed(value)
        is_numbered = isinstance(value, list) and any(isinstance(item, dict) for item in value)
        if name.endswith(_STRUCTURES) or not (is_numbered or isinstance(value, dict)):
            if not is_null(value):
                yield name, value
        else:
            yield from _flattened(
                {str(place): item for place, item in enumerate(value)} if is_numbered else value, f"{name}."
            )


def _seconds(given: Any) -> float:
    """Seconds since 1970, from ISO 8601 or a number. Its unit is the largest that puts it before the year 5000."""
    if isinstance(given, str) and number(given) is None:
        time = datetime.fromisoformat(given)
        return time.replace(tzinfo=time.tzinfo or UTC).timestamp()
    seconds = number(given) or 0.0
    while seconds > 1e11:
        seconds /= 1000
    return seconds
