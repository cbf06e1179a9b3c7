"""A `transformers` model with two ways through it: the plain one, and the token tree if it proves equal at load."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch
import transformers
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from etude.core.errors import EtudeError, describe
from etude.core.settings import Settings
from etude.models.allocator import keep_freed_memory, return_freed_memory
from etude.models.int8 import Int8Matmul, require_int8
from etude.models.large_models import checkpoint_layers, shard_layers
from etude.models.layers.attention import (
    BlockPlan,
    Branch,
    Indices,
    Memory,
    Plan,
    Scoring,
    Unsupported,
    attention_kernels,
    tree_attention,
)
from etude.models.layers.flex_attention import TILE, FlexPlan, check_flex
from etude.models.layers.linear import FusedLinear, Projection, finding_siblings
from etude.models.layers.norm import replace_norms
from etude.models.layers.recurrent import RecurrentPlan, States, hook_mixers, memory_key
from etude.models.layers.table_attention import TablePlan
from etude.models.lora import Adapter, read_weights
from etude.models.matmul import FrozenMatmul, PackedMatmul
from etude.models.parity import require_whole_reach
from etude.models.source import Source, text_layers

log = logging.getLogger("etude")

_TREE = "etude_tree"
transformers.AttentionInterface.register(_TREE, tree_attention)


class Model:
    """Frozen weights, their tokenizer and an adapter.

    Where the weights are packed in fp32, a stored adapter is merged into them until it must change. Merging it again
    after each update would cost more than it saves. In bf16, rounding would damage both the adapter and the weights.
    """

    def __init__(self, source: Source, settings: Settings) -> None:
        self.device = find_device(settings.device)
        self.dtype = find_dtype(settings.precision, self.device)
        if settings.precision == "int8":
            require_int8(self.device)
        if self.device.type == "cpu":
            keep_freed_memory()
        self.source = source
        self.context = source.context(settings)
        self.tokenizer = source.tokenizer()
        self.network = source.network(self.dtype)
        self.network.to(self.device).eval().requires_grad_(False)
        self.config = self.network.config.get_text_config()
        head = self.network.get_output_embeddings()
        self.head = Projection(head.weight, head.bias)
        self._head_is_tied = head.weight is self.network.get_input_embeddings().weight
        self.vocabulary = self.head.out_features
        """The count of logits, which may be padded past the tokenizer's size."""
        # Granite divides its logits by `logits_scaling`, and Cohere multiplies them by `logit_scale`.
        self._logit_scale = (getattr(self.config, "logit_scale", 1) or 1) / getattr(self.config, "logits_scaling", 1)
        self._logit_cap: float | None = getattr(self.config, "final_logit_softcapping", None)
        self.projections = _replace_linear_layers(self.network, head)
        self._text_layers = text_layers(self.network)
        in_text = self._projections_in(self._text_layers)
        self.size = sum(layer.weight.numel() for layer in (self.head, *in_text.values()))
        self.mixers = hook_mixers(self._text_layers)
        """The layers that carry a state from token to token."""
        if source.adapter_folder and source.adapter_config:
            self.attach(Adapter(self.projections, read_weights(source.adapter_folder), source.adapter_config))
        else:
            self.attach(Adapter.new(self.projections, list(in_text), settings, source.base))
        self.sharded = False
        self.checkpointing = False
        self._settings = settings
        self._learning = False
        self._flex = False
        self._plain_attention = self._attention
        self.uses_tree = settings.engine != "plain" and self._try_tree(source.base, settings.engine == "tree")
        if settings.precision == "int8":
            self._quantise(source.base)
        elif self.uses_tree and PackedMatmul.suits(self.device, self.dtype):
            # The head's backward pass comes in many small chunks, which all need the plain layout.
            self.head.fused.convert(partial(PackedMatmul, keep_plain=True))
            for layer in self.fused_layers:
                layer.convert(PackedMatmul, merged=source.adapter_folder is not None and self.dtype == torch.float32)
        return_freed_memory()

    @property
    def fused_layers(self) -> list[FusedLinear]:
        """What computes the projections. The head is not among them."""
        return list(dict.fromkeys(projection.fused for projection in self.projections.values()))

    @property
    def node_layers(self) -> list[FusedLinear]:
        """Those of `fused_layers` that a pass over the tree applies once to each of its nodes."""
        in_mixers = {name for mixer in self.mixers for name in self._projections_in(mixer)}
        projections = self._projections_in(self._text_layers)
        return list(dict.fromkeys(projections[name].fused for name in projections if name not in in_mixers))

    @property
    def flops(self) -> int:
        """An estimate of the work so far. It leaves out attention and the adapter."""
        return self.head.fused.flops + sum(layer.flops for layer in self.fused_layers)

    @property
    def _attention(self) -> str:
        # `transformers` has no public way to read it.
        name: str = self.network.config._attn_implementation  # noqa: SLF001
        return name

    @_attention.setter
    def _attention(self, name: str) -> None:
        self.network.config._attn_implementation = name  # noqa: SLF001 - as above

    def attach(self, adapter: Adapter) -> None:
        """Compute with this adapter from now on. The one before it must not be merged."""
        self.adapter = adapter
        for name, projection in self.projections.items():
            projection.lora = adapter.layers.get(name)
        self.drop_fused_lora()

    def unmerge_adapter(self) -> None:
        """Take the adapter out of the frozen weights, if it is in them, so that it may change."""
        for layer in self.fused_layers:
            if layer.merged:
                layer.convert(PackedMatmul)

    def drop_fused_lora(self) -> None:
        """Forget what sampling derived from the adapter, which may have changed."""
        for layer in self.fused_layers:
            layer.drop_fused_lora()

    def tree_states(
        self, tokens: Sequence[int], branches: Sequence[Branch], memory: Memory, recurrent: States | None = None
    ) -> Tensor:
        """The last hidden state (nodes x width) of each new node of `branches`, whose tokens are `tokens`.

        The `mixers` start from the states in `recurrent`, and leave theirs in it.
        """
        kind: type[Plan | FlexPlan] = BlockPlan
        if torch.is_inference_mode_enabled() and self.device.type != "cpu":
            kind = TablePlan
        elif self._flex and torch.is_grad_enabled() and len(tokens) > TILE:  # each other case would be compiled apart
            kind = FlexPlan
        return self._forward(tokens, branches, memory, recurrent, kind(branches, memory, self.device))

    def logits(self, states: Tensor, tokens: Indices | None = None) -> Tensor:
        """The logits of `tree_states`. With `tokens`, only those rows of the output layer are read."""
        if tokens is None:
            logits: Tensor = self.head(states)
        else:
            rows = torch.from_numpy(tokens).to(self.device)
            bias = None if self.head.bias is None else self.head.bias.to(self.device)[rows]
            logits = nn.functional.linear(states, self.head.fused.matmul.weight.index_select(0, rows), bias)
        if self._logit_scale != 1:
            logits = logits * self._logit_scale
        return (logits / self._logit_cap).tanh() * self._logit_cap if self._logit_cap else logits

    @property
    def has_head_rows(self) -> bool:
        """Whether `logits` can take `tokens`."""
        return self._settings.precision != "int8" or self._head_is_tied

    def _forward(
        self,
        tokens: Sequence[int],
        branches: Sequence[Branch],
        memory: Memory,
        recurrent: States | None,
        plan: Plan | FlexPlan,
    ) -> Tensor:
        output = self._text_layers(
            input_ids=torch.tensor([tokens], device=self.device),
            position_ids=plan.positions[None],
            use_cache=False,
            tree_plan=plan,
            recurrent_plan=RecurrentPlan(branches, memory, recurrent or States(), self.device),
        )
        states: Tensor = output.last_hidden_state[0]
        return states

    def _projections_in(self, module: nn.Module) -> dict[str, Projection]:
        inside = set(module.modules())
        return {name: projection for name, projection in self.projections.items() if projection in inside}

    def prepare_for_learning(self) -> None:
        """Let the adapter change, and choose the learner's attention and activation checkpointing."""
        if self._learning:
            return
        self._learning = True
        if any(weight.ndim == 3 and "expert" in name for name, weight in self.network.named_parameters()):
            log.warning(
                "The experts of %s get no adapter, and stay as they are. Its other layers learn.", self.source.base
            )
        asked = self._settings.activation_checkpointing
        self.checkpointing = self.device.type == "cuda" if asked is None else asked
        if self.checkpointing:
            checkpoint_layers(self.network)
        if self.uses_tree and self._settings.attention != "blocks":
            self._flex = self._try_flex(self._settings.attention == "flex")
        self.unmerge_adapter()

    def shard(self, device: torch.device) -> None:
        """Move to `device`, with only this process's part of the layers. From then on it learns, and cannot sample."""

        def moved(weight: Tensor, bias: Tensor | None) -> FrozenMatmul:
            return FrozenMatmul(weight.to(device), None if bias is None else bias.to(device))

        self.head.fused.convert(moved)
        shard_layers(self.network, self.fused_layers, device)
        for weight in self.adapter.weights.values():
            weight.data = weight.data.to(device)
        self.device = device
        self.sharded = True

    def _try_flex(self, required: bool) -> bool:
        if not required and self.device.type != "cuda":
            return False
        try:
            if not all(map(self._is_plain, self._scorings.values())):
                raise Unsupported("the model has a sliding window, capped scores or attention sinks")
            kv_heads, width = self.kv_shapes[min(self._scorings)]
            check_flex(self.device, self.dtype, self.config.num_attention_heads, kv_heads // 2, width)
        except Exception as error:  # it is compiled on the spot, which can fail in any way
            reason = describe(error).splitlines()[0]
            if required:
                raise EtudeError(f"FlexAttention cannot be used here: {reason} Set attention=auto.") from error
            log.warning("The learner uses the slower block attention. FlexAttention failed: %s", reason)
            return False
        return True

    def _is_plain(self, scoring: Scoring) -> bool:
        return (scoring.window or self.context) >= self.context and scoring.cap is None and scoring.sinks is None

    @contextmanager
    def plain(self) -> Iterator[Any]:
        """The network with its own attention."""
        before = self._attention
        self._attention = self._plain_attention
        try:
            with attention_kernels(self.device):
                yield self.network
        finally:
            self._attention = before

    @torch.no_grad()
    def _quantise(self, name: str) -> None:
        # A tied head's plain weight costs no memory, since the embeddings hold it anyway.
        self.head.fused.convert(partial(Int8Matmul, keep_plain=self._head_is_tied))
        for layer in self.fused_layers:
            layer.convert(Int8Matmul)
        if not self.uses_tree:
            with self.plain() as network:
                if not network(input_ids=torch.arange(2)[None], use_cache=False).logits.isfinite().all():
                    raise EtudeError(f"{name} cannot run in int8: it reads its layers' weights itself. Use fp32.")

    def _try_tree(self, name: str, required: bool) -> bool:
        try:
            self._check_parity()
        except Exception as error:  # an unknown architecture can fail in any way, and the plain path still serves it
            reason = str(error) if isinstance(error, Unsupported) else describe(error)
            if required:
                raise EtudeError(f"{name} cannot use the token tree: {reason}. Set engine=auto.") from error
            log.warning("%s uses the slower plain path: %s.", name, reason)
            self._attention = self._plain_attention
            for layer in self.fused_layers:
                layer.dissolve()
            return False
        return True

    @torch.no_grad()
    def _check_parity(self) -> None:
        """Two sequences with a common start must give the plain logits as a tree, fed in two passes."""
        tokens = (np.arange(12) * 37 + 11) % self.vocabulary
        paths = np.arange(8), np.array([0, 1, 2, 3, 8, 9, 10, 11])
        with self.plain() as network, finding_siblings(self.projections.values()) as siblings:
            ids = torch.from_numpy(tokens[np.stack(paths)]).to(self.device)
            expected = network(input_ids=ids, use_cache=False).logits[:, 4:].flatten(0, 1).float()
        for members in siblings:
            FusedLinear(members).take_weights()
        if self.device.type == "cpu" and self.dtype == torch.float32:
            replace_norms(self._text_layers)
        self._attention = _TREE
        tables: dict[int, Tensor] = {}

        def memory(layer: int, new: Tensor) -> Tensor:
            tables[layer] = torch.cat([tables[layer], new]) if layer in tables else new
            return tables[layer]

        trunk = [Branch(paths[0][:4], 4)]
        plan = BlockPlan(trunk, memory, self.device)
        after_trunk = States(keeps_ends=True)
        self._forward(tokens[:4].tolist(), trunk, memory, after_trunk, plan)
        self._scorings = plan.scorings
        branches = [Branch(path, 4) for path in paths]
        found = self.logits(self.tree_states(tokens[4:].tolist(), branches, memory, States(after_trunk.made))).float()
        if not all(layer in tables or memory_key(layer) in tables for layer in range(self.config.num_hidden_layers)):
            raise Unsupported("some of its layers are of a kind that the tree doesn't know")
        require_whole_reach(self.config, self.context, self._scorings)
        gap = float((found - expected).abs().max() / expected.abs().max())
        if not gap <= (1e-4 if self.dtype == torch.float32 else 5e-2):
            raise Unsupported(f"its logits differ from the plain ones by {gap:.1e} of their range")
        self.kv_shapes = {layer: tuple(table.shape[1:]) for layer, table in tables.items()}


def _replace_linear_layers(network: nn.Module, head: nn.Module) -> dict[str, Projection]:
    projections = {}
    for name, layer in list(network.named_modules()):
        if type(layer) in (nn.Linear, Conv1D) and layer is not head:
            projections[name] = Projection(layer.weight.T if isinstance(layer, Conv1D) else layer.weight, layer.bias)
            network.set_submodule(name, projections[name])
    return projections


def find_device(name: str) -> torch.device:
    """The device that the setting `device` names. `auto` is the best one that is there."""
    if name == "auto" and torch.cuda.is_available():
        name = "cuda"
    elif name == "auto":
        name = "mps" if torch.backends.mps.is_available() else "cpu"
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise EtudeError(f"Setting device = {name!r}: not available here. {str(error).splitlines()[0]}") from None


def find_dtype(precision: str, device: torch.device) -> torch.dtype:
    """The type of the activations under the setting `precision`."""
    if precision == "auto":
        native = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
        return torch.bfloat16 if native else torch.float32
    return torch.bfloat16 if precision == "bf16" else torch.float32
