"""A slow judge behind a reward model that learns from it. The judge is asked only where the model is unsure.

Training needs to know the best attempt of a group. So the judge reads those that may be the best, and none where one
attempt clearly is. All that the model knows is in its `Memory`, which a run keeps in its checkpoint.
"""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from pydantic import BaseModel

from etude.rewards.judges.case import Case, Line, Lines
from etude.rewards.judges.judge import Judge, Rating, Usage
from etude.rewards.judges.separate import SeparateJudge, Tools
from etude.rewards.reward_model.regression import Example, Regression, Text

_FEWEST_EXAMPLES = 96
"""Until the model has this many, the judge reads everything."""
_MOST_EXAMPLES = 768
_SURE = 0.9
_CONTENDING = 0.03
_DECIMALS = 4
"""Of a stored score. Its last digits depend on the batch that it was computed in."""


class Memory(BaseModel):
    """The judge's latest verdicts on training episodes."""

    examples: list[Example] = []


@dataclass
class _Contest:
    """One group. `stand_ins` has for each episode the one whose score it gets, or None if it gave no answer."""

    tools: Tools
    stand_ins: dict[Lines, Lines | None]

    @property
    def entrants(self) -> list[Lines]:
        return list(dict.fromkeys(filter(None, self.stand_ins.values())))


class DistilledJudge(Judge):
    """Scores with a reward model that learns from `teacher`, which reads at most `share` of a group, or two episodes.

    With `by_answer`, only the answer matters. Episodes with equal answers then tie, and one without gets 0.
    """

    def __init__(self, teacher: SeparateJudge, memory: Memory, share: float, by_answer: bool) -> None:
        self.name = teacher.name
        self._teacher = teacher
        self._memory = memory
        self._share = share
        self._by_answer = by_answer
        self._model = self._fit()

    @property
    def usage(self) -> Usage:
        """That of the teacher."""
        return self._teacher.usage

    def expected(self, episodes: Sequence[Lines]) -> list[float]:
        """The reward model's score of each episode by itself. Before any verdict, the shorter is preferred."""
        texts = list(map(Text.of, episodes))
        if self._model is None:
            return [1 / (1 + len(text.attempt)) for text in texts]
        return [round(float(mean), 2 * _DECIMALS) for mean in self._model.estimate(texts).mean_A]

    def _rate_all(self, cases: Sequence[tuple[Case, list[int]]]) -> list[list[Rating] | str]:
        groups = [[case.context + attempt for attempt in case.attempts] for case, _ in cases]
        vague = _shared_endings(groups)
        contests = [
            _Contest(case.tools, self._stand_ins(group, vague)) for (case, _), group in zip(cases, groups, strict=True)
        ]
        questions = {episode: contest.tools for contest in contests for episode in self._unsure(contest)}
        verdicts = self._teacher.ratings(questions)
        self._learn(verdicts)
        self.usage.estimated += len({episode for group in groups for episode in group} - verdicts.keys())
        return [self._ratings(contest, verdicts) for contest in contests]

    def _stand_ins(self, group: list[Lines], vague: set[Line]) -> dict[Lines, Lines | None]:
        """Of the episodes with one answer, that which the reward model likes best stands for all."""
        if not self._by_answer:
            return {episode: episode for episode in group}
        answered = [episode for episode in group if episode[-1].role != "note"]
        stand_ins: dict[Lines, Lines | None] = dict.fromkeys(group)
        endings_differ = len({episode[-1] for episode in answered}) > 1
        expected = dict(zip(answered, self.expected(answered) if answered else (), strict=True))
        first: dict[Line, Lines] = {}
        for episode in sorted(answered, key=lambda episode: -expected[episode]):
            is_telling = endings_differ and episode[-1] not in vague
            stand_ins[episode] = first.setdefault(episode[-1], episode) if is_telling else episode
        return stand_ins

    def _unsure(self, contest: _Contest) -> list[Lines]:
        """The episodes that the judge must read."""
        entrants = contest.entrants
        known = {example.text for example in self._memory.examples}
        unread = [episode for episode in entrants if Text.of(episode) not in known]
        if self._model is None or len(known) < _FEWEST_EXAMPLES or not unread:
            return unread
        estimate = self._model.estimate(list(map(Text.of, entrants)))
        chances = dict(zip(entrants, estimate.chances_of_best(), strict=True))
        if max(chances.values()) >= _SURE:
            return []
        contenders = [episode for episode in unread if chances[episode] >= _CONTENDING]
        contenders.sort(key=lambda episode: -chances[episode])
        return contenders[: max(math.ceil(self._share * len(entrants)), 2)]

    def _learn(self, verdicts: dict[Lines, Rating]) -> None:
        sound = {episode: rating for episode, rating in verdicts.items() if 0 <= rating.score <= 1}
        if sound:
            new = [Example(text=Text.of(e), score=round(rating.score, _DECIMALS)) for e, rating in sound.items()]
            self._memory.examples = [*self._memory.examples, *new][-_MOST_EXAMPLES:]
            self._model = self._fit()

    def _fit(self) -> Regression | None:
        return Regression(self._memory.examples) if self._memory.examples else None

    def _ratings(self, contest: _Contest, verdicts: dict[Lines, Rating]) -> list[Rating] | str:
        """An episode that the judge has read gets the model's score too, so that all of a group are on one scale."""
        entrants = contest.entrants
        ratings: dict[Lines | None, Rating] = {None: Rating(0.0, "It gave no answer.")}
        for episode, score in zip(entrants, self.expected(entrants) if entrants else (), strict=True):
            reason = "Estimated by the reward model."
            if verdict := verdicts.get(episode):
                if not 0 <= verdict.score <= 1:
                    return f"the score {verdict.score} is not a number from 0 to 1"
                reason = f"The judge gave {verdict.score:.3f}. {verdict.reason}"
            ratings[episode] = Rating(min(max(score, 0.0), 1.0), reason)
        return [ratings[stand_in] for stand_in in contest.stand_ins.values()]


def _shared_endings(groups: Sequence[Sequence[Lines]]) -> set[Line]:
    """An ending that several tasks have, such as "no rows" or "Saved", doesn't show that two answers are equal."""
    counts = Counter(ending for group in groups for ending in {episode[-1] for episode in group})
    return {ending for ending, count in counts.items() if count > 1}
