"""A request of the Responses API, and the chat request that asks the model for the same."""

from typing import Any, Literal

from pydantic import Field, field_validator

from etude.policies.openai_api.bodies import Options, Part, Refusal, unsupported, validated
from etude.policies.openai_api.items import Json, input_items, item_type, request_messages, request_tools
from etude.policies.openai_api.requests import ChatRequest, Effort, Verbosity

_LOGPROBS = "message.output_text.logprobs"
_ITEMS = ("message", "function_call", "function_call_output", "reasoning", "item_reference", "additional_tools")
_AS_IN_A_CHAT = {
    *("model", "temperature", "top_p", "stream", "parallel_tool_calls", "top_logprobs"),
    *("seed", "stop", "chat_template_kwargs", "structured_outputs"),
}
_OWN_NAMES = {"messages": "input", "response_format": "text.format", "reasoning_effort": "reasoning.effort"}


class _Format(Options):
    type: Literal["text", "json_object", "json_schema"]
    name: str | None = None
    description: str | None = None
    strict: bool | None = None
    schema_: Json | None = Field(None, alias="schema")


class _Text(Options):
    format: _Format = _Format(type="text")
    verbosity: Verbosity = "medium"


class _Reasoning(Options):
    effort: Effort | None = None
    summary: Literal["auto", "detailed"] | None = None
    """Either one gets the whole reasoning as its summary."""
    context: Literal["auto", "all_turns"] | None = None
    mode: Literal["standard"] | None = None


class _NamedTool(Part):
    type: Literal["function"]
    name: str


class _ToolSubset(Options):
    type: Literal["allowed_tools"]
    mode: Literal["auto", "required"]
    tools: list[_NamedTool]


class _StreamOptions(Options):
    include_obfuscation: Literal[False] = False
    include_usage: bool = True
    """A response always has its usage."""


class ResponsesRequest(Options):
    """A request to `/v1/responses`. The fields that it shares with a chat are checked by `as_chat`."""

    model: Any = None
    input: list[Json] = Field([], max_length=4096)
    instructions: str | None = None
    previous_response_id: str | None = None
    store: bool = True
    tools: list[Json] = Field([])
    tool_choice: Literal["auto", "none", "required"] | _NamedTool | _ToolSubset = "auto"
    parallel_tool_calls: bool = True
    text: _Text = _Text()
    reasoning: _Reasoning = _Reasoning()
    max_output_tokens: int | None = Field(None, ge=1)
    temperature: float | None = None
    top_p: float | None = None
    top_logprobs: int = 0
    include: list[str] = Field([])
    """Beside log-probs, it can ask only for parts of hosted tools, and for reasoning, which is given unencrypted."""
    max_tool_calls: int | None = None
    """It limits hosted tools, and none is ever called."""
    truncation: Literal["auto", "disabled"] = "disabled"
    """A prompt that fits needs none. One that doesn't fit is refused either way."""
    metadata: dict[str, str] = Field({}, max_length=16)
    stream: bool = False
    stream_options: _StreamOptions = _StreamOptions()
    seed: Any = None
    stop: Any = None
    chat_template_kwargs: Any = None
    structured_outputs: Any = None

    @field_validator("input", mode="before")
    @classmethod
    def _as_items(cls, given: Any) -> Any:
        return input_items(given) if isinstance(given, str) else given

    @property
    def wants_logprobs(self) -> bool:
        """Whether the text comes with the log-prob of each token."""
        return _LOGPROBS in self.include or self.top_logprobs > 0

    def as_chat(self, items: list[Json]) -> ChatRequest:
        """The chat request for these `items`, which are all those of the conversation so far."""
        self._require_functions_and_text()
        if self.text.format.type == "json_schema" and self.text.format.schema_ is None:
            raise Refusal("The type json_schema needs a `schema`.", param="text.format")
        whole = {"instructions": self.instructions, "input": items, "tools": self.tools}
        fields = self.model_dump(include=_AS_IN_A_CHAT) | {
            "messages": request_messages(whole, []),
            "tools": request_tools(whole, []),
            "tool_choice": self._chat_tool_choice(),
            "response_format": {"type": self.text.format.type, "json_schema": {"schema": self.text.format.schema_}},
            "reasoning_effort": self.reasoning.effort,
            "max_tokens": self.max_output_tokens,
            "logprobs": self.wants_logprobs,
        }
        try:
            return validated(ChatRequest, fields)
        except Refusal as refusal:
            raise in_own_names(refusal) from None

    def repeated(self) -> Json:
        """The fields that a response repeats."""
        names = {"instructions", "previous_response_id", "store", "tools", "tool_choice", "parallel_tool_calls"}
        names |= {"text", "reasoning", "max_output_tokens", "temperature", "top_p", "truncation", "metadata"}
        return self.model_dump(include=names, by_alias=True)

    def _require_functions_and_text(self) -> None:
        tools = {f"tools.{number}": tool for number, tool in enumerate(self.tools)}
        for number, item in enumerate(self.input):
            kind = item_type(item)
            if kind not in _ITEMS:
                raise unsupported(f"input.{number}", f"This server reads no item of the type {kind!r:.40}.")
            if kind == "additional_tools" and isinstance(item.get("tools"), list):
                tools |= {f"input.{number}.tools.{place}": tool for place, tool in enumerate(item["tools"])}
        for param, tool in tools.items():
            if not isinstance(tool, dict) or tool.get("type") != "function":
                raise unsupported(param, "This server takes tools of the type `function` alone.")

    def _chat_tool_choice(self) -> str | Json:
        choice = self.tool_choice
        if isinstance(choice, _ToolSubset):
            tools = [{"function": {"name": tool.name}} for tool in choice.tools]
            return {"type": "allowed_tools", "allowed_tools": {"mode": choice.mode, "tools": tools}}
        return choice if isinstance(choice, str) else {"function": {"name": choice.name}}


def in_own_names(refusal: Refusal) -> Refusal:
    """A refusal of the chat request, with its field named as the client sent it."""
    param = refusal.param or ""
    own = _OWN_NAMES.get(param.partition(".")[0]) or param.replace(".function", "")
    if own == param:
        return refusal
    return Refusal(str(refusal).replace(param, own, 1), status=refusal.status, param=own, code=refusal.code)
