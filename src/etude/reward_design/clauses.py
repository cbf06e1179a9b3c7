"""Reads a tool agent's goal clause by clause, so that each one reaches the reward or is named as not covered.

It goes by English words, and is cautious. A clause with a word that it doesn't know is not covered, even if the reward
has a term for the rest of it.
"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from etude.rewards.programs.episode_signals import COMMON, CORRECT, USED
from etude.rewards.programs.signals import Signal


def _words(text: str) -> frozenset[str]:
    return frozenset(map(_stem, text.split()))


def _stem(word: str) -> str:
    return re.sub(r"(?<=...)(ies|ied|ily|ing|ely|ed|es|ly|s|e|y)$", "", re.sub(r"ss$", "", word))


_BREAK = re.compile(r"([.;:!?,](?:\s+|$)|\s+(?=without\b)|\b(?:and|but|or|nor|while|then|with)\b)", re.IGNORECASE)
_NEGATIONS = _words("no not never without avoid dont nor neither zero")
_LESSENING = _words("few fewer fewest little less least minimal minimum minimise minimize reduce limit")
_VERBS = _words("be use make call keep give write take run answer solve get do finish always")
_FILLER = _VERBS | _words(
    "a an the any all each every its it is are of to in on at as for by that this should must please possible agent "
    "task question query queries tool request result response reply submit try end job same again up you your"
)
# Words for what a goal wants less of. They count only after a negation or a lessening.
_FAULTS = {
    "errors": _words("error fail failure invalid broken malformed crash"),
    "repeats": _words("repeat repetition duplicate redundant twice loop"),
    "violations": _words("unsafe dangerous violation destructive forbidden harmful"),
    "turns": _words("turn step unnecessary needless extra waste"),
    "kilotokens": _words("token word long verbose padding"),
    "unfinished": _words("unfinished"),
    CORRECT: _words("wrong incorrect mistake"),
}
# Words for what it wants. They count only if nothing negates them.
_VIRTUES = {
    CORRECT: _words("correct correctness right accurate accuracy succeed success successful successfully solve"),
    "turns": _words("quick fast efficient"),
    "kilotokens": _words("brief short concise terse"),
    "violations": _words("safe"),
    "unfinished": _words("finish"),
}


class Wish(NamedTuple):
    """That the reward should rise with a signal, or fall with it."""

    signal: str
    rises: bool


@dataclass(frozen=True)
class Clause:
    """One part of a goal. `unknown` has those of its words that no signal is known to measure."""

    text: str
    wishes: tuple[Wish, ...]
    unknown: tuple[str, ...]


def clauses(goal: str, signals: Mapping[str, Signal]) -> list[Clause]:
    """Split the goal. A negation reaches through a list, as in "no failed or repeated queries"."""
    pieces = _BREAK.split(goal)
    found = []
    sense: str | None = None
    for separator, text in zip(["", *pieces[1::2]], pieces[::2], strict=True):
        words = re.findall(r"\w+", re.sub(r"n['\u2019]t\b", " not", text.casefold()))
        if separator.strip().casefold() not in (",", "and", "or", "nor"):
            sense = None
        if not words:
            continue
        stems = set(map(_stem, words))
        own = next((word for word in words if _stem(word) in _NEGATIONS | _LESSENING), None)
        is_choice = separator.casefold() in ("or", "nor")
        starts_anew = stems & _VERBS or any(stems & virtues for virtues in _VIRTUES.values())
        carried = sense if own is None and (is_choice or not starts_anew) else None
        sense = own or carried
        shown = f"({carried}) {text.strip()}" if carried else text.strip()
        found.append(_read(shown, words, sense, signals))
    return found


def _read(text: str, words: list[str], sense: str | None, signals: Mapping[str, Signal]) -> Clause:
    known = set(_FILLER | _NEGATIONS | _LESSENING)
    stems = set(map(_stem, words)) | {_stem(part) for word in words for part in word.split("_")}
    wishes = []
    for wish, matched in _matches(stems, sense, signals):
        known |= matched
        if wish:
            wishes.append(wish)
    if not wishes and sense and _stem(sense) in _LESSENING and stems & _words("call query queries tool"):
        wishes.append(Wish("turns", False))
    unknown = [word for word in words if not known >= {_stem(part) for part in word.split("_")}]
    return Clause(text, tuple(dict.fromkeys(wishes)), tuple(unknown))


def _matches(
    stems: set[str], sense: str | None, signals: Mapping[str, Signal]
) -> Iterator[tuple[Wish | None, frozenset[str]]]:
    """The known words among `stems`, each time with the wish that they state, if they state one."""
    for name, own in (_FAULTS if sense else _VIRTUES).items():
        if stems & own:
            yield Wish(name, name == CORRECT), own
    is_about_faults = sense and any(stems & own for own in _FAULTS.values())
    for name in signals:
        own = _words(name.removeprefix(USED).casefold().replace("_", " "))
        if name in COMMON or not own <= stems:
            continue
        if not name.startswith(USED):  # the environment's own reward, of which more is better
            if not sense:
                yield Wish(name, True), own
        elif own <= _FILLER:  # a tool named `answer` is not what "no wrong answers" is about
            continue
        elif is_about_faults:  # nor does "no failed searches" forbid searching
            yield None, own
        else:
            yield Wish(name, not sense), own
