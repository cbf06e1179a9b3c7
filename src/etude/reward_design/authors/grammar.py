"""The reward programs that a local writer may write. Every one is valid for its signals.

A small model that writes a reason and then code lets the two disagree, and gets signs wrong. So a term starts with a
signal's name. The grammar adds its meaning, the model calls that good or bad and says why, and the sign follows.
One set of rules gives both the grammar and the random programs that show what the model adds.
"""

import json
import random
import re
from collections.abc import Mapping

from etude.rewards.programs.signals import Signal

FEWEST_TERMS, MOST_TERMS = 2, 6
WEIGHTS = ("0.01", "0.05", "0.1", "0.2", "0.5", "1", "2", "5", "10")
_WHY = r"/[a-zA-Z][a-zA-Z0-9 ,'_-]{5,90}/"


def forms(name: str, signal: Signal) -> dict[str, str]:
    """The plain expressions over a signal, each with what it means."""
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
    """A rule is a list of choices. In a choice, `<NAME>` stands for another rule."""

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
            described = ((f"{name}: {meaning.replace('<', '< ')}", expression) for expression, meaning in each.items())
            rules[f"OF_{number}"] = [choice for pair in described for choice in _judged(*pair)]
        self._rules = {name: list(map(_pieces, choices)) for name, choices in rules.items()}

    def lark(self) -> str:
        """For llguidance. It is all one terminal, so a token may span any two pieces."""
        lines = ["start: PROGRAM", f"PROGRAM: TERM{{{FEWEST_TERMS},{MOST_TERMS}}}", f"WHY: {_WHY}"]
        for name, choices in self._rules.items():
            spelled = (
                " ".join(text if is_rule else json.dumps(text, ensure_ascii=False) for text, is_rule in pieces)
                for pieces in choices
            )
            lines.append(f"{name}: {' | '.join(spelled)}")
        return "\n".join(lines)

    def sample(self, stream: random.Random) -> str:
        return "".join(self._expand("TERM", stream) for _ in range(stream.randint(FEWEST_TERMS, MOST_TERMS)))

    def _expand(self, rule: str, stream: random.Random) -> str:
        if rule == "WHY":
            return "chance had it so"
        pieces = stream.choice(self._rules[rule])
        return "".join(self._expand(text, stream) if is_rule else text for text, is_rule in pieces)


def _judged(what: str, expression: str) -> list[str]:
    return [
        f"# {what}. That is {word}, because <WHY>.\nreward {sign}= <WEIGHT> * {expression}\n"
        for word, sign in (("good", "+"), ("bad", "-"))
    ]


def _pieces(choice: str) -> list[tuple[str, bool]]:
    return [(text, number % 2 == 1) for number, text in enumerate(re.split(r"<([A-Z][A-Z_0-9]*)>", choice)) if text]
