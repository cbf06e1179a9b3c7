"""Samples, log-probs and gradients of tiny policies, for the tests that compare one path with another."""

import random
from typing import NamedTuple

import numpy as np
import peft
import pytest
import torch
import transformers

import etude
from etude.engine.kv_cache import KVCache
from etude.engine.scoring import ScoringRow
from tests.tiny import Library

QUESTIONS = [{"question": "Which red book? " * 3}, {"question": "Which blue book?"}]


def sample(policy, env=Library, tasks=QUESTIONS, **settings):
    defaults = {"seed": 1, "group_size": 4, "max_turns": 3, "max_tokens": 10}
    return etude.roll_out(env, tasks, policy, **defaults | settings)


def traces(groups):
    return [episode.traces[0] for group in groups for episode in group]


def assert_same_samples(first, second):
    for a, b in zip(traces(first), traces(second), strict=True):
        assert a.tokens == b.tokens
        assert a.logprobs == pytest.approx(b.logprobs, abs=3e-4)


def log_probs(policy, tokens):
    """Of every token but the first."""
    return policy.engine.score([ScoringRow.plain(tokens, range(1, len(tokens)))]).logprobs


def shrink_kv_cache(policy, capacity):
    """Give the policy a smaller KV cache than any setting would."""
    model = policy.engine.model
    cache = KVCache(capacity, model.head.weight[0], model.kv_shapes)
    policy.engine.sampler.decoder.kv_cache = cache
    return cache


class Backward(NamedTuple):
    logprobs: torch.Tensor
    grads: dict[str, torch.Tensor]
    computed: int
    weights: torch.Tensor


def gradients(policy, rows, budget):
    """The gradient of a randomly weighted sum of the rows' log-probs."""
    weights = torch.randn(sum(len(row.targets) for row in rows), generator=torch.Generator().manual_seed(0))
    policy.engine.tree_tokens = budget
    logprobs, computed = policy.engine.score(rows, lambda numbers, values: (weights[numbers] * values).sum())
    grads = {name: weight.grad for name, weight in policy.engine.adapter.weights.items()}
    return Backward(logprobs, grads, computed, weights)


def random_rows(seed, vocabulary):
    """Rows that fork from one another anywhere, end inside one another, and repeat."""
    stream = random.Random(seed)
    rows = []
    for _ in range(stream.randint(2, 9)):
        parent = stream.choice(rows).tokens if rows and stream.random() < 0.9 else []
        tokens = parent[: stream.choice([len(parent), stream.randint(0, len(parent))])]
        tokens = tokens + [stream.randrange(vocabulary) for _ in range(stream.choice([0, 3, 40, 150]))]
        if len(tokens) < 2:
            tokens += [5, 6]
        targets = sorted(stream.sample(range(1, len(tokens)), stream.randint(1, min(len(tokens) - 1, 20))))
        masks = [None] * len(targets)
        if stream.random() < 0.5:
            allowed = [(np.arange(vocabulary) % 3 == 0) | (np.arange(vocabulary) == tokens[t]) for t in targets]
            masks = [np.packbits(row, bitorder="little") for row in allowed]
        rows.append(ScoringRow(tokens, targets, stream.choice([0.7, 1.0]), masks))
    return rows


def independent(folder, adapter, rows, weights):
    """The same numbers from stock `transformers` and PEFT, with nothing of Etude's."""
    base = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32, attn_implementation="eager")
    network = peft.PeftModel.from_pretrained(base, adapter, is_trainable=True).eval()
    picked = []
    for row in rows:
        logits = network(torch.tensor([row.tokens])).logits[0] / row.temperature
        for target, mask in zip(row.targets, row.masks, strict=True):
            allowed = np.ones(logits.shape[1]) if mask is None else np.unpackbits(mask, bitorder="little")
            scores = logits[target - 1] + torch.tensor(allowed[: logits.shape[1]]).float().log()
            picked.append(scores.log_softmax(-1)[row.tokens[target]])
    (torch.stack(picked) * weights).sum().backward()
    named = {name.replace(".default", ""): p.grad for name, p in network.named_parameters() if p.requires_grad}
    return torch.stack(picked).detach(), named
