"""The settings that a method declares: which class attributes they are, and which values each accepts."""

import inspect
import sys
from collections.abc import Mapping
from types import NoneType, UnionType
from typing import Annotated, Any, ClassVar, Literal, Union, get_args, get_origin, get_type_hints

from pydantic import ConfigDict, TypeAdapter, ValidationError

from etude.core.errors import EtudeError, unknown
from etude.core.redaction import redacted
from etude.core.settings import Settings
from etude.methods.method import Method

_PLAIN = (bool, int, float, str, NoneType)
_VALIDATION = ConfigDict(coerce_numbers_to_str=True, allow_inf_nan=False)


def setting_types(cls: type[Method]) -> dict[str, Any]:
    """The type of each setting that the class declares or inherits."""
    hints: dict[str, Any] = {}
    for base in reversed(cls.__mro__):
        for name, annotation in inspect.get_annotations(base).items():
            if not name.startswith("_") and hasattr(cls, name):
                hints[name] = _resolved(annotation, base)
    types: dict[str, Any] = {}
    for name, hint in hints.items():
        default = getattr(cls, name)
        if not isinstance(default, _PLAIN) or ClassVar in (hint, get_origin(hint)):
            continue
        if _is_plain(hint):
            types[name] = hint | None if default is None else hint
        elif default is not None:
            types[name] = type(default)
    if taken := types.keys() & Settings.model_fields.keys():
        raise EtudeError(
            f"{cls.__name__} declares {min(taken)!r}, which is a setting of Etude. "
            "Read it from `step.settings`, and put your value for it in `defaults`."
        )
    return types


def checked_values(cls: type[Method], values: Mapping[str, Any]) -> dict[str, Any]:
    """The values in the types that the class declares. A bad name or value becomes an error that names it."""
    types = setting_types(cls)
    checked = {}
    for name, value in values.items():
        if name not in types:
            raise unknown(f"setting of {cls.__name__}", name, types)
        try:
            checked[name] = TypeAdapter(types[name], config=_VALIDATION).validate_python(value)
        except ValidationError as error:
            raise EtudeError(f"Setting {name} = {redacted(value, name)!r}: {error.errors()[0]['msg']}.") from None
    return checked


def _resolved(annotation: Any, owner: type) -> Any:
    """One annotation at a time, since another may name what is imported only for type checkers."""
    holder = type("Holder", (), {"__annotations__": {"value": annotation}})
    module = getattr(sys.modules.get(owner.__module__), "__dict__", {})
    try:
        return get_type_hints(holder, module, dict(vars(owner)), include_extras=True)["value"]
    except (NameError, AttributeError, TypeError):
        return Any


def _is_plain(hint: Any) -> bool:
    """Whether all values of the type are numbers, text, truth values or None, which a run can store."""
    origin = get_origin(hint)
    arguments = get_args(hint)
    if origin is Annotated:
        return _is_plain(arguments[0])
    if origin is Literal:
        return all(isinstance(choice, _PLAIN) for choice in arguments)
    if origin in (Union, UnionType):
        return all(map(_is_plain, arguments))
    return hint in _PLAIN
