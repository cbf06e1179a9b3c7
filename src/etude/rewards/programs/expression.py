"""Arithmetic over signals. Text is parsed into array operations from a fixed list, and is never run as Python."""

import ast
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np

from etude.core.errors import EtudeError, unknown
from etude.core.settings.program import MAX_NUMBER
from etude.rewards.programs.signals import Array, Readings, Signal

MAX_CHARS = 500
MAX_DEPTH = 16
MAX_POWER = 4

_Operation = Callable[..., Any]
_OPERATORS: dict[type, _Operation] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.Pow: np.power,
    ast.USub: np.negative,
    ast.UAdd: np.positive,
    ast.Not: np.logical_not,
    ast.And: np.logical_and,
    ast.Or: np.logical_or,
    ast.Lt: np.less,
    ast.LtE: np.less_equal,
    ast.Gt: np.greater,
    ast.GtE: np.greater_equal,
    ast.Eq: np.equal,
    ast.NotEq: np.not_equal,
}
_ELEMENTWISE: dict[tuple[str, int], _Operation] = {
    ("abs", 1): np.abs,
    ("exp", 1): np.exp,
    ("tanh", 1): np.tanh,
    ("sqrt", 1): np.sqrt,
    ("min", 2): np.minimum,
    ("max", 2): np.maximum,
    ("clip", 3): np.clip,
}
_OVER_AGENTS: dict[str, _Operation] = {"sum": np.sum, "mean": np.mean, "min": np.min, "max": np.max}
_OVER_TIME = ("prev", "increase", "decrease")
_FUNCTIONS = {*(name for name, _ in _ELEMENTWISE), *_OVER_AGENTS, *_OVER_TIME, "norm"}
_REFUSED: dict[type, str] = {
    ast.Attribute: "an attribute",
    ast.Subscript: "an index",
    ast.Import: "an import",
    ast.ImportFrom: "an import",
    ast.Lambda: "a function",
}


@dataclass(frozen=True)
class Expression:
    """A parsed expression, to be called with the readings of this step and of the one before.

    It may give NaN or infinity, and never raises. `names` are the signals that it reads. `per_agent` and `size` give
    the shape of its value, and `looks_back` says whether it reads the step before.
    """

    _compute: Callable[[Readings, Readings], Any]
    names: frozenset[str] = frozenset()
    per_agent: bool = False
    size: int = 1
    looks_back: bool = False

    def __call__(self, now: Readings, before: Readings) -> Array:
        with np.errstate(all="ignore"):
            return np.asarray(self._compute(now, before), np.float64)


def parse(text: str, signals: Mapping[str, Signal]) -> Expression:
    """Parse `text`. Raise `EtudeError` with the reason, unless it gives one number from these signals."""
    try:
        found = _ExpressionParser(signals).read(_tree(text), 1)
        if found.size > 1:
            raise EtudeError("it gives a vector. Take its norm(...).")
    except EtudeError as error:
        raise EtudeError(f"The expression {text[:80]!r} is refused: {error}") from None
    return found


def _tree(text: str) -> ast.AST:
    if len(text) > MAX_CHARS:
        raise EtudeError(f"it is longer than {MAX_CHARS} characters.")
    # Lines are joined, so a comment would swallow those after it. Either mark also breaks a text in brackets.
    if "#" in text or ";" in text:
        raise EtudeError("it must be one expression, with no # or ; in it.")
    try:
        with warnings.catch_warnings(action="ignore"):
            module = ast.parse(" ".join(text.split()))
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        if "nested" in str(error) or isinstance(error, RecursionError | MemoryError):
            raise EtudeError(f"it is nested more than {MAX_DEPTH} deep.") from None
        raise EtudeError(f"its syntax is wrong ({getattr(error, 'msg', error)}).") from None
    for node in ast.walk(module):
        if isinstance(node, ast.Name) and node.id == "__import__":
            raise EtudeError("an import is not allowed.")
        if type(node) in _REFUSED:
            raise EtudeError(f"{_REFUSED[type(node)]} is not allowed.")
    if len(module.body) != 1 or not isinstance(module.body[0], ast.Expr):
        raise EtudeError("it must be one expression.")
    return module.body[0].value


class _ExpressionParser:
    def __init__(self, signals: Mapping[str, Signal]) -> None:
        self._signals = signals

    def read(self, node: ast.AST, depth: int) -> Expression:
        if depth > MAX_DEPTH:
            raise EtudeError(f"it is nested more than {MAX_DEPTH} deep.")

        def parts(*nodes: ast.AST) -> list[Expression]:
            return [self.read(inner, depth + 1) for inner in nodes]

        match node:
            case ast.Constant(value=int() | float() as number):
                if not abs(number) <= MAX_NUMBER:
                    raise EtudeError(f"a number may be at most {MAX_NUMBER:,.0f}.")
                return Expression(lambda now, before: float(number))
            case ast.Name(id=name):
                if name not in self._signals:
                    raise unknown("signal", name, self._signals)
                signal = self._signals[name]
                return Expression(lambda now, before: now[name], frozenset([name]), signal.per_agent, signal.size)
            case ast.BinOp(op=ast.Pow(), right=power) if not _is_small(power):
                raise EtudeError(f"a power must be a plain number from -{MAX_POWER} to {MAX_POWER}.")
            case ast.BinOp(left=left, op=operator, right=right) if type(operator) in _OPERATORS:
                return _apply(_OPERATORS[type(operator)], *parts(left, right))
            case ast.UnaryOp(op=unary, operand=operand) if type(unary) in _OPERATORS:
                return _apply(_OPERATORS[type(unary)], *parts(operand))
            case ast.BoolOp(op=logical, values=values):
                return _apply(lambda *each: reduce(_OPERATORS[type(logical)], each), *parts(*values))
            case ast.Compare(left=left, ops=tests, comparators=rest) if all(type(t) in _OPERATORS for t in tests):

                def chain(*sides: Array) -> Any:
                    each = (_OPERATORS[type(test)](sides[n], sides[n + 1]) for n, test in enumerate(tests))
                    return reduce(np.logical_and, each)

                return _apply(chain, *parts(left, *rest))
            case ast.IfExp(test=test, body=body, orelse=otherwise):
                return _apply(np.where, *parts(test, body, otherwise))
            case ast.Call(func=ast.Name(id=name), args=arguments, keywords=[]):
                if name not in _FUNCTIONS:
                    raise unknown("function", name, _FUNCTIONS)
                return _call(name, parts(*arguments))
        raise EtudeError("only numbers, signals, arithmetic, comparisons, `a if c else b` and functions are allowed.")


def _is_small(power: ast.AST) -> bool:
    number = power.operand if isinstance(power, ast.UnaryOp) and isinstance(power.op, ast.USub) else power
    return isinstance(number, ast.Constant) and isinstance(number.value, int | float) and number.value <= MAX_POWER


def _call(name: str, arguments: list[Expression]) -> Expression:
    if operation := _ELEMENTWISE.get((name, len(arguments))):
        return _apply(operation, *arguments)
    if len(arguments) != 1 or name == "clip":
        raise EtudeError(f"{name} doesn't take {len(arguments)} arguments.")
    (inner,) = arguments
    if name in _OVER_TIME:
        return _over_time(name, inner)
    if name == "norm":
        return _norm(inner)
    return _over_agents(name, inner)


def _over_time(name: str, inner: Expression) -> Expression:
    if inner.looks_back:
        raise EtudeError(f"{name}(...) would look two steps back, and only one is kept.")
    previous = replace(inner, _compute=lambda now, before: inner(before, before), looks_back=True)
    if name == "increase":
        return _apply(np.subtract, inner, previous)
    if name == "decrease":
        return _apply(np.subtract, previous, inner)
    return previous


def _norm(inner: Expression) -> Expression:
    if inner.size == 1:
        return _apply(np.abs, inner)

    def compute(now: Readings, before: Readings) -> Any:
        return np.linalg.norm(inner(now, before), axis=-1, keepdims=True)

    return replace(inner, _compute=compute, size=1)


def _over_agents(name: str, inner: Expression) -> Expression:
    if not inner.per_agent:
        raise EtudeError(f"{name}(...) of one argument is over the agents, and needs a signal that each agent has.")

    def compute(now: Readings, before: Readings) -> Any:
        return _OVER_AGENTS[name](inner(now, before), axis=-2, keepdims=True)

    return replace(inner, _compute=compute, per_agent=False)


def _apply(operation: _Operation, *parts: Expression) -> Expression:
    if len({part.size for part in parts} - {1}) > 1:
        raise EtudeError("it joins vectors of different sizes.")
    return Expression(
        lambda now, before: operation(*(part(now, before) for part in parts)),
        names=frozenset().union(*(part.names for part in parts)),
        per_agent=any(part.per_agent for part in parts),
        size=max(part.size for part in parts),
        looks_back=any(part.looks_back for part in parts),
    )
