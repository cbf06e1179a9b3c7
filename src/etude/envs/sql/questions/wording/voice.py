"""The choices of one question's wording.

A phrase is written as a template. `(a|b)` is a choice, `3*a` weighs one, and `~a` is held out: only test questions use
it. `{a}` is the indefinite article. Slots are filled after the choices are made, so stored texts are never parsed.
"""

import functools
import random
import re
from collections.abc import Sequence
from typing import TypeVar

from etude.envs.sql.questions.schema.entities import Attribute, Entity, SchemaProfile
from etude.envs.sql.questions.schema.names import plural

T = TypeVar("T")

_INNERMOST_CHOICE = re.compile(r"\(([^()]*)\)")
_HELD_OUT_MARK = "\x01"
_ARTICLE_MARK = "\x02"
_HELD_OUT_WEIGHT = 6
_FIRST_NAME_WEIGHT = 2.5
_VOWEL_SOUND = re.compile(r"(?i)['\"]?(?!uni|use|usa?\b|uk\b|eu|one\b)([aeiou]|hour)")
_VERB_FORMS = {
    False: {"s": "s", "is": "is", "was": "was", "has": "has", "does": "does", "its": "its"},
    True: {"s": "", "is": "are", "was": "were", "has": "have", "does": "do", "its": "their"},
}


class Voice:
    """Draws the words of one question. It keeps to one name for each thing."""

    def __init__(self, profile: SchemaProfile, stream: random.Random, *, is_held_out: bool) -> None:
        self.profile = profile
        self._stream = stream
        self._is_held_out = is_held_out
        self._names: dict[Entity | Attribute, str] = {}
        self.quote_mark = stream.choices(["", '"', "'"], [6.4, 2.3, 1.3])[0]

    def say(self, template: str, is_plural: bool = False, /, **slots: str) -> str:
        """Make a template's choices, and fill it. `{is}`, `{was}`, `{has}`, `{does}`, `{its}` and `{s}` agree."""
        text = f"({template})"
        while "(" in text:
            text = _INNERMOST_CHOICE.sub(self._choice, text)
        return text.format_map(_VERB_FORMS[is_plural] | {"a": _ARTICLE_MARK} | slots)

    def chance(self, chance: float) -> bool:
        return self._stream.random() < chance

    def pick(self, weighted: Sequence[tuple[float, T]]) -> T:
        """Return one of the items, each of which follows its weight."""
        return self._stream.choices([item for _, item in weighted], [weight for weight, _ in weighted])[0]

    def one_of(self, items: Sequence[T]) -> T:
        return self._stream.choice(items)

    def noun(self, entity: Entity, is_plural: bool = False) -> str:
        noun = self._name(entity, entity.nouns)
        return plural(noun) if is_plural else noun

    def name(self, attribute: Attribute, is_plural: bool = False) -> str:
        name = self._name(attribute, attribute.names)
        return plural(name) if is_plural and attribute.kind != "flag" else name

    def finish(self, text: str) -> str | None:
        """Return the question as it is typed, or None if it should have had a held-out phrase and has none."""
        if self._is_held_out and _HELD_OUT_MARK not in text:
            return None
        words = text.replace(_HELD_OUT_MARK, "").split()
        for number, word in enumerate(words):
            if word == _ARTICLE_MARK:
                words[number] = "an" if _VOWEL_SOUND.match(words[number + 1]) else "a"
        question = re.sub(r" (?=[?,.]( |$))", "", " ".join(words))  # an empty choice leaves its space
        if self.chance(0.07) and question[-2].isalnum():
            question = question.rstrip("?.")
        if self.chance(0.05):
            return question.lower()
        return question[0].upper() + question[1:]

    def _name(self, thing: Entity | Attribute, names: list[str]) -> str:
        if thing not in self._names:
            weights = [_FIRST_NAME_WEIGHT * len(names) ** 0.5, *[1] * (len(names) - 1)]
            self._names[thing] = self._stream.choices(names, weights)[0]
        return self._names[thing]

    def _choice(self, found: re.Match[str]) -> str:
        ways, weights = _alternatives(found[1], self._is_held_out)
        return self._stream.choices(ways, weights)[0]


@functools.lru_cache(2**15)
def _alternatives(text: str, is_held_out: bool) -> tuple[list[str], list[float]]:
    ways = []
    weights = []
    for way in text.split("|"):
        weighed = re.match(r"([0-9.]+)\*", way)
        if way.startswith("~"):
            ways.append(_HELD_OUT_MARK + way[1:])
            weights.append(_HELD_OUT_WEIGHT if is_held_out else 0.0)
        else:
            ways.append(way[weighed.end() :] if weighed else way)
            weights.append(float(weighed[1]) if weighed else 1.0)
    return ways, weights


def listed(parts: Sequence[str], conjunction: str = "and") -> str:
    """Return "a, b and c"."""
    return f"{', '.join(parts[:-1])} {conjunction} {parts[-1]}" if len(parts) > 1 else parts[0]
