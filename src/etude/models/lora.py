"""The trained weights: a LoRA adapter, stored in PEFT's format so that it loads without Etude."""

import hashlib
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from etude.core.errors import EtudeError, unknown
from etude.core.settings import Settings
from etude.models.layers.linear import Lora, Projection
from etude.models.source import ADAPTER_CONFIG
from etude.storage.atomic import write_bytes, write_json
from etude.storage.run import ADAPTER_WEIGHTS


def _key(projection: str, matrix: str) -> str:
    return f"base_model.model.{projection}.lora_{matrix}.weight"


class Adapter:
    """LoRA matrices for some of a model's projections. `weights` has them under PEFT's names, and they are copied."""

    def __init__(self, projections: Mapping[str, Projection], weights: Mapping[str, Tensor], config: dict[str, Any]):
        self.config = config
        self.version = object()
        """Is replaced whenever the weights change. What is cached holds for one version."""
        self.weights: dict[str, Tensor] = {}
        self.layers: dict[str, Lora] = {}
        """The same matrices, by the name of their projection."""
        scale = config["lora_alpha"] / (math.sqrt(config["r"]) if config.get("use_rslora") else config["r"])
        for name, projection in projections.items():
            if _key(name, "A") not in weights or _key(name, "B") not in weights:
                continue
            a, b = (weights[_key(name, m)].to(projection.weight.device, torch.float32, copy=True) for m in "AB")
            if (b.shape[0], a.shape[1]) != projection.weight.shape:
                raise EtudeError(f"The adapter's {name} doesn't fit the model. It was trained on another one.")
            self.weights |= {_key(name, "A"): a.requires_grad_(), _key(name, "B"): b.requires_grad_()}
            self.layers[name] = Lora(a, b, scale)
        if extra := sorted(set(weights) - set(self.weights)):
            raise EtudeError(f"The adapter has weights that this model has no place for, such as {extra[0]}.")

    @classmethod
    def new(
        cls, projections: Mapping[str, Projection], in_text: Sequence[str], settings: Settings, base: str
    ) -> "Adapter":
        """An adapter for the projections `in_text`, which changes nothing yet. Its start depends on the seed alone."""
        kinds = {name.rpartition(".")[2] for name in in_text}
        targets = set(settings.lora_targets) or kinds
        if not targets <= kinds:
            raise unknown("LoRA target", min(targets - kinds), kinds)
        generator = torch.Generator().manual_seed(settings.seed)
        weights: dict[str, Tensor] = {}
        chosen = [name for name in in_text if name.rpartition(".")[2] in targets]
        for name in chosen:
            projection = projections[name]
            bound = 1 / math.sqrt(projection.in_features)
            a = torch.empty(settings.lora_rank, projection.in_features).uniform_(-bound, bound, generator=generator)
            weights |= {_key(name, "A"): a, _key(name, "B"): torch.zeros(projection.out_features, len(a))}
        config = {
            "peft_type": "LORA",
            "task_type": "CAUSAL_LM",
            "base_model_name_or_path": base,
            "r": settings.lora_rank,
            "lora_alpha": settings.lora_alpha,
            # The layers for images have the same short names.
            "target_modules": sorted(targets) if len(in_text) == len(projections) else chosen,
        }
        return cls(projections, weights, config)

    def snapshot(self) -> dict[str, Tensor]:
        """A copy of the weights, on the CPU."""
        return {name: weight.detach().to("cpu", copy=True) for name, weight in self.weights.items()}

    def check_snapshot(self, weights: Mapping[str, Tensor]) -> None:
        """Refuse weights whose names or shapes are not this adapter's."""
        shapes = {name: weight.shape for name, weight in weights.items()}
        if shapes != {name: weight.shape for name, weight in self.weights.items()}:
            raise EtudeError("The snapshot is of an adapter with other layers or another rank. Give that one's folder.")

    def restore(self, weights: Mapping[str, Tensor]) -> None:
        """Take on the weights of a snapshot."""
        with torch.no_grad():
            for name, weight in self.weights.items():
                weight.copy_(weights[name])
        self.version = object()

    @contextmanager
    def swapped(self, weights: Mapping[str, Tensor]) -> Iterator[None]:
        """Compute with the weights of a snapshot for a while."""
        own = self.snapshot()
        version = self.version
        self.restore(weights)
        try:
            yield
        finally:
            self.restore(own)
            self.version = version

    def sha256(self) -> str:
        """The digest of the file that `save` would write now."""
        return hashlib.sha256(self._serialised()).hexdigest()

    def _serialised(self) -> bytes:
        return safetensors.torch.save(self.snapshot(), metadata={"format": "pt"})

    def save(self, folder: Path) -> None:
        """Write the weights and the configuration, as PEFT does."""
        write_bytes(folder / ADAPTER_WEIGHTS, self._serialised())
        write_json(folder / ADAPTER_CONFIG, self.config)


def read_weights(folder: Path) -> dict[str, Tensor]:
    """The weights in an adapter folder."""
    try:
        return safetensors.torch.load((folder / ADAPTER_WEIGHTS).read_bytes())
    except (OSError, safetensors.SafetensorError) as error:
        raise EtudeError(f"{folder / ADAPTER_WEIGHTS}: cannot be read ({error}).") from None
