"""What an export says about itself: how its model was trained to make calls."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from etude.core.allowed import TurnMask
from etude.core.errors import EtudeError
from etude.core.policy import Form
from etude.core.settings import Settings
from etude.rendering.calls import Native, Syntax, Terse
from etude.rendering.dialects import Gbnf, Schema
from etude.rendering.reasoning import Reasoning
from etude.storage.run import EXPORT_FILE, read_json

EXPORT_FORMAT = 1


class Export(BaseModel):
    """The description in an export's folder. `native` is the template's own syntax. Without one, calls are terse."""

    format: int = EXPORT_FORMAT
    kind: str
    base: str
    settings: dict[str, Any]
    limits: dict[str, int | None]
    native: Native | None
    tools: list[Schema]
    allows_text: bool
    parsed_by_server: bool = False
    """Whether its calls are in a format that only its template describes. A server then reads them itself."""
    reasoning: Reasoning | None = None
    """The marks of its reasoning, if it reasons."""

    @staticmethod
    def exists(path: str | os.PathLike[str]) -> bool:
        """Whether `path` is an export's folder, or the GGUF file in one."""
        return os.path.isfile(_description(path))  # noqa: PTH113 - `Path.is_file` raises on an overlong name

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> "Export":
        """The description of the export at `path`."""
        try:
            return cls.model_validate(read_json(_description(path)))
        except ValidationError as error:
            fault = error.errors()[0]
            raise EtudeError(f"{_description(path)} is damaged: {fault['loc'][0]}: {fault['msg']}.") from None

    @property
    def has_local_base(self) -> bool:
        """Whether `base` is a path of this machine."""
        return Path(self.base).is_absolute()

    @property
    def base_name(self) -> str:
        """The base model as others may be told of it: its hub name, or only the name of its folder."""
        return Path(self.base).name if self.has_local_base else self.base

    @property
    def syntax(self) -> Syntax:
        """How its model writes calls."""
        return self.native or Terse()

    @property
    def grammar(self) -> bool:
        """Whether it was trained under a grammar that llama.cpp can be given."""
        return Settings.of(self.settings).grammar and not (self.parsed_by_server or self.reasoning)

    def gbnf(self, tools: Sequence[Schema], allows_text: bool, form: Form, mask: TurnMask | None = None) -> str:
        """The grammar of one turn, for llama.cpp. It keeps the lists of values of a `mask`, and not its patterns."""
        most_calls = Settings.of(self.settings).calls_per_turn
        return self.syntax.grammar(
            tools, allows_text, most_calls, form, Gbnf(), mask if mask and self.settings.get("mask") else {}
        )


def _description(path: str | os.PathLike[str]) -> Path:
    """An export is named by its folder, or by the GGUF file in it."""
    if Path(path).suffix == ".gguf" and os.path.isfile(path):  # noqa: PTH113 - as above
        return Path(path).parent / EXPORT_FILE
    return Path(path) / EXPORT_FILE
