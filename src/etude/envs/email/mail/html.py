"""What a reader sees of an HTML mail, as plain text."""

import re
from html.parser import HTMLParser

_HIDDEN = {"script", "style", "title", "template"}
_LINES = set("address blockquote br dd div dt h1 h2 h3 h4 h5 h6 hr li ol p pre section table tr ul".split())


class _VisibleText(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.pieces: list[str] = []
        self._inside: set[str] = set()

    def handle_starttag(self, tag: str, attrs: object) -> None:
        if tag == "body":
            self._inside.clear()
        self._inside.add(tag)
        if tag in _LINES:
            self.pieces.append("\n")
        elif tag in ("td", "th"):
            self.pieces.append(" ")

    def handle_endtag(self, tag: str) -> None:
        self._inside.discard(tag)
        if tag in _LINES:
            self.pieces.append("\n")

    def handle_data(self, data: str) -> None:
        if not self._inside & _HIDDEN:
            self.pieces.append(data if "pre" in self._inside else re.sub(r"\s+", " ", data))


def html_text(html: str) -> str:
    """Return the visible text of an HTML document, with a line for each block."""
    reader = _VisibleText()
    reader.feed(re.sub(r"<!\[[^<>]{0,200}>", "", html))  # Outlook's conditionals, which the parser may refuse
    reader.close()
    lines = (" ".join(line.split()) for line in "".join(reader.pieces).split("\n"))
    return "\n".join(filter(None, lines))
