"""A chat in token ids. Its trace holds exactly the ids that the model saw and wrote, wherever they were sampled."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Literal, NamedTuple

from etude.core.episode import Message, Span, Trace
from etude.core.policy import Chat, Opening, Reply
from etude.rendering.renderer import Renderer


class SampledTurn(NamedTuple):
    """One turn. `logprobs` has None where the grammar left no choice. Unless it `ended`, the token limit cut it."""

    tokens: list[int]
    logprobs: list[float | None]
    ended: bool


TurnStart = Sequence[tuple[int, float | None]]
"""Tokens that a turn is made to begin with, each with its log-prob."""

Write = Callable[[list[int], int, str | None, TurnStart], Awaitable[SampledTurn]]
"""Samples one turn, given a prompt, the most tokens to write, a grammar, and the turn's start."""


class TokenChat(Chat):
    """Renders only the messages that are new at each turn, and appends them to the ids that it already has."""

    def __init__(self, renderer: Renderer, context: int, opening: Opening, write: Write) -> None:
        self._renderer = renderer
        self._context = context
        self._opening = opening
        self._write = write
        self._trace = Trace(temperature=opening.temperature, grammar=renderer.grammar_of(opening))
        self._messages_seen = 0
        self.traces = [self._trace]

    async def reply(self, messages: list[Message], max_tokens: int) -> Reply:
        return await self._sample(self._render_new(messages), messages, max_tokens)

    def leads_to(self, stored: Trace, span: Span) -> bool:
        """Whether the ids so far are those with which a stored trace came to this turn."""
        own = self._trace
        return stored.tokens[: len(own.tokens)] == own.tokens and stored.spans.index(span) == len(own.spans)

    def repeat_turn(self, messages: list[Message], stored: Trace, span: Span) -> Reply:
        """Take a turn and its prompt from a stored trace. They get no log-probs, so RL does not train them again."""
        tokens = stored.tokens[span.start : span.stop]
        turn = SampledTurn(tokens, [None] * len(tokens), ended=True)
        return self._append(self._stored_context(stored, span), turn, stored.grammar_of(span), messages)

    async def resample_turn(
        self, messages: list[Message], stored: Trace, span: Span, max_tokens: int, start: TurnStart = ()
    ) -> Reply:
        """Sample a new turn in place of a stored one, from the very ids that were its prompt."""
        return await self._sample(self._stored_context(stored, span), messages, max_tokens, start)

    def next_grammar(self, prompt: list[int]) -> str | None:
        """The grammar of the turn that is due, after this `prompt`."""
        grammar = self._trace.grammar
        if self._opening.allowed:
            grammar = self._renderer.grammar_of(self._opening, self._opening.allowed)
        return self._renderer.after_reasoning(grammar, prompt)

    def _stored_context(self, stored: Trace, span: Span) -> list[int]:
        return stored.tokens[len(self._trace.tokens) : span.start]

    def _render_new(self, messages: list[Message]) -> list[int]:
        template = self._renderer.template
        if not self._trace.tokens:
            return template.opening(messages, self._opening.tools)
        turn = messages[self._messages_seen - 1]
        context = template.following(turn, messages[self._messages_seen :], self._opening.tools)
        if self._trace.tokens[-1] in template.stops:
            return context
        return [template.end_of(turn), *context]  # the token limit cut the last turn short

    async def _sample(
        self, context: list[int], messages: list[Message], max_tokens: int, start: TurnStart = ()
    ) -> Reply:
        prompt = self._trace.tokens + context
        room = self._context - len(prompt)
        if room <= 0:
            return Reply(finish="context_full")
        grammar = self.next_grammar(prompt)
        template = self._renderer.template
        reasoning = self._renderer.reasoning_tokens(prompt)
        limit = max_tokens + (reasoning + template.marks_length() if reasoning else 0)
        turn = await self._write(prompt, min(limit, room), grammar, start)
        most = template.reasoning_length(turn.tokens, template.opens_reasoning(prompt)) + max_tokens
        if len(turn.tokens) > most:  # what reasoning has left of its budget is not for the reply
            turn = SampledTurn(turn.tokens[:most], turn.logprobs[:most], ended=False)
        return self._append(context, turn, grammar, messages)

    def _append(self, context: list[int], turn: SampledTurn, grammar: str | None, messages: list[Message]) -> Reply:
        self._trace.add_context(context)
        prompt_tokens = len(self._trace.tokens)
        template = self._renderer.template
        is_open = template.opens_reasoning(self._trace.tokens)
        self._trace.add_turn(turn.tokens, turn.logprobs, grammar)
        self._messages_seen = len(messages) + 1
        said = self._renderer.said(turn.tokens, self._opening.form.stop)
        reasoning, text, calls = template.read(said, self._opening.tools, is_open)
        finish: Literal["stop", "length"] = "stop" if turn.ended else "length"
        thought = template.reasoning_length(turn.tokens, is_open)
        return Reply(text, calls, finish, prompt_tokens, len(turn.tokens), reasoning, thought)
