"""Comments in a header of addresses. RFC 5322 allows them even inside an address: `pat(work)@example.com`."""

import re

_CHARACTER = r"[^()\\]|\\."
_COMMENT = rf"\((?:{_CHARACTER}|\((?:{_CHARACTER}|\((?:{_CHARACTER}){{0,200}}+\)){{0,200}}+\)){{0,200}}+\)"
"""Up to three levels of brackets."""

_QUOTED_OR_COMMENT = re.compile(rf'("[^"]{{0,200}}")|{_COMMENT}')
_BRACKETED = re.compile(rf"<((?:{_COMMENT}|[^<>]){{1,400}}+)>")
_INSIDE_BARE = re.compile(rf"(?: ?{_COMMENT} ?){{1,4}}(?=@|\.\w[\w.-]{{0,100}}@)|(?<=@)(?: ?{_COMMENT} ?){{1,4}}")
_SPREAD_DOMAIN = re.compile(rf"(@[\w.-]{{1,200}})(?: |{_COMMENT}){{1,4}}\. ?(?=\w)")


def with_whole_addresses(field: str) -> str:
    """Return a header without the comments and spaces inside its addresses. Others stay, as they may hold a name."""

    def closed_up(bracketed: re.Match[str]) -> str:
        address = without_comments(bracketed[1])
        address = re.sub(r" *([@.]) *", r"\1", address).strip()
        return f"<{address}>" if "@" in address else bracketed[0]

    if not re.search(r"\(|[@.] | [@.]", field):
        return field
    return _SPREAD_DOMAIN.sub(r"\1.", _INSIDE_BARE.sub("", _BRACKETED.sub(closed_up, field)))


def without_comments(field: str) -> str:
    """Return a header with a space for each comment.

    Brackets in quotes are text. So are those around an address in angle brackets, as in `Al :( <a@b.c>, Bo :)`.
    """

    def replacement(found: re.Match[str]) -> str:
        return found[0] if found[1] or re.search(r"<[^<>@]*@", found[0]) else " "

    return _QUOTED_OR_COMMENT.sub(replacement, field) if "(" in field else field
