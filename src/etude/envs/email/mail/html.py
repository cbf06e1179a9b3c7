"""What a reader sees of an HTML mail, as plain text."""

import re
from collections import defaultdict
from html.parser import HTMLParser

from etude.envs.email.mail.invisible import visible

_HIDDEN = {"script", "style", "title", "template"}
_NOT_DISPLAYED = re.compile(r"(?i)(?<![\w-])display\s*:\s*none")
_LINES = set("address blockquote br dd div dt h1 h2 h3 h4 h5 h6 hr li ol p pre section table tr ul".split())


class _VisibleText(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.pieces: list[str] = []
        self.undisplayed: list[str] = []
        self._inside: set[str] = set()
        self._hidden_from: defaultdict[str, list[int | None]] = defaultdict(list)
        """For each open element of a tag, the piece at which it starts if it is not displayed."""

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        attributes = dict(attrs)
        is_hidden = "hidden" in attributes or _NOT_DISPLAYED.search(attributes.get("style") or "")
        self._hidden_from[tag].append(len(self.pieces) if is_hidden else None)
        if tag == "body":
            self._inside.clear()
        self._inside.add(tag)
        if tag in _LINES:
            self.pieces.append("\n")
        elif tag in ("td", "th"):
            self.pieces.append(" ")

    def handle_endtag(self, tag: str) -> None:
        self._inside.discard(tag)
        # Text is taken out only at its element's end, so that a missing end tag cannot hide the rest of the mail.
        start = self._hidden_from[tag].pop() if self._hidden_from[tag] else None
        if start is not None:
            self.undisplayed += self.pieces[start:]
            del self.pieces[start:]
        if tag in _LINES:
            self.pieces.append("\n")

    def handle_data(self, data: str) -> None:
        if not self._inside & _HIDDEN:
            self.pieces.append(data if "pre" in self._inside else re.sub(r"\s+", " ", data))


def html_text(html: str) -> str:
    """Return the visible text of an HTML document, with a line for each block. If all is hidden, return that."""
    reader = _VisibleText()
    reader.feed(re.sub(r"<!\[[^<>]{0,200}>", "", html))  # Outlook's conditionals, which the parser may refuse
    reader.close()
    return _lines(reader.pieces) or _lines(reader.undisplayed)


def _lines(pieces: list[str]) -> str:
    lines = (" ".join(line.split()) for line in visible("".join(pieces)).split("\n"))
    return "\n".join(filter(None, lines))
