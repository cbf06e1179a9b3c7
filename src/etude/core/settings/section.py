"""A section holds the settings of one subject. Each field's docstring is its entry in the manual."""

from typing import Annotated, ClassVar, TypeVar

from pydantic import BaseModel, ConfigDict

_Value = TypeVar("_Value")
_MAY_CHANGE = "may change on resume"

MayChange = Annotated[_Value, _MAY_CHANGE]
"""Marks a setting that a resumed run may change, since it doesn't alter what a step means."""


class Section(BaseModel):
    """The base of every section. `subject` completes the words "a setting of"."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True)

    subject: ClassVar[str] = ""

    @classmethod
    def may_change(cls, name: str) -> bool:
        """Whether a resumed run may have another value of this setting."""
        return _MAY_CHANGE in cls.model_fields[name].metadata
