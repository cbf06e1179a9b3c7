"""Messages to token ids, through the model's own chat template.

A history is never rendered twice. Each turn appends only the ids that follow the last end-of-turn token, so what was
sampled stays as it was sampled, even under a template that rewrites earlier turns. Text from users and tools is
always text: it cannot spell a control token.
"""

import json
import re
from bisect import bisect_left
from collections.abc import Collection, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from etude.core.episode import REASONING, Episode, Message, Trace, is_turn
from etude.core.errors import EtudeError
from etude.core.policy import Call, calls_of
from etude.core.settings import Settings
from etude.rendering.calls import Native, Syntax, Terse
from etude.rendering.dialects import Schema
from etude.rendering.probing import MARK, QUESTION, Prober, calling, saying
from etude.rendering.reasoning import Parts
from etude.rendering.shown_tools import shown_tool

_BREAK = "\ufdd0"  # a Unicode non-character, put inside look-alikes of control tokens; encoding splits there
_ENDING_TOKENS = 12
_KEPT_TOOLS = 1024


class Turn(NamedTuple):
    """What a model wrote in one turn."""

    reasoning: str
    text: str
    calls: list[Call]


class Template:
    """A tokenizer with its chat template. `ends` are the ids at which the model's own files say that it stops."""

    def __init__(self, tokenizer: Any, settings: Settings, ends: Collection[int] = ()) -> None:
        self.tokenizer = tokenizer
        self._thinking = settings.thinking
        if not tokenizer.chat_template:
            raise EtudeError(f"{tokenizer.name_or_path} has no chat template. Use an instruction-tuned model.")
        self.controls: dict[str, int] = {}
        """The id of each control token, by its text."""
        for id, token in tokenizer.added_tokens_decoder.items():
            if token.special or re.fullmatch(r"<.+>|\[.+\]", token.content):
                self.controls[token.content] = id
        by_length = sorted(self.controls, key=len, reverse=True)
        self.control_pattern = re.compile(f"({'|'.join(map(re.escape, by_length))})")
        self._prober = Prober(tokenizer, self.control_pattern if self.controls else None, settings.thinking)
        self._shown_tool = lru_cache(_KEPT_TOOLS)(self._show_tool)
        self.variables = self._prober.variables
        self.has_system = self._prober.has_system
        self.reasoning = self._prober.reasoning if settings.native_turns or settings.thinking else None
        self.before_reply = self._prober.before_reply() if settings.native_turns else ""
        self.end_text = self._prober.reply_end()
        native = self._prober.native_syntax(self.end_text) if settings.tool_format == "auto" else None
        if native and type(native[0]) is not Native and not settings.native_turns:
            native = None
        self.syntax: Syntax
        self.syntax, self.calls_end_text = native or (Terse(), self.end_text)
        self.end: int = tokenizer.convert_tokens_to_ids(self.end_text)
        self._calls_end: int = tokenizer.convert_tokens_to_ids(self.calls_end_text)
        self.stops: set[int] = {self.end, self._calls_end, tokenizer.eos_token_id, *ends} - {None}

    @property
    def is_terse(self) -> bool:
        """Whether calls are in Etude's own syntax, and so are plain replies to the template."""
        return isinstance(self.syntax, Terse)

    def opening(self, messages: Sequence[Message], tools: Sequence[Schema]) -> list[int]:
        """The ids of the first messages, up to where the assistant writes. Turns among them are transcribed."""
        turn_ends = [number + 1 for number, message in enumerate(messages) if message["role"] == "assistant"]
        if turn_ends:
            end = turn_ends[-1]
            return self.transcribe(messages[:end], tools).tokens + self.following(
                messages[end - 1], messages[end:], tools
            )
        shown = self._shown(messages)
        if all(message["role"] != "user" for message in shown):  # as before a logged greeting
            shown.append({"role": "user", "content": ""})
        if tools and isinstance(self.syntax, Terse):
            # The tools come first, so that tasks with different system prompts still share them.
            system = "\n\n" + shown.pop(0)["content"] if shown[0]["role"] == "system" else ""
            shown.insert(0, {"role": "system", "content": self._as_text(self.syntax.describe(tools)) + system})
        if shown[0]["role"] == "system" and not self.has_system:
            shown[:2] = [{"role": "user", "content": f"{shown[0]['content']}\n\n{shown[1]['content']}"}]
        return self._encode(self._prober.render(shown, self._native_tools(tools), prompt=True))

    def following(self, turn: Message, messages: Sequence[Message], tools: Sequence[Schema]) -> list[int]:
        """The ids between the token that ended a `turn` and the next turn, given the messages that came between."""
        shown = self._shown(messages)
        stand_in = saying(MARK)
        has_results = any(message["role"] == "tool" for message in shown)
        if has_results and self._prober.shows_calls:  # a template may look a result's tool up by the id of its call
            made = calls_of(turn) or [Call("unknown", {})]
            calls = [Call(self._as_text(call.name), {"key": MARK}, call.id) for call in made]
            stand_in = calling(calls[:1] if self.syntax.separator is None else calls)
        text = self._prober.render([QUESTION, stand_in, *shown], self._native_tools(tools), prompt=True)
        after = text.partition(MARK)[2]
        end = self.calls_end_text if has_results else self.end_text
        if end in after:
            after = after[after.index(end) :]
        elif not self.before_reply:  # gpt-oss ends an earlier reply with another token, which is dropped in its place
            after = end + after
        # The end token is encoded too and then dropped, since some tokenizers treat the start of a text specially.
        return self._encode(after)[1:]

    def reasoning_length(self, turn: Sequence[int], is_open: bool) -> int:
        """How many of a turn's tokens are its reasoning, with the marks."""
        marks = self.reasoning
        if marks is None or not (is_open or self.text(turn).lstrip().startswith(marks.opening)):
            return 0
        closed = bisect_left(range(len(turn)), True, key=lambda length: marks.closing in self.text(turn[:length]))
        return min(closed + len(self._encode(marks.after_closing)), len(turn))

    def marks_length(self) -> int:
        """The tokens of reasoning that has no words."""
        return len(self._encode(self.reasoning.write("", is_open=False))) if self.reasoning else 0

    def end_of(self, turn: Message) -> int:
        """The token that ends this turn."""
        return self._calls_end if turn.get("tool_calls") else self.end

    def opens_reasoning(self, prompt: Sequence[int]) -> bool:
        """Whether a turn after these ids starts inside its reasoning."""
        if self.reasoning is None:
            return False
        ending = prompt[-_ENDING_TOKENS:]
        return self.reasoning.is_open(self.text(ending)) and any(id in self.controls.values() for id in ending)

    def up_to_reply(self, prompt: list[int]) -> list[int]:
        """The prompt, and all that the model would write before the words of a reply that it gives at once."""
        return prompt + self._encode(self._reasoned({}, self.opens_reasoning(prompt)) + self.before_reply)

    def tokens(self, text: str) -> list[int]:
        """The ids of a user's or a tool's words, among which is no control token."""
        return self._encode(self._as_text(text))

    def text(self, tokens: Sequence[int]) -> str:
        """The exact text of these ids."""
        return str(self.tokenizer.decode(list(tokens), clean_up_tokenization_spaces=False))

    def read(self, text: str, tools: Sequence[Schema], is_open: bool = False) -> Turn:
        """Take a turn's text apart. `is_open` says that its prompt `opens_reasoning`."""
        reasoning, rest = self.reasoning.split(text, is_open) if self.reasoning else Parts("", text)
        if not self._may_call(rest, tools):
            return Turn(reasoning, rest.removeprefix(self.before_reply), [])
        return Turn(reasoning, *self.syntax.read(rest.removeprefix(self.before_reply), tools))

    def words(self, text: str, tools: Sequence[Schema], is_open: bool, finished: bool) -> Parts:
        """A turn's reasoning, and what it says before its calls. Of an unfinished turn, the part that is certain."""
        reasoning, rest = self.reasoning.split(text, is_open, finished) if self.reasoning else Parts("", text)
        if not finished and self.before_reply.startswith(rest):
            return Parts(reasoning, "")
        said = rest.removeprefix(self.before_reply)
        return Parts(reasoning, self.syntax.words(said, tools, finished) if self._may_call(rest, tools) else said)

    def transcribe(self, messages: Sequence[Message], tools: Sequence[Schema]) -> Trace:
        """Tokenise another policy's episode once, as if this model had played it."""
        trace = Trace()
        waiting: list[Message] = []
        last: Message | None = None
        for message in messages:
            if message["role"] != "assistant":
                waiting.append(message)
                continue
            trace.add_context(self.following(last, waiting, tools) if last else self.opening(waiting, tools))
            spoken = self._reasoned(message, self.opens_reasoning(trace.tokens)) + self._spoken(message, tools)
            tokens = [*self._encode(spoken), self.end_of(message)]
            last = message
            if is_turn(message):
                trace.add_turn(tokens, [None] * len(tokens))
            else:
                trace.add_context(tokens)
            waiting = []
        return trace

    def traces(self, episode: Episode) -> list[Trace]:
        """Transcribe an episode, into one trace for each agent that spoke."""
        agents = dict.fromkeys(episode.speakers)
        return [episode.renumber(self.transcribe(*episode.view(agent)), agent) for agent in agents]

    def _may_call(self, text: str, tools: Sequence[Schema]) -> bool:
        """Where a template marks a plain reply as one, nothing in that reply is a call."""
        is_marked_reply = self.before_reply and text.startswith(self.before_reply) and not self.is_terse
        return bool(tools) and not is_marked_reply

    def _reasoned(self, message: Message, is_open: bool) -> str:
        """A message's reasoning is written only where this model would reason."""
        reasoning = self._as_text(message.get(REASONING) or "")
        if self.reasoning and (is_open or (reasoning and self._thinking)):
            return self.reasoning.write(reasoning, is_open)
        return ""

    def _spoken(self, message: Message, tools: Sequence[Schema]) -> str:
        calls = [Call(call.name, self._as_text(call.arguments)) for call in calls_of(message)]
        if not calls:
            return self.before_reply + str(self._as_text(message.get("content") or ""))
        # Words beside a call are left out, since the grammar would never let this model write them.
        return (self.before_reply if self.is_terse else "") + self.syntax.write_all(calls, tools)

    def _shown(self, messages: Sequence[Message]) -> list[Message]:
        """Messages as the template gets them. Without a tool role, results become the user's words."""
        shown: list[Message] = []
        for message in messages:
            message = {**message, "content": self._as_text(message.get("content") or "")}
            if message["role"] in ("tool", "user") and self.is_terse:
                earlier = shown.pop()["content"] + "\n" if shown and shown[-1]["role"] == "user" else ""
                message = {"role": "user", "content": earlier + message["content"]}
            shown.append(message)
        return shown

    def _as_text(self, value: Any) -> Any:
        """The value with every look-alike of a control token broken up, in strings at any depth."""
        if isinstance(value, str) and self.controls:
            return self.control_pattern.sub(lambda found: found[0][0] + _BREAK + found[0][1:], value)
        if isinstance(value, dict):
            return {name: self._as_text(item) for name, item in value.items()}
        return [self._as_text(item) for item in value] if isinstance(value, list) else value

    def _encode(self, text: str) -> list[int]:
        pieces = text.split(_BREAK)
        return [id for piece in pieces for id in self.tokenizer.encode(piece, add_special_tokens=False, verbose=False)]

    def _native_tools(self, tools: Sequence[Schema]) -> list[Schema] | None:
        if not tools or self.is_terse:
            return None
        return [self._shown_tool(json.dumps(tool)) for tool in tools]

    def _show_tool(self, text: str) -> Schema:
        shown: Schema = self._as_text(shown_tool(json.loads(text), self._prober.tool_text))
        return shown
