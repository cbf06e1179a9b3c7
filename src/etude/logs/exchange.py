"""Reads the bodies of one call of a model: Chat Completions', the Responses API's, Anthropic's or LangChain's."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from etude.core.episode import REASONING, Message
from etude.core.tools import as_text
from etude.logs.gaps import Gap
from etude.logs.langchain import from_langchain
from etude.logs.messages import INSTRUCTIONS, role_of
from etude.logs.streams import gathered
from etude.logs.values import fields_of, first_of, items_of, mapping, number, parsed
from etude.policies.openai_api import items

_CACHED_TOKENS = ("cache_creation_input_tokens", "cache_read_input_tokens")
_WRAPPERS = ("body", "output", "update", "message")
_ITEM_ENDINGS = ("_call", "_call_output", "item_reference")


@dataclass
class Exchange:
    """What was sent to a model and what it replied, as far as the log shows them.

    With `previous` or `conversation`, the server held the history, and `messages` has only what was added to it.
    """

    messages: Any = None
    system: Any = None
    """A system prompt that was sent beside the messages."""
    tools: Any = None
    reply: Message | None = None
    id: str = ""
    model: str = ""
    usage: dict[str, float] = field(default_factory=dict)
    previous: str = ""
    """The id of the response that it goes on from."""
    conversation: str = ""
    is_responses_api: bool = False
    gaps: list[Gap] = field(default_factory=list)


def read_exchange(request: Any, response: Any) -> Exchange:
    """Either may be JSON text, or missing. A request may be its messages alone, and a response its stream."""
    answer = response_body(response)
    is_response = _is_response(answer)
    asked = fields_of(request)
    if not asked and request is not None:
        given = parsed(request)
        asked = {"input": request} if is_response else {"messages": given if isinstance(given, list) else None}
    exchange = Exchange(id=as_text(answer.get("id", "")), model=as_text(first_of(answer | asked, "model") or ""))
    exchange.usage = token_counts(first_of(answer, "usage", "usage_metadata"))
    left_out: list[str] = []
    if first_of(asked, "messages") is None and (is_response or _items_in(asked.get("input"))):
        _read_items(exchange, asked, answer if is_response else {}, left_out)
    else:
        exchange.messages = _unbatched(asked.get("messages"))
        exchange.system = asked.get("system") or asked.get("system_prompt")
        exchange.tools = first_of(asked, "tools", "functions")
    if is_response:
        reply = items.reply_message(answer | {"output": list(map(fields_of, items_of(answer["output"])))}, left_out)
        has_failed = reply["finish_reason"] == "error" and not (reply["content"] or "tool_calls" in reply)
        exchange.reply = None if has_failed else reply
    else:
        exchange.reply = _reply(answer)
    if left_out:
        exchange.gaps.append("parts")
    return exchange


def response_body(logged: Any) -> dict[str, Any]:
    """The object that holds the reply, out of whatever a log has wrapped it in. Empty if there is none."""
    logged = gathered(parsed(logged)) or parsed(logged)
    if isinstance(logged, list):
        return response_body(logged[0]) if logged else {}
    body = fields_of(logged)
    if _is_response(body) or "choices" in body or "role" in body:
        return body
    if message := from_langchain(body):
        return fields_of(message | {"id": fields_of(message.get("response_metadata")).get("id")})
    if generations := items_of(body.get("generations")):
        return response_body(generations)
    if messages := items_of(body.get("messages")):
        return response_body(messages[-1])
    inner = next(filter(None, (response_body(body[name]) for name in _WRAPPERS if name in body)), {})
    return {name: body[name] for name in ("usage", "usage_metadata") if name in body} | inner if inner else {}


def token_counts(usage: Any) -> dict[str, float]:
    """`prompt_tokens` and `completion_tokens`, where they are known. Anthropic counts cached tokens apart."""
    given = fields_of(usage)
    prompt = number(given.get("prompt_tokens"))
    if prompt is None and (uncached := number(given.get("input_tokens"))) is not None:
        prompt = uncached + sum(number(given.get(name)) or 0 for name in _CACHED_TOKENS)
    counts = {
        "prompt_tokens": prompt,
        "completion_tokens": number(first_of(given, "completion_tokens", "output_tokens")),
    }
    return {name: count for name, count in counts.items() if count is not None}


def _is_response(body: Mapping[str, Any]) -> bool:
    """Whether it is the Responses API's. Its `output` may be empty."""
    output = parsed(body.get("output"))
    if not isinstance(output, list):
        return False
    kinds = [as_text(fields_of(item).get("type")) for item in output]
    has_items = any(kind in ("message", "reasoning") or kind.endswith("_call") for kind in kinds)
    return has_items or body.get("object") == "response"


def _items_in(given: Any) -> list[dict[str, Any]]:
    """The items of a request's `input`. Text is the user's own message, unless it is a store's JSON of items."""
    listed = list(map(fields_of, items_of(given)))
    if isinstance(given, str):
        return listed if any(map(_is_item, listed)) else []
    return listed if any(listed) else []


def _is_item(fields: Mapping[str, Any]) -> bool:
    """A user's data may have a `role` or a `type` too, as a list of staff does."""
    is_message = role_of(fields) in ("system", "user", "assistant") and "content" in fields
    return is_message or (
        as_text(fields.get("type")).endswith(_ITEM_ENDINGS) and bool(first_of(fields, "call_id", "id"))
    )


def _read_items(exchange: Exchange, request: dict[str, Any], response: dict[str, Any], left_out: list[str]) -> None:
    """A response repeats its request's instructions, tools and place in a chain, but not its input."""
    whole = response | request
    exchange.is_responses_api = True
    exchange.previous = as_text(whole.get("previous_response_id", ""))
    conversation = whole.get("conversation", "")
    exchange.conversation = as_text(mapping(conversation).get("id", conversation))
    given = _items_in(request.get("input")) or request.get("input")
    tools = list(map(fields_of, items_of(whole.get("tools"))))
    exchange.tools = items.request_tools({"tools": tools, "input": given}, [])
    if given is not None:
        instructions = items.request_messages({"instructions": whole.get("instructions")}, left_out)
        marked = [each | {"name": INSTRUCTIONS} if role_of(each) == "system" else each for each in instructions]
        messages = marked + items.messages_of(items.input_items(given), left_out)
        exchange.messages = [{name: each[name] for name in each if name != REASONING} for each in messages]


def _unbatched(messages: Any) -> Any:
    """LangChain calls a model on a batch of conversations, and traces each as a batch of one."""
    listed = items_of(messages)
    is_batch = len(listed) == 1 and isinstance(listed[0], list) and not from_langchain(listed[0])
    return listed[0] if is_batch else messages


def _reply(body: dict[str, Any]) -> Message | None:
    """OpenAI's first choice, or the body itself if that is the assistant's message."""
    if "choices" in body and (choices := items_of(body["choices"])):
        choice = choices[0]
        message = fields_of(choice["message"])
        return {"role": "assistant", **message, **{name: choice.get(name) for name in ("logprobs", "finish_reason")}}
    return body if role_of(body) == "assistant" else None
