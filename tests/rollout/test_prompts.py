"""A `prompt` may return chat messages. Its assistant turns are context, and are never trained."""

import pytest

import etude
from tests.tiny import Colours, perturb, text

SHOT = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": [{"type": "text", "text": "Name"}, {"type": "text", "text": "one"}]},
    {"role": "assistant", "content": "table"},
    {"role": "user", "content": "Go"},
]
SEEN = [
    {"role": "system", "content": "Name the hidden colour.\n\nBe brief."},
    {"role": "user", "content": "Name\none"},
    {"role": "assistant", "content": "table"},
    {"role": "user", "content": "Go"},
]


class Chatting(Colours):
    def prompt(self):
        return self.task["prompt"]


def play(prompt, policy="reference", **settings):
    return etude.roll_out(Chatting, [{"prompt": prompt, "colour": "red"}], policy, seed=0, **settings)[0]


def test_messages_keep_their_roles_and_given_turns_are_no_turns_of_the_policy():
    episode = play(SHOT, max_turns=2)[0]
    assert episode.messages[:4] == [*SEEN[:2], SEEN[2] | {"given": True}, SEEN[3]]
    assert (episode.turns, [step.turn for step in episode.steps], episode.success) == (2, [0, 1], True)


@pytest.mark.parametrize("prompt", [SHOT, SHOT[2:]], ids=["examples", "greeting"])
def test_a_given_turn_is_seen_and_never_trained(model, prompt):
    policy = perturb(etude.LocalPolicy(model))
    group = play(prompt, policy, group_size=2)
    [imitated] = etude.imitation(play(prompt, group_size=1), policy)
    [sampled] = group[0].traces
    opening = sampled.tokens[: sampled.spans[0].start]
    assert "assistant\ntable<|im_end|>" in text(policy, opening)
    assert imitated.trace.tokens[: imitated.trace.spans[0].start] == opening
    assert (len(sampled.spans), len(imitated.trace.spans)) == (group[0].turns, 2)


def test_an_endpoint_gets_plain_messages(server):
    server.answer = lambda request: (200, {"choices": [{"message": {"content": "hi"}, "finish_reason": "stop"}]})
    play(SHOT, server.policy, group_size=1, max_turns=1)
    assert server.seen[0]["messages"] == SEEN


def test_check_and_replay_take_given_turns(model, tmp_path):
    assert etude.check(Chatting, [{"prompt": SHOT, "colour": "red"}], model=model).passed
    [episode] = play(SHOT, group_size=1)
    etude.write_episodes(tmp_path / "played.jsonl", [episode])
    [again] = etude.replay(tmp_path / "played.jsonl", env=Chatting).episodes
    assert (again.messages, again.turns) == (episode.messages, 2)


def test_each_agent_of_a_team_has_its_own_messages_and_news_joins_the_last():
    class Pair(etude.Team):
        agents = ("one", "two")

        def prompt(self):
            return [{"role": "assistant", "content": f"I am {self.agent}."}, {"role": "user", "content": "Go"}]

    policy = etude.ScriptedPolicy([("message", {"text": "hi"}), "done"])
    [[episode]] = etude.roll_out(Pair, [{}], policy, group_size=1)
    assert [message["content"] for message in episode.view("two")[0][-3:]] == ["I am two.", "Go\none: hi", "done"]
    assert episode.speakers == ["one", "two"]


@pytest.mark.parametrize(
    ("prompt", "words"),
    [
        (None, "returned None"),
        ([], "must end with"),
        (SHOT[:3], "must end with"),
        ([SHOT[3], SHOT[0], SHOT[3]], "Message 2 .* system message"),
        ([SHOT[3], "Go"], "Message 2 .* is 'Go'"),
        ([{"role": "user", "text": "Go"}], "Message 1"),
        ([("user", "Go")], "Write it as"),
        ([{"from": "human", "value": "Go"}], "Write it as"),
        ([{"role": "human", "content": "Go"}], "role 'human'"),
        ([{"role": "user", "content": None}], "content None"),
        ([{"role": "user", "content": [{"type": "image_url", "image_url": "a"}]}], "image_url"),
        ([SHOT[2] | {"tool_calls": [{"id": "a"}]}, SHOT[3]], "tool call"),
    ],
)
def test_malformed_messages_are_named(prompt, words):
    with pytest.raises(etude.EtudeError, match=f"Chatting, task 0: .*{words}"):
        play(prompt)


def test_data_that_is_no_chat_is_shown_as_json():
    staff = [{"name": "Ada", "role": "assistant"}]
    assert play(staff)[0].messages[1]["content"] == '[{"name": "Ada", "role": "assistant"}]'
    assert play([3, 4])[0].messages[1]["content"] == "[3, 4]"
