"""Keeps the password of a URL out of messages and stored files."""

import re

_AFTER_USER = re.compile(r"(://[^\s:/@]*):(?!\d*/[^\s@?]*\?)[^\s]*@")
_PARAMETER = re.compile(r"(?i)(?<=[?&])\w*password=[^\s&]*&?")


def without_passwords(text: str) -> str:
    """Each URL in the text, with no password after its user or among its parameters."""
    return _AFTER_USER.sub(r"\1@", _PARAMETER.sub("", text)).rstrip("?&") if "://" in text else text
