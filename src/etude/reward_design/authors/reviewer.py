"""A second model's review. It sees the goal, and never the writer's reasons.

A small model cannot read code for its effect. So that is worked out from the numbers, and the model is asked only
whether each thing that the reward pushes up or down is good or bad for the goal.
"""

import math
import re
from functools import cached_property

from etude.reward_design.arenas.draws import Draws, blame
from etude.reward_design.authors.adviser import Adviser, Answer, conversation
from etude.reward_design.brief import Brief
from etude.reward_design.memory import Memory
from etude.reward_design.trail import Verdict
from etude.rewards.programs.program import Reward

_INSTRUCTIONS = "You judge what helps a goal. Answer Good or Bad."
_SURE = 0.75
"""The probability at which an opinion vetoes."""
_MAX_TOKENS = 2048  # an endpoint may reason first


class Reviewer:
    def __init__(self, adviser: Adviser, brief: Brief, draws: Draws, memory: Memory) -> None:
        self._adviser, self._brief, self._draws, self._memory = adviser, brief, draws, memory
        self._happenings = {
            name: signal.meaning + " goes up" * (not signal.event) for name, signal in brief.signals.items()
        }

    def review(self, reward: Reward) -> Verdict:
        good, reasons, blamed = self._opinions, [], []
        for name, (lean, components) in self._draws.leanings(reward).items():
            if (doubt := 1 - good[name] if lean > 0 else good[name]) >= _SURE:
                verb, opinion = ("pays", "bad") if lean > 0 else ("charges", "good")
                reasons.append(f"It {verb} when {self._happenings[name]}, which is {opinion} ({doubt:.0%} sure).")
                blamed += components
        return blame("review", list(dict.fromkeys(blamed)), " ".join(reasons))

    @cached_property
    def _opinions(self) -> dict[str, float]:
        """By signal, the chance that more of it is good."""
        return dict(self._memory.value("review", [self._adviser.name, str(self._brief)], self._ask))

    def _ask(self) -> dict[str, float]:
        start = f"{self._brief.world}\nGoal: {self._brief.goal}\nIs it good or bad when"
        chats = [conversation(_INSTRUCTIONS, f"{start} {happening}?") for happening in self._happenings.values()]
        answers = self._adviser.ask(chats, 'start: "Good" | "Bad"', 1.0, _MAX_TOKENS, 0)
        return dict(zip(self._happenings, map(_chance_of_good, answers), strict=True))


def _chance_of_good(answer: Answer) -> float:
    """An answer with both words, or neither, is no opinion."""
    words = set(re.findall(r"\b(good|bad)\b", answer.text.lower()))
    if len(words) != 1:
        return 0.5
    chance = math.exp(answer.logprob) if answer.logprob is not None and answer.text in ("Good", "Bad") else 1.0
    return chance if "good" in words else 1 - chance
