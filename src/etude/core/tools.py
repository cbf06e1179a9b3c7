"""Tools. A method's signature is its schema, and no call runs unless its arguments fit that schema."""

import inspect
import json
import re
import typing
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, TypeVar, overload

from pydantic import BaseModel, ConfigDict, Field, PydanticUserError, ValidationError, create_model
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import SchemaError, to_jsonable_python

from etude.core.errors import EtudeError, ToolError

Function = TypeVar("Function", bound=Callable[..., Any])

TOOL_NAME = r"[A-Za-z0-9_.-]{1,128}"


@dataclass(frozen=True)
class Result:
    """What a tool returns to give its own turn a `reward`, or to mark the call. The model sees only `value`.

    With `error` the call counts as failed, and a final tool ends the episode without an answer. A `violation` is an
    unsafe call: it is counted in reports, and fails `etude gate`.
    """

    value: Any
    reward: float = 0.0
    error: bool = False
    violation: bool = False


@dataclass(frozen=True)
class Tool:
    """One tool. `parameters` is its JSON schema, and `arguments` is the model that validates a call of a method."""

    name: str
    description: str
    parameters: dict[str, Any]
    final: bool
    arguments: type[BaseModel] | None
    checks_itself: bool = False
    """Whether an outside tool gets every call, also one that doesn't fit its `parameters`."""

    @property
    def is_outside(self) -> bool:
        """Whether `Env.call_tool` runs it."""
        return self.arguments is None

    @property
    def schema(self) -> dict[str, Any]:
        """The tool in the OpenAI format."""
        function = {"name": self.name, "description": self.description, "parameters": self.parameters}
        return {"type": "function", "function": function}

    def bind(self, arguments: Any) -> dict[str, Any]:
        """The model's arguments as keywords for the method, or a `ToolError` that tells the model what is wrong."""
        if not isinstance(arguments, dict):
            raise ToolError(f"the arguments of {self.name} must be a complete JSON object")
        if self.arguments is None:
            return arguments
        try:
            bound = self.arguments.model_validate(arguments)
        except ValidationError as error:
            faults = (f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}" for fault in error.errors()[:3])
            raise ToolError(f"bad arguments for {self.name}: {'; '.join(faults)}") from None
        return {field.alias or name: getattr(bound, name) for name, field in self.arguments.model_fields.items()}


@overload
def tool(method: Function, /) -> Function: ...
@overload
def tool(*, final: bool = False) -> Callable[[Function], Function]: ...
def tool(method: Function | None = None, /, *, final: bool = False) -> Function | Callable[[Function], Function]:
    """Mark a sync or async method of an environment as a tool. A `final` tool ends the episode, unless it raises.

    The method's signature is the tool's schema, so each parameter needs a type hint. Its docstring is the description.
    """

    def mark(method: Function) -> Function:
        method.__dict__["etude_final"] = final
        return method

    return mark if method is None else mark(method)


class _Untitled(GenerateJsonSchema):
    """Titles repeat the names, and would cost prompt tokens."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def build_tool(name: str, method: Callable[..., Any], final: bool) -> Tool:
    """Make a tool of a method. A signature that has no JSON schema is an `EtudeError`."""
    where = f"Tool {method.__qualname__}"
    try:
        hints = typing.get_type_hints(method, include_extras=True)
    except (NameError, SyntaxError, AttributeError, TypeError) as error:
        raise EtudeError(f"{where}: a type hint cannot be resolved ({error}).") from None
    fields: dict[str, Any] = {}
    for number, parameter in enumerate(list(inspect.signature(method).parameters.values())[1:]):
        if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            raise EtudeError(f"{where}: {parameter} has no place in a schema. Use named parameters.")
        if parameter.name not in hints:
            raise EtudeError(
                f"{where}: the parameter {parameter.name!r} has no type hint. Add one, as in `{parameter.name}: str`."
            )
        # Aliases let a parameter take a name that pydantic keeps for itself, such as `schema` or `json`.
        hint = Annotated[hints[parameter.name], Field(alias=parameter.name)]  # type: ignore[valid-type,name-defined]
        fields[f"field_{number}"] = (hint, ... if parameter.default is parameter.empty else parameter.default)
    try:
        arguments = _arguments_model(name, fields)
        parameters = arguments.model_json_schema(schema_generator=_Untitled)
    except PydanticUserError as error:
        raise EtudeError(f"{where}: its type hints have no JSON form. {error.message.splitlines()[0]}") from None
    del parameters["title"]
    return Tool(name, inspect.getdoc(method) or "", parameters, final, arguments)


def _arguments_model(name: str, fields: dict[str, Any]) -> type[BaseModel]:
    config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)
    try:
        return create_model(name, __config__=config, **fields)
    except SchemaError:  # pydantic's own patterns have no look-around, which a schema's may have
        return create_model(name, __config__=config | ConfigDict(regex_engine="python-re"), **fields)


def outside_tool(schema: Mapping[str, Any]) -> Tool:
    """Make a tool of an entry of `Env.outside_tools`."""
    name = schema.get("name")
    parameters = schema.get("parameters") or {"type": "object", "properties": {}}
    if parameters is True:  # the schema that allows anything
        parameters = {"type": "object"}
    if not (isinstance(name, str) and re.fullmatch(TOOL_NAME, name) and isinstance(parameters, dict)):
        raise EtudeError(f"The tool {name!r} needs a name of letters, digits and `_.-`, and a schema as `parameters`.")
    description = schema.get("description") or ""
    return Tool(name, description, parameters, bool(schema.get("final")), None, bool(schema.get("checks_itself")))


def as_text(value: Any) -> str:
    """Any tool result as valid Unicode text. Text stays as it is, and everything else becomes JSON."""
    if not isinstance(value, str):
        value = json.dumps(to_jsonable_python(value, fallback=str, bytes_mode="hex"), ensure_ascii=False)
    return str(value.encode(errors="replace").decode())
