"""Notices that a user's code has changed since results were stored under it."""

import ast
import hashlib
import inspect
import sys
import textwrap
from collections.abc import Iterable
from tokenize import TokenError
from typing import Any


def code_sha256(definitions: Iterable[Any]) -> str:
    """A digest of these classes and functions. Comments and layout don't count, and neither does Etude's own code."""
    digest = hashlib.sha256()
    for definition in definitions:
        package = str(getattr(definition, "__module__", "etude")).partition(".")[0]
        if package == "etude" or package in sys.stdlib_module_names:
            continue
        try:
            digest.update(ast.unparse(ast.parse(textwrap.dedent(inspect.getsource(definition)))).encode())
        except (OSError, TypeError, SyntaxError, TokenError):  # it was typed at a prompt, or is part of a longer line
            continue
    return digest.hexdigest()
