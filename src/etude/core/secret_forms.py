"""Tells a secret from an ordinary value, by its name, its place in a text and its look.

A name such as `password` marks a secret whatever the value. A name such as `sort_key` or `answer_token` marks one only
if the value looks random. Every search takes time in proportion to the length of the text.
"""

import re
from collections.abc import Iterator

HIDDEN = "***"
"""Stands where a secret was."""

Span = tuple[int, int]

_SECRET_NAME = re.compile(
    r"(?:password|passwd|passphrase|apikey|(?:^|_)(?:pwd|pw|secret|credential|authorization|bearer|cookie|jwt"
    r"|(?:api|access|secret|private|account|app|license|subscription)_?key"
    r"|(?:api|access|secret|private|auth|oauth|bearer|refresh|session|bot|hf|github|gitlab|slack)_?token"
    r"|(?:db|database|pg|postgres|mysql|redis|smtp|imap|mail|email|ftp|proxy|admin|root|user)_?pass))s?_?\d*$"
    r"|^(?:options_)?(?:token|pass|sig)$"
)
_AMBIGUOUS_NAME = re.compile(
    r"(?:token|key|secret|password|passwd|credential|auth|(?:^|_)(?:pass|pwd|pw|sig|signature|cookie|jwt))s?\d*(?:_|$)"
)
_ORDINARY_NAME = re.compile(r"(?:page|next)_?token$|_(?:file|path|dir|env|name|column|field|url)$")

_WORD = re.compile(
    r"(?:[a-z]{1,19}|[A-Z]{1,19}|[a-z]*(?:[A-Z][a-z]{2,})+(?:Id|[A-Z]{1,3})?)?"  # address, ADDRESS or homeAddress
    r"\d{0,15}(?:[A-Za-z]\d{0,2})?"  # line1 or fy2024q1
)

URL_PASSWORD = re.compile(
    r"://[^\s:/?\[]{0,256}:"
    r"(?!\d+/|\d+\?[\w.-]+=|/[^\s@?]{0,256}\?)"  # a port, with an @ further on in the path or the query
    r"(?P<secret>\S{0,4096})@"
)
_SECRET_BY_PLACE = (
    URL_PASSWORD,
    re.compile(r"(?:https?|wss?)://(?P<secret>[^\s:/@]{12,})@"),
    re.compile(r"(?<![\w.:/-])[\w.-]{1,64}:(?!//)(?P<secret>\S{1,256})@(?:tcp|unix)\("),  # MySQL, as Go writes it
    re.compile(r"jdbc:oracle:\w+:\w+/(?P<secret>\S{1,256})@"),
    re.compile(r"(?i)authorization['\"]? ?[:=] *['\"]?(?:bearer|basic|token) +(?P<secret>[^\s'\"]+)"),
)
_SECRET_IF_RANDOM = (
    # The prefix stays, so that a stored `sk-***` is known for a missing key under any option's name.
    re.compile(r"(?<![A-Za-z0-9])(?:sk|gsk|hf|xai|ghp|gho|glpat|xox[bp])[-_](?P<secret>[\w-]{16,}|\*\*\*)"),
    re.compile(r"\b(?:[Bb]earer|Basic) +(?P<secret>[^\s'\"]+)"),
    re.compile(r"[?&]code=(?P<secret>[^\s&#'\"]+)"),
)
_ENDPOINT_PATH = re.compile(r"openai:\S{1,512}?@https?://[^\s/?]+(?P<path>/[^\s?]*)")
_PATH_PART = re.compile(r"(?<=/)(?:[\w-]{20,}|\*\*\*)")

# What stands before a value: `name=`, `name = `, `name: `, `"name":` or `--name `.
_NAME = re.compile(
    r"(?<![\w.-])(?P<name>[\w.-]{1,64})(?: += +| *=|(?P<colon>: +|['\"]: *))|(?<!\S)--(?P<flag>[\w-]{1,64}) +(?!-)"
)
_QUOTED_VALUE = re.compile(r"""'((?:\\.|[^'\\])*)'|"((?:\\.|[^"\\])*)"|\{([^{}'"]*)\}""")
_QUERY_VALUE = re.compile(r"[^\s&#'\"]+")
_SHORT_VALUE = re.compile(r"[^\s&;,='\"{}]+=*")
# A password may hold any sign, so it ends only at a space, a closing quote or the next parameter.
_PASSWORD_VALUE = re.compile(r"""(?:(?![&;][\w. -]{1,32}=|[;'"](?!\w))\S)+""")


def looks_random(value: str) -> bool:
    """Whether it is like a generated key, and not like a sentence, `<final>`, `sales_2024_q1` or `gpt-4o-mini`."""
    if len(value) < 8 or re.search(r"\s", value):
        return False
    return not all(_WORD.fullmatch(part) for part in re.findall(r"[A-Za-z0-9]{6,}", value))


def is_word_or_number(value: str) -> bool:
    """Whether it is short or plain enough to turn up by chance, even inside another word."""
    is_plain = value.isalpha() or value.isdecimal()
    return len(value) < (16 if is_plain else 7)


def is_secret_name(name: str) -> bool:
    """Whether the name marks a secret whatever the value."""
    return bool(_SECRET_NAME.search(_snake_case(name)))


def is_secret(name: str, value: str) -> bool:
    """Whether the whole value of an option or a parameter is a secret, or stands where one may have been."""
    if is_secret_name(name):
        return bool(value)
    if not _is_ambiguous_name(name):
        return False
    is_login = name.lower().endswith("auth") and bool(re.fullmatch(r"[^\s:]+:\S+", value))
    return is_login or _is_random_or_hidden(value)


def secret_spans(text: str) -> Iterator[Span]:
    """Where the secrets are in a URL, a connection string, a command or JSON text. Spans may overlap."""
    for pattern in _SECRET_BY_PLACE:
        yield from (found.span("secret") for found in pattern.finditer(text) if found["secret"])
    for pattern in _SECRET_IF_RANDOM:
        yield from (found.span("secret") for found in pattern.finditer(text) if _is_random_or_hidden(found["secret"]))
    for endpoint in _ENDPOINT_PATH.finditer(text):
        parts = _PATH_PART.finditer(text, *endpoint.span("path"))
        yield from (part.span() for part in parts if _is_random_or_hidden(part[0]))
    position = 0
    while found := _NAME.search(text, position):
        position = found.end()
        if span := _secret_after(found, text):
            yield span
            position = span[1]


def _secret_after(found: re.Match[str], text: str) -> Span | None:
    """Where the value is that follows a name, if it is a secret."""
    name = found["name"] or found["flag"]
    if not is_secret_name(name) and not _is_ambiguous_name(name):
        return None
    if quoted := _QUOTED_VALUE.match(text, found.end()):
        start, stop = quoted.span(quoted.lastindex or 0)
        return (start, stop) if is_secret(name, text[start:stop]) else None
    if found["colon"] or not is_secret_name(name):
        pattern = _SHORT_VALUE
    elif text.endswith(("?", "&"), 0, found.start()):
        pattern = _QUERY_VALUE
    else:
        pattern = _PASSWORD_VALUE
    value = pattern.match(text, found.end())
    if not value or not is_secret(name, value[0]):
        return None
    # A sentence has colons too, as in "Ask for the password: it is needed."
    is_prose = found["colon"] == ": " and value[0] != HIDDEN and is_word_or_number(value[0].rstrip(".!?"))
    return None if is_prose else value.span()


def _is_ambiguous_name(name: str) -> bool:
    name = _snake_case(name)
    return bool(_AMBIGUOUS_NAME.search(name)) and not _ORDINARY_NAME.search(name)


def _is_random_or_hidden(value: str) -> bool:
    return value == HIDDEN or looks_random(value)


def _snake_case(name: str) -> str:
    return re.sub(r"[.-]|(?<=[a-z])(?=[A-Z])", "_", name.lstrip("-")).lower()
