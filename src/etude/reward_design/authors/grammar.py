"""The reward programs that a local writer may write. Every one is valid for its signals.

A small model that writes a reason and then code lets the two disagree, and gets signs wrong. So a term starts with a
signal's name. The grammar adds its meaning, the model calls that good or bad and says why, and the sign follows.
One set of rules gives both the grammar and the random programs that show what the model adds.
"""

import json
import random
import re
from collections.abc import Mapping
from typing import NamedTuple

from etude.rewards.programs.signals import Signal

FEWEST_TERMS = 2
MOST_TERMS = 6
WEIGHTS = ("0.01", "0.05", "0.1", "0.2", "0.5", "1", "2", "5", "10")
_WHY = r"/[a-zA-Z][a-zA-Z0-9 ,'_-]{5,90}/"


class _Piece(NamedTuple):
    """Literal text, or the name of a rule."""

    text: str
    is_rule: bool

    def lark(self) -> str:
        return self.text if self.is_rule else json.dumps(self.text, ensure_ascii=False)


def forms(name: str, signal: Signal) -> dict[str, str]:
    """Return the plain expressions over a signal, each with what it means."""
    meaning = " ".join(signal.meaning.split()).rstrip(".")
    if signal.size > 1:
        return {f"norm({name})": f"{meaning} is large"}
    if signal.event:
        return {name: meaning}
    return {
        f"increase({name})": f"{meaning} goes up",
        f"decrease({name})": f"{meaning} goes down",
        name: f"{meaning} stays high",
    }


class Grammar:
    """The programs over these signals. A rule is a list of choices, in which `<NAME>` stands for another rule."""

    def __init__(self, signals: Mapping[str, Signal]) -> None:
        plain = {name: forms(name, signal) for name, signal in signals.items()}
        rules = {
            "TERM": [*(f"<OF_{number}>" for number in range(len(signals))), "<TIME>", "<MIXED>"],
            "TIME": _judged("time: a step passes", "1"),
            "MIXED": _judged("mixed: <WHY>", "<COMPOUND>"),
            "COMPOUND": [
                "exp(-<PLAIN>)",
                "tanh(<PLAIN>)",
                "min(<PLAIN>, <NUMBER>)",
                "max(<PLAIN>, <NUMBER>)",
                "(<PLAIN> <TEST> <NUMBER>)",
                "(<PLAIN> <OPERATOR> <PLAIN>)",
                "(<PLAIN> if <PLAIN> else 0)",
                *(f"sum({name})" for name, signal in signals.items() if signal.per_agent and signal.size == 1),
            ],
            "PLAIN": [expression for each in plain.values() for expression in each],
            "WEIGHT": list(WEIGHTS),
            "NUMBER": ["0", "0.5", "1", "2", "3"],
            "TEST": ["<", ">", "=="],
            "OPERATOR": ["+", "-", "*"],
        }
        for number, (name, each) in enumerate(plain.items()):
            choices = []
            for expression, meaning in each.items():
                literal = meaning.replace("<", "< ")  # so that no part of it is read as a rule's name
                choices += _judged(f"{name}: {literal}", expression)
            rules[f"OF_{number}"] = choices
        self._rules = {name: list(map(_pieces, choices)) for name, choices in rules.items()}

    def lark(self) -> str:
        """Return the grammar in llguidance's Lark syntax. It is one terminal, so a token may span any two pieces."""
        lines = ["start: PROGRAM", f"PROGRAM: TERM{{{FEWEST_TERMS},{MOST_TERMS}}}", f"WHY: {_WHY}"]
        for name, choices in self._rules.items():
            spelled = [" ".join(map(_Piece.lark, pieces)) for pieces in choices]
            lines.append(f"{name}: {' | '.join(spelled)}")
        return "\n".join(lines)

    def sample(self, stream: random.Random) -> str:
        """Return a random program, in the form of a writer's reply."""
        return "".join(self._expand("TERM", stream) for _ in range(stream.randint(FEWEST_TERMS, MOST_TERMS)))

    def _expand(self, rule: str, stream: random.Random) -> str:
        if rule == "WHY":
            return "chance had it so"
        pieces = stream.choice(self._rules[rule])
        return "".join(self._expand(text, stream) if is_rule else text for text, is_rule in pieces)


def _judged(what: str, expression: str) -> list[str]:
    """Two choices for a term: one that calls `what` good and adds the expression, and one that calls it bad."""
    return [
        f"# {what}. That is {word}, because <WHY>.\nreward {sign}= <WEIGHT> * {expression}\n"
        for word, sign in (("good", "+"), ("bad", "-"))
    ]


def _pieces(choice: str) -> list[_Piece]:
    parts = re.split(r"<([A-Z][A-Z_0-9]*)>", choice)  # the captured names of rules are at the odd places
    return [_Piece(text, is_rule=number % 2 == 1) for number, text in enumerate(parts) if text]
