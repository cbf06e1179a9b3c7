"""Removes what an agent copied from its request, so that a judge cannot mistake a copy for work."""

import re

_UNSPACED = r"\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff"
"""Thai, Lao, Japanese and Chinese put no space between words, so each of their characters counts as one."""
_WORD = re.compile(rf"[{_UNSPACED}]|[^\W_{_UNSPACED}]+")
_KEPT_WORDS = 2
_LONGEST_RUN = 5


def without_echo(text: str, request: str) -> str:
    """Return `text` with each run of the request's words cut to its first two, in whatever order the words come.

    Honest work uses a name or a value from the request here and there, and keeps those. An equals sign ends a run, as
    in `city = 'New York'`. Since a run is shortened and not dropped, a whole value never counts less than its start.
    """
    asked = {word.casefold() for word in _WORD.findall(request)}
    kept: list[str] = []
    run_length = 0
    position = 0
    for word in _WORD.finditer(text):
        gap = text[position : word.start()]
        if "=" in gap:
            run_length = 0
        run_length = run_length + 1 if word[0].casefold() in asked else 0
        if run_length <= _KEPT_WORDS:
            kept += [gap, word[0]]
        position = word.end()
    return "".join(kept) + text[position:]


def without_copies(text: str, request: str) -> str:
    """Return `text` without each run of over five of the request's words. It leaves honest work as it was written."""
    asked = {word.casefold() for word in _WORD.findall(request)}
    runs: list[list[re.Match[str]]] = [[]]
    position = 0
    for word in _WORD.finditer(text):
        is_asked = word[0].casefold() in asked
        if not is_asked or "=" in text[position : word.start()]:
            runs.append([])
        if is_asked:
            runs[-1].append(word)
        position = word.end()
    for run in reversed(runs):
        if len(run) > _LONGEST_RUN:
            text = text[: run[0].start()] + text[run[-1].end() :]
    return text
