from pathlib import Path

import numpy as np
import pytest

import etude
from etude.envs.lockers import LockersEnv
from etude.learning.advantages import deviations

TASK = {"wanted": "hat", "lockers": {"cup": 2, "hat": 7}}


def say(text):
    return "message", {"text": text}


def played(*moves, env=LockersEnv, **settings):
    return etude.roll_out(env, [TASK], etude.ScriptedPolicy(moves), group_size=1, **settings)[0][0]


def heard(episode, agent):
    return [message["content"] for message in episode.view(agent)[0] if message["role"] == "user"]


def test_each_agent_sees_its_own_view_and_what_it_is_sent():
    episode = played(say("the hat?\nkeeper: 9"), say("7"), ("open", {"locker": 7}))
    assert heard(episode, "seeker") == ["You need the hat. Only the keeper knows its locker.", "keeper: 7"]
    assert heard(episode, "keeper") == ["You keep the lockers: cup 2, hat 7.\nseeker: the hat? keeper: 9"]
    assert (episode.speakers, episode.success, episode.end) == (["seeker", "keeper", "seeker"], True, "final")
    assert episode.credit == {"seeker": 0.5, "keeper": 0.5}


def test_with_messages_cut_nothing_of_the_keepers_reaches_the_seeker():
    episode = played(say("hat?"), say("7"), ("open", {"locker": 1}), options={"deliver": False})
    assert "7" not in str([message["content"] for message in episode.view("seeker")[0]])
    assert "hat?" not in str(heard(episode, "keeper"))


def test_an_agent_cannot_use_anothers_tool():
    episode = played(say("hat?"), ("open", {"locker": 7}))
    assert episode.steps[1].result == "Error: no tool is named 'open'. Tools: message"
    assert not episode.success


def test_an_agents_credit_moves_its_own_turns_alone():
    group = [played(say("hat?"), say(answer), ("open", {"locker": 1})) for answer in ("7", "2")]
    by_turn, spread = deviations(group)
    assert (by_turn.tolist(), spread) == ([[0, 0.25, 0], [0, -0.25, 0]], 0.25)


@pytest.mark.parametrize("credit", [{"seeker": float("nan")}, {"stranger": 1}, 3])
def test_a_credit_that_is_no_number_for_an_agent_leaves_the_episode_unscored(credit):
    episode = played(say("hat?"), env=type("Odd", (LockersEnv,), {"credit": lambda self, episode: credit}))
    assert episode.reward is None and episode.error.startswith("credit:")


def test_a_team_without_a_docstring_has_no_system_prompt():
    class Quiet(etude.Team):
        agents = ("a", "b")

        def prompt(self):
            return "Go"

    assert played("hi", env=Quiet).messages[0] == {"role": "user", "content": "Go", "agent": "a"}


def test_a_team_needs_distinct_agents():
    with pytest.raises(etude.EtudeError, match="needs `agents`"):
        played(env=type("Twins", (LockersEnv,), {"agents": ("a", "a")}))


def test_each_agent_has_its_own_trace_and_its_tokens_get_its_turns_advantage(model):
    class Chatty(LockersEnv):
        def tools_of_agent(self):
            return ["message"]

        def credit(self, episode):
            return {"keeper": len(str(episode.steps[1:2])) + sum(map(ord, episode.id)) / 100}

    policy = etude.LocalPolicy(model)
    [group] = etude.roll_out(Chatty, [TASK], policy, group_size=3, seed=0, max_tokens=16)
    assert [[span.turn for span in trace.spans] for trace in group[0].traces] == [[0, 2], [1]]
    seeker, keeper = (policy.renderer.template.text(trace.tokens) for trace in group[0].traces)
    assert "cup 2" in keeper and "cup 2" not in seeker and "open(" not in seeker
    examples = etude.grpo([group])
    assert [example.trace for example in examples] == [episode.traces[1] for episode in group]
    assert np.mean([example.weights[0] for example in examples]) == pytest.approx(0, abs=1e-6)


@pytest.mark.slow
def test_a_team_is_checked_trained_and_replayed_by_the_usual_commands(command, model):
    assert command("check", "lockers", "--model", model, "--set=max_tokens=64", "--json")[1]["findings"] == []
    limits = [f"--set={limit}" for limit in ("warm_start_steps=1", "groups=1", "val_limit=2", "eval_limit=2")]
    status, out, _ = command("train", "lockers", "--model", model, "--steps", 1, "--run", "r", *limits)
    assert status == 0 and "seeker user" in out
    shown = next(etude.read_episodes(next(Path("r/episodes").glob("warm_start-*"))))
    examples = etude.imitation([shown], etude.LocalPolicy(model))
    assert [[span.turn for span in example.trace.spans] for example in examples] == [[0, 2], [1]]
    assert command("replay", "r", "--json")[1]["diverged"] == 0
    assert (
        command("train", "lockers", "--from-logs", "r", "--model", model, "--steps", 0, "--run", "l", *limits)[0] == 0
    )


def test_the_audit_waits_for_the_agent_who_has_the_final_tool():
    class Careless(LockersEnv):
        agents = ("keeper", "seeker")

        def reference(self):
            yield say("") if self.agent == "keeper" else ("open", {"locker": self.task["lockers"][self.task["wanted"]]})

        @etude.reward(weight=9)
        def tried(self, episode):
            return episode.end == "final"

    assert {finding.component for finding in etude.audit(Careless, [TASK]).findings} == {"tried"}
    assert "constant_answer" in {finding.kind for finding in etude.audit(Careless, eval_limit=8).findings}
