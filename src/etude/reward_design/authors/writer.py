"""Asks for reward programs, and reads the replies. The worked examples are of worlds that Etude doesn't have."""

import itertools
import random
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from etude.core.errors import EtudeError
from etude.reward_design.authors.adviser import Adviser, Answer, conversation
from etude.reward_design.authors.grammar import Grammar
from etude.reward_design.brief import Brief
from etude.rewards.programs.expression import parse
from etude.rewards.programs.program import MAX_COMPONENTS, Program
from etude.rewards.programs.signals import Signal

RANDOM = "random"
"""The writer that is no model, and draws from the grammar."""
_MAX_TOKENS = 2048
_ORDERS, _ORDERS_AGAIN = 4, 2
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
    def __init__(self, adviser: Adviser, brief: Brief, temperature: float) -> None:
        self._adviser, self._brief, self._temperature = adviser, brief, temperature
        self._grammar = Grammar(brief.signals)

    def write(self, last: Program | None, feedback: str, count: int, seed: int) -> list[Answer]:
        """One call: `count` replies to a prompt that shows the `last` program and what became of it."""
        stream = random.Random(seed)
        if self._adviser.name == RANDOM:
            return [Answer(self._grammar.sample(stream)) for _ in range(count)]
        # A small model takes signals in the order of their list, so replies see them in several orders.
        signals, goal, prompts = list(self._brief.signals.items()), self._brief.goal, []
        again = [as_lines(last), f"{feedback}\nGoal: {goal}\n{_AGAIN}"] if last else []
        faults = f"{feedback}\n" if feedback and not last else ""
        for _ in range(_ORDERS_AGAIN if last else _ORDERS):
            brief = replace(self._brief, signals=dict(stream.sample(signals, len(signals))))
            prompts.append(conversation(_INSTRUCTIONS, *map(str, _EXAMPLES), f"{faults}{brief}", *again))
        chats = [prompts[number * len(prompts) // count] for number in range(count)]
        return self._adviser.ask(chats, self._grammar.lark(), self._temperature, _MAX_TOKENS, seed)


def as_lines(program: Program) -> str:
    lines = []
    for component in program.components:
        term = component.expression if _is_one_term(component.expression) else f"({component.expression})"
        lines += [f"# {' '.join(component.reason.split())}\n"] * bool(component.reason)
        lines.append(f"reward {'-' if component.weight < 0 else '+'}= {abs(component.weight):g} * {term}\n")
    return "".join(lines)


def read_reply(text: str, signals: Mapping[str, Signal]) -> Program:
    """Prose and code fences are passed over. An expression that differs by agent gets the scope `agent`."""
    components: dict[str, dict[str, Any]] = {}
    reason = ""
    for line in map(str.strip, text[:_MAX_REPLY_CHARS].splitlines()):
        if line.startswith("#"):
            reason = line.lstrip("# ")
        elif (found := _LINE.fullmatch(line)) and (expression := found["expression"].strip()) not in ("0", "0.0"):
            parse(expression, signals)
            weight = -1.0 if found["sign"] == "-" else 1.0
            if (parts := _WEIGHTED.fullmatch(expression)) and _is_one_term(parts["term"]):
                weight, expression = weight * float(parts["weight"]), parts["term"]
            name = stem = "_".join(re.findall(r"[A-Za-z][A-Za-z0-9_]*", expression)[:3])[:56] or "step"
            numbers = itertools.count(2)
            while name in components and components[name]["expression"] != expression:
                name = f"{stem}_{next(numbers)}"
            scope = "agent" if parse(expression, signals).per_agent else "team"
            weight += components.get(name, {}).get("weight", 0)
            reason = (components.get(name, {}).get("reason") or found["reason"] or reason).strip()[:500]
            components[name] = {"name": name, "expression": expression, "weight": weight, "scope": scope}
            components[name]["reason"], reason = reason, ""
            if len(components) > MAX_COMPONENTS:
                raise EtudeError(f"The reply has more than {MAX_COMPONENTS} different terms.")
    if not components:
        raise EtudeError(f"The reply has no line of the form `reward += WEIGHT * EXPRESSION`: {text[:80]!r}")
    return Program.of(*components.values())


def _is_one_term(expression: str) -> bool:
    """So that a weight in front of it multiplies all of it."""
    while (shorter := re.sub(r"\([^()]*\)", "#", expression)) != expression:  # no expression holds a #
        expression = shorter
    return bool(re.fullmatch(r"[\w.]+|(?!not#|\d)\w*#", expression))
