"""Keeps the secrets in URLs, options and data out of all that is stored or shown.

Once a secret has been seen, it is also removed wherever else it turns up, as in the text of a tool's exception. In a
prompt or a tool's result, one that could be an ordinary word goes only from where a secret stands.
"""

import logging
import os
import re
from collections.abc import Iterable, Mapping
from typing import Any
from urllib.parse import quote, unquote

from etude.core.secret_forms import (
    HIDDEN,
    URL_PASSWORD,
    Span,
    is_secret,
    is_secret_name,
    is_word_or_number,
    looks_random,
    secret_spans,
)

log = logging.getLogger("etude")

_REMOVED = re.compile(rf":?{re.escape(HIDDEN)}(?=@)|(?<=[?&])[\w.-]+={re.escape(HIDDEN)}&?")
_SHORTEST = 4
_MOST_CONNECTION_SETTINGS = 50
_LONGEST_CONNECTION_SETTING = 4096

_seen: set[str] = set()
_reported: set[str] = set()


class MissingSecret(str):
    """A stored option that must be given again. The same text from a user is an ordinary value."""


def redacted(value: Any, name: str = "") -> Any:
    """`value` with `HIDDEN` in place of each secret, which is remembered. Mappings and lists are searched too.

    It is for what configures a job: data, options and endpoints. `name` is that of the option which holds the value.
    """
    if isinstance(value, Mapping):
        return {redacted(key): redacted(item, str(key)) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [redacted(item, name) for item in value]
    # A small number is a count or a weight, such as that of a reward named `keeps_secret`.
    if isinstance(value, int) and value >= 1000 and is_secret_name(name):
        return redacted(str(value), name)
    if not isinstance(value, str):
        return value
    spans = list(secret_spans(value))
    if is_secret(name, value):
        spans.append((0, len(value)))
    for start, stop in spans:
        _remember(value[start:stop])
    return _hidden(value, spans)


def without_secrets(text: str) -> str:
    """A URL with its secrets left out, so that it compares equal whichever it had."""
    if "://" not in text:
        return str(redacted(text))
    return _REMOVED.sub("", redacted(text)).rstrip("?&")


def has_password(url: str) -> bool:
    """Whether the URL holds a password, before its host or as a parameter."""
    return "://" in url and bool(URL_PASSWORD.search(url) or re.search(r"(?i)[?&]\w*password=", url))


def lacks_secret(value: object, name: str = "") -> bool:
    """Whether a stored value has `HIDDEN` where a secret would stand. `name` is that of the option which holds it."""
    if not isinstance(value, str):
        return False
    if value == HIDDEN:
        return is_secret(name, value)
    return any(value[start:stop] == HIDDEN for start, stop in secret_spans(value))


def mark_missing_secrets(options: Mapping[str, Any]) -> dict[str, Any]:
    """A run's stored options, in which each value that has lost its secret is a `MissingSecret`."""
    return {name: MissingSecret(value) if lacks_secret(value, name) else value for name, value in options.items()}


def scrub_error(text: str) -> str:
    """A message or an exception's text, without any secret that has been seen or that a URL in it holds."""
    if "://" in text:
        text = _hidden(text, secret_spans(text))
    for secret in _seen_in(text):
        if is_word_or_number(secret):
            text = re.sub(rf"(?<![\w/.-]){re.escape(secret)}(?![\w/]|://)", HIDDEN, text)
        else:
            text = text.replace(secret, HIDDEN)
    return text


def scrub_content(text: str) -> str:
    """A prompt or a tool's result, without any secret that has been seen. The log says so once for each secret.

    A password such as `shop` or `test_db` may also be a word in the data, so it goes only from where a secret stands.
    """
    for secret in _seen_in(text):
        if _is_distinctive(secret):
            scrubbed = text.replace(secret, HIDDEN)
        else:
            places = [(start, stop) for start, stop in secret_spans(text) if secret in text[start:stop]]
            scrubbed = _hidden(text, places)
        if scrubbed != text and secret not in _reported:
            _reported.add(secret)
            log.warning(
                "A prompt or a tool's result held a secret from the data, an option or an environment variable. "
                "The model sees %s in its place.",
                HIDDEN,
            )
        text = scrubbed
    return text


def remember_secrets(value: Any) -> None:
    """From now on, the secrets in `value` are removed from errors, prompts and results."""
    redacted(value)


def remember_data(data: Any) -> None:
    """Remember the secrets in an environment's data, if it is a text or a dict of connection settings."""
    remember_secrets(data if isinstance(data, str) else _connection_settings(data, levels=2))


def remember_environment() -> None:
    """Remember the secrets in environment variables. Tools read their keys there, and an exception may quote them."""
    for name, value in os.environ.items():
        if not is_word_or_number(value) and name not in ("PWD", "OLDPWD") and not os.path.isabs(value):  # noqa: PTH117
            remember_secrets({name: value})


def _connection_settings(data: Any, levels: int) -> dict[str, Any]:
    """The short values of a small dict. Lists, long texts and large or deep dicts are records for tools to return."""
    if levels == 0 or not isinstance(data, dict) or len(data) > _MOST_CONNECTION_SETTINGS:
        return {}
    settings: dict[str, Any] = {}
    for name, value in data.items():
        if isinstance(value, int) or (isinstance(value, str) and len(value) <= _LONGEST_CONNECTION_SETTING):
            settings[str(name)] = value
        else:
            settings[str(name)] = _connection_settings(value, levels - 1)
    return settings


def _remember(secret: str) -> None:
    secret = secret.strip("'\"")
    if len(secret) >= _SHORTEST:
        _seen.update({secret, unquote(secret), quote(secret, safe="")})


def _seen_in(text: str) -> list[str]:
    """The remembered secrets that the text holds. The longest come first, since one may hold another."""
    return sorted((secret for secret in tuple(_seen) if secret in text), key=len, reverse=True)


def _is_distinctive(secret: str) -> bool:
    """Whether it is unlikely to be a word, a name or a number in anyone's data."""
    if is_word_or_number(secret):
        return False
    return secret.isalpha() or looks_random(secret) or bool(re.search(r"[!@#$%^&*+=?~]", secret))


def _hidden(text: str, spans: Iterable[Span]) -> str:
    parts: list[str] = []
    position = 0
    for start, stop in sorted(spans):
        if start >= position:
            parts += [text[position:start], HIDDEN]
        position = max(position, stop)
    return "".join(parts) + text[position:]
