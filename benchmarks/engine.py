"""What needs no peer: the learner's arithmetic rate, what each shortcut gains, scaling, and memory."""

import argparse
import json
import random
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from statistics import fmean, median
from typing import Any

import psutil
import torch

import etude
from benchmarks import workload as work
from benchmarks.process import Figures, apart, peak_gb
from etude.core.episode import Trace
from etude.core.settings.parts import LEARNER, LOCAL_POLICY
from etude.engine.speculation import Speculator
from etude.learning.examples import Example
from etude.models.matmul import FrozenMatmul, PackedMatmul

_LARGE = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
_QUESTIONS = "Why is the sky blue?", "How do I boil an egg?", "What does a database index do?"


def _timed(function: Callable[..., Any], *arguments: Any, **keywords: Any) -> tuple[float, Any]:
    started = time.perf_counter()
    result = function(*arguments, **keywords)
    return time.perf_counter() - started, result


def _examples(policy: etude.LocalPolicy, tasks: list[dict[str, Any]], seed: int) -> list[Example]:
    return etude.grpo(etude.roll_out(work.OneTurnSql, tasks, policy, seed=seed, **work.PLAYING), skip_ties=False)


def matrix_rate() -> float:
    """GFLOP/s of the best of 20 fp32 products of 1,024 rows by a weight of the model's size, with either kernel."""
    rows = torch.randn(1024, 576)
    weight = torch.randn(1536, 576)
    kernels = FrozenMatmul(weight, None), PackedMatmul(weight, None)
    return 2 * 1024 * weight.numel() / min(_timed(kernel, rows)[0] for kernel in kernels * 10) / 1e9


def learner(reuse: bool) -> Figures:
    """Useful work is the forward and backward product with each frozen weight, once for each distinct node."""
    policy = etude.LocalPolicy(**LOCAL_POLICY.pick(work.SETTINGS))
    learning = LEARNER.pick(work.SETTINGS) | ({} if reuse else {"reuse_mb": 0})
    trainer = etude.Learner(policy, **learning)
    tasks = work.tasks("short", 16)
    head = policy.engine.model.head.weight.numel()
    steps = []
    for step in range(4):
        sampling, examples = _timed(_examples, policy, tasks[step::4], step)
        learning, _ = _timed(trainer.update, examples)
        predicting = {tuple(e.trace.tokens[:target]) for e in examples for target in e.targets}
        nodes = {tuple(e.trace.tokens[: end + 1]) for e in examples for end in range(e.targets[-1])}
        useful = 4 * (len(nodes) * (policy.engine.model.size - head) + len(predicting) * head)
        steps.append((sampling, learning, useful / learning / 1e9, matrix_rate()))
    names = ("sampling_s", "learning_s", "useful_gflops", "matrix_gflops")
    figures = dict(zip(names, map(median, zip(*steps[1:], strict=True)), strict=True))
    if reuse:  # most of the forward products aren't computed, so there is no rate
        return {name: figures[name] for name in names[:2]}
    return figures | {"share": figures["useful_gflops"] / figures["matrix_gflops"]}


def scaling() -> Figures:
    """One step of 40 groups, against the mean of 2 steps of 4 groups before it and 2 after it, after a warm-up."""
    policy = etude.LocalPolicy(**LOCAL_POLICY.pick(work.SETTINGS))
    trainer = etude.Learner(policy, **LEARNER.pick(work.SETTINGS))
    tasks = work.tasks("short", 40)

    def step(chosen: list[dict[str, Any]], seed: int) -> float:
        return _timed(lambda: trainer.update(_examples(policy, chosen, seed)))[0]

    small = [step(tasks[seed::10], seed) for seed in range(3)][1:]
    small_peak = peak_gb()
    large = step(tasks, 9)
    small += [step(tasks[seed::10], seed) for seed in range(3, 5)]
    return {"small_s": small, "large_s": large, "ratio": large / fmean(small), "small_peak_gb": small_peak}


def long_episodes() -> Figures:
    """A group of four whose prompt nearly fills a 4,096-token context. Then an update on every token of a context.

    The adapter and the memory budgets are the default ones.
    """
    policy = etude.LocalPolicy(device="cpu")
    stream = random.Random(0)
    trainer = etude.Learner(policy)
    tasks = [task | {"system": "".join(stream.choices("0123456789", k=4020))} for task in work.tasks("short", 1)]
    groups = etude.roll_out(work.OneTurnSql, tasks, policy, seed=0, **work.PLAYING | {"group_size": 4})
    trainer.update(etude.grpo(groups, skip_ties=False))
    whole = Trace(tokens=stream.choices(range(1000), k=4096), logprobs=[None] * 4096)
    trainer.update([Example(whole, list(range(1, 4096)), [1.0] * 4095)])
    return {"longest": max(len(episode.traces[0].tokens) for group in groups for episode in group)}


def many_steps() -> Figures:
    """Resident and peak memory through 200 steps of `etude.train`, with one group of 4 episodes of 6 tokens."""
    *tasks, spare = work.tasks("short", 41)
    sizes: dict[int, tuple[float, float]] = {}

    def watch(row: dict[str, Any]) -> None:
        sizes[row["step"]] = psutil.Process().memory_info().rss / 1e9, peak_gb()

    settings = work.SETTINGS | {"steps": 200, "groups": 1, "group_size": 4, "max_tokens": 6}
    with tempfile.TemporaryDirectory() as folder:
        etude.train(work.OneTurnSql, tasks, eval_tasks=[spare], run=folder, on_step=watch, **settings)
    return {"gb_at_step": {step: sizes[step] for step in (10, 50, 100, 150, 200)}}


def merging() -> Figures:
    """Milliseconds for a pass's layers with the demo's adapter beside them, and with it merged into their weights."""
    model = etude.LocalPolicy(device="cpu").engine.model
    fused_layers = model.fused_layers
    adapters = [layer.fuse_lora(torch.float32) for layer in fused_layers]

    @torch.inference_mode()
    def merge() -> list[FrozenMatmul]:
        """A new adapter is zero, so it is moved as training would move it."""
        pairs = zip(fused_layers, adapters, strict=True)
        weights = (torch.addmm(layer.matmul.weight, lora.up.T + 1e-3, lora.down.T) for layer, lora in pairs)
        return [PackedMatmul(weight, None) for weight in weights]

    @torch.inference_mode()
    def milliseconds(layers: list[Callable[[Any], Any]], count: int) -> float:
        inputs = [torch.randn(count, len(lora.down)) for lora in adapters]
        return 1000 * min(_timed(lambda: [f(x) for f, x in zip(layers, inputs, strict=True)])[0] for _ in range(7))

    seconds, merged = _timed(merge)
    beside = [layer.compute for layer in fused_layers]
    rows = {count: [milliseconds(layers, count) for layers in (beside, merged)] for count in (1, 8, 32)}
    return {"merge_s": seconds, "beside_and_merged_ms": rows}


def _reply(policy: etude.LocalPolicy, question: str, system: str = "Be brief.", tokens: int = 32) -> etude.Episode:
    task = {"system": system, "question": question, "sql": "SELECT 1"}
    return etude.roll_out(work.OneTurnSql, [task], policy, group_size=1, temperature=0, max_tokens=tokens)[0][0]


def drafting() -> Figures:
    """Seconds for three greedy replies of the 1.7B model at batch 1, in prose that lookups seldom guess."""
    policy = etude.LocalPolicy(_LARGE, device="cpu", draft_model=work.MODEL)
    ways = {
        "none": None,
        "lookups": Speculator.for_device(policy.engine.device),
        "draft_model": policy.engine.sampler.speculator,
    }
    seconds = dict.fromkeys(ways, 0.0)
    for question in _QUESTIONS:
        for name, speculator in ways.items():
            policy.engine.sampler.speculator = speculator
            seconds[name] += _reply(policy, question).seconds
    return seconds | {"accepted": ways["draft_model"].accepted, "drafted": ways["draft_model"].drafted}


def int8() -> Figures:
    """The 1.7B model's tokens a second at batch 1, reading a prompt of about 100 tokens and writing a short reply."""
    policies = {p: etude.LocalPolicy(_LARGE, device="cpu", precision=p, speculate=False) for p in ("int8", "fp32")}
    rates: dict[str, list[float]] = defaultdict(list)
    for question in _QUESTIONS:
        for name, policy in policies.items():
            read = _reply(policy, question, "Be brief. " * 28, 1)
            written = _reply(policy, question, tokens=24)
            rates[f"{name}_reading"].append(read.prompt_tokens / read.seconds)
            rates[f"{name}_writing"].append(written.completion_tokens / written.seconds)
    return {name: median(values) for name, values in rates.items()}


MEASURES = {
    "learner": (learner, False),
    "learner_with_reuse": (learner, True),
    "merging": (merging,),
    "drafting": (drafting,),
    "int8": (int8,),
    "scaling": (scaling,),
    "long_episodes": (long_episodes,),
    "many_steps": (many_steps,),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--measure", choices=MEASURES, action="append", help="default: all")
    for name in parser.parse_args().measure or MEASURES:
        print(json.dumps({name: apart(*MEASURES[name])}), flush=True)


if __name__ == "__main__":
    main()
