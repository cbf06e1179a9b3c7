"""Finds secrets in URLs and options, and keeps them out of all that is stored or shown.

A secret is recognised by where it stands: a URL's password, a parameter or an option with a name such as `token`, or
a value in the form of an API key. Once one has been seen, it is also removed wherever else it turns up, as in the text
of a tool's exception.
"""

import os
import re
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import quote, unquote

HIDDEN = "***"
"""Stands where a secret was."""

_SECRET_NAME = re.compile(
    r"(?:^|_)(?:\w*password|passwd|pwd|pass|passphrase|secrets?|credentials?|auth|authorization|bearer|cookie|jwt"
    r"|\w*apikey|\w*token|sig|signature|(?:api|access|secret|private|account|app|license|subscription)_key)$"
)
_ORDINARY_NAME = re.compile(r"(?:^|_)(?:stop|start|end|bos|eos|pad|unk|mask|sep|page|next)_?token$")
_URL_PASSWORD = re.compile(r"://[^\s:/@]*:(?!\d*/[^\s@?]*\?)(?!\d+/)(?P<secret>\S*)@")
_URL_TOKEN = re.compile(r"(?:https?|wss?)://(?P<secret>[^\s:/@]{12,})@")
_ENDPOINT_PATH = re.compile(r"openai:\S+@https?://[^\s?]+?/(?P<secret>(?=[\w-]*\d)[\w-]{20,})(?![\w-])")
_PARAMETER = re.compile(r"(?<![\w.-])(?P<name>[\w.-]{1,64})=(?P<secret>'[^']*'|[^\s&;#'\"]+)")
_FLAG = re.compile(r"(?<!\S)--(?P<name>[\w-]{1,64}) +(?P<secret>'[^']*'|\"[^\"]*\"|[^\s-]\S*)")
_API_KEY = re.compile(r"(?<![A-Za-z0-9])(?P<secret>(?:sk|gsk|hf|xai|ghp|gho|glpat|xox[bp])[-_](?=[\w-]*\d)[\w-]{16,})")
_REMOVED = re.compile(rf":?{re.escape(HIDDEN)}(?=@)|(?<=[?&])[\w.-]+={re.escape(HIDDEN)}&?")
_SHORTEST = 4

_seen: set[str] = set()


def redacted(value: Any, name: str = "") -> Any:
    """`value` with `HIDDEN` in place of each secret, which is remembered. Mappings and lists are searched too.

    It is for what configures a job: data, options and endpoints. `name` is that of the option which holds the value.
    """
    if isinstance(value, Mapping):
        return {redacted(key): redacted(item, str(key)) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [redacted(item, name) for item in value]
    if not isinstance(value, str):
        return value
    is_all_secret = bool(value) and _names_secret(name, value)
    spans = [(0, len(value))] if is_all_secret else list(_secret_spans(value))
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
    return "://" in url and bool(_URL_PASSWORD.search(url) or re.search(r"(?i)[?&]\w*password=", url))


def lacks_secret(value: object) -> bool:
    """Whether it is a stored value whose secret must be given again."""
    if not isinstance(value, str):
        return False
    return value == HIDDEN or any(value[start:stop] == HIDDEN for start, stop in _secret_spans(value))


def scrub_error(text: str) -> str:
    """A message or an exception's text, without any secret that has been seen or that a URL in it holds."""
    if "://" in text:
        text = _hidden(text, list(_secret_spans(text)))
    for secret in sorted(_seen, key=len, reverse=True):
        if secret in text:
            whole_word = rf"(?<![\w/.-]){re.escape(secret)}(?![\w/]|://)"
            text = text.replace(secret, HIDDEN) if _is_distinctive(secret) else re.sub(whole_word, HIDDEN, text)
    return text


def scrub_content(text: str) -> str:
    """A prompt or a tool's result, without any secret that has been seen.

    A password such as `shop` may also be a word in the data, so a plain one goes only from its place in a URL.
    """
    for secret in sorted(_seen, key=len, reverse=True):
        if secret in text and _is_distinctive(secret):
            text = text.replace(secret, HIDDEN)
        elif secret in text:
            text = _hidden(text, [(start, stop) for start, stop in _secret_spans(text) if text[start:stop] == secret])
    return text


def remember_secrets(value: Any) -> None:
    """From now on, the secrets in `value` are removed from errors, prompts and results."""
    redacted(value)


def remember_environment() -> None:
    """Remember the secrets in environment variables. Tools read their keys there, and an exception may quote them."""
    for name, value in os.environ.items():
        if _is_distinctive(value) and name not in ("PWD", "OLDPWD") and not os.path.isabs(value):  # noqa: PTH117
            remember_secrets({name: value})


def _remember(secret: str) -> None:
    secret = secret.strip("'\"")
    if len(secret) >= _SHORTEST:
        _seen.update({secret, unquote(secret), quote(secret, safe="")})


def _is_distinctive(secret: str) -> bool:
    """Whether it is unlikely to be a word or a number in anyone's data."""
    is_plain = secret.isalpha() or secret.isdecimal()
    return len(secret) >= (16 if is_plain else 7)


def _names_secret(name: str, value: str) -> bool:
    """A name that only ends in `key` may be a `sort_key`, so there the value must look like a secret too."""
    name = re.sub(r"[.-]|(?<=[a-z])(?=[A-Z])", "_", name).lower()
    if _SECRET_NAME.search(name):
        return not _ORDINARY_NAME.search(name)
    looks_random = len(value) >= 12 and bool(re.fullmatch(r"(?=.*\d)[\w+/=.-]+", value))
    return bool(re.search(r"(?:^|_)key$", name)) and looks_random


def _secret_spans(text: str) -> Iterator[tuple[int, int]]:
    for pattern in (_URL_PASSWORD, _URL_TOKEN, _ENDPOINT_PATH, _API_KEY):
        yield from (found.span("secret") for found in pattern.finditer(text) if found["secret"])
    for found in (*_PARAMETER.finditer(text), *_FLAG.finditer(text)):
        is_query_key = found["name"].lower() in ("key", "code") and text[: found.start()].endswith(("?", "&"))
        if is_query_key or _names_secret(found["name"], found["secret"]):
            yield found.span("secret")


def _hidden(text: str, spans: list[tuple[int, int]]) -> str:
    parts: list[str] = []
    position = 0
    for start, stop in sorted(spans):
        if start >= position:
            parts += [text[position:start], HIDDEN]
        position = max(position, stop)
    return "".join(parts) + text[position:]
