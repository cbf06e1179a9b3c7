"""Reads which names a user's code mentions. It reads bytecode, since the source may be out of reach in a notebook."""

import dis
import inspect
import sysconfig
from collections.abc import Callable, Iterator
from types import CodeType
from typing import Any

_LIBRARY_FOLDERS = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))


def words_in(member: object) -> Iterator[str]:
    """The names and strings in the code of a function or a property, in order. Anything else has none."""
    for instruction in _instructions(member):
        operands = instruction.argval if isinstance(instruction.argval, tuple) else (instruction.argval,)
        yield from (operand for operand in operands if isinstance(operand, str))


def attributes_read_by(member: object) -> set[str]:
    """Each `name` for which the code reads or calls some `x.name`."""
    reading = ("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR")
    return {instruction.argval for instruction in _instructions(member) if instruction.opname in reading}


def functions_used_by(function: Callable[..., Any]) -> list[Callable[..., Any]]:
    """The function, and each function or method that it names, at any depth. Those of libraries are left out."""
    found = [function]
    for caller in found:  # the list grows as it is read
        for value in _values_named_by(caller):
            owner = value if inspect.isclass(value) else type(value)
            for member in [value, *vars(owner).values()]:
                if not inspect.isfunction(member) or member.__code__.co_filename.startswith(_LIBRARY_FOLDERS):
                    continue
                if member not in found:
                    found.append(member)
    return found


def texts_used_by(function: Callable[..., Any]) -> list[str]:
    """The strings in a function's code, and those of the outer variables that it names."""
    return [*words_in(function), *(value for value in _values_named_by(function) if isinstance(value, str))]


def _values_named_by(function: Callable[..., Any]) -> list[object]:
    """The values of the outer variables that a function names, and of the names that it reads from modules."""
    function = inspect.unwrap(function)
    if not inspect.isfunction(function):
        return []
    words = set(words_in(function))
    scope = function.__globals__ | dict(inspect.getclosurevars(function).nonlocals)
    values = [scope[word] for word in words & scope.keys()]
    for module in list(filter(inspect.ismodule, values)):
        values += [vars(module)[word] for word in words & vars(module).keys()]
    return values


def _instructions(member: object) -> Iterator[dis.Instruction]:
    """Those of a nested function or class stand where it is defined."""
    function = getattr(member, "fget", None) or getattr(member, "func", None) or member
    if inspect.isfunction(function):
        function = getattr(inspect.unwrap(function), "__code__", None)
    if not isinstance(function, CodeType):
        return
    for instruction in dis.get_instructions(function):
        if isinstance(instruction.argval, CodeType):
            yield from _instructions(instruction.argval)
        else:
            yield instruction
