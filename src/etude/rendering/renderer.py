"""All that lies between messages and one model's token ids: its template, its grammars, and reading a turn back."""

import json
from collections.abc import Callable, Collection, Sequence
from typing import Any

from etude.core.allowed import REPLY, TurnMask, is_callable
from etude.core.policy import Form, Opening
from etude.core.settings import Settings
from etude.rendering.calls import Frame
from etude.rendering.dialects import Lark, Schema
from etude.rendering.grammar import WHOLE_OPENINGS, Grammars
from etude.rendering.patterns import nested, reply_rule, without
from etude.rendering.template import Template


class Renderer:
    """One model's `template` and `grammars`. It needs no weights, so a sampler on another machine can use it too.

    `is_remote` says that it does. Such a sampler applies a grammar as it is written, and knows no `WHOLE_OPENINGS`.
    """

    def __init__(
        self, tokenizer: Any, vocabulary: int, settings: Settings, ends: Collection[int] = (), is_remote: bool = False
    ) -> None:
        self._is_remote = is_remote
        self.template = template = Template(tokenizer, settings, ends)
        self.grammars = Grammars(tokenizer, vocabulary, template.end)
        self._settings = settings
        self._controls = template.control_pattern if template.controls else None
        # One token ends a grammar: here a reply's end, and in vLLM the tokenizer's. The grammar writes any other end.
        ends_grammar = tokenizer.eos_token if is_remote else template.end_text
        self._frame = Frame(
            template.before_reply,
            "" if template.end_text == ends_grammar else template.end_text,
            template.before_reply if template.is_terse else "",
            "" if template.calls_end_text == ends_grammar == template.end_text else template.calls_end_text,
        )

    def grammar(
        self, tools: Sequence[Schema], allows_text: bool, form: Form, mask: TurnMask | None = None
    ) -> str | None:
        """The grammar of a turn, if it has one. With `grammar=false`, only a `form` that a client asked for has."""
        constrains_calls = tools and (self._settings.grammar or form.tools is not None)
        if form.schema is None and not constrains_calls:
            return None
        lark = Lark(self._in_lark, self._controls)
        most_calls = self._settings.calls_per_turn
        grammar = self.template.syntax.grammar(tools, allows_text, most_calls, form, lark, mask or {}, self._frame)
        opens_whole = self.template.is_terse and self._settings.mask and not self._is_remote
        return grammar + WHOLE_OPENINGS if opens_whole else grammar

    def grammar_of(self, opening: Opening, mask: TurnMask | None = None) -> str | None:
        """The grammar of an episode's turns: the environment's own, or that of its tools under a turn's `mask`."""
        mask = mask if self._settings.mask else None
        if mask and REPLY in mask:
            if is_callable(REPLY, mask):
                return self._as_reply(f"start: REPLY\nREPLY: {reply_rule(mask[REPLY][REPLY], self._controls)}")
            if any(is_callable(tool["function"]["name"], mask) for tool in opening.tools):
                return self.grammar(opening.tools, False, opening.form, mask)
        if opening.grammar and self._settings.grammar:
            return self._as_reply(opening.grammar)
        return self.grammar(opening.tools, opening.allows_text, opening.form, mask)

    def reasoning_tokens(self, prompt: Sequence[int]) -> int:
        """The most tokens of reasoning in a turn after these ids."""
        may_reason = self.template.opens_reasoning(prompt) or (self._settings.thinking and self.template.reasoning)
        return self._settings.thinking_tokens if may_reason else 0

    def after_reasoning(self, grammar: str | None, prompt: Sequence[int]) -> str | None:
        """The whole grammar of a turn after these ids: free reasoning within its budget, if any, and then `grammar`."""
        marks = self.template.reasoning
        budget = self.reasoning_tokens(prompt)
        if not (marks and budget and (grammar or self._settings.grammar)):
            return grammar
        grammar = grammar or self._as_reply("start: /(?s:.+)/")
        reasoning = f"reasoning {self._in_lark(marks.closing + marks.after_closing)}"
        if not self.template.opens_reasoning(prompt):
            reasoning = f"({self._in_lark(marks.opening)} {reasoning})?"
        text = f"/(?s:.*)/ & {without(marks.closing)}"
        rules = f"start: {reasoning} said\nreasoning[max_tokens={budget}]: REASONING\nREASONING: {text}"
        return f"{rules}\nsaid: {nested(grammar)}" + (WHOLE_OPENINGS if grammar.endswith(WHOLE_OPENINGS) else "")

    def until(self, stop: Sequence[str]) -> Callable[[list[int]], bool] | None:
        """A test of whether the written tokens have reached one of the `stop` texts, or None if there are none."""
        if not stop:
            return None
        reach = 1 + max(len(text.encode()) for text in stop)  # a token has at least one byte

        def has_stopped(written: list[int]) -> bool:
            ending = self.template.text(written[-reach:])
            return any(text in ending for text in stop)

        return has_stopped

    def said(self, written: Sequence[int], stop: Sequence[str]) -> str:
        """A turn's text, without its end token and what follows a `stop`."""
        if written and written[-1] in self.template.stops:
            written = written[:-1]
        text = self.template.text(written)
        return text[: min((text.index(each) for each in stop if each in text), default=None)]

    def _as_reply(self, grammar: str) -> str:
        """The grammar of a plain reply's text, with what the template puts around it."""
        frame = self._frame
        if not (frame.before_reply or frame.reply_end):
            return grammar
        start = Lark(self._in_lark, self._controls).between(frame.before_reply, "reply_text", frame.reply_end)
        return f"start: {start}\nreply_text: {nested(grammar)}"

    def _in_lark(self, text: str) -> str:
        """Fixed text in Lark, where a special token is written by its id."""
        pieces = []
        for piece in filter(None, self.template.control_pattern.split(text)):
            id = self.template.controls.get(piece)
            special = id is not None and self.grammars.tokens.is_special_token(id)
            pieces.append(f"<[{id}]>" if special else json.dumps(piece))
        return " ".join(pieces)
