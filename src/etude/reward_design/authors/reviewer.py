"""A second model's review. It sees the goal, and never the writer's reasons.

A small model cannot read code for its effect. So that is worked out from the numbers, and the model is asked only
whether each thing that the reward pushes up or down is good or bad for the goal.
"""

import math
import re
from functools import cached_property

from etude.reward_design.arenas.signal_samples import SignalSamples, blame
from etude.reward_design.authors.adviser import Adviser, AdviserReply, conversation
from etude.reward_design.brief import Brief
from etude.reward_design.result_cache import ResultCache
from etude.reward_design.trail import CheckResult
from etude.rewards.programs.reward import Reward

_INSTRUCTIONS = "You judge what helps a goal. Answer Good or Bad."
_SURE = 0.75
"""The probability at which an opinion vetoes."""
_MAX_TOKENS = 2048  # an endpoint may reason first


class Reviewer:
    """Vetoes a reward that pays for what the model thinks bad for the goal, or charges for what it thinks good."""

    def __init__(self, adviser: Adviser, brief: Brief, samples: SignalSamples, cache: ResultCache) -> None:
        self._adviser = adviser
        self._brief = brief
        self._samples = samples
        self._cache = cache
        self._happenings = {
            name: signal.meaning if signal.event else f"{signal.meaning} goes up"
            for name, signal in brief.signals.items()
        }

    def review(self, reward: Reward) -> CheckResult:
        """Return the check `review`. The model is asked once about each signal, however many rewards are reviewed."""
        chance_of_good = self._opinions
        reasons = []
        blamed = []
        for name, trend in self._samples.trends(reward).items():
            doubt = 1 - chance_of_good[name] if trend.rises else chance_of_good[name]
            if doubt >= _SURE:
                verb = "pays" if trend.rises else "charges"
                opinion = "bad" if trend.rises else "good"
                reasons.append(f"It {verb} when {self._happenings[name]}, which is {opinion} ({doubt:.0%} sure).")
                blamed += trend.components
        return blame("review", list(dict.fromkeys(blamed)), " ".join(reasons))

    @cached_property
    def _opinions(self) -> dict[str, float]:
        """By signal, the chance that more of it is good."""
        return dict(self._cache.value("review", [self._adviser.name, str(self._brief)], self._ask))

    def _ask(self) -> dict[str, float]:
        start = f"{self._brief.world}\nGoal: {self._brief.goal}\nIs it good or bad when"
        chats = [conversation(_INSTRUCTIONS, f"{start} {happening}?") for happening in self._happenings.values()]
        answers = self._adviser.ask(chats, 'start: "Good" | "Bad"', temperature=1.0, max_tokens=_MAX_TOKENS, seed=0)
        return dict(zip(self._happenings, map(_chance_of_good, answers), strict=True))


def _chance_of_good(answer: AdviserReply) -> float:
    """An answer with both words, or neither, is no opinion."""
    words = set(re.findall(r"\b(good|bad)\b", answer.text.lower()))
    if len(words) != 1:
        return 0.5
    chance = math.exp(answer.logprob) if answer.logprob is not None and answer.text in ("Good", "Bad") else 1.0
    return chance if "good" in words else 1 - chance
