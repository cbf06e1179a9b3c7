"""Asks for reward programs, and reads the replies. The worked examples are of worlds that Etude doesn't have."""

import itertools
import random
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from etude.core.errors import EtudeError
from etude.core.settings.program import MAX_COMPONENTS, Program
from etude.reward_design.authors.adviser import Adviser, AdviserReply, conversation
from etude.reward_design.authors.grammar import Grammar
from etude.reward_design.brief import Brief
from etude.rewards.programs.expression import parse
from etude.rewards.programs.signals import Signal

RANDOM = "random"
"""The writer that is no model, and draws from the grammar."""
_MAX_TOKENS = 2048
_ORDERS = 4
"""In how many orders the signals are listed when the first reward is written."""
_ORDERS_AGAIN = 2
"""The same when a reward is rewritten."""
_MAX_REPLY_CHARS = 100_000
_INSTRUCTIONS = (
    "You write reward functions for reinforcement learning. Reward what brings the goal nearer, and penalize what "
    "harms it. Write each term as a comment and then one line, as in the examples. Use only the listed names, "
    "numbers, + - * /, comparisons, a if c else b, exp, tanh, min, max, norm, sum over agents, and prev(x), "
    "increase(x) and decrease(x) for the change in a measure."
)
_EXAMPLES = (
    Brief(
        "A drone flies parcels over a town.",
        "Deliver the parcels safely.",
        {
            "took_off": Signal("the drone takes off", event=True),
            "crashed": Signal("the drone hits a building", event=True),
            "delivered": Signal("a parcel reaches its house", event=True),
            "height": Signal("the height of the drone"),
            "house_distance": Signal("the distance from the drone to the house"),
        },
    ),
    "# delivered: a parcel reaches its house. That is good, because it is the goal.\n"
    "reward += 2 * delivered\n"
    "# house_distance: the distance from the drone to the house goes down. That is good, because it is progress.\n"
    "reward += 0.2 * decrease(house_distance)\n"
    "# crashed: the drone hits a building. That is bad, because it is not safe.\n"
    "reward -= 1 * crashed\n",
    Brief(
        "Pumps water the beds of a greenhouse.",
        "Get all the plants to bloom, and do not flood them.",
        {
            "flooded": Signal("a bed overflows", event=True),
            "pumped": Signal("a pump runs", event=True),
            "dryness": Signal("the total dryness of the soil"),
            "blooming": Signal("the number of plants in bloom"),
            "temperature": Signal("the temperature of the air"),
        },
    ),
    "# blooming: the number of plants in bloom goes up. That is good, because all must bloom.\n"
    "reward += 1 * increase(blooming)\n"
    "# flooded: a bed overflows. That is bad, because it drowns the plants.\n"
    "reward -= 0.5 * flooded\n"
    "# dryness: the total dryness of the soil goes down. That is good, because plants need water.\n"
    "reward += 0.5 * decrease(dryness)\n",
)
_AGAIN = "Write a better reward. Keep the terms that help, remove those that mislead, and add what is missing."
_LINE = re.compile(r"reward\s*(?P<sign>[+-]?)=(?P<expression>[^#]*)(?:#(?P<reason>.*))?")
_WEIGHTED = re.compile(r"(?P<weight>-?\d+(?:\.\d+)?)\s*\*\s*(?P<term>[\w(].*)")


class Writer:
    """Has a model write reward programs for a brief."""

    def __init__(self, adviser: Adviser, brief: Brief, temperature: float) -> None:
        self._adviser = adviser
        self._brief = brief
        self._temperature = temperature
        self._grammar = Grammar(brief.signals)

    def write(self, last: Program | None, feedback: str, count: int, seed: int) -> list[AdviserReply]:
        """Return `count` replies to a prompt that shows the `last` program, if any, and the `feedback` on it."""
        stream = random.Random(seed)
        if self._adviser.name == RANDOM:
            return [AdviserReply(self._grammar.sample(stream)) for _ in range(count)]
        # A small model takes signals in the order of their list, so replies see them in several orders.
        signals = list(self._brief.signals.items())
        prompts = []
        again = [as_lines(last), f"{feedback}\nGoal: {self._brief.goal}\n{_AGAIN}"] if last else []
        faults = f"{feedback}\n" if feedback and not last else ""
        for _ in range(_ORDERS_AGAIN if last else _ORDERS):
            brief = replace(self._brief, signals=dict(stream.sample(signals, len(signals))))
            prompts.append(conversation(_INSTRUCTIONS, *map(str, _EXAMPLES), f"{faults}{brief}", *again))
        chats = [prompts[number * len(prompts) // count] for number in range(count)]
        return self._adviser.ask(chats, self._grammar.lark(), self._temperature, _MAX_TOKENS, seed)


def as_lines(program: Program) -> str:
    """Write a program in the form that the writer replies in, which `read_reply` reads back."""
    lines = []
    for component in program.components:
        term = component.expression if _is_one_term(component.expression) else f"({component.expression})"
        if component.reason:
            lines.append(f"# {' '.join(component.reason.split())}\n")
        sign = "-" if component.weight < 0 else "+"
        lines.append(f"reward {sign}= {abs(component.weight):g} * {term}\n")
    return "".join(lines)


def read_reply(text: str, signals: Mapping[str, Signal]) -> Program:
    """Read the lines `reward += WEIGHT * EXPRESSION` of a reply, or raise `EtudeError` with the reason.

    Prose and code fences are passed over. A comment on or above a line is its reason. Lines with the same expression
    are added up. An expression that differs by agent gets the scope `agent`.
    """
    components: dict[str, dict[str, Any]] = {}
    comment = ""
    for line in map(str.strip, text[:_MAX_REPLY_CHARS].splitlines()):
        if line.startswith("#"):
            comment = line.lstrip("# ")
            continue
        found = _LINE.fullmatch(line)
        if not found or found["expression"].strip() in ("0", "0.0"):
            continue
        written = found["expression"].strip()
        parse(written, signals)  # a line is refused as it was written, before its weight is split off
        weight, expression = _split_weight(written)
        if found["sign"] == "-":
            weight = -weight
        name = _component_name(expression, components)
        earlier = components.get(name, {})
        reason = earlier.get("reason") or found["reason"] or comment
        components[name] = {
            "name": name,
            "expression": expression,
            "weight": weight + earlier.get("weight", 0),
            "scope": "agent" if parse(expression, signals).per_agent else "team",
            "reason": reason.strip()[:500],
        }
        comment = ""
        if len(components) > MAX_COMPONENTS:
            raise EtudeError(f"The reply has more than {MAX_COMPONENTS} different terms.")
    if not components:
        raise EtudeError(f"The reply has no line of the form `reward += WEIGHT * EXPRESSION`: {text[:80]!r}")
    return Program.of(*components.values())


def _split_weight(expression: str) -> tuple[float, str]:
    """Split `2 * x` into 2 and `x`. In `2 * x + y` the number doesn't multiply everything, so the weight is 1."""
    parts = _WEIGHTED.fullmatch(expression)
    if parts and _is_one_term(parts["term"]):
        return float(parts["weight"]), parts["term"]
    return 1.0, expression


def _component_name(expression: str, components: Mapping[str, Mapping[str, Any]]) -> str:
    """The expression's first three words, with a number added if another expression has that name."""
    words = re.findall(r"[A-Za-z][A-Za-z0-9_]*", expression)
    stem = "_".join(words[:3])[:56] or "step"
    name = stem
    numbers = itertools.count(2)
    while name in components and components[name]["expression"] != expression:
        name = f"{stem}_{next(numbers)}"
    return name


def _is_one_term(expression: str) -> bool:
    """Whether a weight in front would multiply all of it: it is a name, a number, a call, or in brackets."""
    brackets = re.compile(r"\([^()]*\)")
    while brackets.search(expression):
        expression = brackets.sub("#", expression)  # no expression holds a #
    return bool(re.fullmatch(r"[\w.]+|(?!not#|\d)\w*#", expression))
