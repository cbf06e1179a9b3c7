"""Keeps the password of a URL out of messages and stored files."""

import re

from etude.core.errors import EtudeError

_AFTER_USER = re.compile(r"(://[^\s:/@]*):(?!\d*/[^\s@?]*\?)[^\s]*@")
_PARAMETER = re.compile(r"(?i)(?<=[?&])\w*password=[^\s&]*&?")


def without_passwords(text: str) -> str:
    """Each URL in the text, with no password after its user or among its parameters."""
    return _AFTER_USER.sub(r"\1@", _PARAMETER.sub("", text)).rstrip("?&") if "://" in text else text


def require_no_password(endpoint: str) -> None:
    """An endpoint's name is stored with each run and episode that used it."""
    if "://" in endpoint and (_AFTER_USER.search(endpoint) or _PARAMETER.search(endpoint)):
        raise EtudeError(
            f"{without_passwords(endpoint)}: an endpoint's URL cannot hold a password, since it is stored. "
            "Put the key in the variable that api_key_env names."
        )
