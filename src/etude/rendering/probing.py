"""What a chat template does is learned by rendering small conversations with it, and checked in the same way."""

import json
import logging
import re
from collections.abc import Sequence
from typing import Any

import jinja2

from etude.core.episode import Message
from etude.core.errors import EtudeError
from etude.core.policy import Call
from etude.rendering.calls import Harmony, Native, Syntax
from etude.rendering.dialects import Schema
from etude.rendering.keyword_calls import PythonCalls, keyword_syntaxes
from etude.rendering.reasoning import MARKS, Reasoning

log = logging.getLogger("etude")

MARK = "etudemark"
QUESTION: Message = {"role": "user", "content": "?"}
_TOOL = "etudetool"
_TOOLS: list[Schema] = [
    {
        "type": "function",
        "function": {
            "name": _TOOL,
            "description": "A probe.",
            "parameters": {"type": "object", "properties": {"key": {"type": "string"}}, "required": ["key"]},
        },
    }
]
_CALL = Call(_TOOL, {"key": MARK}, "call00000")
_CALL_OF_EACH_KIND = Call(_TOOL, {"a": True, "b": None, "c": 1, "key": MARK}, "call00000")
_RESULT: Message = {"role": "tool", "tool_call_id": "call00000", "name": _TOOL, "content": "etuderesult"}


def saying(text: str) -> Message:
    """The assistant's plain reply."""
    return {"role": "assistant", "content": text}


def calling(calls: Sequence[Call]) -> Message:
    """The assistant's calls as templates take them, with each one's arguments as a mapping."""
    entries = [{"id": c.id, "type": "function", "function": {"name": c.name, "arguments": c.arguments}} for c in calls]
    return saying("") | {"tool_calls": entries}


class Prober:
    """Renders with one tokenizer's template. `controls` finds the texts of its control tokens."""

    def __init__(self, tokenizer: Any, controls: re.Pattern[str] | None, thinking: bool) -> None:
        self._tokenizer = tokenizer
        self._controls = controls
        self.variables: dict[str, bool | str] = {"enable_thinking": thinking}
        """What the template is told beside the messages."""
        if thinking and "[THINK]" in str(tokenizer.chat_template):  # Mistral's switch has another name
            self.variables["reasoning_effort"] = "high"
        self._name = tokenizer.name_or_path
        try:
            self.render([QUESTION, saying(MARK)], None)
        except jinja2.TemplateError as error:
            raise EtudeError(f"The chat template of {self._name} fails: {error}") from None
        self.reasoning = self._find_reasoning()
        self.has_system = MARK in self._try([{"role": "system", "content": MARK}, QUESTION], None)
        self.shows_calls = MARK in self._try([QUESTION, calling([_CALL])], _TOOLS)
        """Whether the template renders `tool_calls`. LFM2's first templates leave that to the message's text."""

    def render(self, messages: list[Message], tools: list[Schema] | None, prompt: bool = False) -> str:
        """The template's text. With `prompt`, it goes on to where the assistant writes."""
        text: str = self._tokenizer.apply_chat_template(
            messages, tools=tools, add_generation_prompt=prompt, tokenize=False, **self.variables
        )
        return text

    def tool_text(self, tool: Schema) -> str:
        """A prompt that offers this tool. It is empty if the template fails on the tool's schema."""
        return self._try([QUESTION], [tool])

    def first_control(self, text: str) -> re.Match[str] | None:
        """The first control token in a text."""
        return self._controls.search(text) if self._controls else None

    def reply_end(self) -> str:
        """The token that ends a plain reply."""
        end = self.first_control(self.render([QUESTION, saying(MARK)], None).rpartition(MARK)[2])
        if not (end or self._tokenizer.eos_token):
            raise EtudeError(f"Neither the chat template of {self._name} nor its tokenizer has a token to end a reply.")
        return end[0] if end else str(self._tokenizer.eos_token)

    def before_reply(self) -> str:
        """What the model writes before a plain reply. A template whose replies cannot be appended is refused."""
        turn = self._turn(saying(MARK), None)
        if turn is None:
            raise EtudeError(
                f"The chat template of {self._name} renders a reply in a way that doesn't go on from its own prompt "
                "for one, so the model would be trained on text that it is never shown. Mend the template."
            )
        if MARK not in turn:
            raise EtudeError(f"The chat template of {self._name} leaves out a message whose content is a text.")
        before, _, after = turn.partition(MARK)
        if (end := self.first_control(after)) and after[: end.start()].strip():
            ending = after[: end.end()]
            raise EtudeError(f"The chat template of {self._name} ends a reply with {ending!r}, which is not one token.")
        return before.strip()

    def native_syntax(self, end: str) -> tuple[Syntax, str] | None:
        """The template's own syntax, and the token that ends a turn of calls. None if it has none that is known."""
        if _TOOL not in self._try([QUESTION], _TOOLS):
            return None
        if "etuderesult" not in self._try([QUESTION, calling([_CALL]), _RESULT], _TOOLS):
            return None
        if not self.shows_calls:
            python = next(syntax for syntax in keyword_syntaxes() if isinstance(syntax, PythonCalls))
            return (python, end) if self._is_token(python.tag) else None
        turn = self._turn(calling([_CALL_OF_EACH_KIND]), _TOOLS) or ""
        for syntax in filter(None, [*keyword_syntaxes(), self._json_syntax(end)]):
            written = syntax.write_all([_CALL_OF_EACH_KIND], _TOOLS)
            rest = turn.lstrip().removeprefix(written.lstrip()).lstrip()
            if written.strip() in turn and (ending := self.first_control(rest)) and ending.start() == 0:
                return syntax, ending[0]
        log.warning("The call format of %s is not one that Etude knows. It is taught the terse one.", self._name)
        return None

    def _json_syntax(self, end: str) -> Native | None:
        """Learn a syntax of the form: some text, the name, some text, the arguments in JSON, and some text."""
        one, two = (self._turn(calling([_CALL] * count), _TOOLS) or "" for count in (1, 2))
        kind = Harmony if one.startswith(Harmony.RECIPIENT) else Native
        one, two = (text.partition(Harmony.END if kind is Harmony else end)[0] for text in (one, two))
        parts = re.fullmatch(rf"(?s)(.+){_TOOL}(.+){re.escape(json.dumps(_CALL.arguments))}(.*)", one)
        if not parts or "call00000" in one:
            return None
        joined = re.fullmatch(rf"(?s){re.escape(one)}(.*){re.escape(one)}", two)
        return kind(parts[1], parts[2], parts[3], joined[1] if joined else None)

    def _turn(self, message: Message, tools: list[Schema] | None) -> str | None:
        """The text of an assistant's message after the prompt for it, or None if it doesn't go on from that prompt."""
        prompt = self._without_reasoning(self._try([QUESTION], tools, prompt=True))
        whole = self._without_reasoning(self._try([QUESTION, message], tools))
        if whole.startswith(prompt):
            return whole[len(prompt) :]
        return whole[len(prompt.rstrip()) :] if whole.startswith(prompt.rstrip()) else None

    def _without_reasoning(self, text: str) -> str:
        """Templates add and drop the marks of empty reasoning as they please."""
        if self.reasoning is None:
            return text
        opening, closing = re.escape(self.reasoning.opening), re.escape(self.reasoning.closing)
        return re.sub(rf"(?:{opening}|{closing})\n*", "", text)

    def _find_reasoning(self) -> Reasoning | None:
        """A model reasons if its tokenizer has the marks. The template shows the white space around them."""
        known = [pair for pair in MARKS if all(map(self._is_token, pair))]
        fields = dict.fromkeys(("reasoning_content", "reasoning", "thinking"), "etudethought")
        shown = self._try([QUESTION, saying(MARK) | fields], None)
        shown += self._try([QUESTION, calling([_CALL]) | fields], _TOOLS)
        for opening, closing in known:
            if found := re.search(rf"{re.escape(opening)}(\s*)etudethought(\s*){re.escape(closing)}(\n*)", shown):
                return Reasoning(opening, closing, *found.groups())
        named = [pair for pair in known if pair[0] in str(self._tokenizer.chat_template)]
        return Reasoning(*(named or known)[0]) if known else None

    def _is_token(self, text: str) -> bool:
        """Whether the text begins with a control token."""
        found = self.first_control(text)
        return found is not None and found.start() == 0

    def _try(self, messages: list[Message], tools: list[Schema] | None, prompt: bool = False) -> str:
        try:
            return self.render(messages, tools, prompt)
        except (jinja2.TemplateError, TypeError, ValueError):
            return ""
