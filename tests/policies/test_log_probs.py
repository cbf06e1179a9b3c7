"""`LocalPolicy.log_probs` gives what stock `transformers` does, at the positions of the trace."""

import peft
import pytest
import torch
import transformers

import etude
from etude.core.episode import Trace
from tests.engine.probes import assert_same_samples, sample, traces
from tests.tiny import FAMILIES, Colours, make_model, perturb


@pytest.fixture(scope="module")
def played(model):
    return traces(sample(perturb(etude.LocalPolicy(model)), group_size=2, temperature=0.7))


def stock(model, adapter=None):
    network = transformers.AutoModelForCausalLM.from_pretrained(model)
    return peft.PeftModel.from_pretrained(network, adapter) if adapter else network


@torch.no_grad()
def assert_equal_to(network, found, played, contexts=None):
    for number, (trace, own) in enumerate(zip(played, found, strict=True)):
        start = trace.spans[0].start
        context = contexts[number] if contexts else trace.tokens[:start]
        logprobs = network(torch.tensor([context + trace.tokens[start:]])).logits[0].log_softmax(-1)
        expected = [None] * len(trace.tokens)
        for span in trace.spans:
            for position in range(span.start, span.stop):
                expected[position] = float(logprobs[len(context) + position - start - 1, trace.tokens[position]])
        assert own == pytest.approx(expected, abs=2e-4)


@pytest.mark.parametrize("engine", ["tree", "plain"])
def test_plain_log_probs_are_the_stock_models_under_any_context(model, played, tmp_path, engine):
    policy = perturb(etude.LocalPolicy(model, engine=engine))
    policy.save(tmp_path)
    network = stock(model, tmp_path)
    assert_equal_to(network, policy.log_probs(played, as_sampled=False), played)
    hints = ["red " * 300, "blue", "blue", ""]
    contexts = [policy.renderer.template.opening([{"role": "user", "content": hint}], []) for hint in hints]
    assert_equal_to(network, policy.log_probs(played, contexts=contexts, as_sampled=False), played, contexts)
    assert all(weight.grad is None for weight in policy.engine.adapter.weights.values())


@pytest.mark.parametrize("family", FAMILIES)
def test_the_sampler_gets_its_own_log_probs_back_and_a_forced_token_is_certain(models, family):
    policy = perturb(etude.LocalPolicy(models(family)))
    sampled = traces(sample(policy, temperature=1.5, max_tokens=30))
    for trace, found in zip(sampled, policy.log_probs(sampled), strict=True):
        expected = list(trace.logprobs)
        for span in trace.spans:
            expected[span.start : span.stop] = [logprob or 0.0 for logprob in expected[span.start : span.stop]]
        assert expected != trace.logprobs
        assert found == pytest.approx(expected, abs=3e-4)


def test_another_adapter_is_used_for_the_call_alone(model, played, tmp_path):
    perturb(etude.LocalPolicy(model)).save(tmp_path / "own")
    perturb(etude.LocalPolicy(model, lora_rank=3, lora_targets=["v_proj"]), seed=1).save(tmp_path / "narrow")
    other = perturb(etude.LocalPolicy(model), seed=2)
    other.save(tmp_path / "other")
    policy = etude.LocalPolicy(tmp_path / "own")  # its adapter is merged into its weights
    before = sample(policy)
    for adapter, folder in [
        ("base", None),
        (tmp_path / "narrow", tmp_path / "narrow"),
        (other.engine.adapter.snapshot(), tmp_path / "other"),
        (None, tmp_path / "own"),
    ]:
        assert_equal_to(stock(model, folder), policy.log_probs(played, adapter=adapter, as_sampled=False), played)
    assert_same_samples(sample(policy), before)


def test_a_run_is_an_adapter(model, played, tmp_path):
    settings = {"steps": 0, "warm_start_steps": 2, "val_limit": 0, "eval_limit": 1, "max_turns": 1}
    run = etude.train(Colours, model=model, run=tmp_path / "run", **settings)
    found = etude.LocalPolicy(model).log_probs(played, adapter=run, as_sampled=False)
    assert_equal_to(stock(model, run.adapter), found, played)


def test_another_adapter_neither_reads_nor_spoils_the_activations_that_an_update_reuses(model):
    policy = perturb(etude.LocalPolicy(model))
    learner = etude.Learner(policy)
    groups = sample(policy)
    assert_equal_to(stock(model), policy.log_probs(traces(groups), adapter="base", as_sampled=False), traces(groups))
    assert policy.engine.activations.length > 0
    assert learner.update(etude.grpo(groups)).ratio_gap < 1e-3


def test_a_student_moves_towards_a_teacher_of_another_size(model, tmp_path):
    teacher = etude.LocalPolicy(make_model(tmp_path, num_hidden_layers=3, vocab_size=512))
    student = etude.LocalPolicy(model)
    learner = etude.Learner(student, learning_rate=0.01)
    divergences = []
    for seed in range(8):
        sampled = traces(sample(student, Colours, [{"colour": "red"}], seed=seed, group_size=32, max_turns=1))
        examples = []
        for trace, taught in zip(sampled, teacher.log_probs(sampled), strict=True):
            weights = [taught[position] - trace.logprobs[position] for position in trace.sampled]
            examples.append(etude.Example(trace, trace.sampled, weights, "policy_gradient"))
        divergences.append(-sum(sum(example.weights) for example in examples) / len(examples))
        learner.update(examples)
    assert divergences[-1] < divergences[0] / 2


def test_a_trace_with_no_turn_has_no_log_probs(model):
    policy = etude.LocalPolicy(model)
    assert policy.log_probs([]) == []
    assert policy.log_probs([Trace(tokens=[1, 2], logprobs=[None, None])], contexts=[[3]]) == [[None, None]]


def test_what_cannot_be_scored_is_refused_with_its_cause(model, played, tmp_path):
    policy = etude.LocalPolicy(model)
    etude.LocalPolicy(make_model(tmp_path / "base", initializer_range=0.1)).save(tmp_path / "foreign")
    for options, cause in [
        ({"contexts": []}, "one for each trace"),
        ({"contexts": [[]]}, "no token before its first turn"),
        ({"contexts": [[10**6]]}, "same tokenizer"),
        ({"contexts": [[1] * 5000]}, "Raise max_context"),
        ({"adapter": model}, "no run or adapter folder"),
        ({"adapter": tmp_path / "foreign"}, "not the base model"),
        ({"adapter": etude.LocalPolicy(model, lora_rank=3).engine.adapter.snapshot()}, "another rank"),
    ]:
        with pytest.raises(etude.EtudeError, match=cause):
            policy.log_probs(played[:1], **options)
