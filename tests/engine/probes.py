"""Samples, log-probs and gradients of tiny policies, for the tests that compare one path with another."""

from typing import NamedTuple

import pytest
import torch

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
