"""Speculation saves passes, and changes no sample."""

from collections import Counter

import numpy as np
import pytest
import torch
import transformers

import etude
from etude.engine.drafts import look_up
from etude.models.model import Model
from tests.engine.probes import QUESTIONS, assert_same_samples, sample, traces
from tests.tiny import Colours, Library, make_model, perturb

pytestmark = pytest.mark.slow


@pytest.fixture
def passes(monkeypatch):
    """Counts the passes of each model."""
    counts = Counter()
    original = Model.tree_states

    def counted(model, *arguments):
        counts[model] += 1
        return original(model, *arguments)

    monkeypatch.setattr(Model, "tree_states", counted)
    return counts


@pytest.mark.parametrize(
    ("text", "ending", "token"),
    [
        ([1, 2, 7, 9, 2, 8, 9, 2, 8], [5, 1, 2], 7),
        ([1, 2, 7, 9, 2, 8, 9, 2, 8], [5, 2], 8),
        ([2, -1, 3, 2], [2], None),
        ([], [2], None),
    ],
)
def test_a_lookup_follows_the_longest_match_and_then_the_majority(text, ending, token):
    guess = look_up(np.array(text, np.int64), ending, "own")
    assert (guess and guess.token) == token


@pytest.mark.parametrize("grammar", [True, False])
@pytest.mark.parametrize("temperature", [0.2, 1.0])
def test_samples_and_their_log_probs_are_those_of_the_plain_path(model, grammar, temperature):
    fast, plain = (perturb(etude.LocalPolicy(model, engine=e, grammar=grammar)) for e in ("tree", "plain"))
    settings = {"temperature": temperature, "concurrency": 2, "max_tokens": 24}
    assert_same_samples(sample(fast, **settings), sample(plain, **settings))
    assert fast.engine.sampler.speculator.drafted > fast.engine.sampler.speculator.accepted


def test_greedy_answers_are_the_same_in_fewer_passes(model, passes):
    fast, slow = (perturb(etude.LocalPolicy(model, speculate=on, grammar=False)) for on in (True, False))
    passes.clear()
    settings = {"max_turns": 2, "max_tokens": 60, "concurrency": 1, "latency_tasks": 0}
    assert_same_samples(*([etude.evaluate(Library, QUESTIONS, p, **settings).policies[0].played] for p in (fast, slow)))
    assert (
        passes[fast.engine.model]
        == passes[slow.engine.model] - fast.engine.sampler.speculator.accepted
        < passes[slow.engine.model]
    )


def test_tokens_drawn_along_drafts_follow_the_models_distribution(model):
    policy = etude.LocalPolicy(model, grammar=False)
    settings = {"group_size": 600, "concurrency": 1, "max_turns": 1, "max_tokens": 2, "temperature": 0.25}
    played = traces(sample(policy, tasks=QUESTIONS[:1], **settings))
    assert policy.engine.sampler.speculator.accepted > 50
    network = transformers.AutoModelForCausalLM.from_pretrained(model)
    for (first, second), count in Counter(tuple(trace.tokens[-2:]) for trace in played).most_common(4):
        rows = (network(torch.tensor([[*played[0].tokens[:-2], first]])).logits[0, -2:].detach() / 0.25).softmax(-1)
        chance = float(rows[0, first] * rows[1, second])
        assert abs(count - 600 * chance) < 4 * (600 * chance * (1 - chance)) ** 0.5


def test_it_turns_itself_off_in_a_full_batch_and_where_guesses_fail(model):
    policy = etude.LocalPolicy(model, grammar=False)
    sample(policy, group_size=16, max_turns=1, max_tokens=3, temperature=0.2)
    assert policy.engine.sampler.speculator.drafted == 0
    sample(policy, concurrency=1, max_turns=1, max_tokens=100, temperature=5)
    assert policy.engine.sampler.speculator.drafted < 80, "of about 800 tokens"


@pytest.mark.parametrize(("layers", "helps"), [(2, True), (1, False)])
def test_a_draft_model_is_used_as_far_as_it_guesses_right(model, tmp_path, passes, layers, helps):
    small = make_model(tmp_path, num_hidden_layers=layers)
    fast, slow = etude.LocalPolicy(model, draft_model=small, grammar=False), etude.LocalPolicy(model, grammar=False)
    drafter = fast.engine.sampler.speculator.draft_model
    drafter.cost = 0.1
    passes.clear()
    settings = {"temperature": 0.01, "concurrency": 1, "max_turns": 1, "max_tokens": 80, "group_size": 2}
    assert_same_samples(sample(fast, **settings), sample(slow, **settings))
    assert (passes[fast.engine.model] < passes[slow.engine.model] / 2) is helps
    assert (passes[drafter.decoder.model] > passes[fast.engine.model] / 2) is helps


def test_a_draft_model_that_cannot_follow_is_refused(model, tmp_path):
    with pytest.raises(etude.EtudeError, match="as long a context"):
        etude.LocalPolicy(model, draft_model=make_model(tmp_path, max_position_embeddings=64))


def test_a_run_drafts_from_its_own_training_episodes(model, tmp_path):
    settings = {"steps": 0, "warm_start_steps": 3, "val_limit": 0, "eval_limit": 1, "max_turns": 2}
    policy = etude.LocalPolicy(etude.train(Colours, run=tmp_path / "run", model=model, **settings))
    assert {
        policy.renderer.template.tokenizer.decode(turn[4:]) for turn in policy.engine.sampler.speculator.earlier_turns()
    } == {
        f"{call}<|im_end|>" for call in ("peek()", *(f'say(colour="{colour}")' for colour in ("red", "blue", "green")))
    }
