"""A policy produces the next turn. It is shared by all episodes, and opens one `Chat` for each."""

import json
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any, Literal

from etude.core.allowed import ToolMask
from etude.core.env import Env
from etude.core.episode import REASONING, Message, Trace
from etude.core.redaction import scrub_content
from etude.core.tools import as_text

MAX_ARGUMENT_DEPTH = 32


@dataclass(frozen=True)
class Call:
    """A call of the tool `name`, as the policy made it.

    `arguments` is a mapping, or whatever was written in place of one. Without an `id`, Etude gives the call one.
    """

    name: str
    arguments: Any
    id: str | None = None

    @classmethod
    def parse(cls, name: str, arguments: Any, id: str | None = None) -> "Call":
        """Make a call whose arguments may be JSON text. Other text is kept, and is refused when the call is run."""
        if isinstance(arguments, str):
            try:
                parsed = json.loads(arguments.strip() or "{}")
                if _depth(parsed) <= MAX_ARGUMENT_DEPTH:
                    arguments = json.loads(as_text(json.dumps(parsed, ensure_ascii=False, allow_nan=False)))
            except (ValueError, RecursionError):
                arguments = as_text(arguments)
        return cls(as_text(name), arguments, as_text(id) if id else None)

    def __str__(self) -> str:
        if not isinstance(self.arguments, dict):
            return f"{self.name}({as_text(self.arguments)})"
        pairs = (f"{name}={json.dumps(value, ensure_ascii=False)}" for name, value in self.arguments.items())
        return f"{self.name}({', '.join(pairs)})"


def call_message(id: str, call: Call) -> Message:
    """An entry of a message's `tool_calls`, which reads back as the same call."""
    text = as_text(call.arguments)
    if isinstance(call.arguments, str) and Call.parse("", text).arguments != text:
        text = json.dumps(text, ensure_ascii=False)  # or a call cut off at its start would read as one of no arguments
    return {"id": id, "type": "function", "function": {"name": call.name, "arguments": text}}


def call_ids(calls: Sequence[Call], turn: int) -> list[str]:
    """The id of each call of a turn: the policy's own, or else one made from the call's place."""
    return [call.id or f"call{turn:03d}{number:02d}" for number, call in enumerate(calls)]


def calls_of(message: Message) -> list[Call]:
    """The tool calls that a message holds."""
    calls = message.get("tool_calls") or ()
    return [Call.parse(call["function"]["name"], call["function"]["arguments"], call.get("id")) for call in calls]


def meaning_of(message: Message) -> str:
    """A text that is equal for messages which differ only in ids, marks, or the spacing and order of arguments."""
    parts = [message["role"], message["content"], *((call.name, call.arguments) for call in calls_of(message))]
    return json.dumps(parts, sort_keys=True)


def _depth(value: Any) -> int:
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list):
        return 1 + max(map(_depth, value), default=0)
    return 0


@dataclass(frozen=True)
class Reply:
    """One turn of a policy: plain `text`, or tool `calls`, and how many tokens it read and wrote.

    `finish` is `stop` for a whole turn, and `length` for one that the token limit cut. With `context_full` or
    `stopped` there is no turn, and the episode ends. It also ends, with no answer, where the model `refused` or its
    maker's content filter `filtered` the turn. `reasoning` is what the model thought first, and `reasoning_tokens` its
    share of the `completion_tokens`.
    """

    text: str = ""
    calls: Sequence[Call] = ()
    finish: Literal["stop", "length", "context_full", "stopped", "refused", "filtered"] = "stop"
    prompt_tokens: int = 0
    completion_tokens: int = 0
    reasoning: str = ""
    reasoning_tokens: int = 0

    def reasoning_field(self) -> dict[str, str]:
        """What its message holds of its reasoning."""
        return {REASONING: scrub_content(as_text(self.reasoning))} if self.reasoning else {}


@dataclass(frozen=True)
class Form:
    """What a client of the OpenAI protocol asks of each reply."""

    tools: tuple[str, ...] | None = None
    """The names of the tools that may be called, if not all."""
    one_call: bool = False
    schema: dict[str, Any] | None = None
    """A reply that is no call is JSON of this schema."""
    stop: tuple[str, ...] = ()
    """The reply ends before the first of these texts."""


@dataclass(frozen=True)
class Opening:
    """What a policy knows when an episode starts.

    `tools` are schemas in the OpenAI format. Unless `allows_text` is true, each turn should be a call. `seed` starts
    this chat's own random stream, and a `temperature` of 0 asks for greedy play.
    """

    env: Env
    tools: list[dict[str, Any]]
    allows_text: bool
    temperature: float
    seed: int
    grammar: str | None = None
    """In llguidance's Lark dialect, in place of the tools' own. A policy that cannot keep to one ignores it."""
    form: Form = Form()
    """What a client of the OpenAI protocol asks of each reply: its `tools`, `one_call`, a JSON `schema` and `stop`."""
    position: int = 0
    """In a team of `team_size` agents: this agent's place in the order of turns, from 0."""
    team_size: int = 1
    allowed: dict[str, ToolMask] = field(default_factory=dict)
    """By tool and argument, the `values` or `pattern` of `Env.allowed`. Etude renews it in place before each turn."""


class Chat(ABC):
    """A policy's side of one episode. A subclass implements `reply`."""

    traces: Sequence[Trace] = ()
    """The token ids that the model saw and wrote, if the policy knows them. RL needs them."""

    @abstractmethod
    async def reply(self, messages: list[Message], max_tokens: int) -> Reply:
        """Return the next turn, of at most `max_tokens`. `messages` is the whole history, which only ever grows."""


class Policy(ABC):
    """Whatever takes the agent's turns: a model, an endpoint or a script. A subclass implements `chat`."""

    name: str = "policy"
    """What episodes and reports call this policy."""
    concurrency: int | None = None
    """The most episodes that this policy should play at once, if it has a limit of its own."""
    batched: bool = False
    """Whether episodes share this machine's compute, so that one played alone is faster."""

    @property
    def adapter_sha256(self) -> str | None:
        """The digest of the trained weights, where the policy holds them."""
        return None

    @abstractmethod
    def chat(self, opening: Opening) -> Chat:
        """Open the chat of one episode, or of one agent in a team's episode."""

    def playing(self, deterministic: bool) -> AbstractAsyncContextManager[None]:
        """Hold whatever must live on the event loop while a batch of episodes is played.

        With `deterministic`, the replies should not depend on the timing of the episodes.
        """
        return nullcontext()
