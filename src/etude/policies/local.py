"""A local model as a policy."""

import contextlib
import itertools
import os
import random
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from etude.core.errors import EtudeError
from etude.core.policy import Chat, Opening, Policy
from etude.core.settings import Settings
from etude.engine.decoders import Cursor, PlainDecoder, TreeDecoder
from etude.engine.drafts import DraftModel
from etude.engine.sampler import Sampler, Turn, with_lead_in
from etude.engine.speculation import Speculator
from etude.models.model import Model
from etude.models.source import Source
from etude.policies.token_chat import TokenChat, Written
from etude.rendering.renderer import Renderer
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
        self._spelling = Renderer(self._model.tokenizer, self._model.head.out_features, self.settings)
        self._template, self._grammars = self._spelling.template, self._spelling.grammars
        if self._model.uses_tree:
            self._sampler = Sampler(TreeDecoder(self._model, self.settings.cache_mb), self._speculator())
        else:
            self._sampler = Sampler(PlainDecoder(self._model))
        self._chats = itertools.count()

    @property
    def adapter_sha256(self) -> str:
        return self._model.adapter.sha256()

    def chat(self, opening: Opening) -> Chat:
        stream, order = random.Random(opening.seed), next(self._chats)

        async def write(prompt: list[int], limit: int, grammar: str | None) -> Written:
            turn = self._turn(prompt, limit, opening.temperature, stream, grammar, order)
            turn.until = self._spelling.until(opening.form.stop)
            await self._write(turn)
            return Written(turn.written, turn.logprobs, turn.ended)

        return TokenChat(self._spelling, self._model.context, opening, write)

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

    def _turn(
        self, prompt: list[int], limit: int, temperature: float, stream: random.Random, grammar: str | None, order: int
    ) -> Turn:
        constraint = self._grammars.start(grammar) if grammar else None
        ends = self._template.end, self._template.stops
        return Turn(Cursor(prompt[:], trainable=temperature > 0), limit, temperature, stream, constraint, *ends, order)

    async def _write(self, turn: Turn) -> None:
        await self._sampler.write(turn)
        if turn.constraint:
            if cause := turn.constraint.error:
                raise EtudeError(f"The grammar of the schemas is too complex: {cause}. Simplify them.")
            turn.constraint.release()
