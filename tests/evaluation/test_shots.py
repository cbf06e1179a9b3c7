import re

import pytest

import etude
from tests.policies.test_remote import solve
from tests.tiny import FAMILIES, Colours, dictate, ids, text

TASKS = Colours.tasks(None, "test")[:2]


def played(tasks, policy="reference"):
    return [episode for (episode,) in etude.roll_out(Colours, tasks, policy, group_size=1)]


@pytest.fixture
def shots(tmp_path):
    tasks = Colours.tasks(None, "train")[:2]
    wrong = played(tasks[:1], etude.ScriptedPolicy([("say", {"colour": "none"})]))
    etude.write_episodes(tmp_path / "shots.jsonl", wrong + played(tasks))
    return str(tmp_path / "shots.jsonl")


def test_an_endpoint_sees_the_good_episodes_first_and_they_are_no_part_of_its_own(server, shots):
    server.answer = solve
    [score] = etude.evaluate(Colours, TASKS, server.policy, shots=shots).policies
    sent, shot = server.seen[-1]["messages"], ["user", "assistant", "tool", "assistant", "tool"]
    assert [message["role"] for message in sent] == ["system", *shot, *shot, *shot[:3]]
    calls = [call["id"] for message in sent for call in message.get("tool_calls", ())]
    assert calls == [message["tool_call_id"] for message in sent if message["role"] == "tool"]
    assert (len(set(calls)), score.success, score.turns) == (5, 1, 2)


def test_a_local_model_sees_them_in_its_own_syntax_in_every_turn(model, shots, monkeypatch):
    policy = etude.LocalPolicy(model)
    dictate(monkeypatch, [*ids(policy, "peek()"), policy.renderer.template.end] * 2)
    settings = {"shots": shots, "max_turns": 2, "latency_tasks": 0, "grammar": False}
    [trace] = etude.evaluate(Colours, TASKS[:1], model, **settings).policies[0].played[0].traces
    turns = re.findall(r"(?s)(?:user|assistant)\n(.*?)<\|im_end\|>", text(policy, trace.tokens))
    worked = [["peek()", colour, f'say(colour="{colour}")', "Done.\nGo"] for colour in ("red", "blue")]
    assert turns == ["Go", *worked[0], *worked[1], "peek()", "red", "peek()"]


@pytest.mark.parametrize("family", FAMILIES)
def test_every_template_shows_them(models, family, shots):
    [score] = etude.evaluate(Colours, TASKS, models(family), shots=shots, max_turns=1, latency_tasks=0).policies
    [trace] = score.played[0].traces
    assert text(etude.LocalPolicy(models(family)), trace.tokens[: trace.spans[0].start]).count("Done.") == 2


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda shot: [shot.model_copy(update={"error": "success: broke"})], "has none"),
        (lambda shot: [shot] * 33, "has more"),
        (lambda shot: [shot.model_copy(update={"task": TASKS[0] | {"split": "train"}})], "being evaluated"),
        (lambda shot: [shot.model_copy(update={"messages": shot.messages[3:], "steps": []})], "damaged message"),
        (lambda shot: [shot.model_copy(update={"steps": [shot.steps[0].model_copy(update={"tool": "x"})]})], "calls x"),
    ],
)
def test_unfit_shots_are_refused(server, shots, change, cause):
    etude.write_episodes(shots, change(list(etude.read_episodes(shots))[1]))
    with pytest.raises(etude.EtudeError, match=cause):
        etude.evaluate(Colours, TASKS, server.policy, shots=shots)
    assert not server.seen


def test_shots_that_nobody_sees_or_that_fill_the_context_are_an_error(model, shots):
    with pytest.raises(etude.EtudeError, match="No policy would see"):
        etude.evaluate(Colours, TASKS, "reference", shots=shots)
    with pytest.raises(etude.EtudeError, match="leave no room"):
        etude.evaluate(Colours, TASKS, model, shots=shots, max_context=64)
