"""The one interface to a local model: it generates, scores, and runs the backward pass.

The engine alone owns what is cached, and drops each cache when the adapter changes: the KV cache, the activation
cache, and the LoRA matrices that are fused for sampling. So no result is ever computed from an earlier adapter.
"""

import gc
import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AbstractContextManager, contextmanager
from typing import Any

import torch
from torch import Tensor

from etude.core.errors import EtudeError
from etude.core.settings import Settings
from etude.engine.activation_cache import ActivationCache
from etude.engine.decoders import TreeDecoder
from etude.engine.drafts import DraftModel
from etude.engine.plain_decoder import PlainDecoder
from etude.engine.sampler import Sampler, TurnInProgress
from etude.engine.scoring import KeptPrefix, Loss, ScoringRow, TargetLogProbs, score
from etude.engine.speculation import EarlierTurns, Speculator
from etude.models.layers.linear import FusedLinear, hooked
from etude.models.lora import Adapter
from etude.models.matmul import Kernel
from etude.models.model import Model

log = logging.getLogger("etude")

_FEWEST_TREE_TOKENS = 32
_MOST_CACHED_NODES = 2**18
_BF16_ERROR = 2**-8


class Engine:
    """Runs one model. `earlier_turns` gives turns that the model wrote before, from which speculation guesses."""

    def __init__(self, model: Model, settings: Settings, earlier_turns: EarlierTurns = list) -> None:
        self.model = model
        self.tree_tokens = settings.tree_tokens
        """The most nodes that `score` computes at once."""
        self.activations = ActivationCache(model.node_layers if model.uses_tree else [])
        self._kept_prefix = KeptPrefix()
        if not model.uses_tree:
            self.sampler = Sampler(PlainDecoder(model))
            return
        speculator = None
        if settings.speculate and not model.mixers:  # a wrong guess would leave no state at the node before it
            draft_model = DraftModel.load(settings.draft_model, model, settings) if settings.draft_model else None
            speculator = Speculator.for_device(model.device, earlier_turns, draft_model)
        self.sampler = Sampler(TreeDecoder(model, settings.cache_mb, self.activations), speculator)

    @property
    def context(self) -> int:
        """The most tokens in a sequence."""
        return self.model.context

    @property
    def device(self) -> torch.device:
        """Where the model computes."""
        return self.model.device

    @property
    def flops(self) -> int:
        """An estimate of the work so far. It leaves out attention and the adapter."""
        return self.model.flops

    @property
    def adapter(self) -> Adapter:
        """The LoRA adapter. Change its weights only with its own methods, or inside `updating`."""
        return self.model.adapter

    @property
    def decoded_tokens(self) -> int:
        """How many tokens have gone through the model for `generate`, those of prompts too."""
        return self.sampler.decoder.computed

    def running(self, deterministic: bool) -> AbstractAsyncContextManager[None]:
        """Serve `generate` on the current event loop. The KV cache starts empty, and is freed at the end."""
        return self.sampler.running(deterministic)

    def keeping_cache(self) -> AbstractContextManager[None]:
        """Keep the KV cache from one `running` to the next. The adapter must not change meanwhile."""
        return self.sampler.keeping_cache()

    async def generate(self, turn: TurnInProgress) -> None:
        """Write `turn` to its end, in one batch with all other turns that are being written."""
        await self.sampler.write(turn)
        if turn.constraint:
            if turn.constraint.error == "NoExtensionBias":
                written = self.model.tokenizer.decode(turn.written[:-1])
                raise EtudeError(f"A pattern of the environment allows a start that nothing can follow: {written!r}.")
            if cause := turn.constraint.error:
                # Only this episode is lost, since other turns may well stay within the limits.
                raise RuntimeError(f"the grammar of the schemas is too complex: {cause}")
            turn.constraint.release()

    def score(
        self, rows: Sequence[ScoringRow], loss: Loss | None = None, *, keep_prefix: bool = False
    ) -> TargetLogProbs:
        """The log-prob of every target of `rows`. With a `loss`, its gradient replaces the adapter's gradient.

        With `keep_prefix`, the keys and values of the start that all rows share are kept for the next such call.
        When the accelerator's memory runs out, it starts again with half of `tree_tokens`, and keeps to that.
        """
        kept = self._kept_prefix if keep_prefix and loss is None else None
        while True:
            if loss is not None:
                for weight in self.adapter.weights.values():
                    weight.grad = None
            try:
                return score(self.model, self.activations, rows, self.tree_tokens, loss, kept)
            except RuntimeError as error:
                if not (isinstance(error, torch.OutOfMemoryError) or "MPS backend out of memory" in str(error)):
                    raise
                if self.model.sharded or self.tree_tokens <= _FEWEST_TREE_TOKENS:  # shards would fall out of step
                    raise EtudeError(
                        f"The model ran out of memory at tree_tokens={self.tree_tokens}. Lower that, max_context or "
                        "cache_mb, or set activation_checkpointing=true."
                    ) from None
            gc.collect()
            if self.device.type != "cpu":
                torch.get_device_module(self.device).empty_cache()
            self.tree_tokens //= 2
            log.warning("The model ran out of memory, and goes on with tree_tokens=%d.", self.tree_tokens)

    def prepare_for_learning(self, reuse_mb: int) -> None:
        """From now on the adapter may change, and up to `reuse_mb` of sampled activations are kept for `score`."""
        model = self.model
        model.prepare_for_learning()
        if model.checkpointing:  # a layer that is computed again in the backward pass would not read the cache again
            self.activations.resize(0)
            return
        node_bytes = sum(projection.out_features for projection in model.projections.values()) * model.dtype.itemsize
        self.activations.resize(min(reuse_mb * 2**20 // node_bytes, _MOST_CACHED_NODES))

    def clear_activations(self) -> None:
        """Make room in the activation cache, when no update will use what has been sampled."""
        self.activations.clear()

    @contextmanager
    def with_rounding_noise(self) -> Iterator[None]:
        """Disturb each frozen product about as much as rounding to bf16 does, to show what that does to log-probs."""
        generator = torch.Generator().manual_seed(0)

        def disturbed(layer: FusedLinear, kernel: Kernel, inputs: Tensor) -> Tensor:
            exact = kernel(inputs)
            noise = torch.empty(exact.shape).uniform_(-_BF16_ERROR, _BF16_ERROR, generator=generator)
            return (exact * (1 + noise.to(exact.device))).to(exact.dtype)

        with hooked([self.model.head.fused, *self.model.fused_layers], disturbed):
            yield

    @contextmanager
    def updating(self) -> Iterator[None]:
        """Wrap a change of the adapter's weights, such as an optimizer's step, so that no cache outlives it."""
        self.model.unmerge_adapter()
        try:
            yield
        finally:
            self.adapter.version = object()
            self.model.drop_fused_lora()

    @contextmanager
    def using_adapter(self, weights: Mapping[str, Tensor], config: dict[str, Any]) -> Iterator[None]:
        """Compute with another adapter for a while. It may have any rank, and with no `weights` there is none."""
        model = self.model
        model.unmerge_adapter()
        own = model.adapter
        try:
            model.attach(Adapter(model.projections, weights, config))
            yield
        finally:
            model.attach(own)
