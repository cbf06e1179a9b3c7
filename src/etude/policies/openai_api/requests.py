"""What clients send, checked. An option that would change the reply is honoured or refused, and never ignored."""

import json
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import BaseModel, ConfigDict, Field, StrictInt, ValidationError, field_validator, model_validator

from etude.core.episode import Message
from etude.core.policy import Call, Form, call_message
from etude.core.tools import TOOL_NAME, as_text

MAX_DEPTH = 64
_UNSUPPORTED = (
    *("frequency_penalty", "presence_penalty", "logit_bias", "functions", "function_call"),
    *("audio", "web_search_options", "echo", "suffix", "min_p"),
)
_NEUTRAL = {"repetition_penalty": (1,), "top_k": (0, -1)}
_Name = Annotated[str, Field(pattern=f"^{TOOL_NAME}$")]
_Request = TypeVar("_Request", bound="Request")


class Refusal(Exception):
    """Becomes an error in OpenAI's shape."""

    def __init__(self, message: str, *, status: int = 400, param: str | None = None, code: str | None = None) -> None:
        super().__init__(message)
        kind = {401: "authentication_error", 429: "rate_limit_error", 500: "server_error"}.get(status)
        self.status = status
        self.body = {
            "error": {"message": message, "type": kind or "invalid_request_error", "param": param, "code": code}
        }


class _Part(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, given: Any) -> Any:
        return {name: value for name, value in given.items() if value is not None} if isinstance(given, dict) else given


class _Called(_Part):
    name: str
    arguments: str | dict[str, Any] = "{}"


class _ToolCall(_Part):
    id: str = ""
    function: _Called


class _Message(_Part):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: str = ""
    tool_calls: list[_ToolCall] = []
    tool_call_id: str = ""

    @field_validator("content", mode="before")
    @classmethod
    def _joined(cls, content: Any) -> Any:
        if not isinstance(content, list):
            return content
        texts = [part.get("text", part.get("refusal")) if isinstance(part, dict) else None for part in content]
        if not all(isinstance(text, str) for text in texts):
            raise ValueError("this model reads text parts alone")
        return "\n".join(map(str, texts))

    def plain(self) -> Message:
        message: Message = {"role": "system" if self.role == "developer" else self.role, "content": self.content}
        if self.role == "assistant" and self.tool_calls:
            calls = ((call.id, Call.parse(call.function.name, call.function.arguments)) for call in self.tool_calls)
            message["tool_calls"] = [call_message(*call) for call in calls]
        if self.role == "tool":
            message["tool_call_id"] = self.tool_call_id
        return message


class _Function(_Part):
    name: _Name
    description: str = ""
    parameters: dict[str, Any] = {}


class _Tool(_Part):
    type: Literal["function"] = "function"
    function: _Function


class _Named(_Part):
    function: _Function


class _JsonSchema(_Part):
    schema_: dict[str, Any] = Field({}, alias="schema")


class _ResponseFormat(_Part):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: _JsonSchema | None = None


class _StreamOptions(_Part):
    include_usage: bool = False


class Request(_Part):
    """What both routes share. The `model` may have any name, so that a client's code need not change."""

    model: Any = None
    max_tokens: int | None = Field(None, ge=1)
    temperature: float | None = Field(None, ge=0, le=2)
    top_p: float = Field(1, ge=0, le=1)
    n: int = Field(1, ge=1, le=128)
    best_of: Literal[1] = 1
    seed: int | None = None
    stop: list[Annotated[str, Field(min_length=1, max_length=256)]] = Field([], max_length=16)
    stream: bool = False
    stream_options: _StreamOptions = _StreamOptions()

    @field_validator("stop", mode="before")
    @classmethod
    def _listed(cls, stop: Any) -> Any:
        return [stop] if isinstance(stop, str) else stop

    @field_validator("temperature")
    @classmethod
    def _greedy_when_tiny(cls, temperature: float) -> float:
        return temperature if temperature >= 1e-4 else 0.0  # dividing by less could overflow


class TextRequest(Request):
    """A request to `/v1/completions`. Each prompt is a text or a list of token ids."""

    prompt: list[str | list[StrictInt]] = Field(min_length=1, max_length=128)
    max_tokens: int | None = Field(16, ge=1)
    logprobs: StrictInt | None = Field(None, ge=0, le=20)

    @field_validator("prompt", mode="before")
    @classmethod
    def _several(cls, prompt: Any) -> Any:
        if not isinstance(prompt, list):
            return [prompt]
        is_token_ids = prompt and isinstance(prompt[0], int)
        return [prompt] if is_token_ids else prompt


class ChatRequest(Request):
    """A request to `/v1/chat/completions`."""

    messages: list[_Message] = Field(min_length=1, max_length=2048)
    tools: list[_Tool] = Field([], max_length=128)
    tool_choice: Literal["auto", "none", "required"] | _Named = "auto"
    parallel_tool_calls: bool = True
    response_format: _ResponseFormat = _ResponseFormat(type="text")
    max_completion_tokens: int | None = Field(None, ge=1)
    logprobs: bool = False
    top_logprobs: int = Field(0, ge=0, le=20)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        names = [tool.function.name for tool in self.tools]
        if len(set(names)) < len(names):
            raise Refusal("Two tools have the same name.", param="tools")
        if not self.allows_text and not (self.form.tools and set(self.form.tools) <= set(names)):
            raise Refusal("tool_choice asks for a tool that is not among the tools.", param="tool_choice")
        if self.response_format.type == "json_schema" and not self.response_format.json_schema:
            raise Refusal("The type json_schema needs a `json_schema`.", param="response_format")
        if self.top_logprobs and not self.logprobs:
            raise Refusal("top_logprobs needs logprobs=true.", param="top_logprobs")
        self.max_tokens = self.max_completion_tokens or self.max_tokens
        return self

    @property
    def history(self) -> list[Message]:
        """The messages, as an episode holds them."""
        return [message.plain() for message in self.messages]

    @property
    def schemas(self) -> list[dict[str, Any]]:
        """The tools, each with a schema of its parameters."""
        tools = [tool.model_dump() for tool in self.tools]
        for function in (tool["function"] for tool in tools):
            function["parameters"] = function["parameters"] or {"type": "object", "properties": {}}
        return tools

    @property
    def allows_text(self) -> bool:
        """Whether the reply may be text, and need not be a call."""
        return self.tool_choice in ("auto", "none")

    @property
    def form(self) -> Form:
        """What the request asks of the reply's form: its tools, its schema and its stops."""
        choice = self.tool_choice
        wanted = self.response_format
        by_word = {"auto": None, "none": (), "required": tuple(tool.function.name for tool in self.tools)}
        schemas = {"json_object": {"type": "object"}, "json_schema": (wanted.json_schema or _JsonSchema()).schema_}
        tools = by_word[choice] if isinstance(choice, str) else (choice.function.name,)
        return Form(tools, not self.parallel_tool_calls, schemas.get(wanted.type), tuple(self.stop))


def parse(kind: type[_Request], body: bytes) -> _Request:
    """Read a body as a request of this `kind`, or raise a `Refusal` that names the fault."""
    try:
        given = _tidied(json.loads(body), MAX_DEPTH)
    except (ValueError, RecursionError) as error:
        raise Refusal(f"The body is not JSON, or is nested over {MAX_DEPTH} levels deep: {error}.") from None
    if not isinstance(given, Mapping):
        raise Refusal("The body must be a JSON object.")
    changed = [name for name, neutral in _NEUTRAL.items() if given.get(name) not in (None, *neutral)]
    unsupported = [name for name in _UNSUPPORTED if given.get(name)] + changed
    if "grammar" in given:
        unsupported.append("grammar")
    if unsupported:
        name = unsupported[0]
        raise Refusal(f"{name} is not supported. Leave it out.", param=name, code="unsupported_parameter")
    try:
        return kind.model_validate(given)
    except ValidationError as error:
        fault = error.errors()[0]
        param = ".".join(map(str, fault["loc"]))
        raise Refusal(f"{param}: {fault['msg']}.", param=param) from None


def _tidied(value: Any, depth: int) -> Any:
    """JSON can spell half of a surrogate pair, which no tokenizer takes."""
    if depth < 0:
        raise RecursionError("too deep")
    if isinstance(value, dict):
        return {as_text(name): _tidied(item, depth - 1) for name, item in value.items()}
    if isinstance(value, list):
        return [_tidied(item, depth - 1) for item in value]
    return as_text(value) if isinstance(value, str) else value
