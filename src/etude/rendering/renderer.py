"""All that lies between messages and one model's token ids: its template, its grammars, and reading a turn back."""

import json
from collections.abc import Callable, Sequence
from typing import Any

from etude.core.allowed import REPLY, TurnMask
from etude.core.policy import Form, Opening
from etude.core.settings import Settings
from etude.rendering.calls import Terse
from etude.rendering.dialects import Lark, Schema
from etude.rendering.grammar import WHOLE_OPENINGS, Grammars
from etude.rendering.patterns import reply_grammar
from etude.rendering.template import Template


class Renderer:
    """One model's `template` and `grammars`. It needs no weights, so a sampler on another machine can use it too.

    `is_remote` says that it does. Such a sampler applies a grammar as it is written, and knows no `WHOLE_OPENINGS`.
    """

    def __init__(self, tokenizer: Any, vocabulary: int, settings: Settings, is_remote: bool = False) -> None:
        self._is_remote = is_remote
        self.template = Template(tokenizer, settings)
        self.grammars = Grammars(tokenizer, vocabulary, self.template.end)
        self._settings = settings

    def grammar(
        self, tools: Sequence[Schema], allows_text: bool, form: Form, mask: TurnMask | None = None
    ) -> str | None:
        """The grammar of a turn, if it has one. With `grammar=false`, only a `form` that a client asked for has."""
        constrains_calls = tools and (self._settings.grammar or form.tools is not None)
        if form.schema is None and not constrains_calls:
            return None
        lark = Lark(self._in_lark, self.template.control_pattern if self.template.controls else None)
        syntax = self.template.syntax
        grammar = syntax.grammar(tools, allows_text, self._settings.calls_per_turn, form, lark, mask or {})
        opens_whole = isinstance(syntax, Terse) and self._settings.mask and not self._is_remote
        return grammar + WHOLE_OPENINGS if opens_whole else grammar

    def grammar_of(self, opening: Opening, mask: TurnMask | None = None) -> str | None:
        """The grammar of an episode's turns: the environment's own, or that of its tools under a turn's `mask`."""
        mask = mask if self._settings.mask else None
        if mask and REPLY in mask:
            return reply_grammar(mask[REPLY][REPLY], self.template.control_pattern if self.template.controls else None)
        own = opening.grammar if self._settings.grammar else None
        return own or self.grammar(opening.tools, opening.allows_text, opening.form, mask)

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

    def _in_lark(self, text: str) -> str:
        """Fixed text in Lark, where a special token is written by its id."""
        pieces = []
        for piece in filter(None, self.template.control_pattern.split(text)):
            id = self.template.controls.get(piece)
            special = id is not None and self.grammars.tokens.is_special_token(id)
            pieces.append(f"<[{id}]>" if special else json.dumps(piece))
        return " ".join(pieces)
