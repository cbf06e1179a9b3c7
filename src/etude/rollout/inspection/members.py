"""Finds the tools, rewards and options that an environment class declares."""

import inspect
from collections.abc import Iterable, Mapping
from typing import Any

from pydantic import ConfigDict, PydanticUserError, TypeAdapter, ValidationError
from pydantic_core import to_jsonable_python

from etude.core.env import Env, find_hook, is_placeholder
from etude.core.episode import SUCCESS
from etude.core.errors import EtudeError, unknown
from etude.core.redaction import redacted
from etude.core.tools import Tool, build_tool, outside_tool

_LENIENT = ConfigDict(coerce_numbers_to_str=True)

# A tool may take the name of any other optional hook, such as `metrics`, and is then not that hook.
_RESERVED = {SUCCESS, "reference", "respond", "tasks", "task", "data"} | {
    name for name in vars(Env) if not is_placeholder(getattr(Env, name))
}


def method_tools(env: type[Env]) -> dict[str, Tool]:
    """The methods that are marked with `@tool`, in the order of their definition."""
    tools = {name: build_tool(name, getattr(env, name), final) for name, final in _marks(env, "etude_final").items()}
    if clash := _RESERVED & set(tools):
        raise EtudeError(f"{env.__name__}: a tool cannot be named {min(clash)!r}, which `etude.Env` uses itself.")
    return tools


def outside_tools(env: type[Env], data: Any, methods: Mapping[str, Tool]) -> dict[str, Tool]:
    """The tools that `Env.outside_tools` lists. None may have the name of one of the `methods`."""
    tools: dict[str, Tool] = {}
    for tool in map(outside_tool, env.outside_tools(data)):
        if tool.name in methods or tool.name in tools:
            raise EtudeError(f"{env.__name__} has two tools named {tool.name!r}.")
        if not find_hook(env, "call_tool"):
            raise EtudeError(f"{env.__name__} has `outside_tools`, so it needs `call_tool(self, name, arguments)`.")
        tools[tool.name] = tool
    return tools


def declared_weights(env: type[Env]) -> dict[str, float]:
    """The weight of each method that is marked with `@reward`."""
    return {name: float(weight) for name, weight in _marks(env, "etude_weight").items()}


def is_marked(member: object) -> bool:
    """Whether it is a tool or a reward."""
    return hasattr(member, "etude_final") or hasattr(member, "etude_weight")


def with_options(env: type[Env], options: Mapping[str, Any]) -> type[Env]:
    """A subclass in which the options have these values, each converted to the type of its default.

    An outside suite's own options have the types in `etude_option_types`. Their values go into `suite_options`, since
    their names may be those of hooks.
    """
    if not options:
        return env
    annotated = (name for cls in env.__mro__ for name in inspect.get_annotations(cls) if not name.startswith("_"))
    own = {name for name in annotated if isinstance(getattr(env, name, None), int | float | str)} - {"etude_name"}
    suite_types = getattr(env, "etude_option_types", {})
    values = {}
    suite_options = dict(getattr(env, "suite_options", {}))
    for name, value in options.items():
        if name in own:
            values[name] = _converted(name, value, type(getattr(env, name)))
        elif name in suite_types:
            suite_options[name] = _converted(name, value, suite_types[name])
        else:
            raise unknown(f"option of {env.__name__}", name, {*own, *suite_types})
    if suite_options:
        values["suite_options"] = suite_options
    return type(env.__name__, (env,), values)


def option_values(configured: type[Env], names: Iterable[str]) -> dict[str, Any]:
    """These options of a class that `with_options` made, as JSON values of the types that it declares."""
    suite_options = getattr(configured, "suite_options", {})
    return {
        name: to_jsonable_python(suite_options[name]) if name in suite_options else getattr(configured, name)
        for name in names
    }


def _converted(name: str, value: Any, kind: Any) -> Any:
    """`--set` gives a list or a table as text, which is read as JSON."""
    try:
        adapter: TypeAdapter[Any] = TypeAdapter(kind, config=_LENIENT)
    except PydanticUserError:
        raise EtudeError(f"Setting options.{name}: its type has no JSON form. Set it in a subclass.") from None
    is_json = isinstance(value, str) and kind is not str and value.startswith(("[", "{"))
    try:
        return adapter.validate_json(value) if is_json else adapter.validate_python(value)
    except ValidationError as error:
        shown = redacted(value, name)
        raise EtudeError(f"Setting options.{name} = {shown!r}: {error.errors()[0]['msg']}.") from None


def _marks(env: type[Env], mark: str) -> dict[str, Any]:
    """By method, the value of a decorator's mark, in the order of definition. An override keeps its parent's mark."""
    marks = {}
    for cls in reversed(env.__mro__):
        for name, member in vars(cls).items():
            if isinstance(member, staticmethod | classmethod) and mark in vars(member) | vars(member.__func__):
                raise EtudeError(f"{cls.__name__}.{name}: a tool or reward must be an ordinary method, with `self`.")
            if inspect.isfunction(member) and hasattr(member, mark):
                marks[name] = getattr(member, mark)
    return {name: value for name, value in marks.items() if callable(getattr(env, name))}
