"""Every setting, defined once. Keywords, `--config` files and `--set` all end here."""

import re
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field, NonNegativeFloat, ValidationError

from etude.core.episode import Fault
from etude.core.errors import EtudeError, unknown
from etude.core.redaction import has_password, redacted
from etude.core.settings.api_keys import require_one_owner, require_usable
from etude.core.settings.program import Program

_Model = TypeVar("_Model", bound=BaseModel)

_MAY_HOLD_SECRETS = ("options", "method_options", "judge", "teacher", "vllm", "ray_address", "prices")


class Stage(BaseModel):
    """One part of a `schedule`. It ends after `steps`, or when training reaches the rate `success`."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    reward: str | None = None
    weights: dict[str, float] = {}
    difficulty: float | None = None
    steps: int | None = Field(None, ge=1)
    success: float | None = Field(None, ge=0, le=1)


class Settings(BaseModel):
    """Build one with `Settings.of(...)`, which turns a mistake into an error that names the nearest setting."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True)

    # The model
    model: str = "HuggingFaceTB/SmolLM2-135M-Instruct"
    """A hub name or a model folder. A run or adapter folder starts training from that adapter."""
    device: str = "auto"
    """`auto` takes CUDA, then MPS, then the CPU."""
    precision: Literal["auto", "fp32", "bf16", "int8"] = "auto"
    """`auto` is bf16 on a CUDA device that has it, and fp32 elsewhere. `int8` is for x86 CPUs, and cannot train."""
    engine: Literal["auto", "tree", "plain"] = "auto"
    """`auto` is `tree`, the token tree, if the model passes the parity check at load, and `plain` if not."""
    grammar: bool = True
    """Constrain tool calls to the tools' schemas."""
    tool_format: Literal["auto", "terse"] = "auto"
    """`auto` uses the model's own tool template where it has one. `terse` always uses the built-in one."""
    calls_per_turn: int = Field(1, ge=1, le=64)
    """How many calls the grammar lets a local model make in one turn."""
    thinking: bool = False
    """Let a template such as Qwen3's open a reasoning block. Needs `grammar=false`."""
    lora_rank: int = Field(16, ge=1, le=1024)
    """The rank of a new adapter."""
    lora_alpha: float = Field(32, gt=0)
    """The adapter's output is scaled by `lora_alpha / lora_rank`."""
    lora_targets: tuple[str, ...] = ()
    """The projections that get an adapter. Empty means every linear layer but the output."""

    # Episodes
    max_turns: int = Field(8, ge=1)
    """Turns in an episode."""
    max_tokens: int = Field(128, ge=1)
    """Tokens that the policy may write in one turn."""
    max_episode_tokens: int | None = Field(None, ge=1)
    """Tokens that the policy may write in one episode."""
    max_context: int = Field(4096, ge=8)
    """Tokens in a local model's whole episode, or the model's own limit if that is lower."""
    max_result_chars: int = Field(4000, ge=16)
    """A longer tool result is clipped, visibly."""
    tool_timeout: float = Field(30, gt=0, le=1e6)
    """Seconds for one tool call or hook."""
    reward_timeout: float = Field(30, gt=0, le=1e6)
    """Seconds for `success` or one reward."""
    agent_timeout: float = Field(1800, gt=0, le=1e6)
    """Seconds for one episode of your own agent."""
    temperature: float = Field(0.8, gt=0)
    """Sampling temperature in training."""
    eval_temperature: float = Field(0, ge=0)
    """Sampling temperature in validation and evaluation. 0 is greedy."""
    faults: dict[Fault, Annotated[float, Field(ge=0, le=1)]] = {}
    """The chance that a call gets an injected `error`, `timeout` or `empty` result. It follows from the seed."""
    options: dict[str, Any] = {}
    """The environment's own options. A secret among them is never stored, so each command needs it again."""

    # Reward
    reward: str | None = None
    """One of the environment's named presets of reward weights."""
    weights: dict[str, float] = {}
    """Weights by component, over the declared ones and the preset. `success` and `steps` are components too."""
    program: Program | None = None
    """A reward program, which `--program` reads from a file. The environment's own rewards then have weight 0."""
    schedule: tuple[Stage, ...] = ()
    """Stages of RL, each with a `reward`, `weights` or a highest `difficulty`, until its `steps` or `success`."""
    judge: str | None = None
    """A model, an endpoint or a reward model, whose scores are the component `judge`. `success` then has weight 0."""
    rubric: str = Field("", max_length=20_000)
    """What the judge should value, in plain words."""
    judge_chars: int = Field(12_000, ge=300)
    """Characters of an episode that the judge sees. A longer one is shortened, visibly."""
    judge_precision: Literal["auto", "fp32", "bf16", "int8"] = "auto"
    """The `precision` of a local judge."""
    judge_budget: float | None = Field(None, ge=0)
    """The most that an endpoint may cost as the judge, by its entry in `prices`."""
    judge_cache: str | None = "auto"
    """The SQLite file that keeps verdicts. `auto` is in the user's cache folder, and `none` keeps nothing."""
    audit: Literal["off", "warn", "stop"] = "warn"
    """What training does at a sign of reward hacking. `stop` ends RL, and hands over the last healthy checkpoint."""

    # Learning
    seed: int = Field(0, ge=0, lt=2**63)
    """Fixes the task order, the adapter's start and all sampling."""
    method: str = "grpo"
    """The method of the RL phase: `grpo`, `imitation`, `offline`, or your own as `FILE.py:Class`."""
    method_options: dict[str, Any] = {}
    """The settings that your own method declares. Each can also be given under its bare name."""
    steps: int = Field(50, ge=0)
    """The run's total of RL steps. The warm start is counted apart."""
    minutes: float | None = Field(None, gt=0)
    """The run's total time. Steps stop early enough to leave room for the closing evaluation."""
    groups: int = Field(4, ge=1)
    """Tasks in a step."""
    group_size: int = Field(8, ge=2)
    """Episodes of each task."""
    revisit: float = Field(0.5, ge=0, le=1)
    """The most of a step that goes to tasks whose last group disagreed. 0 keeps the plain shuffled order."""
    advantage_scale: Literal["group", "step"] = "group"
    """Whose spread of rewards divides an advantage. With `step`, small differences among failures stay small."""
    negative_weight: float = Field(1.0, ge=0, le=1)
    """Scales the advantages below 0. With 0, only a group's better episodes are trained."""
    skip_ties: bool = True
    """Leave tokens with no advantage out of the update, where they would cost time and teach nothing."""
    optimizer: Literal["adamw", "muon"] = "adamw"
    """The optimiser of RL. `muon` steps as far on one noisy group as on many, so it needs many groups."""
    whiten: bool = True
    """Damp the directions that all tokens share in a layer's input, so that a step changes fewer other answers."""
    learning_rate: float = Field(3e-4, ge=0)
    """The rate of RL. The default suits a 135M model; lower it for larger ones."""
    loss: Literal["ppo", "cispo"] = "ppo"
    """The form of the clipped loss: `ppo` or `cispo`."""
    clip_low: float = Field(0.2, ge=0, le=1)
    """The ratio is clipped below at 1 minus this."""
    clip_high: float = Field(0.28, ge=0)
    """The ratio is clipped above at 1 plus this."""
    epochs: int = Field(1, ge=1)
    """Updates on each step's episodes. Clipping acts from the second."""
    kl: float = Field(0, ge=0)
    """Weight of the KL penalty to the policy that RL started from."""
    max_grad_norm: float = Field(1.0, gt=0)
    """The gradient's norm is clipped to this."""
    weight_decay: float = Field(0, ge=0)
    """Decoupled weight decay."""
    warm_start_steps: int = Field(0, ge=0)
    """Imitation steps before RL."""
    warm_start_batch: int = Field(4, ge=1)
    """Demonstrations in an imitation step."""
    warm_start_optimizer: Literal["adamw", "muon"] = "muon"
    """Muon learns more from few demonstrations. A rate means about the same to both."""
    warm_start_learning_rate: float = Field(1e-3, ge=0)
    """The peak rate of imitation, which rises for a tenth of its steps and then falls linearly."""
    teacher: str = "reference"
    """The policy that the warm start imitates."""
    teacher_precision: Literal["auto", "fp32", "bf16", "int8"] = "auto"
    """The `precision` of a local teacher."""

    # Evaluation
    validate_every: int = Field(10, ge=1)
    """RL steps between validations."""
    val_limit: int = Field(100, ge=0)
    """The most tasks in a validation. With 0 there is none, and the last checkpoint is kept."""
    eval_limit: int | None = Field(None, ge=1)
    """The most tasks in an evaluation: a fixed random sample."""
    test_base: bool = True
    """Whether training first tests the model that it starts from."""
    guide: bool = True
    """In `evaluate`, give the environment's guide to each model that is named and isn't a run or an adapter."""
    shots: str | None = None
    """In `evaluate`, a file of episodes that those models see as earlier turns of each chat."""
    retention_prompts: int = Field(100, ge=1)
    """The most tasks from all the retention files together: a fixed sample, shared evenly among them."""
    retention_tokens: int = Field(1024, ge=1)
    """Tokens that a policy may write in reply to one of their prompts."""
    latency_tasks: int = Field(5, ge=0)
    """Tasks that `evaluate` plays again one at a time, to time a local model without batching."""
    prices: dict[str, tuple[NonNegativeFloat, NonNegativeFloat]] = {}
    """By policy or endpoint model: the price of a million prompt tokens, and of a million completion tokens."""
    price_per_hour: float | None = Field(None, ge=0)
    """The price of this machine, for the cost of a local model that has no token prices."""

    # Resources
    concurrency: int = Field(128, ge=1)
    """Episodes in play at once."""
    deterministic: bool | None = None
    """Keep batching independent of the clock. Unset, it is on when every tool is sync."""
    cache_mb: int = Field(512, ge=1)
    """Memory for the sampler's keys and values. It is raised to hold at least one full context."""
    reuse_mb: int = Field(640, ge=0)
    """Memory for the sampler's layer outputs, which spare the learner most of its forward pass."""
    tree_tokens: int = Field(768, ge=1)
    """Tokens whose activations the learner holds at once. It splits a larger tree, and recomputes if it must."""
    speculate: bool = True
    """In a small batch, compute likely next tokens ahead. It changes the time, and never a sample."""
    draft_model: str | None = None
    """A smaller model or run with the same tokenizer, which guesses where looking up earlier text doesn't."""
    requests: int = Field(8, ge=1)
    """Episodes in play at once on a remote endpoint."""
    retries: int = Field(5, ge=0)
    """Retries of a remote request, with exponential back-off."""
    request_timeout: float = Field(120, gt=0)
    """Seconds for one remote request."""
    api_key_env: str | dict[str, str] | None = None
    """The variable that holds the endpoint's key, or one for each host. Unset, only OpenAI gets `OPENAI_API_KEY`."""

    # Scaling
    workers: int = Field(0, ge=0, le=4096)
    """Ray workers that play the policy's episodes in training. `concurrency` is then each one's."""
    ray_address: str | None = None
    """A Ray cluster to join, such as `auto`. Without `workers`, there are as many as it has nodes."""
    worker_cpus: int | None = Field(None, ge=1)
    """Cores for each worker. Unset, they share this machine's evenly, or get one each in a cluster."""
    worker_gpus: float = Field(0, ge=0)
    """GPUs for each worker. With none, it samples on the CPU, or through vLLM."""
    steps_ahead: int = Field(0, ge=0, le=8)
    """Steps that workers may sample ahead of learning."""
    importance_cap: float = Field(2, ge=1)
    """With `steps_ahead` or `vllm`, a token is weighted by the learner's probability over the sampler's, up to this."""
    vllm: str | None = Field(None, pattern=r"^https?://\S+$")
    """The base URL of a vLLM server that samples in training, such as `http://localhost:8000/v1`."""
    sampler_tolerance: float = Field(0.05, gt=0)
    """The most that vLLM's log-probs may differ from the learner's at the start, on average."""
    fsdp: bool = False
    """Under `torchrun`, share the frozen weights out among the learners. It needs `vllm` or workers."""
    activation_checkpointing: bool | None = None
    """Keep only each layer's input, and compute the rest again in the backward pass. Unset, it is on for CUDA."""
    attention: Literal["auto", "blocks", "flex"] = "auto"
    """The learner's tree attention. `auto` is `flex` on CUDA if that passes a check at load, and else `blocks`."""

    @classmethod
    def of(cls, *layers: Mapping[str, Any], **keywords: Any) -> "Settings":
        """Settings from mappings and keywords. A later value wins, and tables are merged."""
        values = merge(*layers, keywords)
        require_known(values)
        settings = validated(cls, values)
        for endpoint in (settings.judge, settings.teacher, settings.vllm, settings.ray_address):
            if endpoint and has_password(endpoint):
                require_usable(endpoint)
        require_one_owner((settings.judge, settings.teacher, settings.vllm), settings.api_key_env)
        if settings.thinking and settings.grammar:
            raise EtudeError("The setting thinking=true needs grammar=false: the grammar allows no reasoning block.")
        if any(stage.steps is None and stage.success is None for stage in settings.schedule[:-1]):
            raise EtudeError("Setting schedule: each stage but the last needs `steps` or `success`, or it never ends.")
        if settings.steps_ahead and not settings.uses_ray:
            raise EtudeError("The setting steps_ahead needs workers to sample ahead. Give --workers.")
        return settings

    @property
    def uses_ray(self) -> bool:
        return bool(self.workers or self.ray_address)

    def require_trainable(self) -> None:
        if self.precision == "int8":
            raise EtudeError("Setting precision = 'int8' is for evaluation and serving. Train in fp32 or bf16.")

    def stored(self) -> dict[str, Any]:
        """The settings as JSON values, without their secrets."""
        values = self.model_dump(mode="json")
        return values | {name: redacted(values[name]) for name in _MAY_HOLD_SECRETS}

    def but(self, **changes: Any) -> "Settings":
        """A copy with some settings changed."""
        return self.of(self.model_dump(), changes)


def validated(kind: type[_Model], values: Mapping[str, Any]) -> _Model:
    try:
        return kind(**values)
    except ValidationError as error:
        fault = error.errors()[0]
        name = ".".join(map(str, fault["loc"]))
        raise EtudeError(f"Setting {name} = {redacted(fault['input'], name)!r:.200}: {fault['msg']}.") from None


def price_names(policy: str) -> list[str]:
    """The names under which `prices` may hold a policy: its own, and an endpoint's model."""
    endpoint = re.fullmatch(r"openai:(.+?)(@https?://.*)?", policy)
    return [policy, endpoint[1]] if endpoint else [policy]


def price_of(policy: str, settings: Settings) -> tuple[float, float] | None:
    prices = {redacted(name): price for name, price in settings.prices.items()}
    return next((prices[name] for name in price_names(policy) if name in prices), None)


def require_known(names: Iterable[str], also: Iterable[str] = ()) -> None:
    known = {*Settings.model_fields, *also}
    for name in names:
        if name not in known:
            raise unknown("setting", name, known)


def merge(*layers: Mapping[str, Any]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for layer in layers:
        for name, value in layer.items():
            tables = isinstance(value, Mapping) and isinstance(values.get(name), Mapping)
            values[name] = {**values[name], **value} if tables else value
    return values
