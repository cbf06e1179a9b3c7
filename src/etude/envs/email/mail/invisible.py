"""Removes the characters that a reader of a mail doesn't see, which would split its words and fill its first page."""

import re

# Soft hyphens, zero-width spaces and joiners, marks of direction, blank fillers, and Unicode's tag characters.
_UNSEEN = (
    r"[\u00ad\u034f\u061c\u115f\u1160\u180e\u200b-\u200f\u202a-\u202e\u2060-\u2064\u2066-\u206f\u3164\ufeff\uffa0"
    r"\U000e0000-\U000e007f]"
)
# After a letter of the Arabic and South Asian scripts, a joiner is spelling. After an emoji, it builds another.
_JOINS = r"[\u0600-\u0dff\u1000-\u109f\u1780-\u18af\u2600-\u27bf\ufe0f\U0001f000-\U0001faff]"
_ONE = re.compile(rf"(?!(?<={_JOINS})[\u200c\u200d]){_UNSEEN}")
# Newsletters pad their preview with these and spaces in turn, and their plain part may keep the HTML entities.
_FILLER = rf"(?:{_UNSEEN}|\u2800|&(?:zwnj|shy|#847|#8204|#8199|#65279);)"
_PADDING = re.compile(rf"(?:{_FILLER}(?:\s|&nbsp;)*+){{4,}}")


def visible(text: str) -> str:
    """Return text without invisible characters. A run of padding leaves one space or line end, if it held any."""
    if text.isascii() and "&" not in text:
        return text
    return _ONE.sub("", _PADDING.sub(_gap, text))


def _gap(padding: re.Match[str]) -> str:
    if "\n" in padding[0]:
        return "\n"
    return " " if re.search(r"\s|&nbsp;|\u2800", padding[0]) else ""
