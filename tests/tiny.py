"""Tiny random models with real architectures and a real byte-level tokenizer, and an environment to match."""

import functools
from pathlib import Path
from typing import Literal

import tokenizers
import torch
import transformers

import etude
from etude.engine.distribution import Distribution

FAMILIES = {"smollm2": "llama", "qwen2": "qwen2", "qwen3": "qwen3", "llama3": "llama"}
Colour = Literal["red", "blue", "green"]

_SPECIAL = ["<|im_start|>", "<|im_end|>", "<|begin_of_text|>", "<|start_header_id|>", "<|end_header_id|>", "<|eot_id|>"]
_CORPUS = [
    'system user assistant Tools: peek() say(colour="red") say(colour="blue") say(colour="green")',
    'say(colour: "red"|"blue"|"green")\nred\nblue\ngreen\ntable\nName the hidden colour. Go',
    '{"type": "function", "name": "search", "description": "", "parameters": {"properties": {"words": "string"}}}',
    '"arguments" "required" "object" "additionalProperties" false "enum" SELECT FROM WHERE submit(sql="',
]


@functools.cache
def _backend():
    backend = tokenizers.Tokenizer(tokenizers.models.BPE())
    backend.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = tokenizers.decoders.ByteLevel()
    alphabet = tokenizers.pre_tokenizers.ByteLevel.alphabet()
    trainer = tokenizers.trainers.BpeTrainer(special_tokens=_SPECIAL, initial_alphabet=alphabet, show_progress=False)
    backend.train_from_iterator(_CORPUS, trainer)
    backend.add_tokens(["<tool_call>", "</tool_call>", "<think>", "</think>"])
    return backend.to_str()


def make_model(
    folder, family="smollm2", architecture=None, template=None, stored=torch.float32, controls=(), eos=None, **config
):
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizers.Tokenizer.from_str(_backend()),
        eos_token=eos or ("<|eot_id|>" if family == "llama3" else "<|im_end|>"),
    )
    tokenizer.add_tokens(list(controls), special_tokens=True)
    tokenizer.chat_template = template or (Path(__file__).parent / "templates" / f"{family}.jinja").read_text()
    tokenizer.save_pretrained(folder)
    sizes = {"hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2, "head_dim": 16}
    sizes |= {"num_attention_heads": 4, "num_key_value_heads": 2, "max_position_embeddings": 2048}
    # Real output layers are padded past the tokenizer's size too.
    sizes |= {"vocab_size": len(tokenizer) + 5, "initializer_range": 0.15, "pad_token_id": None}
    sizes |= {"bos_token_id": None, "eos_token_id": tokenizer.eos_token_id}
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(architecture or FAMILIES[family], **sizes | config)
    transformers.AutoModelForCausalLM.from_config(config).to(stored).save_pretrained(folder)
    return str(folder)


def perturb(policy, seed=0):
    """Move a new adapter off zero, so that it matters and both of its matrices get a gradient."""
    generator = torch.Generator().manual_seed(seed)
    adapter = policy.engine.adapter
    adapter.restore({name: 0.05 * torch.randn(w.shape, generator=generator) for name, w in adapter.weights.items()})
    return policy


def dictate(monkeypatch, tokens):
    """Make the sampler draw these tokens, each with its true log-prob."""
    script = iter(tokens)

    def draw(self, row, uniform):
        token = next(script)
        return token, float(torch.tensor(self._probabilities[row, token]).log())

    monkeypatch.setattr(Distribution, "draw", draw)


def ids(policy, *pieces):
    return [id for piece in pieces for id in policy.renderer.template.tokenizer.encode(piece, add_special_tokens=False)]


def text(policy, tokens):
    return policy.renderer.template.tokenizer.decode(tokens)


class Colours(etude.Env):
    """Name the hidden colour."""

    def prompt(self) -> str:
        return "Go"

    @etude.tool
    def peek(self) -> str:
        return self.task["colour"]

    @etude.tool(final=True)
    def say(self, colour: Colour) -> None:
        pass

    def success(self, episode):
        return episode.answer == self.task["colour"]

    def reference(self):
        colour = yield "peek", {}
        yield "say", {"colour": colour}

    @classmethod
    def tasks(cls, data, split):
        count = 30 if split == "test" else 60
        return [{"colour": ["red", "blue", "green"][n % 3], "serial": f"{split}-{n}"} for n in range(count)]


class Library(etude.Env):
    """Find the book."""

    def prompt(self) -> str:
        return self.task.get("question", "Which?")

    @etude.tool
    def search(self, words: str, limit: int = 3):
        """Find books."""
        return self.task.get("result", "table")

    @etude.tool(final=True)
    def answer(self, text: str) -> None:
        pass

    @etude.reward
    def noise(self, episode):
        return sum(map(ord, str(episode.messages))) % 7
