"""Where a local model's files are, and the loading of them. No remote code runs, and no weights are unpickled."""

import functools
import hashlib
import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import transformers
from transformers.utils.hub import cached_file

from etude.core.errors import EtudeError, describe
from etude.core.settings import Settings
from etude.storage.hub import is_beside_runs, model_folder
from etude.storage.run import Run

ADAPTER_CONFIG = "adapter_config.json"
_UNSUPPORTED = (
    *("use_dora", "use_qalora", "use_bdlora", "rank_pattern", "alpha_pattern", "lora_bias", "alora_invocation_tokens"),
    *("modules_to_save", "trainable_token_indices", "target_parameters", "layer_replication"),
    *("arrow_config", "kasa_config", "monteclora_config"),
)
_KEEP_THE_BASE = (True, False, "gaussian", "eva", "orthogonal")
"""PEFT's initialisations that leave the base weights alone. PiSSA and others move a part of them into the adapter."""


@dataclass(frozen=True)
class Source:
    """A base model by hub name or absolute path, and perhaps an adapter for it."""

    base: str
    adapter_folder: Path | None = None
    adapter_config: dict[str, Any] | None = None
    trained_on: str | None = None
    """For a run: the `base_sha256` of the weights that its adapter was trained on."""

    @classmethod
    def find(cls, name: str) -> "Source":
        """From the hub name or the folder of a model or an adapter, or from a run's folder."""
        folder = Run(name).adapter if Run.exists(name) else model_folder(name)
        if not os.path.isdir(folder):  # noqa: PTH112 - `Path.is_dir` raises on an overlong name
            is_path = name.startswith(("/", ".", "~")) or name.count("/") > 1 or is_beside_runs(name)
            if is_path or os.path.exists(folder):  # noqa: PTH110
                raise EtudeError(f"Cannot load the model {name!r}: there is no such folder.")
            return cls(name)
        if not (folder / ADAPTER_CONFIG).is_file():
            return cls(str(folder.resolve()) if Path(name).is_dir() else name)
        try:
            config = json.loads((folder / ADAPTER_CONFIG).read_bytes())
            plain = config["peft_type"] == "LORA" and config["base_model_name_or_path"] and config["r"]
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise EtudeError(f"{folder / ADAPTER_CONFIG}: not a readable adapter configuration ({error}).") from None
        if not plain:
            raise EtudeError(f"{folder}: only plain LoRA adapters that name their base model load. Merge this one.")
        if option := next((option for option in _UNSUPPORTED if config.get(option)), None):
            raise EtudeError(f"{folder}: only plain LoRA adapters load, and this one has {option}. Merge it in PEFT.")
        if (start := config.get("init_lora_weights", True)) not in _KEEP_THE_BASE:
            raise EtudeError(
                f"{folder}: init_lora_weights={start!r} may have changed the base weights that this adapter is for. "
                "Merge it in PEFT, or save it with path_initial_model_for_weight_conversion."
            )
        trained_on = Run(folder.parent).manifest.get("base_sha256") if Run.exists(folder.parent) else None
        return cls(config["base_model_name_or_path"], folder, config, trained_on)

    def fits(self, other: "Source") -> bool:
        """Whether this adapter is for the base model of `other`, which must have been loaded."""
        if self.trained_on:
            return self.trained_on == other.base_sha256()
        return Source.find(self.base).base == Source.find(other.base).base

    def tokenizer(self) -> Any:
        """Load the base model's tokenizer."""
        with self._loading():
            return transformers.AutoTokenizer.from_pretrained(self.base, trust_remote_code=False)

    def context(self, settings: Settings) -> int:
        """The most tokens in an episode."""
        own = getattr(self.config(), "max_position_embeddings", None)
        return min(settings.max_context, own or settings.max_context)

    def config(self) -> Any:
        """Load the configuration of the base model's text part."""
        with self._loading():
            return transformers.AutoConfig.from_pretrained(self.base, trust_remote_code=False).get_text_config()

    def end_tokens(self) -> set[int]:
        """The ids at which the model's own files say that it stops writing."""
        with self._loading():
            file = cached_file(self.base, "generation_config.json", _raise_exceptions_for_missing_entries=False)
            stated = json.loads(Path(file).read_bytes()).get("eos_token_id") if file else None
        ends = getattr(self.config(), "eos_token_id", None) if stated is None else stated
        return {end for end in (ends if isinstance(ends, list) else [ends]) if end is not None}

    def network(self, dtype: Any) -> Any:
        """Load the base model. A run is refused if the weights are not those that it was trained on."""
        with self._loading():
            network = load_network(self.base, dtype=dtype, use_safetensors=True)
        if self.trained_on and self.trained_on != self.base_sha256():
            raise EtudeError(
                f"{self.base} has other weights than {self.adapter_folder} was trained on. Restore them, or train anew."
            )
        return network

    def base_sha256(self) -> str:
        """A digest of the base model's weights. A hub model must have been loaded, so that its files are here."""
        with self._loading():
            folder = Path(str(cached_file(self.base, "config.json", local_files_only=True))).parent
            digests = [
                _file_sha256(file.resolve(), file.stat().st_size, file.stat().st_ctime_ns) for file in _weights(folder)
            ]
        return hashlib.sha256(" ".join(digests).encode()).hexdigest()

    @contextmanager
    def _loading(self) -> Iterator[None]:
        transformers.utils.logging.disable_progress_bar()
        try:
            yield
        except Exception as error:  # the hub, the file system and the weight readers each have errors of their own
            raise EtudeError(
                f"Cannot load the model {self.base!r}. Give a hub name, or a folder with safetensors weights. "
                + describe(error).splitlines()[0]
            ) from error


def load_network(name: str | Path, **options: Any) -> Any:
    """A model that writes text, which may read images too."""
    config = options.get("config") or transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
    if getattr(config.get_text_config(), "attn_logit_softcapping", None):
        options["attn_implementation"] = "eager"  # the default kernel silently leaves the cap out
    is_causal = type(config) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING or config.get_text_config() is config
    kind = transformers.AutoModelForCausalLM if is_causal else transformers.AutoModelForImageTextToText
    return kind.from_pretrained(name, trust_remote_code=False, **options)


def text_layers(network: Any) -> Any:
    """The part of a network that turns token ids into hidden states, without any layers for images or sound."""
    is_multimodal = network.config.get_text_config() is not network.config
    return network.get_decoder() if is_multimodal else network.base_model


def _weights(folder: Path) -> list[Path]:
    return sorted(folder.glob("model*.safetensors"))


@functools.cache
def _file_sha256(file: Path, size: int, changed: int) -> str:
    """`size` and `changed` only key the cache. The hub's own cache names a large file by its digest."""
    if re.fullmatch("[0-9a-f]{64}", file.name) and file.parent.name == "blobs":
        return file.name
    with file.open("rb") as opened:
        return hashlib.file_digest(opened, "sha256").hexdigest()
