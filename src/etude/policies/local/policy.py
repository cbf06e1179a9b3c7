"""A local model as a policy. Each episode's trace holds exactly the ids that the model saw and wrote."""

import contextlib
import itertools
import os
import random
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from etude.core.episode import Message, Trace
from etude.core.errors import EtudeError
from etude.core.policy import Chat, Opening, Policy, Reply
from etude.core.settings import Settings
from etude.policies.local.decoders import Cursor, PlainDecoder, TreeDecoder
from etude.policies.local.drafts import DraftModel
from etude.policies.local.model import Model
from etude.policies.local.sampler import Sampler, Turn, with_lead_in
from etude.policies.local.source import Source
from etude.policies.local.speculation import Speculator
from etude.policies.local.spelling import Spelling
from etude.storage.run import Run, call_format, latest_episodes

# How many more rows double the time of a decoding pass. The figure for accelerators is an estimate.
_FREE_ROWS_CPU = 8
_FREE_ROWS_ACCELERATOR = 64


class LocalPolicy(Policy):
    """A hub name, a model folder, an adapter folder or a run, ready to play and to be trained.

    A run brings the call format that it was trained with. Keywords are settings.
    """

    batched = True

    def __init__(self, model: str | os.PathLike[str] | None = None, **settings: Any) -> None:
        self.name = source = os.fspath(model or Settings.of(settings).model)
        self.settings = Settings.of(call_format(source), settings)
        self._model = Model(Source.find(source), self.settings)
        self._spelling = Spelling(self._model.tokenizer, self._model.head.out_features, self.settings)
        self._template, self._grammars = self._spelling.template, self._spelling.grammars
        if self._model.uses_tree:
            self._sampler = Sampler(TreeDecoder(self._model, self.settings.cache_mb), self._speculator())
        else:
            self._sampler = Sampler(PlainDecoder(self._model))
        self._chats = itertools.count()

    def chat(self, opening: Opening) -> Chat:
        return _LocalChat(self, opening)

    def playing(self, deterministic: bool) -> contextlib.AbstractAsyncContextManager[None]:
        return self._sampler.running(deterministic)

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write the adapter in PEFT's format."""
        self._model.adapter.save(Path(folder))

    def _speculator(self) -> Speculator | None:
        if not self.settings.speculate:
            return None
        free_rows = _FREE_ROWS_CPU if self._model.device.type == "cpu" else _FREE_ROWS_ACCELERATOR
        name = self.settings.draft_model
        return Speculator(free_rows, self._earlier_turns, self._draft_model(name) if name else None)

    def _draft_model(self, name: str) -> DraftModel:
        main, small = self._model, Model(Source.find(name), self.settings.but(engine="tree", lora_targets=()))
        if small.tokenizer.get_vocab() != main.tokenizer.get_vocab() or small.context < main.context:
            raise EtudeError(f"The draft_model {name} needs the tokenizer of {self.name}, and as long a context.")
        # A small model's pass is slower than its size suggests, since more of it is overhead.
        cost = 2 * small.size / main.size
        return DraftModel(TreeDecoder(small, self.settings.cache_mb), main.head.out_features, cost)

    def _earlier_turns(self) -> Iterator[list[int]]:
        """A trained agent writes much as it did at the end of its training."""
        if Run.exists(self.name):
            with contextlib.suppress(EtudeError):  # they only save time
                for episode in latest_episodes(Run(self.name), 256):
                    for trace in episode.traces or self._template.traces(episode):
                        for span in trace.spans:
                            turn = with_lead_in(trace.tokens[: span.stop], span.stop - span.start)
                            yield [token for token in turn if token < self._model.head.out_features]

    def _grammar(self, opening: Opening) -> str | None:
        if self.settings.grammar and opening.grammar:
            return opening.grammar
        return self._spelling.grammar(opening.tools, opening.allows_text, opening.form)

    def _turn(
        self, prompt: list[int], limit: int, temperature: float, stream: random.Random, grammar: str | None, order: int
    ) -> Turn:
        constraint, ends = (
            self._grammars.start(grammar) if grammar else None,
            (self._template.end, self._template.stops),
        )
        return Turn(Cursor(prompt[:], trainable=temperature > 0), limit, temperature, stream, constraint, *ends, order)

    async def _write(self, turn: Turn) -> None:
        await self._sampler.write(turn)
        if turn.constraint:
            if cause := turn.constraint.error:
                raise EtudeError(f"The grammar of the schemas is too complex: {cause}. Simplify them.")
            turn.constraint.release()


class _LocalChat(Chat):
    def __init__(self, policy: LocalPolicy, opening: Opening) -> None:
        self._policy, self._tools, self._stop = policy, opening.tools, opening.form.stop
        self._stream = random.Random(opening.seed)
        self._trace = Trace(temperature=opening.temperature, grammar=policy._grammar(opening))
        self._seen, self._number = 0, next(policy._chats)
        self.traces = [self._trace]

    async def reply(self, messages: list[Message], max_tokens: int) -> Reply:
        policy, trace, template = self._policy, self._trace, self._policy._template
        if not trace.tokens:
            context = template.opening(messages, self._tools)
        else:
            unfinished = [] if trace.tokens[-1] in template.stops else [template.end]
            context = unfinished + template.following(messages[self._seen :], self._tools)
        prompt = trace.tokens + context
        room = policy._model.context - len(prompt)
        if room <= 0:
            return Reply(finish="context_full")
        turn = policy._turn(prompt, min(max_tokens, room), trace.temperature, self._stream, trace.grammar, self._number)
        turn.until = policy._spelling.until(self._stop)
        await policy._write(turn)
        trace.add_context(context)
        trace.add_turn(turn.written, turn.logprobs)
        self._seen = len(messages) + 1
        text, calls = template.read(policy._spelling.said(turn.written, self._stop), self._tools)
        return Reply(text, calls, "stop" if turn.ended else "length", len(prompt), len(turn.written))
