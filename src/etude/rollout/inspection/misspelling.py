"""Notices a hook with a misspelt name, which would otherwise never be called.

A method is refused only if all of these hold, so that a user's own helpers pass: its name is close to that of a hook
which the class doesn't override, it takes that hook's arguments, it is no tool or reward, and no code of its class or
its module uses it.
"""

import inspect
import sys
from collections.abc import Iterator, Mapping
from difflib import SequenceMatcher
from typing import Any

from etude.core.errors import EtudeError
from etude.rollout.inspection.code import attributes_read_by, words_in
from etude.rollout.inspection.members import is_marked

_TYPO = 0.85
"""The similarity of names that differ by about one letter, such as `sucess` and `success`."""
_SIMILAR = 0.7
_CONFUSED_WITH = {"respond": "response"}
"""A typo of `response`, such as `reponse`, is meant as `respond` too."""


def refuse_misspelt_hooks(owner: type) -> None:
    """Raise an `EtudeError` that suggests the hook's name, if a method of the class looks like a misspelt hook."""
    hooks, own = _public_methods(owner)
    for name, method in own.items():
        if is_marked(method):
            continue
        for hook, declared in hooks.items():
            if _looks_like(name, method, hook, declared) and not _is_used(owner, name, method):
                raise EtudeError(
                    f"{owner.__name__}.{name} is never called. Did you mean `{hook}`? "
                    "If it is a helper of your own, start its name with an underscore."
                )


def refuse_misspelt_defaults(owner: type) -> None:
    """Raise an `EtudeError` if the class has a table that nothing reads, under a name close to `defaults`."""
    for name in dir(owner):
        table = inspect.getattr_static(owner, name)
        if name == "defaults" or name.startswith("_") or not isinstance(table, Mapping):
            continue
        if SequenceMatcher(None, name.lower(), "defaults").ratio() >= _TYPO and not _is_used(owner, name, table):
            raise EtudeError(f"{owner.__name__}.{name} is never read. Did you mean `defaults`?")


def _public_methods(owner: type) -> tuple[dict[str, Any], dict[str, Any]]:
    """The hooks that the class leaves as its base class declares them, and the methods that it adds."""
    hooks: dict[str, Any] = {}
    own: dict[str, Any] = {}
    declared = {name for cls in owner.__mro__ if "etude_base_class" in vars(cls) for name in vars(cls)}
    for cls in reversed(owner.__mro__):
        for name, member in vars(cls).items():
            hooks.pop(name, None)
            own.pop(name, None)
            if name.startswith("_") or not inspect.isfunction(_function_of(member)):
                continue
            if "etude_base_class" in vars(cls) and not is_marked(member):
                hooks[name] = member
            elif name not in declared:
                own[name] = member
    return hooks, own


def _looks_like(name: str, method: Any, hook: str, declared: Any) -> bool:
    name = name.lower()
    spellings = [hook, _CONFUSED_WITH.get(hook, hook)]
    if name[0] != hook[0] or abs(len(name) - len(hook)) > 1:
        return False
    similarity = max(SequenceMatcher(None, name, spelling).ratio() for spelling in spellings)
    if similarity < _SIMILAR:
        return False
    parameters = _parameters(method)
    expected = _parameters(declared)
    is_typo = similarity >= _TYPO or sorted(name) == sorted(hook)
    # `references`, `metric` and `response` are words in their own right, and good names for a helper.
    is_word = name in (f"{hook}s", f"{hook}d", hook.removesuffix("s"), _CONFUSED_WITH.get(hook))
    if is_typo and not is_word:
        return len(parameters) == len(expected)
    return bool(expected) and parameters == expected


def _parameters(member: Any) -> list[str]:
    """The names of the parameters that have no default, without `self` or `cls`."""
    parameters = inspect.signature(_function_of(member)).parameters.values()
    names = [parameter.name for parameter in parameters if parameter.default is parameter.empty]
    return names if isinstance(member, staticmethod) else names[1:]


def _is_used(owner: type, name: str, method: Any) -> bool:
    """In the class itself a string counts too, as in `getattr(self, "name")`."""
    for cls in owner.__mro__:
        if cls is object or "etude_base_class" in vars(cls):
            continue
        if any(name in words_in(_function_of(member)) for member in vars(cls).values() if member is not method):
            return True
        if any(name in attributes_read_by(_function_of(member)) for member in _code_of_module(cls.__module__)):
            return True
    return False


def _code_of_module(name: str) -> Iterator[object]:
    """The module's functions, and the members of its classes."""
    for value in list(getattr(sys.modules.get(name), "__dict__", {}).values()):
        if inspect.isfunction(value):
            yield value
        elif inspect.isclass(value) and value.__module__ == name:
            yield from vars(value).values()


def _function_of(member: Any) -> Any:
    return member.__func__ if isinstance(member, classmethod | staticmethod) else member
