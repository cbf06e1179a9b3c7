"""A chat in token ids. Its trace holds exactly the ids that the model saw and wrote, wherever they were sampled."""

from collections.abc import Awaitable, Callable
from typing import NamedTuple

from etude.core.episode import Message, Trace
from etude.core.policy import Chat, Opening, Reply
from etude.rendering.renderer import Renderer


class Written(NamedTuple):
    """One turn. `logprobs` has None where the grammar left no choice. Unless it `ended`, the limit cut it."""

    tokens: list[int]
    logprobs: list[float | None]
    ended: bool


Write = Callable[[list[int], int, str | None], Awaitable[Written]]
"""Takes a prompt, the most tokens to write, and a grammar."""


class TokenChat(Chat):
    def __init__(self, spelling: Renderer, context: int, opening: Opening, write: Write) -> None:
        self._spelling, self._context, self._opening, self._write = spelling, context, opening, write
        self._trace = Trace(temperature=opening.temperature, grammar=spelling.grammar_of(opening))
        self._seen = 0
        self.traces = [self._trace]

    async def reply(self, messages: list[Message], max_tokens: int) -> Reply:
        trace, template, tools = self._trace, self._spelling.template, self._opening.tools
        if not trace.tokens:
            context = template.opening(messages, tools)
        else:
            unfinished = [] if trace.tokens[-1] in template.stops else [template.end]
            context = unfinished + template.following(messages[self._seen :], tools)
        prompt = trace.tokens + context
        if (room := self._context - len(prompt)) <= 0:
            return Reply(finish="context_full")
        written = await self._write(prompt, min(max_tokens, room), trace.grammar)
        trace.add_context(context)
        trace.add_turn(written.tokens, written.logprobs)
        self._seen = len(messages) + 1
        text, calls = template.read(self._spelling.said(written.tokens, self._opening.form.stop), tools)
        return Reply(text, calls, "stop" if written.ended else "length", len(prompt), len(written.tokens))
