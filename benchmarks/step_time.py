"""The time of one GRPO step, in Etude and in TRL: the median of 3 steps after a warm-up.

The sides take their steps in turn, on the same tasks in the same order. Run nothing else meanwhile.

The floor is the time that the step's least arithmetic takes at the rate of a large fp32 product, which is measured
between the steps. That arithmetic is one forward and one backward product with each frozen weight: for each distinct
token in the layers, and for each sampled token in the output layer.
"""

import argparse
import json
import sys
import tempfile
from functools import partial
from statistics import median
from typing import Any

import torch
import transformers

import etude
from benchmarks import workload as work
from benchmarks.engine import matrix_rate
from benchmarks.process import Figures, Turns, alternately
from etude.core.task import as_task
from etude.training.task_sampler import SamplerState, TaskSampler


def _timing(turns: Turns, sampled: list[int]) -> Figures:
    return {"seconds": median(turns.laps[1:]), "steps": turns.laps[1:], "sampled_tokens": sampled[1:]}


def etude_side(
    platform: work.Platform, case: str, tasks: list[dict[str, Any]], spare: dict[str, Any], precision: str, turns: Turns
) -> Figures:
    """`etude.train` itself, so a step includes writing its episodes, its checkpoint and its adapter."""
    env = work.OneTurnSql if work.CASES[case].turns == 1 else work.ThreeTurnSql
    settings = platform.settings | {"steps": len(tasks) // work.GROUPS, "precision": precision, "test_base": False}
    rates: list[float] = []

    def after_step(_: object) -> None:
        turns.hand_over(untimed=lambda: rates.append(matrix_rate()))

    with tempfile.TemporaryDirectory() as folder:
        run = etude.train(env, tasks, eval_tasks=[spare], run=folder, on_step=after_step, **settings)
        rows, order = run.metrics(), [episode.task for episode in run.episodes()][:: work.GROUP_SIZE]
    figures = _timing(turns, [row["sampled_tokens"] for row in rows]) | {"tasks": order}
    if platform.is_cpu:
        layers, head = _weight_counts(platform.model)
        least = median(4 * (row["computed_tokens"] * layers + row["sampled_tokens"] * head) for row in rows[1:])
        figures |= {"matrix_gflops": median(rates), "floor": least / median(rates) / 1e9}
    return figures


def _weight_counts(model: str) -> tuple[int, int]:
    """The frozen weights that multiply in the layers, and in the output layer."""
    with torch.device("meta"):
        network = transformers.AutoModelForCausalLM.from_config(transformers.AutoConfig.from_pretrained(model))
    head = network.get_output_embeddings().weight.numel()
    return sum(layer.weight.numel() for layer in network.modules() if isinstance(layer, torch.nn.Linear)) - head, head


def trl_side(
    platform: work.Platform, tasks: list[dict[str, Any]], replies: int, micro_batch: int, turns: Turns
) -> Figures:
    """It writes no checkpoint."""
    from benchmarks import peer

    sampled: list[int] = []

    def read(ids: list[int]) -> dict[str, Any]:
        text = tokenizer.decode(ids, skip_special_tokens=True).strip()
        return {"content": text} | (peer.calling("run_sql", {"sql": text}) if text else {})

    tokenizer = peer.tool_tokenizer(read, platform.model)

    def overlap(completions: list[Any], completion_ids: list[list[int]], sql: list[str], **_: Any) -> list[float]:
        results = [[message for message in messages if message["role"] == "tool"] for messages in completions]
        given = sum(_tokens_around(tokenizer, result) for episode in results for result in episode)
        sampled.append(sum(map(len, completion_ids)) - given)
        return [work.reward(messages[-1]["content"], gold) for messages, gold in zip(completions, sql, strict=True)]

    settings = {
        "max_steps": len(tasks) // work.GROUPS,
        "learning_rate": work.LEARNING_RATE,
        "max_completion_length": work.NEW_TOKENS,
    }
    parts = {}
    if replies > 1:
        settings |= {"max_completion_length": 1024, "generation_kwargs": {"max_new_tokens": work.NEW_TOKENS}}
        settings |= {"max_tool_calling_iterations": replies - 1}
        parts = {"tools": [work.run_sql], "processing_class": tokenizer}
    if platform.is_cpu:  # the warm-up isn't timed, and with a long prompt it would take TRL minutes
        tasks[: work.GROUPS] = [task | {"system": work.CASES["short"].system} for task in tasks[: work.GROUPS]]
    rows = [{"prompt": work.messages(task), "sql": task["sql"]} for task in tasks]
    adapter = {"r": work.LORA_RANK, "lora_alpha": work.LORA_ALPHA, "target_modules": work.LORA_TARGETS}
    peer.train(rows, overlap, micro_batch, turns.hand_over, adapter, settings, platform=platform, **parts)
    return _timing(turns, sampled) | {"micro_batch": micro_batch}


def _tokens_around(tokenizer: Any, result: dict[str, Any]) -> int:
    """TRL counts a result, the headers around it and the line break before them as part of the completion."""
    return 1 + len(tokenizer.apply_chat_template([result], add_generation_prompt=True)["input_ids"])


def measure(platform: work.Platform, case: str, steps: int, micro_batch: int | None) -> Figures:
    *tasks, spare = work.tasks(case, (1 + steps) * work.GROUPS + 1, platform.model)
    sampler = TaskSampler([as_task(task, number) for number, task in enumerate(tasks)], SamplerState(), 0)
    order = [task.stored() for task in sampler.pick(len(tasks))]
    if micro_batch is None:
        micro_batch = work.CASES[case].micro_batch if platform.is_cpu else work.GROUPS * work.GROUP_SIZE
    precisions = ("fp32", "int8") if platform.is_cpu else ("bf16",)
    *ours, theirs = alternately(
        *(partial(etude_side, platform, case, tasks, spare, precision) for precision in precisions),
        partial(trl_side, platform, order, work.CASES[case].turns, micro_batch),
    )
    result = {"trl": theirs}
    for precision, side in zip(precisions, ours, strict=True):
        assert side.pop("tasks") == order
        result[f"etude {precision}"] = side | {"ratio": theirs["seconds"] / side["seconds"]}
    print(f"{case}: {json.dumps(result)}", file=sys.stderr)
    return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--case", choices=work.CASES, action="append", help="default: all")
    parser.add_argument(
        "--micro-batch", type=int, choices=(1, 2, 4, 8, 16, 32), help="TRL's (default: 32 on a GPU, 4 short, else 2)"
    )
    parser.add_argument("--steps", type=int, choices=range(1, 10), default=3, help="timed steps (default: 3)")
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--model", default=work.MODEL, help="a model of the SmolLM2 family")
    parser.add_argument("--random-weights", action="store_true", help="take only the model's shapes and tokenizer")
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        platform = work.Platform(arguments.model, arguments.device)
        if arguments.random_weights:
            work.save_random_weights(arguments.model, folder)
            platform = work.Platform(folder, arguments.device)
        cases = arguments.case or work.CASES
        results = {case: measure(platform, case, arguments.steps, arguments.micro_batch) for case in cases}
    if arguments.json:
        print(json.dumps(results))
        return
    print(f"{'case':<12}{'side':<12}{'seconds':>9}{'tokens':>8}{'peak GB':>9}{'ratio':>8}{'floor':>8}{'share':>7}")
    for case, result in results.items():
        for name, side in result.items():
            tokens = median(side["sampled_tokens"])
            ratio = f"{side['ratio']:>7.1f}x" if "ratio" in side else ""
            floor = f"{side['floor']:>8.2f}{side['floor'] / side['seconds']:>7.0%}" if "floor" in side else ""
            print(f"{case:<12}{name:<12}{side['seconds']:>9.2f}{tokens:>8.0f}{side['peak_gb']:>9.1f}{ratio}{floor}")


if __name__ == "__main__":
    main()
