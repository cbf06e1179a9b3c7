"""Token masks from a grammar. A mask depends only on the turn's tokens so far, so the learner can rebuild it."""

import math
from collections.abc import Sequence
from functools import cache, cached_property, lru_cache
from typing import Any

import llguidance
import llguidance.hf
import llguidance.numpy
import numpy as np
from numpy.typing import NDArray

from etude.core.episode import Trace
from etude.core.errors import EtudeError

Mask = NDArray[np.uint8]
"""One bit for each token, lowest first: 1 where the grammar allows it."""

_FEWEST_IN_PARALLEL = 4
_KEPT_GRAMMARS = 32  # each of a server's clients may bring its own
_OPENING = '="'
# About ten times llguidance's own, which an MCP server's tools can pass together though each alone is within them.
_LIMITS = llguidance.LLParserLimits(
    max_items_in_row=20_000,
    initial_lexer_fuel=20_000_000,
    step_lexer_fuel=2_000_000,
    step_max_items=500_000,
    max_grammar_size=5_000_000,
)

WHOLE_OPENINGS = f"\n// {_OPENING} is never split"
"""Ends a grammar under which a string argument must open with one token for its equals sign and its quote.

An untrained model would like to leave the quote out, so it takes the bare `=`. All that may follow are tokens such as
`")`, which it has only seen at the end of a string, and it then writes nonsense.
"""


class GrammarState:
    """One turn's place in a grammar. `equals` is the token `=`, if the grammar has `WHOLE_OPENINGS`."""

    def __init__(
        self, matcher: llguidance.LLMatcher, pool: list[llguidance.LLMatcher], vocabulary: int, equals: int | None
    ) -> None:
        self._equals = equals
        self.matcher = matcher
        self._pool = pool
        self.vocabulary = vocabulary

    def mask(self) -> Mask:
        """The tokens that may come next."""
        size = 4 * math.ceil(self.vocabulary / 32)  # that of `masks`. llguidance has room for one more token here.
        return self.without_split_opening(np.frombuffer(self.matcher.compute_bitmask(), np.uint8)[:size])

    @staticmethod
    def masks(constraints: Sequence["GrammarState"]) -> list[Mask]:
        """Each one's `mask`, computed in one call on all cores. They must be over one tokenizer."""
        if len(constraints) < _FEWEST_IN_PARALLEL:
            return [constraint.mask() for constraint in constraints]
        bits = llguidance.numpy.allocate_token_bitmask(len(constraints), constraints[0].vocabulary)
        matchers = [(constraint.matcher, row) for row, constraint in enumerate(constraints)]
        llguidance.numpy.fill_next_token_bitmask_par(_executor(), matchers, bits)
        return [own.without_split_opening(mask) for own, mask in zip(constraints, bits.view(np.uint8), strict=True)]

    def without_split_opening(self, mask: Mask) -> Mask:
        """The matcher's present mask, less the bare `=` where a quote must follow it."""
        if self._equals is None or not allows(mask, self._equals):
            return mask
        if not self.matcher.compute_ff_bytes().startswith(_OPENING.encode()):
            return mask
        byte, bit = divmod(self._equals, 8)
        mask = mask.copy()
        mask[byte] ^= 1 << bit
        return mask

    def forced(self) -> list[int]:
        """The tokens that must come next."""
        return self.matcher.compute_ff_tokens()

    def consume(self, tokens: Sequence[int]) -> None:
        """Move past these tokens, which the grammar must allow."""
        if not self.matcher.consume_tokens(list(tokens)):
            raise RuntimeError(f"the call grammar failed: {self.matcher.get_error().splitlines()[0]}")

    @property
    def complete(self) -> bool:
        """Whether only the end of the turn can follow."""
        return self.matcher.is_stopped()

    @property
    def error(self) -> str | None:
        """A grammar that outgrows llguidance's limits fails midway, and then counts as complete."""
        return self.matcher.get_error().splitlines()[0] if self.matcher.is_error() else None

    def release(self) -> None:
        """A used matcher has built much of its automaton, so it is kept for the next turn."""
        if not self.matcher.is_error() and self.matcher.reset():
            # llguidance remembers its last mask across a reset, and would give it for another text of that length.
            self.matcher.compute_bitmask()
            self._pool.append(self.matcher)


def allows(mask: Mask, token: int) -> bool:
    """Whether a mask lets this token be drawn."""
    byte, bit = divmod(token, 8)
    return bool((mask[byte] >> bit) & 1)


def only_token(mask: Mask) -> int | None:
    """The token that a mask allows, if it allows only one."""
    is_forced = np.count_nonzero(mask) == 1 and np.bitwise_count(mask).sum() == 1
    return int(np.unpackbits(mask, bitorder="little").argmax()) if is_forced else None


@cache
def _executor() -> llguidance.LLExecutor:
    return llguidance.LLExecutor()


class Grammars:
    """Grammars in llguidance's Lark dialect, over one tokenizer."""

    def __init__(self, tokenizer: Any, vocabulary: int, end: int) -> None:
        self._tokenizer = tokenizer
        self._vocabulary = vocabulary
        self._end = end
        self._pool = lru_cache(_KEPT_GRAMMARS)(lambda grammar: list[llguidance.LLMatcher]())

    @cached_property
    def tokens(self) -> llguidance.LLTokenizer:
        """The tokenizer as llguidance sees it."""
        try:
            return llguidance.hf.from_tokenizer(self._tokenizer, n_vocab=self._vocabulary, eos_token=self._end)
        except ValueError as error:
            raise EtudeError(f"This model's tokenizer cannot take a grammar ({error}). Set grammar=false.") from None

    @cached_property
    def _equals(self) -> int | None:
        """The token `=`, if the tokenizer has one for the whole opening too."""
        equals, opening = (self.tokens.tokenize_str(text) for text in ("=", _OPENING))
        is_whole = len(equals) == len(opening) == 1 and self.tokens.decode_bytes(opening) == _OPENING.encode()
        return equals[0] if is_whole else None

    @property
    def kept(self) -> int:
        """How many grammars are kept compiled."""
        return self._pool.cache_info().currsize

    def start(self, grammar: str) -> GrammarState:
        """A constraint at the start of a turn."""
        pool = self._pool(grammar)
        matcher = pool.pop() if pool else llguidance.LLMatcher(self.tokens, grammar, log_level=0, limits=_LIMITS)
        if matcher.is_error():
            cause = matcher.get_error().splitlines()[0]
            raise EtudeError(f"The schemas cannot be made a grammar: {cause}. Simplify them, or set grammar=false.")
        return GrammarState(matcher, pool, self._vocabulary, self._equals if grammar.endswith(WHOLE_OPENINGS) else None)

    def masks(self, trace: Trace, targets: Sequence[int], known: dict[bytes, Mask]) -> Sequence[Mask | None]:
        """The mask under which each target of a trace was sampled, or None where its turn had no grammar.

        Most masks are the same few, and each is as large as the vocabulary, so equal ones are held once, in `known`.
        """
        if not (trace.grammar or trace.rules):
            return [None] * len(targets)
        masks: list[Mask | None] = []
        for span in trace.spans:
            offsets = [target - span.start for target in targets if span.start <= target < span.stop]
            if offsets and (grammar := trace.grammar_of(span)):
                replayed = self.replay(grammar, trace.tokens[span.start : span.stop], offsets)
                masks += [known.setdefault(mask.tobytes(), mask) for mask in replayed]
            else:
                masks += [None] * len(offsets)
        return masks

    def replay(self, grammar: str, turn: Sequence[int], offsets: Sequence[int]) -> list[Mask]:
        """The masks under which the tokens at these rising offsets of a turn were sampled."""
        constraint = self.start(grammar)
        masks = []
        done = 0
        for offset in offsets:
            constraint.consume(turn[done:offset])
            masks.append(constraint.mask())
            done = offset
        constraint.release()
        return masks
