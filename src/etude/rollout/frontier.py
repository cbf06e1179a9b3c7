"""What a policy has not yet tried on one task: each token that it weighed at some point of an episode, and didn't draw.

An episode that takes such a token differs from every episode so far, in its text and not only in its tokens. So drawing
from the frontier is sampling without replacement.
"""

import heapq
import math
import random
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field

from etude.core.episode import Episode, Span, Trace

_FLATTENING = 0.3
"""A branch is drawn in proportion to its probability to this power, which favours what a confident policy neglects."""

Alternatives = Mapping[int, Mapping[int, float]]
"""For one turn, by the offset of each sampled token: the likeliest tokens there, with their log-probs."""

_Node = dict[str, "_Node"]
_TOKEN_END = ""


@dataclass(order=True, frozen=True)
class Branching:
    """An episode up to `position` of its trace, and then `token` in place of what it has there."""

    rank: float
    episode: Episode = field(compare=False)
    span: Span = field(compare=False)
    position: int = field(compare=False)
    token: int = field(compare=False)
    logprob: float = field(compare=False)
    node: _Node = field(compare=False, repr=False)


class Frontier:
    """`alternatives` gives what the sampler recorded for a turn, and `text` the text of a token."""

    def __init__(
        self, alternatives: Callable[[Trace, Span], Alternatives], text: Callable[[int], str], seed: int
    ) -> None:
        self._alternatives = alternatives
        self._text = text
        self._stream = random.Random(seed)
        self._tried: _Node = {}
        """The text of all episodes so far, as a tree of characters."""
        self._offered: set[tuple[int, int]] = set()
        self._heap: list[Branching] = []

    def add(self, episode: Episode) -> None:
        """Note an episode of one trace as tried, and offer what it passed over."""
        [trace] = episode.traces
        node = self._tried
        logprob_so_far = 0.0
        for span in trace.spans:
            alternatives = self._alternatives(trace, span)
            for position in range(span.start, span.stop):
                for token, logprob in self._distinct(alternatives.get(position - span.start, {})):
                    if (id(node), token) not in self._offered:
                        self._offered.add((id(node), token))
                        # Ranking by exponential draws samples without replacement, in proportion to the weights.
                        rank = math.log(self._stream.expovariate(1)) - _FLATTENING * (logprob_so_far + logprob)
                        heapq.heappush(self._heap, Branching(rank, episode, span, position, token, logprob, node))
                logprob_so_far += trace.logprobs[position] or 0.0
                node = self._follow(node, trace.tokens[position])

    def draw(self, count: int) -> list[Branching]:
        """Take up to `count` branches, each into a text that no episode has begun."""
        drawn: list[Branching] = []
        while self._heap and len(drawn) < count:
            branching = heapq.heappop(self._heap)
            if not self._has_tried(branching.node, branching.token):
                self._follow(branching.node, branching.token)
                drawn.append(branching)
        return drawn

    def _follow(self, node: _Node, token: int) -> _Node:
        for character in self._text(token):
            node = node.setdefault(character, {})
        node.setdefault(_TOKEN_END, {})
        return node

    def _has_tried(self, node: _Node, token: int) -> bool:
        text = self._text(token)
        for character in text:
            if character not in node:
                return False
            node = node[character]
        return _TOKEN_END in node or any(_splits_word(text, following) for following in node)

    def _distinct(self, choices: Mapping[int, float]) -> Iterator[tuple[int, float]]:
        """Leave out a token that begins the word of a likelier one, since it would mostly lead to that word."""
        likelier: list[str] = []
        for token, logprob in choices.items():
            text = self._text(token)
            if not any(other.startswith(text) and _splits_word(text, other[len(text) :]) for other in likelier):
                yield token, logprob
            likelier.append(text)


def _splits_word(text: str, following: str) -> bool:
    """Whether `text` stops inside a word, as " FR" does before "OM"."""
    return text[-1:].isalpha() and following[:1].isalpha()
