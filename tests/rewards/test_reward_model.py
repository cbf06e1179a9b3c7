import json
from pathlib import Path

import pytest
import torch
import transformers

import etude
from tests.rewards.judging import group


@pytest.fixture(scope="module")
def encoder(model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("encoder")
    tokenizer = transformers.AutoTokenizer.from_pretrained(model, pad_token="<|im_end|>")
    tokenizer.save_pretrained(folder)
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    transformers.BertModel(transformers.BertConfig(vocab_size=len(tokenizer), **sizes)).save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def episodes():
    return [e for n in range(20) for e in group("red", "blue", "green", right="blue", question=f"Task {n}?")]


def test_it_learns_from_labels_reports_on_held_out_tasks_and_serves_as_a_judge(command, encoder, episodes):
    etude.write_episodes("labelled.jsonl", episodes)
    fit = ["reward-model", "labelled.jsonl", "--out", "rm", "--encoder", encoder, "--learning-rate", 0.01]
    status, out, _ = command(*fit, "--epochs", 8, "--json")
    assert (status, out["labels"], out["training_groups"]) == (0, "success", 16)
    assert (out["agreement"]["rate"], out["agreement"]["groups"]) == (1, 4)
    assert command("score", "labelled.jsonl", "--judge", "rm", "--out", "s", "--json")[1]["agreement"]["rate"] == 1
    assert "rm exists" in command(*fit)[2]
    assert "reads no rubric" in command("score", "s", "--judge", "rm", "--out", "s", "--rubric", "x")[2]
    Path("rm/reward_model.json").write_text(json.dumps({"format": 2}))
    assert "newer Etude" in command("score", "s", "--judge", "rm", "--out", "s")[2]


def test_it_follows_the_judge_where_there_are_verdicts(tmp_path, encoder, episodes):
    class DislikesBlue(etude.Judge):
        def rate(self, case):
            return [float("blue" not in attempt[0].text) for attempt in case.attempts]

    scored = etude.score(episodes, DislikesBlue()).episodes
    fitted = etude.train_reward_model(scored, tmp_path / "rm", encoder=encoder, epochs=8, learning_rate=0.01)
    figures = fitted.agreement, fitted.success_agreement, fitted.judge_success_agreement
    assert (fitted.labels, [figure.rate for figure in figures]) == ("judge", [1, 0, 0])


def test_episodes_with_nothing_to_compare_are_refused(tmp_path, episodes):
    with pytest.raises(etude.EtudeError, match="at least 2 tasks"):
        etude.train_reward_model(episodes[::3], tmp_path / "rm")
