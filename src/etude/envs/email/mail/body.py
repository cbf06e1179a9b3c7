"""The readable text of a message's MIME parts. Nothing that only one of its alternatives holds is lost."""

import re
from collections.abc import Iterator
from email.message import Message
from typing import NamedTuple

from etude.envs.email.mail.charsets import decode, decode_header, printable
from etude.envs.email.mail.html import html_text

MAX_DEPTH = 32

_META_CHARSET = re.compile(rb"(?i)<meta[^>]{0,200}charset=[\"']?([\w-]+)")
_LINK = re.compile(r"(?i)\b(?:https?://|mailto:|cid:)\S+")
_WORD = re.compile(r"\d+|[^\W\d_]+")
_OWN_SHARE = 0.2
"""Two renderings of one text differ in a few words, such as the names of links. Beyond this share, their texts do."""
_PROSE = ("text/plain", "text/html", "multipart/")


class _Piece(NamedTuple):
    text: str
    is_attached: bool = False


def body_text(message: Message) -> str:
    """Return a message's text, with a note for each attachment. Raises `RecursionError` beyond `MAX_DEPTH` levels."""
    return "\n\n".join(piece.text for piece in _pieces(message, 0)).strip()


def _pieces(part: Message, depth: int) -> Iterator[_Piece]:
    if depth > MAX_DEPTH:
        raise RecursionError
    payload = part.get_payload()
    if not isinstance(payload, list):
        yield from _leaf(part, depth)
        return
    children = [child for child in payload if isinstance(child, Message)]
    if part.get_content_type() == "multipart/alternative":
        yield from _alternatives(children, depth + 1)
    elif part.get_content_type() == "message/rfc822":
        for child in children:
            quoted = (f"{name}: {decode_header(child[name])}" for name in ("From", "Date", "Subject") if child[name])
            head = "\n".join(["[attached message]", *quoted])
            yield _Piece("\n\n".join([head, *(piece.text for piece in _pieces(child, depth + 1))]), is_attached=True)
    else:
        for child in children:
            yield from _pieces(child, depth + 1)


def _alternatives(parts: list[Message], depth: int) -> Iterator[_Piece]:
    """Yield the plain text, unless another alternative says more, and then the attachments of every alternative.

    The plain text may be a stub, or be cut short. Where each of two texts has words of its own, both are kept.
    """
    kept: list[str] = []
    attached: list[_Piece] = []
    # Plain text comes first. An alternative for programs, such as a calendar's, serves only where there is no other.
    for part in sorted(parts, key=lambda part: (part.get_content_type() != "text/plain", not _is_prose(part))):
        pieces = list(_pieces(part, depth))
        attached += [piece for piece in pieces if piece.is_attached and piece not in attached]
        text = "\n\n".join(piece.text for piece in pieces if not piece.is_attached)
        if text and (not kept or (_is_prose(part) and _says_more(text, "\n".join(kept)))):
            kept = [*(earlier for earlier in kept if _says_more(earlier, text)), text]
    yield from map(_Piece, kept)
    yield from attached


def _is_prose(part: Message) -> bool:
    return part.get_content_type().startswith(_PROSE)


def _says_more(text: str, other: str) -> bool:
    """Return whether `text` has a figure that `other` lacks, or more than a few such words."""
    words = set(_WORD.findall(_LINK.sub("", text).casefold()))
    own = words.difference(_WORD.findall(other.casefold()))
    return any(map(str.isdigit, own)) or len(own) > _OWN_SHARE * len(words)


def _leaf(part: Message, depth: int) -> Iterator[_Piece]:
    kind = part.get_content_type()
    is_attached = depth > 0 and (part.get_content_disposition() == "attachment" or not kind.startswith("text/"))
    pieces = []
    if not kind.startswith("multipart/") and (is_attached or not kind.startswith("text/")):
        pieces.append(f"[attachment: {decode_header(part.get_filename() or kind)}]")
    is_noted = bool(pieces)
    if kind == "text/plain" or (not is_attached and kind.startswith(("text/", "multipart/"))):
        pieces.append(_text(part))
    if text := "\n\n".join(filter(str.strip, pieces)):
        yield _Piece(text, is_noted)


def _text(part: Message) -> str:
    is_html = part.get_content_type() == "text/html"
    raw = part.get_payload(decode=True)
    assert isinstance(raw, bytes)
    declared = _META_CHARSET.search(raw[:2000]) if is_html else None
    text = decode(raw, part.get_content_charset() or (declared[1].decode() if declared else None))
    if is_html or text[:100].lstrip().lower().startswith(("<html", "<!doctype html")):
        text = html_text(text)
    elif str(part.get_param("delsp")).lower() == "yes":
        text = re.sub(r" \r?\n", "", text)
    return printable(text)
