import pytest

import etude
from tests.scaling.vllm_stand_in import standing_in
from tests.tiny import Colours

QUICK = {
    "groups": 2,
    "group_size": 4,
    "max_turns": 2,
    "max_tokens": 32,
    "eval_limit": 2,
    "val_limit": 2,
    "temperature": 1.5,
}


@pytest.mark.parametrize("family", ["smollm2", pytest.param("qwen3", marks=pytest.mark.slow)])
def test_each_step_is_sampled_under_its_own_adapter_and_the_learner_agrees(models, tmp_path, family):
    with standing_in(models(family)) as vllm:
        settings = {"vllm": vllm.url, "steps": 3, "learning_rate": 0.01, "skip_ties": False, "sampler_tolerance": 1e-4}
        run = etude.train(Colours, model=models(family), run=tmp_path, **QUICK | settings)
    assert all(row["ratio_gap"] < 1e-3 for row in run.metrics()) and any(row["grad_norm"] for row in run.metrics()[:-1])
    assert len(set(vllm.loaded)) == len(vllm.loaded) >= 4 and vllm.most_at_once == 2 and not vllm.adapters
    assert not (tmp_path / "sampler").exists()
    trace = next(run.episodes()).traces[0]
    written = trace.logprobs[trace.spans[0].start : trace.spans[0].stop]
    assert 0 < sum(logprob is not None for logprob in written) < len(written) / 2  # the rest were forced


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("raw_logprobs", "differ from the learner's.*processed_logprobs"),
        ("no_adapter", "differ from the learner's"),
        ("no_grammar", "grammar forbids.*backend guidance"),
        ("no_updating", "VLLM_ALLOW_RUNTIME_LORA_UPDATING"),
        ("no_ids", "lacks `token_ids`"),
        ("short", "Raise its --max-model-len"),
    ],
)
def test_a_server_that_samples_otherwise_stops_the_run_at_the_start_with_advice(model, tmp_path, fault, words):
    with standing_in(model, fault) as vllm, pytest.raises(etude.EtudeError, match=words):
        etude.train(Colours, model=model, run=tmp_path, vllm=vllm.url, **QUICK)
    assert not vllm.adapters and not (tmp_path / "episodes").exists()


def test_a_server_that_is_gone_is_named_and_the_run_goes_on_without_it(model, tmp_path):
    with standing_in(model) as vllm:
        pass
    with pytest.raises(etude.EtudeError, match=r"vLLM at http.* failed: Connection error"):
        etude.train(Colours, model=model, run=tmp_path, vllm=vllm.url, retries=0, steps=1, **QUICK)
    assert etude.train(Colours, model=model, run=tmp_path, steps=1, **QUICK).summary["steps"] == 1


@pytest.mark.slow
def test_a_load_whose_reply_was_lost_counts_as_done(model, tmp_path):
    with standing_in(model, "lost_reply") as vllm:
        assert etude.train(Colours, model=model, run=tmp_path, vllm=vllm.url, steps=1, **QUICK).summary["steps"] == 1
