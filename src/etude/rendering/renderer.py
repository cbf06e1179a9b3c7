"""All that lies between messages and one model's token ids: its template, its grammars, and reading a turn back."""

import json
from collections.abc import Callable, Sequence
from typing import Any

from etude.core.policy import Form, Opening
from etude.core.settings import Settings
from etude.rendering.dialects import Lark, Schema
from etude.rendering.grammar import Grammars
from etude.rendering.template import Template


class Renderer:
    """It needs no weights, so a sampler on another machine can use it too."""

    def __init__(self, tokenizer: Any, vocabulary: int, settings: Settings) -> None:
        self.template = Template(tokenizer, settings)
        self.grammars = Grammars(tokenizer, vocabulary, self.template.end)
        self._settings = settings

    def grammar(self, tools: Sequence[Schema], allows_text: bool, form: Form) -> str | None:
        """With `grammar=false`, only what a client has asked for in so many words is held to one."""
        if form.schema is None and not (tools and (self._settings.grammar or form.tools is not None)):
            return None
        return self.template.syntax.grammar(tools, allows_text, self._settings.calls_per_turn, form, Lark(self._spell))

    def grammar_of(self, opening: Opening) -> str | None:
        own = opening.grammar if self._settings.grammar else None
        return own or self.grammar(opening.tools, opening.allows_text, opening.form)

    def until(self, stop: Sequence[str]) -> Callable[[list[int]], bool] | None:
        """For `Turn.until`. A token has at least one byte."""
        reach = 1 + max((len(text.encode()) for text in stop), default=0)
        return (lambda written: any(text in self.template.text(written[-reach:]) for text in stop)) if stop else None

    def said(self, written: Sequence[int], stop: Sequence[str]) -> str:
        """A turn's text, without its end token and what follows a `stop`."""
        text = self.template.text(written[:-1] if written and written[-1] in self.template.stops else written)
        return text[: min((text.index(each) for each in stop if each in text), default=None)]

    def _spell(self, text: str) -> str:
        pieces = []
        for piece in filter(None, self.template.control_pattern.split(text)):
            id = self.template.controls.get(piece)
            special = id is not None and self.grammars.tokens.is_special_token(id)
            pieces.append(f"<[{id}]>" if special else json.dumps(piece))
        return " ".join(pieces)
