"""The calculator tool. A model's text is evaluated by `simpleeval`, with four operators, and is never run as Python."""

import ast
import math
import operator
import re

import simpleeval  # type: ignore[import-untyped]

import etude

LONGEST = 400

_OPERATORS = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
}
_EVALUATOR = simpleeval.SimpleEval(operators=_OPERATORS, functions={}, names={})
_EVALUATOR.nodes[ast.Constant] = lambda node: float(node.value)  # Whole numbers overflow too, and never grow large.


def calculate(expression: str) -> str:
    """Return the value of an expression, which may write amounts as $1,200. Raises `ToolError` for any other text."""
    text = re.sub(r"\$|(?<=\d),(?=\d{3}\b)", "", expression).strip()
    try:
        if len(text) > LONGEST or not re.fullmatch(r"[\d\s.+*/()-]+", text):
            raise ValueError
        result = _EVALUATOR.eval(" ".join(text.split()))
        if not math.isfinite(result):
            raise OverflowError
    except (ZeroDivisionError, OverflowError):
        raise etude.ToolError("the result is not a finite number") from None
    except (simpleeval.InvalidExpression, SyntaxError, TypeError, ValueError, RecursionError, MemoryError):
        raise etude.ToolError(f"use only numbers, + - * / and brackets, in up to {LONGEST} characters") from None
    return f"{result:z.12g}"
