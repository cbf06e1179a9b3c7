"""A local model as a policy. Its traces hold exactly the ids that it sampled, and it can score any trace's ids."""

import contextlib
import itertools
import os
import random
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from torch import Tensor

from etude.core.episode import Span, Trace
from etude.core.errors import EtudeError
from etude.core.policy import Chat, Opening, Policy
from etude.core.settings import Settings
from etude.core.settings.parts import LOCAL_POLICY
from etude.engine.decoders import Cursor
from etude.engine.engine import Engine
from etude.engine.sampler import TurnInProgress, with_lead_in
from etude.engine.scoring import ScoringRow
from etude.models.lora import read_weights
from etude.models.model import Model
from etude.models.source import Source
from etude.policies.token_chat import SampledTurn, TokenChat, TurnStart
from etude.rendering.grammar import Mask
from etude.rendering.renderer import Renderer
from etude.storage.run import Run, call_format, latest_episodes

_EARLIER_EPISODES = 256
_ALTERNATIVES = 24
_NEW_ADAPTER_SETTINGS = ("lora_rank", "lora_alpha", "lora_targets")


class LocalPolicy(Policy):
    """A model that runs in this process, ready to play and to be trained.

    `model` is a hub name, a model folder, an adapter folder or a run, and by default the setting `model`. A run brings
    the call format that it was trained with. Keywords are the settings of a local model. A stored adapter keeps its
    shape, so a `lora_` setting that differs from it is refused.

    Its `engine` generates and scores tokens, and its `renderer` turns messages into tokens and back.
    """

    batched = True

    def __init__(self, model: str | os.PathLike[str] | None = None, **settings: Any) -> None:
        LOCAL_POLICY.check(settings)
        self.name = os.fspath(model or Settings.of(settings).model)
        self.settings = Settings.of(call_format(self.name), settings)
        source = Source.find(self.name)
        loaded = Model(source, self.settings)
        self.renderer = Renderer(loaded.tokenizer, loaded.vocabulary, self.settings, source.end_tokens())
        self.engine = Engine(loaded, self.settings, self._earlier_turns)
        self._chats = itertools.count()
        self._alternatives: dict[tuple[object, ...], dict[int, dict[int, float]]] | None = None
        if source.adapter_config:
            require_adapters_shape(self, settings)
            shape = {"lora_rank": source.adapter_config["r"], "lora_alpha": source.adapter_config["lora_alpha"]}
            self.settings = self.settings.model_copy(update=shape)

    @property
    def adapter_sha256(self) -> str:
        """The digest of the adapter as it is now, which says whose results a report shows."""
        return self.engine.adapter.sha256()

    def chat(self, opening: Opening) -> Chat:
        """Begin one episode's conversation. Its turns are sampled while `playing`."""
        stream = random.Random(opening.seed)
        order = next(self._chats)

        async def write(prompt: list[int], limit: int, grammar: str | None, start: TurnStart) -> SampledTurn:
            turn = self.new_turn(prompt, limit, opening.temperature, stream, grammar, order)
            turn.until = self.renderer.until(opening.form.stop)
            for token, logprob in start:
                turn.write(token, logprob)
            if self._alternatives is not None:
                turn.alternatives = _ALTERNATIVES
            await self.engine.generate(turn)
            if self._alternatives is not None:
                self._alternatives.setdefault((grammar, *turn.cursor.tokens), {}).update(turn.likeliest)
            return SampledTurn(turn.written, turn.logprobs, turn.ended)

        return TokenChat(self.renderer, self.engine.context, opening, write)

    def playing(self, deterministic: bool) -> contextlib.AbstractAsyncContextManager[None]:
        """Run the sampler on the current event loop. If it is `deterministic`, no result depends on the clock."""
        return self.engine.running(deterministic)

    @contextlib.contextmanager
    def keeping_tree(self) -> Iterator[None]:
        """Keep the KV cache between batches, and record each turn's `alternatives`. The adapter must not change."""
        self._alternatives = {}
        try:
            with self.engine.keeping_cache():
                yield
        finally:
            self._alternatives = None

    def alternatives(self, trace: Trace, span: Span) -> dict[int, dict[int, float]]:
        """For a turn that was sampled while `keeping_tree`: by offset, the likeliest tokens and their log-probs."""
        return (self._alternatives or {}).get((trace.grammar_of(span), *trace.tokens[: span.stop]), {})

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write the adapter to `folder`, in PEFT's format."""
        self.engine.adapter.save(Path(folder))

    def log_probs(
        self,
        traces: Sequence[Trace],
        *,
        adapter: Mapping[str, Tensor] | str | os.PathLike[str] | None = None,
        contexts: Sequence[Sequence[int]] | None = None,
        as_sampled: bool = True,
    ) -> list[list[float | None]]:
        """Score the tokens of each trace's turns, with no gradient. A prefix that traces share is computed once.

        It returns a list for each trace, laid out as `trace.logprobs` is: entry `n` is the log-prob of
        `trace.tokens[n]`, and None outside the turns. So `example.targets` index it. The traces may come from any
        model that has this one's tokenizer.

        `adapter` replaces the policy's own for this call. It is a run, an adapter folder, what
        `policy.engine.adapter.snapshot()` returned, or `"base"` for the model with no adapter.

        `contexts` has, for each trace, the ids to read in place of those before its first turn, such as
        `policy.renderer.template.opening(messages, tools)`. Positions in the result are still those of the trace.

        `as_sampled` scores under each trace's temperature and grammar, as `trace.logprobs` were, and a token that the
        grammar forced gets 0. Without it, the log-probs are the model's plain ones.
        """
        if self.engine.model.sharded:
            raise EtudeError("With fsdp, the policy in training cannot score alone. Load another LocalPolicy for that.")
        if contexts is not None and len(contexts) != len(traces):
            raise EtudeError(f"There are {len(traces)} traces and {len(contexts)} contexts. Give one for each trace.")
        results: list[list[float | None]] = []
        positions = []
        rows = []
        known_masks: dict[bytes, Mask] = {}
        for number, trace in enumerate(traces):
            result: list[float | None] = [None] * len(trace.tokens)
            targets = []
            for span in trace.spans:
                for position in range(span.start, span.stop):
                    if as_sampled and trace.grammar_of(span) and trace.logprobs[position] is None:
                        result[position] = 0.0
                    else:
                        targets.append(position)
            row = self.row(trace, targets, as_sampled, known_masks)
            if contexts is not None and targets:
                row = row.with_start(contexts[number], trace.spans[0].start)
            self._check_fits(row, number)
            results.append(result)
            positions.append(targets)
            rows.append(row)
        with self._using(adapter):
            found = iter(self.engine.score(rows).logprobs.tolist())
        for result, targets in zip(results, positions, strict=True):
            for position in targets:
                result[position] = next(found)
        return results

    def row(self, trace: Trace, targets: Sequence[int], as_sampled: bool, known_masks: dict[bytes, Mask]) -> ScoringRow:
        """The engine's input for scoring `targets`. Rows that are given the same `known_masks` share equal masks."""
        if not as_sampled:
            return ScoringRow.plain(trace.tokens, targets)
        return ScoringRow(
            trace.tokens, targets, trace.temperature, self.renderer.grammars.masks(trace, targets, known_masks)
        )

    def new_turn(
        self,
        prompt: list[int],
        limit: int,
        temperature: float,
        stream: random.Random,
        grammar: str | None,
        order: int | None = None,
    ) -> TurnInProgress:
        """The engine's input for writing up to `limit` tokens. Lower `order` goes first, and by default it is last."""
        return TurnInProgress(
            Cursor(prompt[:], trainable=temperature > 0),
            max_tokens=limit,
            temperature=temperature,
            stream=stream,
            constraint=self.renderer.grammars.start(grammar) if grammar else None,
            end=self.renderer.template.end,
            stops=self.renderer.template.stops,
            episode=next(self._chats) if order is None else order,
        )

    def _check_fits(self, row: ScoringRow, number: int) -> None:
        if not row.targets:
            return
        if row.targets[0] < 1:
            raise EtudeError(f"Trace {number} has no token before its first turn. Give it a context.")
        tokens = row.tokens[: row.targets[-1] + 1]
        if len(tokens) > self.engine.context:
            raise EtudeError(
                f"Trace {number} has {len(tokens)} tokens, and the context of {self.name} holds {self.engine.context}. "
                "Raise max_context, or shorten it."
            )
        if min(tokens) < 0 or max(tokens) >= self.engine.model.vocabulary:
            raise EtudeError(f"Trace {number} has an id that is no token of {self.name}. It needs the same tokenizer.")

    def _using(
        self, adapter: Mapping[str, Tensor] | str | os.PathLike[str] | None
    ) -> contextlib.AbstractContextManager[None]:
        engine = self.engine
        if adapter is None:
            return contextlib.nullcontext()
        if isinstance(adapter, Mapping):
            engine.adapter.check_snapshot(adapter)
            return engine.using_adapter(adapter, engine.adapter.config)
        if adapter == "base":
            return engine.using_adapter({}, engine.adapter.config)
        source = Source.find(os.fspath(adapter))
        if source.adapter_folder is None or source.adapter_config is None:
            raise EtudeError(f'{adapter} is no run or adapter folder. For the model with no adapter, give "base".')
        if not source.fits(engine.model.source):
            raise EtudeError(
                f"{adapter} was trained on {source.base}, which is not the base model of {self.name}. "
                "Load it as a LocalPolicy of its own."
            )
        return engine.using_adapter(read_weights(source.adapter_folder), source.adapter_config)

    def _earlier_turns(self) -> Iterator[list[int]]:
        """A trained agent writes much as it did at the end of its training."""
        if not Run.exists(self.name):
            return
        vocabulary = self.engine.model.vocabulary
        with contextlib.suppress(EtudeError):  # they only save time
            for episode in latest_episodes(Run(self.name), _EARLIER_EPISODES):
                for trace in episode.traces or self.renderer.template.traces(episode):
                    for span in trace.spans:
                        turn = with_lead_in(trace.tokens[: span.stop], span.stop - span.start)
                        yield [token for token in turn if token < vocabulary]


def require_adapters_shape(policy: LocalPolicy, given: Mapping[str, Any]) -> None:
    """Refuse a given `lora_` setting that the policy's adapter doesn't have. No `lora_targets` ask for nothing."""
    adapter = policy.engine.adapter
    targets = tuple(sorted({name.rpartition(".")[2] for name in adapter.layers}))
    held = {"lora_rank": adapter.config["r"], "lora_alpha": adapter.config["lora_alpha"], "lora_targets": targets}
    wanted = Settings.of({name: given[name] for name in held if name in given})
    asked = wanted.model_dump() | {"lora_targets": tuple(sorted(wanted.lora_targets)) or targets}
    for name in held:
        if name in given and asked[name] != held[name]:
            raise EtudeError(
                f"The adapter of {policy.name} has {name} = {held[name]!r}, and cannot take {given[name]!r}. "
                "Leave the setting out, or load the base model for a new adapter."
            )


def load_local(model: str, settings: Settings | Mapping[str, Any]) -> LocalPolicy:
    """Load `model` with its share of a larger job's settings, whose `lora_` settings are only for a new adapter."""
    share = LOCAL_POLICY.pick(settings) | {"model": model}
    if Source.find(model).adapter_config:
        share = {name: value for name, value in share.items() if name not in _NEW_ADAPTER_SETTINGS}
    return LocalPolicy(**share)
