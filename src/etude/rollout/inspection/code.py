"""Reads which names a user's code mentions. It reads bytecode, since the source may be out of reach in a notebook."""

import dis
import inspect
from collections.abc import Iterator
from types import CodeType


def words_in(member: object) -> Iterator[str]:
    """The names and strings in the code of a function or a property, in order. Anything else has none."""
    for instruction in _instructions(member):
        operands = instruction.argval if isinstance(instruction.argval, tuple) else (instruction.argval,)
        yield from (operand for operand in operands if isinstance(operand, str))


def attributes_read_by(member: object) -> set[str]:
    """Each `name` for which the code reads or calls some `x.name`."""
    reading = ("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR")
    return {instruction.argval for instruction in _instructions(member) if instruction.opname in reading}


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
