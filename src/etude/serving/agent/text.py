"""Answers as plain text. Nothing that a database, a mail or a model says can act on a terminal or end a code block."""

import re
from collections.abc import Mapping, Sequence
from numbers import Number
from typing import Any

from rich.cells import cell_len

from etude.core.controls import without_controls
from etude.core.redaction import scrub_content
from etude.core.table import Table
from etude.core.tools import as_text

_MOST_ROWS = 50
_CELL_CHARS = 200


def cell_text(value: object) -> str:
    """Any value of a cell as valid text, without secrets."""
    if value is None:
        return "NULL"
    if isinstance(value, bytes):
        return f"<{len(value)} bytes>"
    if isinstance(value, float):
        return f"{value:.14g}"  # a sum's last digits are noise
    return scrub_content(as_text(str(value)))


def plain_text(text: str) -> str:
    """The text with each control code as its escape."""
    return without_controls(cell_text(text))


def table_text(table: Table) -> str:
    """The first rows in aligned columns, with numbers on the right, and then the count of the rows."""
    rows = table.rows[:_MOST_ROWS]
    columns = [_column(name, [row[place] for row in rows]) for place, name in enumerate(table.columns)]
    lines = ["  ".join(cells).rstrip() for cells in zip(*columns, strict=True)]
    count = f"{len(table.rows):,} {'row' if len(table.rows) == 1 else 'rows'}"
    if table.capped:
        count = f"more than {count}"
    if len(rows) < len(table.rows):
        count = f"the first {len(rows)} of {count}"
    return "\n".join([*lines, f"({count})"])


def source_lines(sources: Sequence[Mapping[str, Any]]) -> list[str]:
    """An indented line for each source."""
    return ["  " + "  ".join(map(_one_line, source.values())) for source in sources]


def fenced(text: str) -> str:
    """The text as a code block of Markdown, whose fence is longer than any run of backticks in it."""
    longest = max(map(len, re.findall(r"`+", text)), default=0)
    fence = "`" * max(longest + 1, 3)
    return f"{fence}\n{text}\n{fence}"


def _column(name: str, values: Sequence[object]) -> list[str]:
    """Its heading, its rule and its cells, all of one width."""
    heading, *cells = map(_one_line, [name, *values])
    width = max(map(cell_len, [heading, *cells]))
    is_numeric = bool(values) and all(isinstance(value, Number | None) for value in values)
    padded = []
    for text in heading, "-" * width, *cells:
        padding = " " * (width - cell_len(text))
        padded.append(padding + text if is_numeric else text + padding)
    return padded


def _one_line(value: object) -> str:
    text = cell_text(value)
    if len(text) > _CELL_CHARS:
        text = f"{text[:_CELL_CHARS]}..."
    return plain_text(text).replace("\n", r"\n").replace("\t", r"\t")
