"""Turns the name of a method into one, and gives it the settings that it declares."""

import inspect
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from etude.core.errors import EtudeError
from etude.core.redaction import lacks_secret, remember_secrets
from etude.core.settings import require_known
from etude.core.settings.layers import merge
from etude.methods.method import Method
from etude.methods.own_settings import checked_values, setting_types
from etude.rollout.inspection.misspelling import refuse_misspelt_defaults, refuse_misspelt_hooks
from etude.rollout.lookup import find_class

BUILT_IN = {
    "explore": "etude.methods.explore:Explore",
    "best_of": "etude.methods.best_of:BestOf",
    "distill": "etude.methods.distill:Distill",
    "grpo": "etude.methods.grpo:GRPO",
    "imitation": "etude.methods.imitation:Imitation",
    "offline": "etude.methods.offline:OfflineRL",
}

MethodLike = str | type[Method] | Method


def method_class(method: MethodLike) -> type[Method]:
    """From a built-in name, `FILE.py:Class`, `package.module:Class`, a class or an instance. The class is checked."""
    found = find_class(method, "method", BUILT_IN, (Method,)) if isinstance(method, str) else method
    cls = found if isinstance(found, type) else type(found)
    if not issubclass(cls, Method):
        raise EtudeError(f"{method} is not a subclass of etude.Method.")
    refuse_misspelt_hooks(cls)
    refuse_misspelt_defaults(cls)
    if cls.examples is Method.examples:
        raise EtudeError(f"{cls.__name__} needs an `examples(self, groups, step)` method.")
    saves = cls.state_dict is not Method.state_dict
    loads = cls.load_state_dict is not Method.load_state_dict
    if saves != loads:
        raise EtudeError(f"{cls.__name__} needs both `state_dict` and `load_state_dict`, or it could not resume.")
    return cls


def load_method(
    method: MethodLike, given: Mapping[str, Any] | None = None, stored: Mapping[str, Any] | None = None
) -> Method:
    """The method with its own settings: those `given` over an instance's, over those that a resumed run `stored`."""
    found = find_class(method, "method", BUILT_IN, (Method,)) if isinstance(method, str) else method
    cls = method_class(method)
    chosen = dict(given or {})
    if isinstance(found, Method):
        _require_declared(cls, inspect.signature(cls).parameters)
        changed = {name: value for name, value in declared_settings(found).items() if value != getattr(cls, name)}
        chosen = changed | chosen
    kept = {name: value for name, value in (stored or {}).items() if name not in chosen}
    for name, value in kept.items():
        if lacks_secret(value, name):
            raise EtudeError(
                f"The secret in the setting {name} of {cls.__name__} was not stored with the run. "
                f"Give it again, as with --set {name}=VALUE."
            )
    remember_secrets(chosen)
    values = checked_values(cls, kept | chosen)
    made = found if isinstance(found, Method) else _construct(cls, values)
    for name, value in checked_values(cls, declared_settings(made) | values).items():
        setattr(made, name, value)
    return made


def take_method(
    method: MethodLike, settings: Mapping[str, Any], stored: Mapping[str, Any] | None = None
) -> tuple[Method, dict[str, Any]]:
    """Load the method with its share of `settings`, which has its own under their bare names or `method_options`.

    The settings are returned too, as a run stores them: with the method's name, and all its own in `method_options`.
    """
    declared = setting_types(method_class(method))
    require_known(settings, declared)
    options = settings.get("method_options", {})
    if not isinstance(options, Mapping):
        raise EtudeError("Setting method_options must be a table of the method's own settings.")
    bare = {name: value for name, value in settings.items() if name in declared}
    loaded = load_method(method, merge(options, bare), stored)
    others = {name: value for name, value in settings.items() if name not in declared}
    return loaded, others | {"method": method_name(loaded), "method_options": declared_settings(loaded)}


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
    return {name: getattr(method, name) for name in setting_types(type(method))}


def _construct(cls: type[Method], values: Mapping[str, Any]) -> Method:
    """`__init__` gets the settings that it names, so what it derives from them is the same when a run resumes."""
    parameters = inspect.signature(cls).parameters
    required = [
        name
        for name, parameter in parameters.items()
        if parameter.default is parameter.empty
        and parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    ]
    _require_declared(cls, required)
    arguments = {name: getattr(cls, name) for name in required}
    arguments |= {name: value for name, value in values.items() if name in parameters}
    return cls(**arguments)


def _require_declared(cls: type[Method], arguments: Iterable[str]) -> None:
    """A resumed run makes its method from the class and the stored settings, so any other argument would be lost."""
    declared = setting_types(cls)
    for name in arguments:
        if name not in declared:
            raise EtudeError(
                f"{cls.__name__}.__init__ takes `{name}`, which a run cannot store, so it could not resume. "
                f"Declare it as a setting, with an annotated class attribute such as `{name}: float = 1.0`, "
                "or make the value inside the class."
            )
