"""Arithmetic on a model's text. The text is parsed and never run."""

import ast
import math
import operator
import re
from collections.abc import Callable

import etude

LONGEST = 400

_OPERATORS: dict[type[ast.AST], Callable[..., float]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
}


def calculate(expression: str) -> str:
    text = re.sub(r"\$|(?<=\d),(?=\d{3}\b)", "", expression).strip()
    try:
        if len(text) > LONGEST or not re.fullmatch(r"[\d\s.+*/()-]+", text):
            raise ValueError
        result = _value(ast.parse(" ".join(text.split()), mode="eval").body)
        if not math.isfinite(result):
            raise OverflowError
    except (ZeroDivisionError, OverflowError):
        raise etude.ToolError("the result is not a finite number") from None
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise etude.ToolError(f"use only numbers, + - * / and brackets, in up to {LONGEST} characters") from None
    return f"{result:z.12g}"


def _value(node: ast.AST) -> float:
    match node:
        case ast.Constant(value=int() | float() as number):
            return float(number)
        case ast.BinOp(left, sign, right) if type(sign) in _OPERATORS:
            return _OPERATORS[type(sign)](_value(left), _value(right))
        case ast.UnaryOp(sign, operand) if type(sign) in _OPERATORS:
            return _OPERATORS[type(sign)](_value(operand))
    raise ValueError
