"""Every kind of layer gives, on the token tree, the numbers of stock `transformers`."""

import functools
import json
import logging
from pathlib import Path

import numpy as np
import peft
import pytest
import torch
import transformers

import etude
from etude.engine.scoring import ScoringRow
from tests.engine.probes import (
    assert_same_samples,
    gradients,
    independent,
    log_probs,
    random_rows,
    sample,
    shrink_kv_cache,
    traces,
)
from tests.families import FAMILIES
from tests.tiny import Colours, Library, make_model, perturb

CHATML = (Path(__file__).parents[1] / "templates/smollm2.jinja").read_text()
RECURRENT = ["Qwen3.5", "Granite 4 H", "LFM2 and 2.5"]


@pytest.fixture(scope="module")
def network(tmp_path_factory):
    """The folder of a family's tiny network, under a short template."""
    return functools.cache(lambda name: FAMILIES[name].make(tmp_path_factory.mktemp("network"), CHATML))


@pytest.mark.parametrize("name", [name for name in FAMILIES if name not in ("SmolLM2", "Llama 3", "Qwen2.5", "Qwen3")])
def test_random_trees_give_the_log_probs_and_gradients_of_stock_transformers(network, name, tmp_path):
    policy = perturb(etude.LocalPolicy(network(name), engine="tree"))
    policy.save(tmp_path)
    rows = random_rows(0, policy.engine.model.vocabulary)
    expected = None
    for budget in 10**6, 100:
        logprobs, grads, _, weights = gradients(policy, rows, budget)
        expected = expected or independent(network(name), tmp_path, rows, weights)
        torch.testing.assert_close(logprobs, expected[0], atol=2e-4, rtol=1e-4)
        torch.testing.assert_close(grads, expected[1], atol=3e-3, rtol=1e-3)


@pytest.mark.parametrize("name", [*RECURRENT, "Gemma 4", "gpt-oss"])
def test_the_tree_samples_what_the_plain_path_does_and_learns_from_its_kept_activations(network, name):
    tree, plain = (perturb(etude.LocalPolicy(network(name), engine=engine)) for engine in ("tree", "plain"))
    learner = etude.Learner(tree, reuse_mb=16)
    groups = sample(tree, group_size=2, max_turns=2)
    assert_same_samples(groups, sample(plain, group_size=2, max_turns=2))
    assert tree.engine.activations.length > 0
    assert learner.update(etude.grpo(groups, skip_ties=False)).ratio_gap < 1e-3


@pytest.mark.slow
@pytest.mark.parametrize("name", RECURRENT)
@pytest.mark.parametrize("seed", range(1, 4))
def test_recurrent_layers_are_right_at_any_budget_and_under_checkpointing(network, name, seed):
    plain = perturb(etude.LocalPolicy(network(name), engine="plain"))
    tree = perturb(etude.LocalPolicy(network(name), engine="tree", activation_checkpointing=seed == 1))
    etude.Learner(tree)
    rows = random_rows(seed, tree.engine.model.vocabulary)
    expected = gradients(plain, rows, 1)[:2]
    for budget in 10**6, 60, 1:
        torch.testing.assert_close(gradients(tree, rows, budget)[:2], expected, atol=3e-3, rtol=1e-3)


@pytest.mark.parametrize("name", ["Qwen3.5", "LFM2 and 2.5"])
def test_recurrent_samples_do_not_depend_on_which_states_and_nodes_were_kept(network, name):
    policy = perturb(etude.LocalPolicy(network(name)))
    roomy = sample(policy, group_size=2)
    assert_same_samples(roomy, sample(policy, group_size=2, concurrency=1))
    cache = shrink_kv_cache(policy, max(len(trace.tokens) for trace in traces(roomy)) + 5)
    assert_same_samples(roomy, sample(policy, group_size=2))
    assert cache.evictions > 2


def test_a_recurrent_layer_goes_on_from_its_parents_state(network):
    policy = perturb(etude.LocalPolicy(network("Qwen3.5"), speculate=False))
    read = []
    mixer = policy.engine.model.mixers[0]
    mixer.out_proj.register_forward_pre_hook(lambda _, given: read.append(given[0][..., 0].numel()))
    sample(policy)
    assert policy.engine.decoded_tokens <= sum(read) < 1.2 * policy.engine.decoded_tokens
    read.clear()
    rows = [ScoringRow.plain([*range(10, 210), *[300 + n] * 9], [208]) for n in range(16)]
    gradients(policy, rows, 256)
    assert sum(read) < 2 * 200 + 16 * 8 + 1  # the trunk may be computed again for its backward pass


def test_a_kept_prefix_gives_a_recurrent_model_the_plain_log_probs(network):
    tree, plain = (perturb(etude.LocalPolicy(network("Granite 4 H"), engine=engine)) for engine in ("tree", "plain"))
    for length in 60, 60, 30, 70:
        rows = [ScoringRow.plain([*range(20, 20 + length), ending, 9], [length + 1]) for ending in (1, 2)]
        found = tree.engine.score(rows, keep_prefix=True).logprobs
        torch.testing.assert_close(found, plain.engine.score(rows).logprobs, atol=1e-4, rtol=0)


def test_a_learner_says_that_experts_get_no_adapter(network, model, caplog):
    with caplog.at_level(logging.WARNING, "etude"):
        etude.Learner(etude.LocalPolicy(model))
        assert not caplog.text
        etude.Learner(etude.LocalPolicy(network("Qwen3 MoE")))
    assert "experts" in caplog.text


@pytest.mark.parametrize("name", ["SmolLM2", "Gemma 2", "Granite 4"])
def test_under_narrow_masks_only_the_allowed_rows_of_the_output_layer_are_read(network, name):
    tree, plain = (perturb(etude.LocalPolicy(network(name), engine=engine)) for engine in ("tree", "plain"))
    vocabulary = np.arange(tree.engine.model.vocabulary)
    masks = [np.packbits(np.isin(vocabulary, [3, 20 + n, 77, 301]), bitorder="little") for n in range(1, 20)]
    rows = [ScoringRow(list(range(20, 40)), range(1, 20), 0.7, masks)]
    calls = []
    tree.engine.model.head.register_forward_hook(lambda *_: calls.append(1))
    torch.testing.assert_close(gradients(tree, rows, 64)[:2], gradients(plain, rows, 64)[:2], atol=1e-3, rtol=1e-3)
    assert not calls


def test_the_plain_path_decodes_in_batches_and_keeps_its_cache_between_turns(model):
    policy = perturb(etude.LocalPolicy(model, engine="plain"))
    batches = []
    policy.engine.model.network.lm_head.register_forward_hook(lambda _, given, logits: batches.append(len(logits)))
    played = traces(sample(policy, Library))
    assert max(batches) > len(played) / 2
    assert max(len(trace.spans) for trace in played) > 1
    assert policy.engine.decoded_tokens <= sum(len(trace.tokens) for trace in played)


def test_a_checkpoint_that_reads_images_too_trains_its_text_half(tmp_path):
    text = transformers.AutoConfig.from_pretrained(make_model(tmp_path / "base", architecture="ministral3"))
    sizes = {
        "hidden_size": 16,
        "intermediate_size": 16,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
        "head_dim": 8,
    }
    config = transformers.Mistral3Config(text_config=text, vision_config=transformers.PixtralVisionConfig(**sizes))
    stock = transformers.AutoModelForImageTextToText.from_config(config)
    stock.save_pretrained(tmp_path / "base")
    policy = perturb(etude.LocalPolicy(tmp_path / "base", engine="tree"))
    policy.save(tmp_path / "adapter")
    assert all("language_model" in name for name in policy.engine.adapter.weights)
    tokens = list(range(20, 50))
    adapted = peft.PeftModel.from_pretrained(stock, tmp_path / "adapter").eval()
    expected = adapted(torch.tensor([tokens])).logits[0].log_softmax(-1)[range(29), tokens[1:]]
    torch.testing.assert_close(log_probs(policy, tokens), expected, atol=1e-4, rtol=0)
    assert etude.Learner(policy).update(etude.grpo(sample(policy), skip_ties=False)).ratio_gap < 1e-3


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"init_lora_weights": "pissa_niter_4"}, "changed the base weights"),
        ({"init_lora_weights": "olora"}, "changed the base weights"),
        ({"layer_replication": [[0, 2], [0, 2]]}, "layer_replication"),
    ],
)
def test_an_adapter_that_would_act_otherwise_in_peft_is_refused(model, tmp_path, change, cause):
    etude.LocalPolicy(model).save(tmp_path)
    file = tmp_path / "adapter_config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | change))
    with pytest.raises(etude.EtudeError, match=cause):
        etude.LocalPolicy(tmp_path)


def test_turns_join_a_batch_at_any_time_when_the_vocabulary_fills_whole_words_of_a_mask(tmp_path):
    policy = etude.LocalPolicy(make_model(tmp_path, vocab_size=1024))
    groups = etude.roll_out(Colours, [{"colour": "red"}] * 3, policy, seed=0, group_size=8, max_turns=3)
    assert not any(episode.error for group in groups for episode in group)
    assert etude.Learner(policy).update(etude.grpo(groups, skip_ties=False)).ratio_gap < 1e-3
