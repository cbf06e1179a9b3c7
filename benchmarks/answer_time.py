"""The time of one answer of a trained run, at batch 1, in Etude and with `transformers.generate`.

The sides take turns at the run's held-out tasks, greedily, through the same episode loop, after one more as a warm-up.
"""

import argparse
import json
from functools import partial
from statistics import fmean
from typing import Any

import torch

import etude
from benchmarks.process import Figures, Turns, alternately
from etude.core.settings import Settings
from etude.rendering.template import Template


class Generate(etude.Policy):
    """Stock `transformers` at its best: the adapter merged, and keys and values kept between an episode's turns."""

    name = "transformers"

    def __init__(self, network: Any, template: Template) -> None:
        self.network = network
        self.template = template

    def chat(self, opening: etude.Opening) -> etude.Chat:
        return _Generating(self, opening.tools)


class _Generating(etude.Chat):
    def __init__(self, policy: Generate, tools: list[dict[str, Any]]) -> None:
        self.network = policy.network
        self.template = policy.template
        self.tools = tools
        self.tokens: list[int] = []
        self.seen = 0
        self.cache = None

    async def reply(self, messages: list[dict[str, Any]], max_tokens: int) -> etude.Reply:
        template = self.template
        render = partial(template.following, messages[self.seen - 1]) if self.seen else template.opening
        prompt = self.tokens + render(messages[self.seen :], self.tools)
        ids = torch.tensor([prompt])
        output = self.network.generate(
            ids,
            attention_mask=torch.ones_like(ids),
            cache=self.cache,
            do_sample=False,
            return_dict_in_generate=True,
            max_new_tokens=max_tokens,
            eos_token_id=template.end,
        )
        self.tokens = output.sequences[0].tolist()
        self.cache = output.cache
        self.seen = len(messages) + 1
        written = self.tokens[len(prompt) :]
        _, text, calls = template.read(template.text([token for token in written if token != template.end]), self.tools)
        return etude.Reply(text, calls, "stop", len(prompt), len(written))


def _play(run: etude.Run, policy: etude.Policy, count: int, turns: Turns) -> Figures:
    """Each task in a batch of its own, so that nothing is kept from one answer to the next."""
    tasks = etude.read_tasks(run.path / "tasks" / "test.jsonl")[: count + 1]
    played = []
    for task in tasks:
        played += etude.evaluate(run.env, [task], policy, data=run.data, latency_tasks=0).policies[0].played
        turns.hand_over()
    episodes = played[1:]
    return {
        "seconds": fmean(episode.seconds for episode in episodes),
        "tokens": fmean(episode.completion_tokens for episode in episodes),
        "answers": [episode.answer for episode in episodes],
    }


def transformers_side(folder: str, count: int, turns: Turns) -> Figures:
    import peft
    import transformers

    run = etude.Run(folder)
    network = peft.AutoPeftModelForCausalLM.from_pretrained(run.adapter, dtype=torch.float32).merge_and_unload().eval()
    template = Template(
        transformers.AutoTokenizer.from_pretrained(run.settings.model), Settings.of(run.settings.model_dump())
    )
    return _play(run, Generate(network, template), count, turns)


def etude_side(folder: str, count: int, settings: dict[str, Any], turns: Turns) -> Figures:
    policy = etude.LocalPolicy(folder, device="cpu", **settings)
    figures = _play(etude.Run(folder), policy, count, turns)
    if speculator := policy.engine.sampler.speculator:
        figures["accepted"] = speculator.accepted / max(speculator.drafted, 1)
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", help="a run folder, such as the one that `make demo` leaves in runs/sql")
    parser.add_argument("--tasks", type=int, default=12)
    arguments = parser.parse_args()
    variants = {"etude": {}, "no_speculation": {"speculate": False}, "int8": {"precision": "int8"}}
    variants["no_speculation_or_grammar"] = {"speculate": False, "grammar": False}
    stock, *others = alternately(
        partial(transformers_side, arguments.run, arguments.tasks),
        *(partial(etude_side, arguments.run, arguments.tasks, settings) for settings in variants.values()),
    )
    expected = stock.pop("answers")
    print(json.dumps({"transformers": stock}), flush=True)
    for name, ours in zip(variants, others, strict=True):
        same = sum(a == b for a, b in zip(ours.pop("answers"), expected, strict=True))
        print(
            json.dumps({name: ours | {"ratio": stock["seconds"] / ours["seconds"], "same_answers": same}}), flush=True
        )


if __name__ == "__main__":
    main()
