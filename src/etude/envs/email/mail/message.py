"""Parses one message's bytes into a `Mail`, with readable text and a date in UTC, or says why it cannot."""

import email
import email.policy
import email.utils
import hashlib
import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from email.message import Message

import dateutil.parser

from etude.envs.email.mail.body import MAX_DEPTH, body_text
from etude.envs.email.mail.charsets import decode_header
from etude.envs.email.mail.comments import with_whole_addresses, without_comments

MAX_BODY_CHARS = 1_000_000
MAX_HEADER_CHARS = 20_000

ADDRESS = re.compile(r"[^\s<>()\[\],;:\"@]{1,100}@[\w.-]{0,200}\w")
_BLANK_LINE = re.compile(rb"\r?\n\r?\n")
_FIELD = re.compile(rb"([!-9;-~]+)[ \t]*:")
_IRREGULAR = re.compile(rb"(?m)^(?![!-9;-~]+:|[ \t])")
_MAIL_FIELD = re.compile(rb"(?im)^(?:from|to|cc|subject|date|message-id|received|content-type)[ \t]*:")
_REPLY = re.compile(r"(?i)^(?:\s*(?:re|fwd?|aw|wg|sv|tr)\s*(?:\[\d+\])?\s*:)+\s*")
_STANDARD_TIME = re.compile(r"\d:\d\d(?!.* ?[AaPp]\.?[Mm]\b)")
_WINDOWS_ZERO = datetime(1601, 1, 1)  # what Outlook writes for no date


class UnreadableMail(Exception):
    """Says why a message cannot be imported."""


@dataclass(frozen=True)
class Mail:
    """One message. `date` is `YYYY-MM-DD HH:MM:SS` in UTC, or empty. `parent` is its thread's first Message-ID."""

    date: str
    sender: str
    to: str
    subject: str
    body: str
    cc: str = ""
    bcc: str = ""
    parent: str = ""
    message_id: str = ""

    @property
    def digest(self) -> bytes:
        """A hash that is equal for the copies of one mail which different folders and mailboxes hold."""
        people = (addresses(field) or field for field in (self.sender, self.to, self.bcc))
        return hashlib.sha256(repr((self.date, *people, self.subject, self.body.split())).encode()).digest()[:16]

    @property
    def topic(self) -> str:
        """The subject without its `Re:` and `Fwd:`."""
        return topic(self.subject)

    @property
    def sender_name(self) -> str:
        """The sender's name with the first name first, or the address if there is no name."""
        written = re.sub(r"<.*", "", ADDRESS.sub("", self.sender))
        name = " ".join(without_comments(written).split()).strip("\"' ") or written.strip("\"'() ")
        return " ".join(reversed(name.split(", ", 1))) or self.sender.strip("<>")


def topic(subject: str) -> str:
    """Return a subject without its `Re:` and `Fwd:`."""
    return _REPLY.sub("", subject)


def addresses(field: str) -> list[str]:
    """Return the addresses in a header, in lower case. One in a comment counts only if there is no other."""
    field = with_whole_addresses(field)
    found = ADDRESS.findall(without_comments(field)) or ADDRESS.findall(field)
    return [address.strip("'").lower() for address in found]


def bare_id(message_id: str) -> str:
    """Return a Message-ID without its brackets. If there are several, return the first."""
    bracketed = re.search(r"<([^<>]*)>", message_id)
    return "".join((bracketed[1] if bracketed else message_id).split())


def split_head(raw: bytes) -> tuple[bytes, bytes]:
    """Split a message into its headers and its body, at the first blank line."""
    raw = raw.lstrip()
    blank = _BLANK_LINE.search(raw)
    return (raw[: blank.start()], raw[blank.end() :]) if blank else (raw.rstrip(), b"")


class _Raw(email.policy.Compat32):
    """Leaves headers as they were written. It parses several times faster than the default policy."""

    def header_fetch_parse(self, name: str, value: str) -> str:
        return value[:MAX_HEADER_CHARS].strip()


_POLICY = _Raw()


def parse(raw: bytes, envelope: str = "") -> Mail:
    """Parse a message. `envelope` is an mbox's separator line, whose date serves if the message has none."""
    head, body = split_head(raw)
    if not _MAIL_FIELD.search(head):
        raise UnreadableMail("it has no mail headers" if raw.strip() else "it is empty")
    try:
        message = email.message_from_bytes(_mended(head, body), policy=_POLICY)
        return _mail(message, envelope)
    except RecursionError:
        raise UnreadableMail(f"its parts are nested deeper than {MAX_DEPTH} levels") from None
    except Exception as error:  # the standard parsers raise all kinds on malformed mail
        raise UnreadableMail(f"it cannot be parsed ({type(error).__name__}: {error})") from None


def _mended(head: bytes, body: bytes) -> bytes:
    """Join headers and body, without the malformed lines that the standard parser would take as the headers' end.

    Malformed lines after the last header are kept, as the start of the body.
    """
    if not _IRREGULAR.search(head):
        return head + b"\n\n" + body
    lines: list[bytes] = []
    odd: list[bytes] = []
    for line in head.splitlines():
        if field := _FIELD.match(line):
            lines.append(field[1] + b":" + line[field.end() :])
            odd.clear()
        elif lines and not odd and line.startswith((b" ", b"\t")):
            lines.append(line)
        elif re.search(rb"[^\W_]", line):
            odd.append(line)
    return b"\n".join([*lines, b"", *odd, body])


def _mail(message: Message, envelope: str) -> Mail:
    fields: dict[str, str] = {}
    for name, value in message.items():
        name = name.lower()
        if name in ("to", "cc", "bcc") and name in fields:
            fields[name] += f", {value}"
        fields.setdefault(name, value)
    label = next(filter(None, message.get_charsets()), None)

    def field(name: str) -> str:
        return decode_header(fields[name], label) if name in fields else ""

    def people(name: str) -> str:
        return with_whole_addresses(field(name))

    sender = people("from")
    body = body_text(message)
    if ADDRESS.fullmatch(sender) and (name := re.sub(r"[<@].*", "", field("x-from")).strip('" ')):
        sender = f"{name} <{sender}>"  # the Enron corpus keeps names apart
    if len(body) > MAX_BODY_CHARS:
        body = f"{body[:MAX_BODY_CHARS]}\n[{len(body) - MAX_BODY_CHARS} more characters were not imported]"
    stamps = (field("date"), fields.get("received", "").rpartition(";")[2], " ".join(envelope.split()[2:]))
    return Mail(
        date=next(filter(None, map(_utc, stamps)), ""),
        sender=sender,
        to=people("to"),
        cc=people("cc"),
        bcc=people("bcc") if fields.get("bcc") != fields.get("cc") else "",
        subject=field("subject"),
        body=body,
        parent=bare_id(field("references") or field("in-reply-to")),
        message_id=bare_id(field("message-id")),
    )


def _utc(stamp: str) -> str:
    with suppress(ValueError, OverflowError):
        when = _moment(" ".join(stamp.split()))
        # A stamp without a year is given the year 1.
        if when and 1000 <= when.year < 2100 and abs(when.replace(tzinfo=None) - _WINDOWS_ZERO) > timedelta(days=1):
            return f"{when.astimezone(UTC) if when.tzinfo else when:%Y-%m-%d %H:%M:%S}"
    return ""


def _moment(stamp: str) -> datetime | None:
    stamp = re.sub(r" *: *", ":", re.sub(r"\([^()]*\)", "", stamp[:100]))
    stamp = re.sub(r"([+-]\d{4}) (\d{4})$", r"\2 \1", stamp)  # Gmail's separator lines end in the year
    if _STANDARD_TIME.search(stamp) and (parts := email.utils.parsedate_tz(stamp)):
        return datetime(_full_year(parts[0], stamp), *parts[1:5], min(parts[5], 59)) - timedelta(seconds=parts[9] or 0)
    return dateutil.parser.parse(stamp, default=datetime.min, tzinfos=_zone) if stamp else None


def _full_year(year: int, stamp: str) -> int:
    """Apply RFC 5322's rule for short years: 50 to 999 count from 1900. The standard parser reads 65 as 2065."""
    if year >= 2050 and str(year) not in stamp:
        return year - 100
    return year + 1900 if year < 1000 else year


def _zone(name: str | None, offset: int | None) -> int | None:
    """The standard parser knows the American zones, and takes any other as UTC."""
    known = email.utils.parsedate_tz(f"1 Jan 2000 00:00 {name}") if offset is None and name else None
    return known[9] if known else offset
