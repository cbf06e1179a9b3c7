"""`etude.export`: writes the model, loads what it wrote, and compares that with the run."""

import json
import logging
import os
from dataclasses import dataclass
from importlib import resources
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import Tensor
from transformers.pytorch_utils import Conv1D

from etude.core.errors import EtudeError, needing, unknown
from etude.core.policy import Form
from etude.models.source import ADAPTER_CONFIG, Source, load_network
from etude.policies.exported import Export
from etude.policies.local import LocalPolicy
from etude.rendering.calls import Native, listed_parameters
from etude.rendering.schemas import Schema
from etude.rendering.signature import signature_of
from etude.serving.export.card import model_card
from etude.serving.export.folder import require_export_folder, staging
from etude.serving.export.push import Destination
from etude.storage.atomic import write_json
from etude.storage.privacy import is_private
from etude.storage.run import EXPORT_FILE, Run, call_format, latest_episodes
from etude.storage.sides import SIDES_FILE, sides_of

log = logging.getLogger("etude")

_DTYPES = {"adapter": ("fp32",), "merged": ("fp32", "bf16", "fp16"), "gguf": ("fp32", "bf16", "fp16", "q8_0")}
_TORCH_TYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
_LIMITS = {"max_turns", "max_tokens", "max_episode_tokens", "max_context", "max_result_chars"}
_GGUF = "model.gguf"
_COMPARED_TOKENS = 512
_OWN = "{#- The model's own template: -#}"


@dataclass(frozen=True)
class Exported:
    """What `etude.export` wrote.

    `path` is what to load: the folder, or the GGUF file in it. `max_logit_gap` is the largest difference between the
    run's logits and those of the written model, loaded again, on the start of one episode. `url` is the address of the
    repository that it was pushed to, if any.
    """

    path: Path
    max_logit_gap: float
    url: str | None = None


def export(
    run: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    format: str = "adapter",
    dtype: str = "fp32",
    force: bool = False,
    push: str | None = None,
    public: bool = False,
) -> Exported:
    """Write a run's best checkpoint to the folder `out`, as an `adapter`, `merged` safetensors, or `gguf`.

    `dtype` is the type of the weights. An adapter is `fp32`, a merged model may also be `bf16` or `fp16`, and GGUF also
    `q8_0`. The folder must be new or empty, or hold the same export. With `force`, another of this format is replaced.
    It returns the path to load, and how far the written model's logits lie from the run's.

    With `push`, the export is also uploaded to that repository of the Hugging Face Hub, which is private unless
    `public`. A repository that already holds files needs `force`.
    """
    trained = Run(run)
    out = Path(out)
    if format not in _DTYPES:
        raise unknown("format", format, _DTYPES)
    if dtype not in _DTYPES[format]:
        raise EtudeError(f"The format {format} is written in {', '.join(_DTYPES[format])}, and not in {dtype}.")
    require_export_folder(out, format)
    if out.resolve() == Path(Source.find(os.fspath(run)).base).resolve():
        raise EtudeError(f"{out} is the base model of {trained.path}. Give --out another folder.")
    if format == "gguf":
        with needing("export", "GGUF"):
            import accelerate  # noqa: F401 - `transformers` reads GGUF with it
            import gguf  # noqa: F401
    if public and push is None:
        raise EtudeError("--public is for an upload. Name its repository with --push.")
    destination = None if push is None else Destination.find(push, public=public, force=force)
    policy = _plain(trained.path)
    episode = next(reversed(latest_episodes(trained, 1)), None)
    template = policy.renderer.template
    traces = template.traces(episode) if episode else []
    greeting = template.opening([{"role": "user", "content": "Hello."}], ())
    tokens = traces[0].tokens if traces else greeting
    tokens = tokens[: min(_COMPARED_TOKENS, policy.engine.context)]
    syntax = template.syntax
    described = Export(
        kind=format,
        base=Source.find(os.fspath(run)).base,
        settings=call_format(os.fspath(run)),
        limits=trained.settings.model_dump(include=_LIMITS),
        native=syntax if type(syntax) is Native else None,
        parsed_by_server=not template.is_terse and type(syntax) is not Native,
        reasoning=template.reasoning if policy.renderer.reasoning_tokens(greeting) else None,
        tools=episode.tools if episode else [],
        allows_text=trained.allows_text,
    )
    with staging(out, force=force, private=is_private([trained.path], out)) as folder:
        _write_format(folder, policy, described)
        sides_of(trained).write(folder / SIDES_FILE)
        written_logits = _write_model(folder, policy, described, dtype, tokens)
        gap = float((written_logits - _logits(policy, tokens)).abs().max())
        if not gap < torch.inf:
            raise EtudeError(f"In {dtype} the model's logits are not finite, so nothing was written. Use fp32.")
        (folder / "README.md").write_text(model_card(trained, described, dtype, gap), "utf-8")
        written = [out / file.name for file in sorted(folder.iterdir())]  # and none of the user's files beside them
    url = destination.upload(_to_upload(written, described, public)) if destination else None
    return Exported(out / _GGUF if format == "gguf" else out, gap, url)


def _to_upload(written: list[Path], described: Export, public: bool) -> dict[str, Path | bytes]:
    """An adapter needs the path of a local base to load. That may name its owner or a client, so it isn't published."""
    files: dict[str, Path | bytes] = {file.name: file for file in written}
    if described.kind == "adapter" and described.has_local_base:
        base = described.base_name if public else described.base
        log.warning("The adapter loads only where its base is the folder %s. --format merged loads anywhere.", base)
        if public:
            config = json.loads(written[0].with_name(ADAPTER_CONFIG).read_bytes()) | {"base_model_name_or_path": base}
            files[ADAPTER_CONFIG] = json.dumps(config, indent=2).encode()
    return files


def _write_format(folder: Path, policy: LocalPolicy, described: Export) -> None:
    write_json(folder / EXPORT_FILE, described.model_dump(mode="json") | {"base": described.base_name})
    if described.grammar and described.tools:
        turn = described.tools, described.allows_text, Form()
        (folder / "grammar.gbnf").write_text(described.gbnf(*turn), "utf-8")
        (folder / "grammar.lark").write_text(f"{policy.renderer.grammar(*turn)}\n", "utf-8")


def _write_model(folder: Path, policy: LocalPolicy, described: Export, dtype: str, tokens: list[int]) -> Tensor:
    """Returns the logits of what was written, as it loads again."""
    source = Source(described.base)
    end = policy.renderer.template.end
    tokenizer = source.tokenizer()
    tokenizer.chat_template = _chat_template(policy, tokenizer, described.tools)
    if described.kind == "adapter":
        tokenizer.save_pretrained(folder)
        policy.save(folder)
        return _logits(_plain(folder), tokens)
    network = _merged(source.network(torch.float32), policy)
    options = {}
    if described.kind == "gguf":
        from etude.serving.export.gguf import family_of, read_back, write_gguf

        write_gguf(folder / _GGUF, network, tokenizer, end, dtype)
        if family_of(network.config) == "granite":  # `transformers` cannot read it
            return _logits(read_back(folder / _GGUF, network), tokens)
        options = {"gguf_file": _GGUF, "config": network.config}
    else:
        tokenizer.save_pretrained(folder)
        stops = sorted(policy.renderer.template.stops)
        network.generation_config = transformers.GenerationConfig(eos_token_id=stops, pad_token_id=end)
        network.to(_TORCH_TYPES[dtype]).save_pretrained(folder)
    del network
    return _logits(load_network(folder, dtype=torch.float32, **options), tokens)


def _chat_template(policy: LocalPolicy, tokenizer: Any, tools: list[Schema]) -> str:
    """A chat template that gives any program the prompts of training."""
    template = policy.renderer.template
    parts = [f"{{%- set {name} = {json.dumps(value)} -%}}" for name, value in template.variables.items()]
    if template.is_terse:
        parts.append(f"{{%- set has_system_role = {str(template.has_system).lower()} -%}}")
        trained_tools = [_as_listed(tool["function"]["parameters"]) for tool in tools]
        parts.append(f"{{%- set trained_tools = {json.dumps(trained_tools, ensure_ascii=False)} -%}}")
        parts.append(resources.files(__package__).joinpath("terse.jinja").read_text("utf-8"))
    own = tokenizer.get_chat_template(tools=None if template.is_terse else [{}])
    return "\n".join([*parts, _OWN + own.rpartition(_OWN)[2]])  # the base may be an export itself


def _as_listed(parameters: Schema) -> dict[str, Any]:
    signature = signature_of(parameters)
    schema = json.dumps(parameters, ensure_ascii=False)
    return {"schema": schema, "listed": listed_parameters(signature), "order": signature.required_first}


@torch.no_grad()
def _merged(network: Any, policy: LocalPolicy) -> Any:
    for name, lora in policy.engine.adapter.layers.items():
        layer = network.get_submodule(name)
        weight = layer.weight.T if isinstance(layer, Conv1D) else layer.weight
        weight.addmm_(lora.b, lora.a, alpha=lora.scale)
    return network


def _plain(folder: Path) -> LocalPolicy:
    return LocalPolicy(folder, device="cpu", precision="fp32", engine="plain")


@torch.no_grad()
def _logits(model: Any, tokens: list[int]) -> Tensor:
    network = model.engine.model.network if isinstance(model, LocalPolicy) else model
    logits: Tensor = network(input_ids=torch.tensor([tokens]), use_cache=False).logits
    return logits
