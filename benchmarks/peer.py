"""TRL's `GRPOTrainer` at its best settings: fp32 on a CPU, no activation checkpointing, and no KL reference."""

import tempfile
from collections.abc import Callable, Sequence
from typing import Any

import torch
import transformers
from datasets import Dataset
from peft import LoraConfig
from trl import GRPOConfig, GRPOTrainer

from benchmarks import workload as work


def train(
    rows: Sequence[dict[str, Any]],
    reward: Callable[..., list[float]],
    micro_batch: int,
    after_step: Callable[[Any], bool | None],
    adapter: dict[str, Any],
    settings: dict[str, Any],
    at_start: Callable[[], None] = lambda: None,
    platform: work.Platform = work.DEFAULT_PLATFORM,
    **parts: Any,
) -> None:
    """`after_step` gets the model, and stops the training by returning True. `parts` go to the trainer."""

    class Watch(transformers.TrainerCallback):
        def on_train_begin(self, *_: Any, **__: Any) -> None:
            at_start()

        def on_step_end(self, args: Any, state: Any, control: Any, **context: Any) -> None:
            if after_step(context["model"]):
                control.should_training_stop = True

    batch = {
        "num_generations": work.GROUP_SIZE,
        "gradient_accumulation_steps": work.GROUPS * work.GROUP_SIZE // micro_batch,
    }
    with tempfile.TemporaryDirectory() as folder:
        config = GRPOConfig(
            output_dir=folder,
            use_cpu=platform.is_cpu,
            bf16=not platform.is_cpu,
            model_init_kwargs={"dtype": torch.float32 if platform.is_cpu else torch.bfloat16},
            activation_checkpointing=False,
            per_device_train_batch_size=micro_batch,
            temperature=work.TEMPERATURE,
            lr_scheduler_type="constant",
            beta=0.0,
            shuffle_dataset=False,
            save_strategy="no",
            report_to="none",
            disable_tqdm=True,
            **(batch | settings),
        )
        options = {"peft_config": LoraConfig(**adapter), "callbacks": [Watch()], **parts}
        GRPOTrainer(platform.model, reward, config, Dataset.from_list(list(rows)), **options).train()


# SmolLM2's own template drops calls and their results.
_TEMPLATE = r"""
{%- for message in messages %}
    {{- '<|im_start|>' + ('user' if message.role == 'tool' else message.role) + '\n' + message.content }}
    {%- for call in message.tool_calls or [] %}
        {{- '<tool_call>\n' + call.function | tojson + '\n</tool_call>' }}
    {%- endfor %}
    {{- '<|im_end|>\n' }}
{%- endfor %}
{{- '<|im_start|>assistant\n' if add_generation_prompt }}"""


def tool_tokenizer(read: Callable[[list[int]], dict[str, Any]], model: str = work.MODEL) -> Any:
    """A tokenizer that can take tools. `read` turns the ids of a reply into a message."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(model, padding_side="left")
    tokenizer.chat_template = _TEMPLATE
    tokenizer.response_template = {"start_anchor": "<|im_start|>assistant\n", "fields": {"content": {}}}
    tokenizer.parse_response = lambda ids, **_: {"role": "assistant"} | read(ids)
    return tokenizer


def calling(tool: str, arguments: Any) -> dict[str, Any]:
    return {"tool_calls": [{"type": "function", "function": {"name": tool, "arguments": arguments}}]}
