"""The requests of Chat Completions and of Completions, with vLLM's fields for structured output and reasoning."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, Json, StrictInt, field_validator, model_validator

from etude.core.allowed import ArgumentMask, Pattern
from etude.core.episode import REASONING, Message
from etude.core.policy import Call, Form, call_message
from etude.core.tools import TOOL_NAME
from etude.policies.openai_api.bodies import Options, Part, Refusal

Effort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]
Verbosity = Literal["low", "medium"]
"""`medium` is OpenAI's default, and the OpenAI Agents SDK sends `low` unasked. Neither changes a reply."""

_THINKING = {"none": False, "high": True, "xhigh": True, "max": True}
"""Frameworks send the other efforts unasked, so those leave the model as it was trained."""
_Name = Annotated[str, Field(pattern=f"^{TOOL_NAME}$")]
_Schema = dict[str, Any] | Json[dict[str, Any]]
_Choices = Annotated[list[Annotated[str, Field(min_length=1)]], Field(min_length=1)]


class _Called(Part):
    name: str
    arguments: str | dict[str, Any] = "{}"


class _ToolCall(Part):
    id: str = ""
    function: _Called


class _Message(Part):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: str = ""
    reasoning_content: str = ""
    tool_calls: list[_ToolCall] = Field([])
    tool_call_id: str = ""
    audio: None = None
    function_call: None = None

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
        if self.role == "assistant" and self.reasoning_content:
            message[REASONING] = self.reasoning_content
        if self.role == "assistant" and self.tool_calls:
            calls = ((call.id, Call.parse(call.function.name, call.function.arguments)) for call in self.tool_calls)
            message["tool_calls"] = [call_message(*call) for call in calls]
        if self.role == "tool":
            message["tool_call_id"] = self.tool_call_id
        return message


class _Function(Part):
    name: _Name
    description: str = ""
    parameters: dict[str, Any] = Field({})
    strict: bool = Field(False, exclude=True)


class _Tool(Part):
    type: Literal["function"] = "function"
    function: _Function


class _AllowedTools(Options):
    mode: Literal["auto", "required"]
    tools: list[_Tool]


class _ToolSubset(Options):
    type: Literal["allowed_tools"]
    allowed_tools: _AllowedTools


class _JsonSchema(Part):
    schema_: dict[str, Any] = Field({}, alias="schema")


class _ResponseFormat(Options):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: _JsonSchema | None = None


class _StructuredOutputs(Options):
    json_: _Schema | None = Field(None, alias="json")
    json_object: bool = False
    choice: _Choices | None = None
    regex: str | None = None


class _TemplateVariables(Options):
    enable_thinking: bool | None = None


class _StreamOptions(Options):
    include_usage: bool = False
    include_obfuscation: Literal[False] = False


class Request(Options):
    """What both routes share. The `model` may have any name, so that a client's code need not change."""

    model: Any = None
    max_tokens: int | None = Field(None, ge=1)
    temperature: float | None = Field(None, ge=0, le=2)
    top_p: float = Field(1, ge=0, le=1)
    n: int = Field(1, ge=1, le=128)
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
    """A request to `/v1/chat/completions`. A request of the Responses API becomes one too."""

    messages: list[_Message] = Field(min_length=1, max_length=2048)
    tools: list[_Tool] = Field([], max_length=128)
    tool_choice: Literal["auto", "none", "required"] | _Tool | _ToolSubset = "auto"
    parallel_tool_calls: bool = True
    response_format: _ResponseFormat = _ResponseFormat(type="text")
    structured_outputs: _StructuredOutputs = _StructuredOutputs()
    guided_json: _Schema | None = None
    guided_choice: _Choices | None = None
    guided_regex: str | None = None
    chat_template_kwargs: _TemplateVariables = _TemplateVariables()
    reasoning_effort: Effort | None = None
    verbosity: Verbosity = "medium"
    max_completion_tokens: int | None = Field(None, ge=1)
    logprobs: bool = False
    top_logprobs: int = Field(0, ge=0, le=20)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        names = [tool.function.name for tool in self.tools]
        if len(set(names)) < len(names):
            raise Refusal("Two tools have the same name.", param="tools")
        chosen = set(self.form.tools or ())
        if not chosen <= set(names) or not (chosen or self.allows_text):
            raise Refusal("tool_choice asks for a tool that is not among the tools.", param="tool_choice")
        if self.response_format.type == "json_schema" and not self.response_format.json_schema:
            raise Refusal("The type json_schema needs a `json_schema`.", param="response_format")
        if len(self.shapes) > 1:
            first, second, *_ = self.shapes
            raise Refusal(f"{first} and {second} both give the reply's form. Send one of them.", param=second)
        if self.reply_mask and self.tools and self.tool_choice != "none":
            [name] = self.shapes
            raise Refusal(f"{name} leaves no room for a call. Send it without tools.", param=name)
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
    def strict_schemas(self) -> dict[str, dict[str, Any]]:
        """By name, the parameters of each tool that is marked as `strict`."""
        return {tool.function.name: tool.function.parameters for tool in self.tools if tool.function.strict}

    @property
    def allows_text(self) -> bool:
        """Whether the reply may be text, and need not be a call."""
        if isinstance(self.tool_choice, _ToolSubset):
            return self.tool_choice.allowed_tools.mode == "auto"
        return self.tool_choice in ("auto", "none")

    @property
    def form(self) -> Form:
        """What the request asks of the reply's form: its tools, its schema and its stops."""
        schema = next((shape for shape in self.shapes.values() if isinstance(shape, dict)), None)
        return Form(self._callable_tools(), not self.parallel_tool_calls, schema, tuple(self.stop))

    @property
    def reply_mask(self) -> ArgumentMask | None:
        """The choices or the regular expression that the reply must keep to, if it has them."""
        return next((shape for shape in self.shapes.values() if isinstance(shape, ArgumentMask)), None)

    @property
    def shapes(self) -> dict[str, dict[str, Any] | ArgumentMask]:
        """By the field that asks for it, the JSON schema or the mask of a plain reply. Only one may be given."""
        wanted = self.response_format
        outputs = self.structured_outputs
        schemas = {"json_object": {"type": "object"}, "json_schema": (wanted.json_schema or _JsonSchema()).schema_}
        shapes = {
            "response_format": schemas.get(wanted.type),
            "structured_outputs.json": outputs.json_,
            "structured_outputs.json_object": schemas["json_object"] if outputs.json_object else None,
            "structured_outputs.choice": _one_of(outputs.choice),
            "structured_outputs.regex": _matching(outputs.regex),
            "guided_json": self.guided_json,
            "guided_choice": _one_of(self.guided_choice),
            "guided_regex": _matching(self.guided_regex),
        }
        return {name: shape for name, shape in shapes.items() if shape is not None}

    @property
    def thinking(self) -> bool | None:
        """Whether the model is to reason first. None leaves that to the setting `thinking`."""
        if self.chat_template_kwargs.enable_thinking is not None:
            return self.chat_template_kwargs.enable_thinking
        return _THINKING.get(self.reasoning_effort or "")

    @property
    def thinking_field(self) -> str:
        """The field that decides `thinking`."""
        return "reasoning_effort" if self.chat_template_kwargs.enable_thinking is None else "chat_template_kwargs"

    def _callable_tools(self) -> tuple[str, ...] | None:
        choice = self.tool_choice
        if choice == "auto":
            return None
        if isinstance(choice, _Tool):
            tools = [choice]
        elif isinstance(choice, _ToolSubset):
            tools = choice.allowed_tools.tools
        else:
            tools = self.tools if choice == "required" else []
        return tuple(tool.function.name for tool in tools)


def _one_of(choices: list[str] | None) -> ArgumentMask | None:
    return None if choices is None else ArgumentMask(values=tuple(choices))


def _matching(regex: str | None) -> ArgumentMask | None:
    return None if regex is None else ArgumentMask(pattern=Pattern(regex))
