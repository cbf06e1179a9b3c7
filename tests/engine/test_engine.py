"""Invariants 2 and 3: the sampler and the learner agree, and the token tree equals the plain computation."""

import json
import shutil

import peft
import pytest
import torch
import transformers

import etude
from etude.engine import scoring
from etude.engine.distribution import Distribution
from etude.engine.scoring import ScoringRow
from etude.models.matmul import PackedMatmul
from tests.engine.probes import (
    QUESTIONS,
    assert_same_samples,
    gradients,
    independent,
    log_probs,
    random_rows,
    sample,
    shrink_kv_cache,
    traces,
)
from tests.tiny import FAMILIES, Colours, Library, make_model, perturb


@pytest.mark.parametrize("family", ["smollm2", "qwen2", "qwen3"])
@pytest.mark.parametrize("seed", range(4))
def test_random_trees_give_the_log_probs_and_gradients_of_stock_transformers(models, family, seed, tmp_path):
    tree = perturb(etude.LocalPolicy(models(family), engine="tree"))
    plain = perturb(etude.LocalPolicy(models(family), engine="plain"))
    tree.save(tmp_path)
    rows = random_rows(seed, tree.engine.model.vocabulary)
    expected = None
    for policy, budget in (tree, 10**6), (tree, 200), (tree, 60), (tree, 1), (plain, 1):
        logprobs, grads, _, weights = gradients(policy, rows, budget)
        expected = expected or independent(models(family), tmp_path, rows, weights)
        torch.testing.assert_close(logprobs, expected[0], atol=1e-4, rtol=1e-4)
        torch.testing.assert_close(grads, expected[1], atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("budget", [10**6, 200])
def test_the_learner_computes_each_needed_node_once_even_when_split(model, budget):
    shared = list(range(10, 110))
    rows = [ScoringRow([*shared, *[200 + n] * 11, *[7] * 50], [110], 1.0, [None]) for n in range(16)]
    assert gradients(etude.LocalPolicy(model), rows + rows, budget).computed == 100 + 16 * 10


def test_only_trained_positions_reach_the_output_layer_and_in_chunks(model, monkeypatch):
    monkeypatch.setattr(scoring, "_LOGITS_AT_ONCE", 1)
    policy = perturb(etude.LocalPolicy(model))
    seen = []
    policy.engine.model.head.register_forward_hook(lambda _, inputs, output: seen.append(len(output)))
    rows = [ScoringRow([n % 300 for n in range(1024)], range(15, 1024, 16), 1.0, [None] * 64)]
    logprobs, grads, *_ = gradients(policy, rows, 1024)
    expected = gradients(perturb(etude.LocalPolicy(model, engine="plain")), rows, 512)
    assert seen == [16] * 4
    torch.testing.assert_close((logprobs, grads), expected[:2], atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize(
    ("family", "temperature", "grammar", "reuse_mb"),
    [*((family, 1.5, True, 64) for family in FAMILIES), ("smollm2", 0.5, True, 0), ("qwen2", 1, False, 0)],
)
def test_the_ratio_is_one_before_an_update_and_after_it(models, family, temperature, grammar, reuse_mb):
    policy = perturb(etude.LocalPolicy(models(family), grammar=grammar))
    learner = etude.Learner(policy, learning_rate=0.02, reuse_mb=reuse_mb)
    for _ in range(2):
        examples = etude.grpo(sample(policy, temperature=temperature, max_tokens=30), skip_ties=False)
        assert learner.update(examples).ratio_gap < 1e-3
    assert learner.update(examples).ratio_gap > 0.05, "stale samples must show a gap"


@pytest.mark.parametrize(("env", "tasks"), [(Library, QUESTIONS), (Colours, [{"colour": "red"}])])
def test_the_tree_samples_what_the_plain_path_does_and_feeds_each_prefix_once(model, env, tasks):
    tree, plain = (perturb(etude.LocalPolicy(model, engine=engine, speculate=False)) for engine in ("tree", "plain"))
    groups = sample(tree, env, tasks)
    assert_same_samples(groups, sample(plain, env, tasks))
    fed = [t.tokens[: max(n for n, p in enumerate(t.logprobs) if p is not None)] for t in traces(groups)]
    assert tree.engine.decoded_tokens == len({tuple(tokens[: n + 1]) for tokens in fed for n in range(len(tokens))})


@pytest.mark.parametrize("speculate", [True, False])
def test_samples_do_not_depend_on_the_batch_or_on_eviction(model, speculate):
    policy = perturb(etude.LocalPolicy(model, speculate=speculate))
    roomy = sample(policy)
    assert_same_samples(roomy, sample(policy, concurrency=1))
    assert_same_samples(roomy, sample(policy, deterministic=False))
    longest = max(len(trace.tokens) for trace in traces(roomy))
    cache = shrink_kv_cache(policy, longest + 5)
    assert_same_samples(roomy, sample(policy))
    assert cache.evictions > 5


def test_episodes_that_overflow_the_kv_cache_are_not_computed_over_and_over(model):
    tasks = [{"question": f"{n} red"} for n in range(24)]
    computed = []
    for capacity in 20_000, 1500:
        policy = perturb(etude.LocalPolicy(model, speculate=False))
        shrink_kv_cache(policy, capacity)
        sample(policy, tasks=tasks, group_size=1, max_turns=4, max_tokens=12)
        computed.append(policy.engine.decoded_tokens)
    assert 3 * 1500 < computed[0] < computed[1] < 1.6 * computed[0]


def test_a_models_own_generation_defaults_are_ignored(model, tmp_path):
    shutil.copytree(model, tmp_path, dirs_exist_ok=True)
    defaults = {"do_sample": True, "top_k": 1, "repetition_penalty": 5.0, "temperature": 0.1}
    (tmp_path / "generation_config.json").write_text(json.dumps(defaults))
    assert_same_samples(sample(etude.LocalPolicy(tmp_path)), sample(etude.LocalPolicy(model)))


def test_nothing_cached_outlives_an_update(model, tmp_path):
    policy = etude.LocalPolicy(model)
    before = sample(policy)
    etude.Learner(policy, learning_rate=0.05).update(etude.grpo(before))
    policy.save(tmp_path)
    after = sample(policy)
    assert_same_samples(after, sample(etude.LocalPolicy(tmp_path)))
    assert traces(after)[0].logprobs != traces(before)[0].logprobs


@pytest.mark.parametrize(
    ("architecture", "config", "uses_tree"),
    [
        ("mistral", {"sliding_window": 16}, True),
        ("mpt", {}, False),
        ("granite", {"logits_scaling": 4.0}, True),
        ("cohere", {"logit_scale": 0.25}, True),
        ("gpt_neox", {}, True),
        ("mistral", {"sliding_window": None}, True),
        ("phi3", {}, True),
        ("gpt2", {}, True),
    ],
)
def test_other_architectures_take_the_path_that_is_right_for_them(tmp_path, architecture, config, uses_tree):
    folder = make_model(tmp_path, architecture=architecture, **config)
    policy = perturb(etude.LocalPolicy(folder))
    groups = sample(policy, group_size=2, max_turns=2)
    assert policy.engine.model.uses_tree == uses_tree
    assert etude.Learner(policy).update(etude.grpo(groups, skip_ties=False)).ratio_gap < 1e-3
    if not uses_tree:
        with pytest.raises(etude.EtudeError, match="cannot use the token tree"):
            etude.LocalPolicy(folder, engine="tree")


def test_bf16_samples_and_learns_with_a_small_gap(model):
    policy = perturb(etude.LocalPolicy(model, precision="bf16", engine="tree"))
    update = etude.Learner(policy).update(etude.grpo(sample(policy)))
    assert update.ratio_gap < 0.3
    assert update.grad_norm > 0


@pytest.mark.parametrize("rows", [5, 200])
@pytest.mark.skipif(not PackedMatmul.suits(torch.device("cpu"), torch.float32), reason="packing needs x86")
def test_packed_weights_give_the_fp32_product_and_their_plain_form(rows):
    weight, bias, x = torch.randn(96, 64), torch.randn(96), torch.randn(rows, 64)
    matmul = PackedMatmul(weight, bias)
    torch.testing.assert_close(matmul(x), x @ weight.T + bias, atol=2e-5, rtol=1e-5)
    assert torch.equal(matmul.weight, weight)


def test_a_model_that_reads_a_layers_weight_itself_takes_the_plain_path(model, monkeypatch):
    def forward(self, x):
        return self.down_proj(self.gate_proj(x) * (x @ self.up_proj.weight.T))

    monkeypatch.setattr(transformers.models.llama.modeling_llama.LlamaMLP, "forward", forward)
    policy = etude.LocalPolicy(model)
    tokens = list(range(20, 50))
    stock = transformers.AutoModelForCausalLM.from_pretrained(model, dtype=torch.float32)
    expected = stock(torch.tensor([tokens])).logits[0].log_softmax(-1)[range(29), tokens[1:]]
    assert not policy.engine.model.uses_tree
    found = log_probs(policy, tokens)
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=0)
    with pytest.raises(etude.EtudeError, match="int8"):
        etude.LocalPolicy(model, precision="int8")


@pytest.mark.parametrize("targets", [["q_proj", "v_proj"], ["up_proj"], ["o_proj"]])
def test_fused_projections_are_right_when_only_some_have_an_adapter(models, targets):
    tree, plain = (etude.LocalPolicy(models("qwen2"), engine=e, lora_targets=targets) for e in ("tree", "plain"))
    layers = tree.engine.model.projections
    assert layers["model.layers.0.self_attn.q_proj"].fused is layers["model.layers.0.self_attn.v_proj"].fused
    rows = random_rows(0, 100)
    rows = [ScoringRow.plain(row.tokens, row.targets) for row in rows]
    found, expected = (gradients(perturb(policy), rows, 40)[:2] for policy in (tree, plain))
    torch.testing.assert_close(found, expected, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("budget", [512, 16])
def test_a_kept_prefix_is_computed_once_across_calls_and_never_outlives_its_adapter(model, budget):
    policy = perturb(etude.LocalPolicy(model, tree_tokens=512))
    plain = perturb(etude.LocalPolicy(model, engine="plain"))
    policy.engine.tree_tokens = budget

    def computed(start, *endings):
        rows = [ScoringRow.plain([*start, ending, 9], [len(start) + 1]) for ending in endings]
        found = policy.engine.score(rows, keep_prefix=True)
        torch.testing.assert_close(found.logprobs, plain.engine.score(rows).logprobs, atol=1e-4, rtol=0)
        return found.computed

    start = list(range(20, 80))
    assert computed(start, 1, 2) == 60 + 2
    assert computed(start, 3, 4) == 2
    assert computed(start[:30], 3, 4) == 2
    assert computed(start[:50] + start, 3, 4) == 60 + 2
    perturb(policy, seed=1)
    perturb(plain, seed=1)
    assert computed(start, 1, 2) == 60 + 2


def test_a_long_chain_is_recomputed_so_that_live_activations_stay_in_the_budget(model):
    policy = perturb(etude.LocalPolicy(model))
    live = set()
    peak = []

    def watch(_, inputs, output):
        if output.requires_grad:
            entry = (len(peak), output.shape[1])
            live.add(entry)
            output.register_hook(lambda _: live.discard(entry))
        peak.append(sum(nodes for _, nodes in live))

    policy.engine.model.projections["model.layers.0.mlp.down_proj"].register_forward_hook(watch)
    computed = gradients(policy, [ScoringRow([n % 300 for n in range(1001)], [1000], 1.0, [None])], 200).computed
    assert (max(peak), computed) == (200, 1000 + 800)


def test_draws_follow_the_distribution_and_never_land_on_a_banned_token():
    probabilities = torch.zeros(700)
    probabilities[[3, 255, 256, 650]] = torch.tensor([0.1, 0.2, 0.3, 0.4])
    distribution = Distribution(probabilities.log()[None])
    drawn = [distribution.draw(0, (n + 0.5) / 1000)[0] for n in range(1000)]
    assert torch.bincount(torch.tensor(drawn), minlength=700).tolist() == (probabilities * 1000).round().tolist()
    assert [distribution.draw(0, uniform)[0] for uniform in (0.0, 1 - 2**-53, None)] == [3, 650, 650]


@pytest.mark.parametrize("uniform", [None, 0.5])
def test_logits_that_are_not_finite_give_no_token(uniform):
    with pytest.raises(FloatingPointError):
        Distribution(torch.full((1, 9), torch.nan)).draw(0, uniform)


def test_a_stored_adapter_samples_merged_and_then_learns_as_it_would_have(model, tmp_path):
    original = perturb(etude.LocalPolicy(model, lora_targets=["q_proj", "v_proj", "up_proj"]))
    original.save(tmp_path)
    loaded = etude.LocalPolicy(tmp_path)
    assert any(layer.merged for layer in loaded.engine.model.fused_layers) == PackedMatmul.suits(
        loaded.engine.device, torch.float32
    )
    assert_same_samples(sample(loaded), sample(original))
    etude.Learner(loaded)
    found, expected = (
        gradients(policy, random_rows(0, original.engine.model.vocabulary), 512)[:2] for policy in (loaded, original)
    )
    torch.testing.assert_close(found, expected, atol=1e-3, rtol=1e-3)


def test_a_stored_adapter_leaves_bf16_weights_as_they_are(model, tmp_path):
    perturb(etude.LocalPolicy(model)).save(tmp_path)
    loaded, base = (etude.LocalPolicy(name, precision="bf16") for name in (tmp_path, model))
    etude.Learner(loaded)
    weights = ([layer.matmul.weight for layer in policy.engine.model.fused_layers] for policy in (loaded, base))
    torch.testing.assert_close(*weights, atol=0, rtol=0)


def test_flops_are_twice_the_weights_for_each_token(model):
    policy = etude.LocalPolicy(model)
    network = policy.engine.model
    weights = sum(layer.in_features * layer.out_features for layer in (network.head, *network.projections.values()))
    before = policy.engine.flops
    log_probs(policy, list(range(20, 50)))
    assert policy.engine.flops - before == pytest.approx(2 * weights * 29, rel=0.05)


def test_a_merged_adapter_gives_the_same_log_probs(model, tmp_path):
    policy = perturb(etude.LocalPolicy(model))
    policy.save(tmp_path)
    merged = peft.AutoPeftModelForCausalLM.from_pretrained(tmp_path).merge_and_unload()
    tokens = list(range(20, 50))
    expected = merged(torch.tensor([tokens])).logits[0].log_softmax(-1)[range(29), tokens[1:]]
    found = log_probs(policy, tokens)
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=0)
