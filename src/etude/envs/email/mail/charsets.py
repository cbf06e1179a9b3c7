"""Decodes mail as it is really written: with wrong charset labels, with none, and with encoded words in headers."""

import binascii
import codecs
import re
from contextlib import suppress

import etude
from etude.envs.email.mail.invisible import visible

# A label often names a subset of what the mailer wrote.
_WIDER = {"ascii": "utf-8", "iso8859-1": "cp1252", "gb2312": "gb18030", "gbk": "gb18030", "euc_kr": "cp949"}
_WIDER |= {"shift_jis": "cp932", "big5": "cp950", "iso2022_jp": "iso2022_jp_ext", "iso8859-9": "cp1254"}
_ALIASES = {"unicode-1-1-utf-7": "utf-7", "windows-874": "cp874", "windows-31j": "cp932", "iso-8859-8-i": "iso8859-8"}
_SINGLE_BYTE = ("iso8859", "cp125", "koi8", "mac-")
_NOT_CHARSETS = {"idna", "punycode", "unicode-escape", "raw-unicode-escape", "undefined"}
_WORD = re.compile(r"=\?([^?\s*]+)(?:\*[^?\s]*)?\?([bBqQ])\?([^?]*)\?=")
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def decode(raw: bytes, label: str | None) -> str:
    """Decode bytes by their charset label. Where that is missing, unknown or wrong, the encoding is detected."""
    codec = _codec(label) or "ascii"  # the default of MIME
    # Any bytes fit a single-byte charset, so that they do is no proof of its label.
    if raw.isascii() or not codec.startswith(_SINGLE_BYTE):
        with suppress(UnicodeError):
            return raw.decode(codec)
    label_is_useless = codec in ("ascii", "utf-8") and raw.decode(codec, "ignore").isascii()
    if label_is_useless:
        return etude.decode_text(raw)
    try:
        return etude.decode_text(raw, declared=codec)
    except ValueError:  # a charset that Python knows and the reader does not
        return raw.decode(codec, "replace")


def decode_header(value: str, label: str | None = None) -> str:
    """Return a header as one line of text. `value` holds raw bytes as surrogates, and `label` is the body's charset."""
    if not value.isascii() or "\x1b" in value:
        value = decode(value.encode(errors="surrogateescape"), label)
    pieces: list[tuple[str, bytes]] = []
    end = 0
    for word in _WORD.finditer(value):
        between = value[end : word.start()]
        if between.strip() or not pieces:
            pieces.append(("utf-8", between.encode()))
        charset = word[1].lower()
        raw = _unquote(word[2], word[3])
        if pieces[-1][0] == charset:  # a character may be split between two words
            raw = pieces.pop()[1] + raw
        pieces.append((charset, raw))
        end = word.end()
    text = "".join(decode(raw, charset) for charset, raw in pieces) + value[end:]
    return " ".join(printable(text).split())


def printable(text: str) -> str:
    """Return text with plain line ends, and without control characters, invisible ones or surrogates."""
    return visible(_CONTROL.sub("", text.replace("\r\n", "\n").replace("\r", "\n")))


def _unquote(kind: str, text: str) -> bytes:
    try:
        return binascii.a2b_qp(text.encode(), header=True) if kind in "qQ" else binascii.a2b_base64(f"{text}==")
    except ValueError:
        return text.encode()


def _codec(label: str | None) -> str | None:
    label = (label or "").strip("\"' ").lower()
    try:
        name = codecs.lookup(_ALIASES.get(label) or label.removeprefix("x-")).name
        "".encode(name)  # fails for a codec that is not for text, such as hex
    except (LookupError, ValueError):
        return None
    return None if name in _NOT_CHARSETS else _WIDER.get(name, name)
