"""Each trainer on the same workload. A side returns the seconds and the sampled tokens of each step."""

import tempfile
import time
from itertools import pairwise
from typing import Any

import etude
from benchmarks import workload as work


def etude_side(case: str, steps: int) -> dict[str, Any]:
    """`etude.train` itself, so a step includes writing its episodes, its checkpoint and its adapter."""
    *tasks, spare = work.tasks(case, steps * work.GROUPS + 1)
    with tempfile.TemporaryDirectory() as folder:
        run = etude.train(
            work.OneTurnSql,
            tasks,
            eval_tasks=[spare],
            run=folder,
            model=work.MODEL,
            device="cpu",
            precision="fp32",
            steps=steps,
            groups=work.GROUPS,
            group_size=work.GROUP_SIZE,
            max_tokens=work.NEW_TOKENS,
            temperature=work.TEMPERATURE,
            lora_rank=work.LORA_RANK,
            lora_alpha=work.LORA_ALPHA,
            lora_targets=work.LORA_TARGETS,
            learning_rate=work.LEARNING_RATE,
            grammar=False,
            skip_ties=False,
            revisit=0,
            val_limit=0,
        )
        rows, order = run.metrics(), [episode.task for episode in run.episodes()][:: work.GROUP_SIZE]
    return {
        "seconds": [after["seconds"] - before["seconds"] for before, after in pairwise(rows)],
        "sampled_tokens": [row["sampled_tokens"] for row in rows[1:]],
        "tasks": order,
    }


def trl_side(tasks: list[dict[str, Any]], steps: int, micro_batch: int) -> dict[str, Any]:
    """`GRPOTrainer` on the tasks in the order that Etude took them. It writes no checkpoint."""
    import torch
    from datasets import Dataset
    from peft import LoraConfig
    from transformers import TrainerCallback
    from trl import GRPOConfig, GRPOTrainer

    ends: list[float] = []
    sampled: list[int] = []

    class Clock(TrainerCallback):
        def on_step_end(self, *_: Any, **__: Any) -> None:
            ends.append(time.perf_counter())

    def overlap(completions: list[Any], completion_ids: list[list[int]], sql: list[str], **_: Any) -> list[float]:
        sampled.append(sum(map(len, completion_ids)))
        return [work.reward(turns[0]["content"], gold) for turns, gold in zip(completions, sql, strict=True)]

    with tempfile.TemporaryDirectory() as folder:
        config = GRPOConfig(
            output_dir=folder,
            use_cpu=True,
            bf16=False,
            model_init_kwargs={"dtype": torch.float32},
            gradient_checkpointing=False,
            per_device_train_batch_size=micro_batch,
            gradient_accumulation_steps=work.GROUPS * work.GROUP_SIZE // micro_batch,
            num_generations=work.GROUP_SIZE,
            max_completion_length=work.NEW_TOKENS,
            temperature=work.TEMPERATURE,
            learning_rate=work.LEARNING_RATE,
            beta=0.0,
            max_steps=steps,
            shuffle_dataset=False,
            save_strategy="no",
            report_to="none",
            disable_tqdm=True,
        )
        GRPOTrainer(
            work.MODEL,
            overlap,
            config,
            Dataset.from_list([{"prompt": work.messages(task), "sql": task["sql"]} for task in tasks]),
            peft_config=LoraConfig(r=work.LORA_RANK, lora_alpha=work.LORA_ALPHA, target_modules=work.LORA_TARGETS),
            callbacks=[Clock()],
        ).train()
    return {"seconds": [after - before for before, after in pairwise(ends)], "sampled_tokens": sampled[1:]}
