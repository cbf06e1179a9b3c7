"""Messages to token ids, through the model's own chat template.

A history is never rendered twice. Each turn appends only the ids that follow the last end-of-turn token, so what was
sampled stays as it was sampled, even under a template that rewrites earlier turns. Text from users and tools is
always text: it cannot spell a control token.
"""

import json
import re
from collections.abc import Sequence
from typing import Any

import jinja2

from etude.core.episode import Episode, Message, Trace, is_turn
from etude.core.errors import EtudeError
from etude.core.policy import Call, calls_of
from etude.core.settings import Settings
from etude.rendering.calls import Native, Syntax, Terse
from etude.rendering.dialects import Schema

_BREAK = "\ufdd0"  # a Unicode non-character, put inside look-alikes of control tokens; encoding splits there
_MARK = "etudemark"
_QUESTION: Message = {"role": "user", "content": "?"}
_PROBE: Schema = {
    "type": "function",
    "function": {
        "name": "etudetool",
        "description": "A probe.",
        "parameters": {"type": "object", "properties": {"key": {"type": "string"}}, "required": ["key"]},
    },
}


class Template:
    """A tokenizer with its chat template. It finds the end-of-turn token and the call syntax by rendering probes."""

    def __init__(self, tokenizer: Any, settings: Settings) -> None:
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
        try:
            closing = self._render([_QUESTION, {"role": "assistant", "content": _MARK}], None).rpartition(_MARK)[2]
        except jinja2.TemplateError as error:
            raise EtudeError(f"The chat template of {tokenizer.name_or_path} fails: {error}") from None
        closer = self.control_pattern.search(closing) if self.controls else None
        self._end_text: str = closer[0] if closer else tokenizer.eos_token
        self.end: int = tokenizer.convert_tokens_to_ids(self._end_text)
        self.stops = {self.end, tokenizer.eos_token_id}
        self.has_system = _MARK in (self._try([{"role": "system", "content": _MARK}, _QUESTION], None) or "")
        native = self._native_syntax() if settings.tool_format == "auto" else None
        self.syntax: Syntax = native or Terse()

    def opening(self, messages: Sequence[Message], tools: Sequence[Schema]) -> list[int]:
        """The ids of the first messages, up to where the assistant writes. Turns among them are transcribed."""
        turn_ends = [number + 1 for number, message in enumerate(messages) if message["role"] == "assistant"]
        if turn_ends:
            end = turn_ends[-1]
            return self.transcribe(messages[:end], tools).tokens + self.following(messages[end:], tools)
        shown = self._shown(messages)
        if all(message["role"] != "user" for message in shown):  # as before a logged greeting
            shown.append({"role": "user", "content": ""})
        if tools and isinstance(self.syntax, Terse):
            # The tools come first, so that tasks with different system prompts still share them.
            system = "\n\n" + shown.pop(0)["content"] if shown[0]["role"] == "system" else ""
            shown.insert(0, {"role": "system", "content": self._as_text(self.syntax.describe(tools)) + system})
        if shown[0]["role"] == "system" and not self.has_system:
            shown[:2] = [{"role": "user", "content": f"{shown[0]['content']}\n\n{shown[1]['content']}"}]
        return self._encode(self._render(shown, self._native_tools(tools), prompt=True))

    def following(self, messages: Sequence[Message], tools: Sequence[Schema]) -> list[int]:
        """The ids between an end-of-turn token and the next turn, given the messages that came between."""
        shown = self._shown(messages)
        results = [message for message in shown if message["role"] == "tool"]
        call_count = len(results) if self.syntax.separator else 1
        turn = _calling(call_count) if results else _saying(_MARK)
        text = self._render([_QUESTION, turn, *shown], self._native_tools(tools), prompt=True)
        after = text[text.index(_MARK) + len(_MARK) :]
        start = after.find(self._end_text)
        # The end token is encoded too and then dropped, since some tokenizers treat the start of a text specially.
        return self._encode(after[start:] if start >= 0 else self._end_text + after)[1:]

    def tokens(self, text: str) -> list[int]:
        """The ids of a user's or a tool's words, among which is no control token."""
        return self._encode(self._as_text(text))

    def text(self, tokens: Sequence[int]) -> str:
        """The exact text of these ids."""
        return str(self.tokenizer.decode(list(tokens), clean_up_tokenization_spaces=False))

    def read(self, text: str, tools: Sequence[Schema]) -> tuple[str, list[Call]]:
        """The plain words and the tool calls in a turn's text."""
        return self.syntax.read(text, tools) if tools else (text, [])

    def transcribe(self, messages: Sequence[Message], tools: Sequence[Schema]) -> Trace:
        """Tokenise another policy's episode once, as if this model had played it."""
        trace = Trace()
        waiting: list[Message] = []
        for message in messages:
            if message["role"] != "assistant":
                waiting.append(message)
                continue
            trace.add_context(self.following(waiting, tools) if trace.tokens else self.opening(waiting, tools))
            tokens = [*self._encode(self._spoken(message, tools)), self.end]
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

    def _spoken(self, message: Message, tools: Sequence[Schema]) -> str:
        calls = calls_of(message)
        if not calls:
            return str(self._as_text(message.get("content") or ""))
        # Words beside a call are left out, since the grammar would never let this model write them.
        written = (self.syntax.write(Call(call.name, self._as_text(call.arguments)), tools) for call in calls)
        return (self.syntax.separator or "\n").join(written)

    def _shown(self, messages: Sequence[Message]) -> list[Message]:
        """Messages as the template gets them. Without a tool role, results become the user's words."""
        shown: list[Message] = []
        for message in messages:
            message = {**message, "content": self._as_text(message.get("content") or "")}
            if message["role"] in ("tool", "user") and isinstance(self.syntax, Terse):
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
        return self._as_text(list(tools)) if tools and isinstance(self.syntax, Native) else None

    def _render(self, messages: list[Message], tools: list[Schema] | None, prompt: bool = False) -> str:
        text: str = self.tokenizer.apply_chat_template(
            messages, tools=tools, add_generation_prompt=prompt, tokenize=False, enable_thinking=self._thinking
        )
        return text

    def _try(self, messages: list[Message], tools: list[Schema] | None) -> str | None:
        try:
            return self._render(messages, tools)
        except (jinja2.TemplateError, TypeError, ValueError):
            return None

    def _native_syntax(self) -> Native | None:
        """Learn the template's syntax from how it renders a probe. None if it drops tools, or doesn't use JSON."""
        result: Message = {"role": "tool", "tool_call_id": "call00000", "name": "etudetool", "content": "etuderesult"}
        if "etudetool" not in (self._try([_QUESTION], [_PROBE]) or ""):
            return None
        if "etuderesult" not in (self._try([_QUESTION, _calling(1), result], [_PROBE]) or ""):
            return None
        header = (self._try([_QUESTION, _saying(_MARK)], [_PROBE]) or "").partition(_MARK)[0]

        def rendered_calls(calls: int) -> str:
            text = self._try([_QUESTION, _calling(calls)], [_PROBE]) or ""
            return text[len(header) :].partition(self._end_text)[0] if text.startswith(header) else ""

        one = rendered_calls(1)
        two = rendered_calls(2)
        parts = re.fullmatch(rf"(?s)(.+)etudetool(.+){re.escape(json.dumps({'key': _MARK}))}(.*)", one)
        if not parts or "call00000" in one:
            return None
        joined = re.fullmatch(rf"(?s){re.escape(one)}(.+){re.escape(one)}", two)
        return Native(parts[1], parts[2], parts[3], joined[1] if joined else None)


def _saying(text: str) -> Message:
    return {"role": "assistant", "content": text}


def _calling(count: int) -> Message:
    function = {"name": "etudetool", "arguments": {"key": _MARK}}
    return _saying("") | {"tool_calls": [{"id": "call00000", "type": "function", "function": function}] * count}
