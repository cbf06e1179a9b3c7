"""Makes a user's or a model's text safe to print in a terminal."""

import re

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
"""Control codes but the tab and the line feed, and the marks that break a line or reverse the text after them."""


def without_controls(text: str) -> str:
    """Return the text with each control code as its escape."""
    return _CONTROL.sub(lambda found: repr(found[0])[1:-1], text)
