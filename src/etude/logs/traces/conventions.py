"""Reads what one span says of a model's call or a tool's run.

The conventions are OpenTelemetry's for GenAI, its older numbered attributes, OpenInference's and LangSmith's.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from etude.core.episode import Message
from etude.core.tools import as_text
from etude.logs.exchange import Exchange, read_exchange, token_counts
from etude.logs.gaps import Gap
from etude.logs.langchain import from_langchain
from etude.logs.messages import INSTRUCTIONS, listed_messages, plain_messages
from etude.logs.parts import CALL_PARTS, NOT_CAPTURED, parts_in
from etude.logs.tools import Tool, tidy_tools
from etude.logs.traces.spans import Span
from etude.logs.values import UnreadableRecord, fields_of, first_of, items_of, mapping, number, parsed

Kind = Literal["model", "tool", "agent", "other"]

_REDACTED = "__REDACTED__"
_KINDS: dict[str, Kind] = {
    **dict.fromkeys(("llm", "chat", "text_completion", "generate_content", "call_llm"), "model"),
    **dict.fromkeys(("tool", "execute_tool"), "tool"),
    **dict.fromkeys(("agent", "invoke_agent", "invoke_workflow"), "agent"),
}
_MESSAGES = ("gen_ai.input.", "gen_ai.output", "gen_ai.prompt", "gen_ai.completion", "llm.input_m", "llm.output_m")


@dataclass
class ModelCall:
    """One call of a model, with plain messages. `asked` and `reply` are None where the span doesn't have them whole."""

    span: Span
    asked: list[Message] | None = None
    reply: Message | None = None
    system: list[Message] = field(default_factory=list)
    tools: list[Tool] = field(default_factory=list)
    fragments: list[Message] = field(default_factory=list)
    """What is left of an input that the tracer has cut."""
    is_cut: bool = False
    announces_calls: bool = False
    """Whether its reason to finish says that the reply has calls."""
    id: str = ""
    model: str = ""
    usage: dict[str, float] = field(default_factory=dict)
    previous: str = ""
    conversation: str = ""
    episode_id: Any = None
    gaps: list[Gap] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)


@dataclass
class ToolRun:
    """One run of a tool. `arguments` and `result` are None where the span doesn't have them."""

    span: Span
    name: str
    id: str
    arguments: Any
    result: Any
    is_error: bool
    described: list[Tool]
    """The tool itself, if the span has its schema."""


def kind_of(span: Span) -> Kind:
    """A span that names no kind is a model's if it has messages."""
    named = first_of(span.attributes, "langsmith.span.kind", "openinference.span.kind", "gen_ai.operation.name")
    kind = as_text(named or "").lower()
    has_tool_name = "tool.name" in span.attributes or "openinference.span.kind" not in span.attributes
    if kind in _KINDS:
        return _KINDS[kind] if _KINDS[kind] != "tool" or has_tool_name else "other"  # a hand-off has no tool's name
    if kind == "retriever" and "tool.name" in span.attributes:
        return "tool"
    is_named = not {"langsmith.span.kind", "openinference.span.kind"}.isdisjoint(span.attributes) and kind != "unknown"
    has_messages = any(name.startswith(_MESSAGES) for name in span.attributes)
    return "model" if has_messages and not is_named and kind not in ("embeddings", "create_agent") else "other"


def model_call(span: Span) -> ModelCall:
    """What a model's or an agent's span holds. The bodies that it has stand in for attributes that it lacks or lost."""
    found = span.attributes
    if any(value == _REDACTED for name, value in found.items() if name.endswith((".content", ".text", ".arguments"))):
        raise UnreadableRecord(NOT_CAPTURED)
    bodies = _bodies(found)
    call = ModelCall(span, gaps=bodies.gaps, previous=bodies.previous, conversation=bodies.conversation)
    call.id = as_text(found.get("gen_ai.response.id", bodies.id))
    call.model = as_text(first_of(found, "gen_ai.request.model", "llm.model_name") or bodies.model)
    call.usage = bodies.usage | _usage(found)
    call.tools = tidy_tools(_tools(found) or bodies.tools, call.faults)
    reasons = first_of(
        found, "llm.finish_reason", "gen_ai.response.finish_reasons", "gen_ai.completion.0.finish_reason"
    )
    call.announces_calls = "tool" in as_text(reasons or "")
    asked = _asked(found)
    reply = _reply(found)
    is_numbered = {"gen_ai.input.messages", "gen_ai.prompt"}.isdisjoint(found)
    if is_numbered and (span.is_cut or not all(message["role"] for message in asked or ())):
        call.is_cut = True
        call.fragments = (asked or [])[1:-1]
        asked = None
        # Tracers set the counts of tokens after the reply, and drop either the first attributes or the last.
        reply = reply if _usage(found) and mapping(reply).get("role") else None
    # A limit on a value's length leaves JSON that breaks off.
    call.is_cut |= any(isinstance(parsed(found.get(f"gen_ai.{side}.messages")), str) for side in ("input", "output"))
    if bodies.messages is not None and (bodies.is_responses_api or not asked):
        asked = _listed_or_none(bodies.messages, call.gaps)
    if bodies.reply and (bodies.is_responses_api or call.is_cut or not reply):
        reply = bodies.reply
    system = found.get("gen_ai.system_instructions") or (bodies.system if asked else None)
    _take_messages(call, system, asked, reply)
    return call


def _take_messages(call: ModelCall, system: Any, asked: list[Any] | None, reply: Message | None) -> None:
    if system:
        prompt = {"role": "system", "content": parts_in({"role": "system", "content": system})}
        call.system = [message for _, message in plain_messages([prompt], [], call.gaps)]
    listed = listed_messages([*(asked or ()), *([reply | {"role": "assistant"}] if reply else ())], call.gaps)
    messages: list[Message] = []
    for place, message in plain_messages(listed, call.tools, call.gaps):
        is_reply = reply is not None and place == len(listed)
        if listed[place - 1].get("name") == INSTRUCTIONS and message["role"] == "system":
            message["name"] = INSTRUCTIONS
        if is_reply and message["role"] == "assistant":
            call.reply = message
        elif not is_reply:
            _append(messages, message)
    if any(message["role"] != "system" for message in messages):
        call.asked = messages
    call.system = call.system or [message for message in messages[:1] if message["role"] == "system"]


def _append(messages: list[Message], message: Message) -> None:
    """Tracers of the Responses API log each of a turn's words, thoughts and calls as a message of its own."""
    last = messages[-1] if messages else {}
    is_piece = "tool_calls" in message or "tool_calls" in last or not last.get("content")
    if message["role"] == "assistant" and last.get("role") == "assistant" and is_piece:
        last["content"] = "\n".join(filter(None, [last["content"], message["content"]]))
        if calls := last.get("tool_calls", []) + message.get("tool_calls", []):
            last["tool_calls"] = calls
    else:
        messages.append(message)


def _bodies(found: Mapping[str, Any]) -> Exchange:
    """OpenInference keeps any provider's bodies, so one of an unknown format is no fault."""
    request = first_of(found, "gen_ai.prompt", "input.value")
    response = first_of(found, "gen_ai.completion", "output.value")
    parameters = fields_of(found.get("llm.invocation_parameters"))
    try:
        exchange = read_exchange(None if request == _REDACTED else request, response)
    except (LookupError, TypeError):
        exchange = Exchange()
    exchange.tools = exchange.tools or first_of(parameters, "tools", "functions")
    exchange.previous = exchange.previous or as_text(parameters.get("previous_response_id", ""))
    return exchange


def _listed_or_none(messages: Any, gaps: list[Gap]) -> list[Message] | None:
    try:
        return listed_messages(messages, gaps)
    except UnreadableRecord:
        return None


def _asked(found: Mapping[str, Any]) -> list[Any] | None:
    numbered = _numbered(found, "gen_ai.prompt.")
    return (
        items_of(found.get("gen_ai.input.messages"))
        or list(map(_openinference_message, _numbered(found, "llm.input_messages.")))
        or list(map(_numbered_message, numbered))
        or None
    )


def _reply(found: Mapping[str, Any]) -> Message | None:
    if replies := items_of(found.get("gen_ai.output.messages")):
        return dict(replies[0])
    if replies := list(map(_openinference_message, _numbered(found, "llm.output_messages."))):
        if (number(fields_of(found.get("llm.invocation_parameters")).get("n")) or 1) > 1:
            replies = replies[:1]
        return {
            "role": replies[0].get("role"),
            "content": [part for reply in replies for part in reply["content"]],
            "tool_calls": [call for reply in replies for call in reply["tool_calls"]],
            "finish_reason": found.get("llm.finish_reason"),
        }
    if replies := _numbered(found, "gen_ai.completion."):
        return _numbered_message(replies[0])
    output = found.get("gen_ai.output")  # any-agent's own attribute
    if output is None:
        return None
    calls = items_of(output)
    if calls and all("tool.name" in mapping(call) for call in calls):
        return {"tool_calls": [{"name": call["tool.name"], "arguments": call.get("tool.args")} for call in calls]}
    return {"content": output}


def _numbered_message(fields: dict[str, Any]) -> Message:
    calls = [_under(call, "function.") | call for call in _numbered(fields, "tool_calls.")]
    content = fields.get("content") if fields.get("role") == "assistant" else parts_in(fields)
    legacy_call = _under(fields, "function_call.")
    return {"role": None} | fields | {"content": content, "tool_calls": calls, "function_call": legacy_call}


def _openinference_message(numbered: dict[str, Any]) -> Message:
    """A text may be both in `content` and among `contents`, and a call both there and in `tool_calls`."""
    fields = {"role": None} | _under(numbered, "message.")
    parts = [{"type": "text"} | _under(part, "message_content.") for part in _numbered(fields, "contents.")]
    parts = [part | {"text": part.get("text", "")} for part in parts if part["type"] not in CALL_PARTS]
    if "content" in fields and not any(part["type"] == "text" for part in parts):
        parts.insert(0, {"type": "text", "text": fields["content"]})
    calls = [_under(call, "tool_call.") for call in _numbered(fields, "tool_calls.")]
    calls = [_under(call, "function.") | {"id": call.get("id")} for call in calls]
    if not calls and "function_call_name" in fields:
        calls = [{"name": fields["function_call_name"], "arguments": fields.get("function_call_arguments_json")}]
    is_result = fields.get("role") in ("tool", "function") or "tool_call_id" in fields
    if is_result:  # Anthropic's results are the user's messages
        return fields | {"role": "tool", "content": fields.get("content", parts or None), "tool_calls": []}
    return fields | {"content": parts, "tool_calls": calls}


def _tools(found: Mapping[str, Any]) -> Any:
    openinference = [tool.get("tool.json_schema") for tool in _numbered(found, "llm.tools.")]
    return found.get("gen_ai.tool.definitions") or openinference or _numbered(found, "llm.request.functions.")


def _usage(found: Mapping[str, Any]) -> dict[str, float]:
    counts = {f"{name}_tokens": found.get(f"llm.token_count.{name}") for name in ("prompt", "completion")}
    named = ("input_tokens", "output_tokens", "prompt_tokens", "completion_tokens")
    return token_counts(counts) | token_counts({name: found.get(f"gen_ai.usage.{name}") for name in named})


def episode_id(span: Span) -> Any:
    """The id of the conversation that the span is a part of, if it names one."""
    threads = (f"langsmith.metadata.{name}_id" for name in ("thread", "session", "conversation"))
    return first_of(span.attributes, "gen_ai.conversation.id", "session.id", *threads)


def tool_run(span: Span) -> ToolRun:
    """What a tool's span holds. LangChain traces the whole message that it makes of the result."""
    found = span.attributes
    name = as_text(first_of(found, "gen_ai.tool.name", "tool.name") or span.name.removeprefix("execute_tool "))
    arguments = first_of(found, "gen_ai.tool.call.arguments", "gen_ai.tool.args", "input.value", "gen_ai.prompt")
    result = first_of(found, "gen_ai.tool.call.result", "gen_ai.output", "output.value")
    if result is None and "gen_ai.completion" in found:
        outputs = parsed(found["gen_ai.completion"])
        result = outputs["output"] if mapping(outputs).keys() == {"output"} else outputs
    message = from_langchain(fields_of(result)) or {}
    if message.get("role") != "tool":
        message = {"content": result}
    schema = fields_of(found.get("tool.parameters"))
    description = first_of(found, "gen_ai.tool.description", "tool.description")
    is_object = isinstance(parsed(arguments), dict)
    is_schema = schema.get("type") == "object"  # some tracers put the arguments there
    return ToolRun(
        span=span,
        name=name,
        id=as_text(first_of(found, "gen_ai.tool.call.id", "tool.id") or message.get("tool_call_id") or ""),
        arguments=arguments if is_object else None,
        result=None if result == _REDACTED else message["content"],
        is_error=span.has_failed or bool(message.get("is_error")),
        described=tidy_tools([{"name": name, "description": description, "parameters": schema}], [])
        if is_schema
        else [],
    )


def _numbered(found: Mapping[str, Any], prefix: str) -> list[dict[str, Any]]:
    """The objects that were flattened to `PREFIX0.name`, `PREFIX1.name` and so on."""
    items: dict[int, dict[str, Any]] = {}
    for key, value in _under(found, prefix).items():
        index, _, name = key.partition(".")
        if index.isdecimal():
            items.setdefault(int(index), {})[name] = value
    return [item for _, item in sorted(items.items())]


def _under(found: Mapping[str, Any], prefix: str) -> dict[str, Any]:
    return {name.removeprefix(prefix): value for name, value in found.items() if name.startswith(prefix)}
