"""The model families that the tests cover, each as a tiny network under its maker's own template.

`docs/generate.py` writes the table in docs/families.md from `FAMILIES`.
"""

import importlib.metadata
from dataclasses import dataclass, field
from pathlib import Path

import transformers

from tests.tiny import make_model


@dataclass(frozen=True)
class Family:
    architecture: str
    layers: str
    template: str
    """The name under which TRL ships the maker's template, or the hub model that has it."""
    calls: str
    controls: str = ""
    """Its control tokens beyond those of the tiny tokenizer."""
    eos: str = "<|im_end|>"
    config: dict = field(default_factory=dict)
    reasons: bool = False

    def template_text(self):
        if "/" in self.template:
            return Path(transformers.utils.hub.cached_file(self.template, "chat_template.jinja")).read_text()
        # TRL's files are read without importing it, which takes seconds.
        return (
            importlib.metadata.distribution("trl").locate_file(f"trl/chat_templates/{self.template}.jinja").read_text()
        )

    def make(self, folder, template=None):
        tokens = {"controls": self.controls.split(), "eos": self.eos}
        template = template or self.template_text()
        return make_model(folder, architecture=self.architecture, template=template, **tokens, **self.config)


_GRANITE = {
    "template": "ibm-granite/granite-4.0-350m",
    "calls": "JSON",
    "controls": "<|start_of_role|> <|end_of_role|> <|end_of_text|>",
    "eos": "<|end_of_text|>",
}
_GRANITE_SIZES = {"shared_intermediate_size": 96, "logits_scaling": 4.0, "attention_multiplier": 0.2}
_MAMBA = {"mamba_n_heads": 8, "mamba_d_head": 16, "mamba_d_state": 8, "mamba_chunk_size": 32}
_SLIDING = {"sliding_window": 16, "layer_types": ["sliding_attention", "full_attention"]}
_DELTA = {"linear_key_head_dim": 8, "linear_value_head_dim": 8, "linear_num_key_heads": 2, "linear_num_value_heads": 4}
_LFM2 = {
    "controls": "<|tool_call_start|> <|tool_call_end|> <|tool_response_start|> <|tool_response_end|>",
    "config": {"layer_types": ["conv", "full_attention"]},
}

FAMILIES = {
    "SmolLM2": Family("llama", "Attention", "smollm2", "Terse"),
    "Llama 3": Family("llama", "Attention", "llama3_2", "JSON", eos="<|eot_id|>"),
    "Qwen2.5": Family("qwen2", "Attention", "qwen2_5", "JSON"),
    "Qwen3": Family("qwen3", "Attention", "qwen3", "JSON", reasons=True),
    "Qwen3 MoE": Family(
        "qwen3_moe",
        "Experts",
        "qwen3_thinking_2507",
        "JSON",
        config={"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32},
        reasons=True,
    ),
    "Qwen3.5": Family(
        "qwen3_5_text",
        "Gated delta rule",
        "qwen3_5_think",
        "XML",
        config={"layer_types": ["linear_attention", "full_attention"], **_DELTA},
        reasons=True,
    ),
    "Granite 4": Family(
        "granitemoehybrid",
        "Attention",
        **_GRANITE,
        config={"layer_types": ["full_attention"] * 2, "num_local_experts": 0, **_GRANITE_SIZES},
    ),
    "Granite 4 H": Family(
        "granitemoehybrid",
        "Mamba 2, experts",
        **_GRANITE,
        config={
            "layer_types": ["linear_attention", "full_attention"],
            "num_local_experts": 4,
            **_GRANITE_SIZES,
            **_MAMBA,
        },
    ),
    "Gemma 2": Family(
        "gemma2",
        "Sliding window, capped scores and logits",
        "gemma",
        "Terse",
        "<start_of_turn> <end_of_turn> <eos>",
        "<eos>",
        {"attn_logit_softcapping": 0.5, "final_logit_softcapping": 2.0, **_SLIDING},
    ),
    "Gemma 3": Family(
        "gemma3_text", "Sliding window", "gemma3", "Terse", "<start_of_turn> <end_of_turn> <eos>", "<eos>", _SLIDING
    ),
    "Gemma 4": Family(
        "gemma4_text",
        "Sliding window, shared keys, capped logits",
        "gemma4_v10",
        "Gemma's",
        '<|turn> <turn|> <|tool_call> <tool_call|> <|tool_response> <tool_response|> <|"|> <|channel> <channel|> <eos>',
        "<eos>",
        {
            "num_hidden_layers": 4,
            "num_kv_shared_layers": 2,
            "sliding_window": 16,
            "layer_types": ["sliding_attention", "full_attention"] * 2,
            "global_head_dim": 32,
            "hidden_size_per_layer_input": 8,
            "vocab_size_per_layer_input": 1024,
            "final_logit_softcapping": 2.0,
        },
        reasons=True,
    ),
    "LFM2 and 2.5": Family("lfm2", "Short convolution", "lfm2_2_5_v4", "Python", **_LFM2, reasons=True),
    "Mistral 3": Family(
        "ministral3",
        "Attention",
        "mistral_medium_3_5",
        "JSON",
        "[INST] [/INST] [TOOL_CALLS] [ARGS] [TOOL_RESULTS] [/TOOL_RESULTS] [THINK] [/THINK] </s>",
        "</s>",
        reasons=True,
    ),
    "gpt-oss": Family(
        "gpt_oss",
        "Sliding window, attention sinks, experts",
        "gptoss",
        "Harmony",
        "<|start|> <|end|> <|message|> <|channel|> <|call|> <|return|> <|constrain|>",
        "<|return|>",
        {"num_local_experts": 4, "num_experts_per_tok": 2, **_SLIDING},
        reasons=True,
    ),
}
