"""One GRPO step with random weights: on the token tree, on the plain path, and in `transformers` with PEFT.

It needs no download. A step has 4 groups of 8 episodes, a prompt of about 485 tokens, and 32 new tokens in each.
"""

import argparse
import json
import tempfile
import time
from collections.abc import Callable
from statistics import median
from typing import Any

import peft
import torch
import transformers

import etude
from benchmarks import workload as work
from tests.tiny import make_model

_SHAPES: dict[str, dict[str, Any]] = {
    "1.7b": {  # those of SmolLM2-1.7B
        "architecture": "llama",
        "hidden_size": 2048,
        "intermediate_size": 8192,
        "num_hidden_layers": 24,
        "num_attention_heads": 32,
        "num_key_value_heads": 32,
        "head_dim": 64,
        "vocab_size": 49152,
    },
    "hybrid": {  # Qwen3.5's layers, at a size that a CPU's plain path can train
        "architecture": "qwen3_5_text",
        "hidden_size": 384,
        "intermediate_size": 1344,
        "num_hidden_layers": 4,
        "layer_types": ["linear_attention"] * 3 + ["full_attention"],
        "head_dim": 96,
        "linear_num_key_heads": 6,
        "linear_num_value_heads": 6,
        "linear_key_head_dim": 128,
        "linear_value_head_dim": 128,
        "vocab_size": 8192,
    },
}
_SIDES = ("tree", "plain", "transformers")
_SYSTEM = "0123456789" * 45


class _Digits(etude.Env):
    def system(self) -> str:
        return _SYSTEM

    def prompt(self) -> str:
        return str(self.task["question"])

    @etude.reward
    def noise(self, episode: etude.Episode) -> float:
        return len(episode.answer or "") % 7


def _questions(step: int) -> list[str]:
    return [f"{group}{step:02d}" * 7 for group in range(work.GROUPS)]


def _etude_step(folder: str, device: str, engine: str) -> Callable[[int], object]:
    memory = {} if device == "cpu" else {"tree_tokens": 16384, "cache_mb": 4096}
    policy = etude.LocalPolicy(folder, device=device, engine=engine, **memory)
    learner = etude.Learner(policy, learning_rate=work.LEARNING_RATE)

    def step(number: int) -> object:
        tasks = [{"question": question} for question in _questions(number)]
        groups = etude.roll_out(_Digits, tasks, policy, seed=number, **work.PLAYING)
        return learner.update(etude.grpo(groups, skip_ties=False))

    return step


def _transformers_step(folder: str, device: str) -> Callable[[int], object]:
    """It generates all episodes as one batch, learns from a group at a time, and computes logits only where needed."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    dtype = torch.float32 if device == "cpu" else torch.bfloat16
    base: Any = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=dtype)
    settings = etude.Settings()
    adapter = peft.LoraConfig(r=settings.lora_rank, lora_alpha=int(settings.lora_alpha), target_modules="all-linear")
    network = peft.get_peft_model(base.to(device), adapter)
    optimizer = torch.optim.AdamW(
        [weight for weight in network.parameters() if weight.requires_grad], work.LEARNING_RATE
    )

    def step(number: int) -> object:
        chats = [work.messages({"system": _SYSTEM, "question": question}) for question in _questions(number)]
        prompts: Any = tokenizer.apply_chat_template(chats, add_generation_prompt=True, return_tensors="pt")
        sampling = {"do_sample": True, "temperature": work.TEMPERATURE, "top_k": 0, "eos_token_id": None}
        played = network.generate(
            **prompts.to(device), max_new_tokens=work.NEW_TOKENS, num_return_sequences=work.GROUP_SIZE, **sampling
        )
        for group in played.split(work.GROUP_SIZE):
            logits = network(input_ids=group[:, :-1], logits_to_keep=work.NEW_TOKENS, use_cache=False).logits
            chosen = logits.float().log_softmax(-1).gather(2, group[:, -work.NEW_TOKENS :, None])
            (chosen.mean((1, 2)) * torch.randn(len(group), device=device)).sum().backward()
        optimizer.step()
        optimizer.zero_grad()
        return played

    return step


def _median_seconds(step: Callable[[int], object], steps: int, device: str) -> float:
    """The first step is a warm-up, and is not counted."""
    laps = []
    for number in range(1 + steps):
        started = time.perf_counter()
        step(number)
        if device != "cpu":
            torch.accelerator.synchronize()
        laps.append(time.perf_counter() - started)
    return median(laps[1:])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shape", choices=_SHAPES)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--side", choices=_SIDES, action="append", help="default: all")
    parser.add_argument("--steps", type=int, default=3, help="timed steps (default: 3)")
    arguments = parser.parse_args()
    device = arguments.device
    with tempfile.TemporaryDirectory() as folder:
        with torch.device(device):
            make_model(folder, stored=torch.bfloat16, initializer_range=0.02, **_SHAPES[arguments.shape])
        for side in arguments.side or _SIDES:
            step = _transformers_step(folder, device) if side == "transformers" else _etude_step(folder, device, side)
            print(json.dumps({"side": side, "seconds": _median_seconds(step, arguments.steps, device)}), flush=True)


if __name__ == "__main__":
    main()
