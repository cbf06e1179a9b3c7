"""The settings of a local model."""

from typing import ClassVar, Literal

from pydantic import Field

from etude.core.settings.section import MayChange, Section


class ModelSettings(Section):
    """The model, its call format, its adapter, and the memory and kernels that it runs with."""

    subject: ClassVar[str] = "a local model"

    model: str = "HuggingFaceTB/SmolLM2-135M-Instruct"
    """A hub name or a model folder. A run or adapter folder starts training from that adapter."""
    device: MayChange[str] = "auto"
    """`auto` takes CUDA, then MPS, then the CPU."""
    precision: Literal["auto", "fp32", "bf16", "int8"] = "auto"
    """`auto` is bf16 on a CUDA device that has it, and fp32 elsewhere. `int8` is approximate, for x86 CPUs."""
    engine: MayChange[Literal["auto", "tree", "plain"]] = "auto"
    """`auto` is `tree`, the token tree, if the model passes the parity check at load, and `plain` if not."""
    grammar: bool = True
    """Constrain tool calls to the tools' schemas."""
    mask: bool = True
    """Also constrain their arguments to `Env.allowed`, and open a text with one token. It is off for a 0.1.0 run."""
    hints: bool = True
    """Add `Env.prompt_hints` to each task's prompt. It is off for a run of release 0.1.0."""
    tool_format: Literal["auto", "terse"] = "auto"
    """`auto` uses the model's own tool template where it has one. `terse` always uses the built-in one."""
    native_turns: bool = True
    """Follow a template's own reasoning and reply marks, and calls that aren't JSON. It is off for a 0.1.0 run."""
    calls_per_turn: int = Field(1, ge=1, le=64)
    """How many calls the grammar lets a local model make in one turn."""
    thinking: bool = False
    """Let the model reason before each reply or call. A template that always opens reasoning needs no setting."""
    thinking_tokens: int = Field(512, ge=1)
    """The most tokens of reasoning in a turn. They come on top of `max_tokens` and `max_episode_tokens`."""
    max_context: int = Field(4096, ge=8)
    """Tokens in a local model's whole episode, or the model's own limit if that is lower."""
    lora_rank: int = Field(16, ge=1, le=1024)
    """The rank of a new adapter."""
    lora_alpha: float = Field(32, gt=0)
    """The adapter's output is scaled by `lora_alpha / lora_rank`."""
    lora_targets: tuple[str, ...] = ()
    """The projections that get an adapter. Empty means every linear layer but the output."""
    cache_mb: MayChange[int] = Field(512, ge=1)
    """Memory for the sampler's keys and values. It is raised to hold at least one full context."""
    speculate: MayChange[bool] = True
    """In a small batch, compute likely next tokens ahead. It changes the time, and never a sample."""
    draft_model: MayChange[str | None] = None
    """A smaller model or run with the same tokenizer, which guesses where looking up earlier text doesn't."""
    activation_checkpointing: MayChange[bool | None] = None
    """Keep only each layer's input, and compute the rest again in the backward pass. Unset, it is on for CUDA."""
    attention: MayChange[Literal["auto", "blocks", "flex"]] = "auto"
    """The learner's tree attention. `auto` is `flex` on CUDA if that passes a check at load, and else `blocks`."""
