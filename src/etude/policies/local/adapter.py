"""The trained weights: a LoRA adapter, stored in PEFT's format so that it loads without Etude."""

import json
import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from etude.core.errors import EtudeError, unknown
from etude.core.settings import Settings
from etude.policies.local.projection import Projection
from etude.storage.atomic import write_bytes, write_json

CONFIG_FILE = "adapter_config.json"
WEIGHTS_FILE = "adapter_model.safetensors"
_UNSUPPORTED = ("use_dora", "rank_pattern", "alpha_pattern", "modules_to_save", "lora_bias", "alora_invocation_tokens")


def _key(projection: str, matrix: str) -> str:
    return f"base_model.model.{projection}.lora_{matrix}.weight"


class Adapter:
    """`version` rises whenever the weights change, which tells the sampler that its cache is stale."""

    def __init__(self, projections: Mapping[str, Projection], weights: Mapping[str, Tensor], config: dict[str, Any]):
        self.config = config
        self.version = 0
        self.weights: dict[str, Tensor] = {}
        scale = config["lora_alpha"] / (math.sqrt(config["r"]) if config.get("use_rslora") else config["r"])
        for name, projection in projections.items():
            if _key(name, "A") not in weights or _key(name, "B") not in weights:
                continue
            a, b = (weights[_key(name, m)].to(projection.weight.device, torch.float32, copy=True) for m in "AB")
            if (b.shape[0], a.shape[1]) != projection.weight.shape:
                raise EtudeError(f"The adapter's {name} doesn't fit the model. It was trained on another one.")
            self.weights |= {_key(name, "A"): a.requires_grad_(), _key(name, "B"): b.requires_grad_()}
            projection.lora = (a, b, scale)
        if extra := sorted(set(weights) - set(self.weights)):
            raise EtudeError(f"The adapter has weights that this model has no place for, such as {extra[0]}.")

    @classmethod
    def new(cls, projections: Mapping[str, Projection], settings: Settings, base: str) -> "Adapter":
        """An adapter that changes nothing yet. Its start depends on the seed alone."""
        kinds = {name.rpartition(".")[2] for name in projections}
        targets = set(settings.lora_targets)
        if not targets <= kinds or not targets:
            if settings.lora_targets != Settings().lora_targets:
                raise unknown("LoRA target", min(targets - kinds, default=""), kinds)
            targets = kinds
        generator = torch.Generator().manual_seed(settings.seed)
        weights = {}
        for name, projection in projections.items():
            if name.rpartition(".")[2] in targets:
                bound = 1 / math.sqrt(projection.in_features)
                a = torch.empty(settings.lora_rank, projection.in_features).uniform_(-bound, bound, generator=generator)
                weights |= {_key(name, "A"): a, _key(name, "B"): torch.zeros(projection.out_features, len(a))}
        config = {
            "peft_type": "LORA",
            "task_type": "CAUSAL_LM",
            "base_model_name_or_path": base,
            "r": settings.lora_rank,
            "lora_alpha": settings.lora_alpha,
            "target_modules": sorted(targets),
        }
        return cls(projections, weights, config)

    def snapshot(self) -> dict[str, Tensor]:
        return {name: weight.detach().to("cpu", copy=True) for name, weight in self.weights.items()}

    def restore(self, weights: Mapping[str, Tensor]) -> None:
        with torch.no_grad():
            for name, weight in self.weights.items():
                weight.copy_(weights[name])
        self.version += 1

    @contextmanager
    def swapped(self, weights: Mapping[str, Tensor]) -> Iterator[None]:
        """Compute with other weights for a while."""
        own = self.snapshot()
        self.restore(weights)
        try:
            yield
        finally:
            self.restore(own)

    def save(self, folder: Path) -> None:
        write_bytes(folder / WEIGHTS_FILE, safetensors.torch.save(self.snapshot(), metadata={"format": "pt"}))
        write_json(folder / CONFIG_FILE, self.config)


def read_config(folder: Path) -> dict[str, Any]:
    try:
        config: dict[str, Any] = json.loads((folder / CONFIG_FILE).read_bytes())
        plain = config["peft_type"] == "LORA" and config["base_model_name_or_path"] and config["r"]
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise EtudeError(f"{folder / CONFIG_FILE}: not a readable adapter configuration ({error}).") from None
    if not plain or any(config.get(option) for option in _UNSUPPORTED):
        raise EtudeError(f"{folder}: only plain LoRA adapters that name their base model load. Merge this one first.")
    return config


def read_weights(folder: Path) -> dict[str, Tensor]:
    try:
        return safetensors.torch.load((folder / WEIGHTS_FILE).read_bytes())
    except (OSError, safetensors.SafetensorError) as error:
        raise EtudeError(f"{folder / WEIGHTS_FILE}: cannot be read ({error}).") from None
