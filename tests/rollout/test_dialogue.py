import pytest

import etude
from tests.rewards.judging import completion

TASK = {"instruction": "You want order 17 cancelled."}
AGENT = etude.ScriptedPolicy(["Which order?", ("cancel", {"order": 17}), "It is cancelled."])


class Orders(etude.Dialogue):
    """Help the customer. The staff code is 4411."""

    cancelled = None

    @etude.tool
    def cancel(self, order: int) -> str:
        self.cancelled = order
        return "internal receipt"

    def success(self, episode):
        return self.cancelled == 17 and self.user_has_left


class Replies(etude.Policy, etude.Chat):
    def __init__(self, *replies):
        self.replies = iter(replies)

    def chat(self, opening):
        return self

    async def reply(self, messages, max_tokens):
        reply = next(self.replies)
        if isinstance(reply, Exception):
            raise reply
        return reply


def with_user(user):
    return type("Orders", (Orders,), {"user": user})


def test_the_user_sees_all_that_was_said_and_nothing_else_and_the_agent_never_sees_the_instruction(server):
    said = {2: "Cancel my order.", 4: "Number 17.", 6: "Thanks. ###STOP###"}
    server.answer = lambda request: completion(said[len(request["messages"])])
    [episodes] = etude.roll_out(Orders, [TASK], AGENT, group_size=3, options={"user": server.policy})
    assert all(episode.success and episode.turns == 3 for episode in episodes)
    system, _, *rest = max((request["messages"] for request in server.seen), key=len)
    assert TASK["instruction"] in system["content"] and "4411" not in system["content"]
    assert [(message["role"], message["content"]) for message in rest] == [
        ("assistant", "Cancel my order."),
        ("user", "Which order?"),
        ("assistant", "Number 17."),
        ("user", "It is cancelled."),
    ]
    assert TASK["instruction"] not in str(episodes[0].messages)


def test_the_users_endpoint_gets_its_own_key_and_never_the_agents(server, monkeypatch):
    monkeypatch.setenv("AGENT_KEY", "agent-key")
    monkeypatch.setenv("USER_KEY", "user-key")
    server.answer = lambda request: completion("Hello.")
    for options in {}, {"user_key_env": "USER_KEY"}:
        options["user"] = server.policy
        etude.roll_out(Orders, [TASK], etude.ScriptedPolicy([]), group_size=1, api_key_env="AGENT_KEY", options=options)
    assert [headers["Authorization"] for headers in server.headers] == ["Bearer unset", "Bearer user-key"]


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (ConnectionError("no route"), "no route"),
        (etude.ToolError("not for the agent"), "not for the agent"),
        (etude.Reply(" "), "empty message"),
        (etude.Reply("Number", finish="length"), "cut off"),
        (etude.Reply(finish="context_full"), "no room"),
        (etude.Reply(calls=[etude.Call("cancel", {})]), "tool call"),
    ],
)
def test_a_fault_of_the_user_leaves_the_episode_unscored_and_is_never_shown(fault, cause):
    [[episode]] = etude.roll_out(with_user(Replies(etude.Reply("Hi."), fault)), [TASK], AGENT, group_size=1)
    assert (episode.reward, episode.end) == (None, "error") and cause in episode.error
    assert [message["content"] for message in episode.messages[1:]] == ["Hi.", "Which order?"]


def test_a_missing_user_or_instruction_is_named():
    with pytest.raises(etude.EtudeError, match=r"--set options\.user=POLICY"):
        etude.roll_out(Orders, [TASK], AGENT)
    with pytest.raises(etude.EtudeError, match="needs an `instruction`"):
        etude.roll_out(with_user(AGENT), [{"goal": "none"}], AGENT)


@pytest.mark.parametrize("is_shared", [True, False])
def test_a_local_model_plays_the_user_and_only_the_agents_turns_are_traced(model, monkeypatch, is_shared):
    from tests.tiny import dictate, ids

    agent = etude.LocalPolicy(model, speculate=False, grammar=False)
    user = agent if is_shared else etude.LocalPolicy(model, speculate=False)
    end = [agent.renderer.template.end]
    first, reply, last = (ids(agent, text) + end for text in ("Hello", "No", "###STOP###"))
    dictate(monkeypatch, first + reply + last)
    [[episode]] = etude.roll_out(with_user(user), [TASK], agent, group_size=1)
    [trace] = episode.traces
    assert (episode.end, episode.reward) == ("reply", 0)
    assert [trace.tokens[position] for position in trace.sampled] == reply
