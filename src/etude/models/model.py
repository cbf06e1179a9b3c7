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
from etude.engine.activation_cache import ActivationCache
from etude.models import lora as adapter
from etude.models.allocator import keep_freed_memory, return_freed_memory
from etude.models.int8 import Int8Matmul, require_int8
from etude.models.large_models import checkpoint_layers, shard_layers
from etude.models.layers.attention import Branch, Memory, Plan, Unsupported, tree_attention
from etude.models.layers.flex_attention import FlexPlan, check_flex
from etude.models.layers.linear import FusedLinear, Projection, finding_siblings
from etude.models.layers.norm import replace_norms
from etude.models.matmul import PackedMatmul, Product
from etude.models.source import Source

log = logging.getLogger("etude")

_TREE = "etude_tree"
transformers.AttentionInterface.register(_TREE, tree_attention)


class Model:
    """Frozen weights, their tokenizer and an adapter.

    Where the weights are packed in fp32, a stored adapter is merged into them until a learner comes. Merging it again
    after each update would cost more than it saves. In bf16, rounding would damage both the adapter and the weights.
    """

    def __init__(self, source: Source, settings: Settings) -> None:
        self.device = find_device(settings.device)
        self.dtype = find_dtype(settings.precision, self.device)
        if settings.precision == "int8":
            require_int8(self.device)
        if self.device.type == "cpu":
            keep_freed_memory()
        self.context = source.context(settings)
        self.tokenizer, self.network = source.tokenizer(), source.network(self.dtype)
        self.network.to(self.device).eval().requires_grad_(False)
        self.config = self.network.config.get_text_config()
        head = self.network.get_output_embeddings()
        self.head = Projection(head.weight, head.bias)
        self.projections = _replace_linear_layers(self.network, head)
        self.size = sum(layer.weight.numel() for layer in (self.head, *self.projections.values()))
        if source.adapter_folder and source.adapter_config:
            weights = adapter.read_weights(source.adapter_folder)
            self.adapter = adapter.Adapter(self.projections, weights, source.adapter_config)
        else:
            self.adapter = adapter.Adapter.new(self.projections, settings, source.base)
        self.tape, self.sharded, self._settings = ActivationCache(), False, settings
        self._learning = self._checkpointing = self._flex = False
        self._plain_attention = self.network.config._attn_implementation
        self.uses_tree = settings.engine != "plain" and self._try_tree(source.base, settings.engine == "tree")
        if settings.precision == "int8":
            self._quantise(source.base)
        elif self.uses_tree and PackedMatmul.suits(self.device, self.dtype):
            head_fusion, *others = self.fusions
            head_fusion.convert(partial(PackedMatmul, keep_plain=True))  # its backward pass comes in many small chunks
            for fusion in others:
                fusion.convert(PackedMatmul, merged=source.adapter_folder is not None and self.dtype == torch.float32)
        return_freed_memory()

    @property
    def fusions(self) -> list[FusedLinear]:
        return list(dict.fromkeys(layer.fusion for layer in (self.head, *self.projections.values())))

    @property
    def flops(self) -> int:
        """An estimate of the work so far. It leaves out attention and the adapter."""
        return sum(fusion.flops for fusion in self.fusions)

    def tree_states(self, tokens: Sequence[int], branches: Sequence[Branch], memory: Memory) -> Tensor:
        """The last hidden state (nodes x width) of each new node of `branches`, whose tokens are `tokens`."""
        kind = FlexPlan if self._flex and not torch.is_inference_mode_enabled() else Plan
        plan = kind(branches, memory, self.device)
        output = self.network.base_model(
            input_ids=torch.tensor([tokens], device=self.device),
            position_ids=plan.positions[None],
            use_cache=False,
            tree_plan=plan,
        )
        states: Tensor = output.last_hidden_state[0]
        return states

    def prepare_for_learning(self, megabytes: int) -> None:
        """From now on the adapter may change, and sampled nodes go on the tape."""
        settings = self._settings
        if not self._learning:
            self._learning, asked = True, settings.activation_checkpointing
            self._checkpointing = self.device.type == "cuda" if asked is None else asked
            if self._checkpointing:
                checkpoint_layers(self.network)
            if self.uses_tree and settings.attention != "blocks":
                self._flex = self._try_flex(settings.attention == "flex")
        node_bytes = sum(projection.out_features for projection in self.projections.values()) * self.dtype.itemsize
        # A layer that is computed again would not read the tape again.
        self.tape.reserve(0 if self._checkpointing else min(megabytes * 2**20 // node_bytes, 2**18))
        for fusion in self.fusions:
            if fusion.merged:
                fusion.convert(PackedMatmul)

    def shard(self, device: torch.device) -> None:
        """Move to `device`, with only this process's part of the layers. From then on it learns, and cannot sample."""
        head, *others = self.fusions
        head.convert(lambda weight, bias: Product(weight.to(device), None if bias is None else bias.to(device)))
        shard_layers(self.network, others, device)
        for weight in self.adapter.weights.values():
            weight.data = weight.data.to(device)
        self.device, self.sharded = device, True

    def _try_flex(self, required: bool) -> bool:
        if not required and self.device.type != "cuda":
            return False
        kv_heads, width = next(iter(self.kv_shapes.values()))
        try:
            check_flex(self.device, self.dtype, self.config.num_attention_heads, kv_heads // 2, width)
        except Exception as error:  # it is compiled on the spot, which can fail in any way
            reason = describe(error).splitlines()[0]
            if required:
                raise EtudeError(f"FlexAttention cannot be used here: {reason} Set attention=auto.") from error
            log.warning("The learner uses the slower block attention. FlexAttention failed: %s", reason)
            return False
        return True

    def forget(self) -> None:
        """Drop what sampling derived from the adapter, which may have changed."""
        for fusion in self.fusions:
            fusion.forget()

    @contextmanager
    def plain(self) -> Iterator[Any]:
        """The network with its own attention, for one sequence at a time."""
        before = self.network.config._attn_implementation
        self.network.config._attn_implementation = self._plain_attention
        try:
            yield self.network
        finally:
            self.network.config._attn_implementation = before

    @torch.no_grad()
    def _quantise(self, name: str) -> None:
        for fusion in self.fusions:
            fusion.convert(Int8Matmul)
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
            self.network.config._attn_implementation = self._plain_attention
            for fusion in self.fusions:
                fusion.dissolve()
            return False
        return True

    @torch.no_grad()
    def _check_parity(self) -> None:
        """Two sequences with a common start must give the plain logits as a tree, fed in two passes."""
        self._check_reach()
        tokens = (np.arange(12) * 37 + 11) % self.head.out_features
        paths = np.arange(8), np.array([0, 1, 2, 3, 8, 9, 10, 11])
        with self.plain() as network, finding_siblings(self.projections.values()) as siblings:
            ids = torch.from_numpy(tokens[np.stack(paths)]).to(self.device)
            expected = network(input_ids=ids, use_cache=False).logits[:, 4:].flatten(0, 1).float()
        for members in siblings:
            FusedLinear(members, self.tape).take_weights()
        self.tape.products = len(siblings)
        if self.device.type == "cpu" and self.dtype == torch.float32:
            replace_norms(self.network)
        self.network.config._attn_implementation = _TREE
        tables: dict[int, Tensor] = {}

        def memory(layer: int, new: Tensor) -> Tensor:
            tables[layer] = torch.cat([tables[layer], new]) if layer in tables else new
            return tables[layer]

        self.tree_states(tokens[:4].tolist(), [Branch(paths[0][:4], 4)], memory)
        found = self.head(self.tree_states(tokens[4:].tolist(), [Branch(path, 4) for path in paths], memory)).float()
        if len(tables) != self.config.num_hidden_layers:
            raise Unsupported("some of its layers don't use standard attention")
        gap = float((found - expected).abs().max() / expected.abs().max())
        if not gap <= (1e-4 if self.dtype == torch.float32 else 5e-2):
            raise Unsupported(f"its logits differ from the plain ones by {gap:.1e} of their range")
        self.kv_shapes = {layer: tuple(table.shape[1:]) for layer, table in tables.items()}

    def _check_reach(self) -> None:
        """Faults that only show on sequences longer than the parity check's."""
        kinds = set(getattr(self.config, "layer_types", None) or ["unknown"])
        for option in ("sliding_window", "attention_chunk_size"):
            if kinds != {"full_attention"} and 0 < (getattr(self.config, option, None) or 0) < self.context:
                raise Unsupported(f"its {option} is shorter than max_context")
        rope = getattr(self.config, "rope_parameters", None) or {}
        if rope.get("rope_type") == "longrope" and self.context > rope.get("original_max_position_embeddings", 0):
            raise Unsupported("its position encoding changes with the sequence's length")


def _replace_linear_layers(network: nn.Module, head: nn.Module) -> dict[str, Projection]:
    projections = {}
    for name, layer in list(network.named_modules()):
        if type(layer) in (nn.Linear, Conv1D) and layer is not head:
            projections[name] = Projection(layer.weight.T if isinstance(layer, Conv1D) else layer.weight, layer.bias)
            network.set_submodule(name, projections[name])
    return projections


def find_device(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise EtudeError(f"Setting device = {name!r}: not available here. {str(error).splitlines()[0]}") from None


def find_dtype(precision: str, device: torch.device) -> torch.dtype:
    if precision == "auto":
        native = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
        return torch.bfloat16 if native else torch.float32
    return torch.bfloat16 if precision == "bf16" else torch.float32
