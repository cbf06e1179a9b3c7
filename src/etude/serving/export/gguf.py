"""A merged model of the Llama, Qwen or dense Granite families as one GGUF file, in the layout that llama.cpp reads."""

import contextlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gguf
import torch
from torch import Tensor

from etude.core.errors import EtudeError

_ARCHITECTURES = {
    "llama": gguf.MODEL_ARCH.LLAMA,
    "qwen2": gguf.MODEL_ARCH.QWEN2,
    "qwen3": gguf.MODEL_ARCH.QWEN3,
    "granite": gguf.MODEL_ARCH.GRANITE,
}
_TYPES = {
    "fp32": (gguf.GGMLQuantizationType.F32, gguf.LlamaFileType.ALL_F32),
    "fp16": (gguf.GGMLQuantizationType.F16, gguf.LlamaFileType.MOSTLY_F16),
    "bf16": (gguf.GGMLQuantizationType.BF16, gguf.LlamaFileType.MOSTLY_BF16),
    "q8_0": (gguf.GGMLQuantizationType.Q8_0, gguf.LlamaFileType.MOSTLY_Q8_0),
}
_WORDS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|%s| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
_SPLITTERS: dict[tuple[str, ...], str] = {
    ("ByteLevel",): "gpt-2",
    ("Digits", "ByteLevel"): "smollm",
    (_WORDS % r"\p{N}",): "qwen2",
    (_WORDS % r"\p{N}{1,3}",): "llama-bpe",
}
"""By a tokenizer's steps before BPE: llama.cpp's name for them. It has them built in, so others cannot be written."""
_ELSEWHERE = "Export with --format merged, and convert that with llama.cpp's convert_hf_to_gguf.py."


def write_gguf(file: Path, network: Any, tokenizer: Any, end: int, dtype: str) -> None:
    """Write the network and its tokenizer to `file`. `end` is the id that ends a turn."""
    config = network.config
    family = family_of(config)
    if family not in _ARCHITECTURES:
        raise EtudeError(f"GGUF is written for Llama, Qwen and dense Granite models, not for {family}. {_ELSEWHERE}")
    stored, file_type = _TYPES[dtype]
    writer = gguf.GGUFWriter(file, family)
    writer.add_file_type(file_type)
    _describe_network(writer, config, network.model.layers[0].self_attn.head_dim)
    _describe_tokenizer(writer, tokenizer, config.vocab_size, end)
    for name, weight in _tensors(network):
        weight = weight.flatten(0, 2) if weight.ndim > 2 else weight
        fits = weight.ndim == 2 and weight.shape[1] % gguf.GGML_QUANT_SIZES[stored][0] == 0
        kind = stored if fits else gguf.GGMLQuantizationType.F32
        writer.add_tensor(name, gguf.quantize(weight.contiguous().numpy(), kind), raw_dtype=kind)
    with contextlib.closing(writer):
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()


def family_of(config: Any) -> str:
    """The model's architecture in llama.cpp. Granite 4 without Mamba layers and experts is the older Granite there."""
    is_dense_granite = (
        config.model_type == "granitemoehybrid"
        and set(config.layer_types) == {"full_attention"}
        and not config.num_local_experts
        and config.position_embedding_type == "rope"
    )
    return "granite" if is_dense_granite else str(config.model_type)


@torch.no_grad()
def read_back(file: Path, network: Any) -> Any:
    """Put the file's weights, as they were rounded, into the network that it was written from."""
    stored = {tensor.name: tensor for tensor in gguf.GGUFReader(file).tensors}
    for name, weight in _tensors(network):
        weight.copy_(torch.tensor(gguf.dequantize(stored[name].data, stored[name].tensor_type)).view(weight.shape))
    return network


def _describe_network(writer: gguf.GGUFWriter, config: Any, head_width: int) -> None:
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    writer.add_vocab_size(config.vocab_size)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(getattr(config, "shared_intermediate_size", config.intermediate_size))
    writer.add_block_count(config.num_hidden_layers)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_key_length(head_width)
    writer.add_value_length(head_width)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_dimension_count(head_width)
    writer.add_rope_freq_base(float(config.rope_parameters["rope_theta"]))
    if family_of(config) == "granite":
        writer.add_attention_scale(config.attention_multiplier)
        writer.add_embedding_scale(config.embedding_multiplier)
        writer.add_residual_scale(config.residual_multiplier)
        writer.add_logit_scale(config.logits_scaling)


def _describe_tokenizer(writer: gguf.GGUFWriter, tokenizer: Any, size: int, end: int) -> None:
    spec = json.loads(tokenizer.backend_tokenizer.to_str())
    splitter = spec["pre_tokenizer"] or {}
    steps = [step for step in splitter.get("pretokenizers", [splitter]) if step.get("use_regex", True)]
    name = _SPLITTERS.get(tuple(step.get("pattern", {}).get("Regex", step.get("type")) for step in steps))
    if name == "llama-bpe" and not spec["model"].get("ignore_merges"):
        name = "dbrx"  # the same split, but a word that is a token is still built by merges, as in Granite 4
    if spec["model"]["type"] != "BPE" or not name:
        raise EtudeError(
            f"GGUF is written for the byte-level tokenizers of Llama 3, Qwen, Granite 4 and SmolLM. {_ELSEWHERE}"
        )
    texts = [f"[PAD{id}]" for id in range(size)]
    kinds = [gguf.TokenType.UNUSED] * size
    for text, id in tokenizer.get_vocab().items():
        texts[id] = text
        kinds[id] = gguf.TokenType.NORMAL
    for id, token in tokenizer.added_tokens_decoder.items():
        kinds[id] = gguf.TokenType.CONTROL if token.special else gguf.TokenType.USER_DEFINED
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(name)
    writer.add_token_list(texts)
    writer.add_token_types(kinds)
    writer.add_token_merges([pair if isinstance(pair, str) else " ".join(pair) for pair in spec["model"]["merges"]])
    writer.add_bos_token_id(end if tokenizer.bos_token_id is None else tokenizer.bos_token_id)
    writer.add_eos_token_id(end)
    writer.add_add_bos_token(False)  # where the model wants one, its template writes it
    writer.add_chat_template(tokenizer.chat_template)


def _tensors(network: Any) -> Iterator[tuple[str, Tensor]]:
    """Views of the weights, under llama.cpp's names. One that is reordered by head has more than two dimensions."""
    config = network.config
    family = family_of(config)
    rotary = network.model.rotary_emb
    names = gguf.get_tensor_name_map(_ARCHITECTURES[family], config.num_hidden_layers)
    heads = {"q_proj": config.num_attention_heads, "k_proj": config.num_key_value_heads}
    for name, parameter in network.named_parameters():  # a tied output layer is left out, as llama.cpp expects
        weight = parameter.detach()
        count = heads.get(name.split(".")[-2])
        if family in ("llama", "granite") and count:
            # `transformers` rotates a head's two halves against each other, and llama.cpp's Llama its neighbours.
            weight = weight.unflatten(0, (count, 2, -1)).transpose(1, 2)
        parts = {name.replace("shared_mlp.output_linear", "mlp.down_proj"): weight}
        if "shared_mlp.input_linear" in name:
            halves = zip(("mlp.gate_proj", "mlp.up_proj"), weight.chunk(2), strict=True)
            parts = {name.replace("shared_mlp.input_linear", own): half for own, half in halves}
        for own, part in parts.items():
            yield str(names.get_name(own, try_suffixes=(".weight", ".bias"))), part
    rope = config.rope_parameters.get("rope_type", "default")
    if rope == "llama3" and config.model_type == "llama":
        steps = torch.arange(len(rotary.inv_freq)) / len(rotary.inv_freq)
        yield "rope_freqs.weight", config.rope_parameters["rope_theta"] ** -steps / rotary.inv_freq
    elif rope != "default":
        raise EtudeError(f"GGUF is not written for the position encoding {rope!r}. {_ELSEWHERE}")
