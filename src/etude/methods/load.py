"""Turns the name of a method into one, and gives it the settings that it declares."""

import inspect
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import ConfigDict, TypeAdapter, ValidationError

from etude.core.errors import EtudeError, describe, unknown
from etude.core.settings import Settings
from etude.methods.method import Method
from etude.rollout.lookup import find_class

BUILT_IN = {
    "grpo": "etude.methods.grpo:GRPO",
    "imitation": "etude.methods.imitation:Imitation",
    "offline": "etude.methods.offline:OfflineRL",
}

MethodLike = str | type[Method] | Method


def load_method(method: MethodLike) -> Method:
    """From a built-in name, `FILE.py:Class`, `package.module:Class`, a class or an instance."""
    found = find_class(method, "method", BUILT_IN, (Method,)) if isinstance(method, str) else method
    if isinstance(found, type) and issubclass(found, Method):
        try:
            found = found()
        except TypeError as error:
            raise EtudeError(f"{method} cannot be made with no arguments. {describe(error)}") from None
    if not isinstance(found, Method):
        raise EtudeError(f"{method} is not a subclass of etude.Method.")
    name = type(found).__name__
    if type(found).examples is Method.examples:
        raise EtudeError(f"{name} needs an `examples(self, groups, step)` method.")
    saves = type(found).state_dict is not Method.state_dict
    loads = type(found).load_state_dict is not Method.load_state_dict
    if saves != loads:
        raise EtudeError(f"{name} needs both `state_dict` and `load_state_dict`, or it could not resume.")
    return found


def method_name(method: Method) -> str:
    """The name that `load_method` finds it by again."""
    cls = type(method)
    dotted = f"{cls.__module__}:{cls.__name__}"
    for name, target in BUILT_IN.items():
        if dotted == target:
            return name
    try:
        return dotted if "." in cls.__module__ else f"{Path(inspect.getfile(cls)).resolve()}:{cls.__name__}"
    except (TypeError, OSError):  # a class from a notebook has no file
        return dotted


def declared_settings(method: Method) -> dict[str, Any]:
    """The method's own settings, with the values that it has now."""
    annotated = (name for cls in type(method).__mro__ for name in inspect.get_annotations(cls))
    names = [name for name in annotated if isinstance(getattr(type(method), name, None), int | float | str)]
    declared = {name: getattr(method, name) for name in names if not name.startswith("_")}
    if taken := declared.keys() & Settings.model_fields.keys():
        raise EtudeError(
            f"{type(method).__name__} declares {min(taken)!r}, which is a setting of Etude. "
            "Read it from `step.settings`, and put your value for it in `defaults`."
        )
    return declared


def configure(method: Method, values: Mapping[str, Any]) -> None:
    """Give the method these values of its own settings."""
    declared = declared_settings(method)
    for name, value in values.items():
        if name not in declared:
            raise unknown(f"setting of {type(method).__name__}", name, declared)
        kind = TypeAdapter(type(getattr(type(method), name)), config=ConfigDict(coerce_numbers_to_str=True))
        try:
            setattr(method, name, kind.validate_python(value))
        except ValidationError as error:
            raise EtudeError(f"Setting {name} = {value!r}: {error.errors()[0]['msg']}.") from None
