import pytest

import etude
from tests.evaluation.test_remote import solve
from tests.tiny import FAMILIES, Colours, text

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
    ids = [call["id"] for message in sent for call in message.get("tool_calls", ())]
    assert ids == [message["tool_call_id"] for message in sent if message["role"] == "tool"]
    assert (len(set(ids)), score.success, score.turns) == (5, 1, 2)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_local_model_sees_them_as_it_would_have_written_them(models, family, shots):
    [score] = etude.evaluate(Colours, TASKS, models(family), shots=shots, max_turns=1, latency_tasks=0).policies
    policy, [trace], shot = (
        etude.LocalPolicy(models(family)),
        score.played[0].traces,
        list(etude.read_episodes(shots))[1],
    )
    [imitated] = etude.imitation([shot], policy)
    assert trace.tokens[: len(imitated.trace.tokens)] == imitated.trace.tokens
    assert text(policy, trace.tokens[: trace.spans[0].start]).count(shot.messages[1]["content"]) == 3


@pytest.mark.parametrize(("copies", "cause"), [(0, "has none"), (1, "also being evaluated"), (17, "has more")])
def test_unfit_shots_are_refused(server, tmp_path, copies, cause):
    etude.write_episodes(tmp_path / "shots.jsonl", played(TASKS) * copies)
    with pytest.raises(etude.EtudeError, match=cause):
        etude.evaluate(Colours, TASKS, server.policy, shots=str(tmp_path / "shots.jsonl"))
    assert not server.seen
