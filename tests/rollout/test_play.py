"""Episodes: dispatch, limits, and invariants 5 and 8."""

import asyncio
import dataclasses
import math
import sqlite3
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import etude
from tests.tiny import Colour, Colours, Library

ANSWER = ("answer", {"text": "x"})


def play(env, moves, task=None, **settings):
    return etude.roll_out(env, [task or {}], etude.ScriptedPolicy(moves), group_size=2, **settings)[0][0]


@pytest.mark.parametrize(
    "call",
    [
        ("search", '{"words": "ab'),
        ("search", "null"),
        ("search", "[]"),
        ("search", {}),
        ("search", {"words": "a", "extra": 1}),
        ("search", {"words": "a", "limit": "many"}),
        ("search", '{"words": __import__("os").getcwd()}'),
        ("", {}),
        ("close", {}),
        ("__init__", {}),
    ],
)
def test_a_bad_call_runs_nothing_and_the_episode_goes_on(call):
    class Watched(Library):
        def search(self, words: str, limit: int = 3):
            ran.append(words)

    ran = []
    episode = play(Watched, [call, ANSWER])
    assert not ran
    assert [step.error for step in episode.steps] == [True, False]
    assert episode.messages[3]["content"].startswith("Error: ")
    assert episode.end == "final"
    assert episode.reward is not None


def test_several_calls_in_a_turn_run_in_order_up_to_the_final_one():
    episode = play(Library, [[("search", {"words": "a"}), ANSWER, ("search", {"words": "b"})]])
    assert [(step.turn, step.error) for step in episode.steps] == [(0, False), (0, False), (0, True)]
    calls = episode.messages[2]["tool_calls"]
    assert [message["tool_call_id"] for message in episode.messages[3:]] == [call["id"] for call in calls]
    assert (episode.turns, episode.answer) == (1, "x")


def test_a_final_tool_that_raises_does_not_end_the_episode():
    class Strict(Library):
        def answer(self, text: str):
            if text != "x":
                raise etude.ToolError("try x")

    episode = play(Strict, [("answer", {"text": "y"}), ANSWER])
    assert [step.result for step in episode.steps] == ["Error: try x", "null"]


def test_a_plain_reply_is_the_answer_only_without_a_final_tool():
    class Chat(etude.Env):
        def prompt(self):
            return "Hi"

    class Talk(Chat):
        async def respond(self, text):
            return "More" if text == "one" else None

    assert (play(Chat, ["one", "two"]).answer, play(Talk, ["one", "two"]).answer) == ("one", "two")
    episode = play(Library, ["one", ANSWER])
    assert (episode.turns, episode.answer) == (2, "x")


def test_reward_is_the_weighted_sum_and_success_stays_apart():
    class Shaped(Colours):
        def peek(self):
            return etude.Result(self.task["colour"], reward=0.25)

        @etude.reward(weight=0.1)
        def brevity(self, episode):
            return 1 / episode.turns

    moves, task = [("peek", {}), ("say", {"colour": "red"})], {"colour": "red"}
    episode = play(Shaped, moves, task)
    assert episode.components == {"success": 1, "brevity": 0.5, "steps": 0.25}
    assert (episode.reward, episode.steps[0].result) == (pytest.approx(1.3), "red")
    unweighted = play(Shaped, moves, task, weights={"success": 0})
    assert (unweighted.success, unweighted.reward) == (True, pytest.approx(0.3))
    assert play(Library, [ANSWER]).success is None


@pytest.mark.parametrize("fault", [lambda: 1 / 0, lambda: math.nan, lambda: math.inf, lambda: None, lambda: "1"])
def test_a_reward_that_fails_leaves_the_episode_unscored(fault):
    class Faulty(Library):
        @etude.reward
        def judge(self, episode):
            return fault()

    episode = play(Faulty, [ANSWER])
    assert episode.reward is None
    assert episode.error.startswith("judge: ")
    assert play(Faulty, [ANSWER], weights={"judge": 0}).reward is not None


class Slow(Library):
    @etude.tool
    def hang(self) -> None:
        threading.Event().wait(3600)

    @etude.reward
    def stall(self, episode):
        if self.task.get("stall"):
            threading.Event().wait(3600)
        return 1


@pytest.mark.parametrize("where", ["main", "thread", "concurrent"])
def test_late_tools_and_rewards_cost_only_themselves(where):
    def job():
        policy = etude.ScriptedPolicy([("hang", {}), ANSWER])
        limits = {"tool_timeout": 0.3, "reward_timeout": 0.3, "deterministic": where != "concurrent"}
        return etude.roll_out(Slow, [{"stall": True}, {}], policy, group_size=2, **limits)

    with ThreadPoolExecutor(1) as pool:
        stalled, sound = pool.submit(job).result() if where == "thread" else job()
    assert sound[0].steps[0].result == "Error: timed out after 0.3 s"
    assert (sound[0].components["stall"], sound[0].end) == (1, "final")
    assert (stalled[0].reward, stalled[0].error) == (None, "stall: Late: timed out after 0.3 s")


def test_the_exit_does_not_wait_for_a_late_reward():
    program = """
import threading, etude
class Stuck(etude.Env):
    def prompt(self): return "?"
    @etude.reward
    def never(self, episode): threading.Event().wait()
print(etude.roll_out(Stuck, [{}], etude.ScriptedPolicy(["a"]), reward_timeout=0.1, deterministic=False)[0][0].reward)
"""
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, timeout=120).stdout == b"None\n"


def test_a_waiting_async_tool_holds_up_only_its_own_episode(model):
    class Waiting(Colours):
        async def peek(self) -> str:
            while self.task["waits"] and len(finished) < 4:
                await asyncio.sleep(0.01)
            return "red"

        def close(self):
            finished.append(self.task["waits"])

        async def say(self, colour: Colour) -> None:
            await self.peek()

    finished = []
    tasks = [{"waits": True, "colour": "red"}, {"waits": False, "colour": "red"}]
    groups = etude.roll_out(Waiting, tasks, etude.LocalPolicy(model), group_size=4, seed=0, max_turns=3)
    assert finished == [False] * 4 + [True] * 4
    assert not any(step.error for group in groups for episode in group for step in episode.steps)


def test_a_connection_made_at_import_time_works_in_a_tool():
    connection = sqlite3.connect(":memory:")

    class Indexed(Library):
        def search(self, words: str):
            return connection.execute("SELECT ?", [words]).fetchone()[0]

    assert play(Indexed, [("search", {"words": "a"})]).steps[0].result == "a"


def test_it_works_inside_a_running_event_loop(model):
    async def cell():
        return etude.roll_out(Colours, [{"colour": "red"}], etude.LocalPolicy(model), seed=0)

    expected = etude.roll_out(Colours, [{"colour": "red"}], etude.LocalPolicy(model), seed=0)
    assert [episode.traces for episode in asyncio.run(cell())[0]] == [episode.traces for episode in expected[0]]


def test_a_long_result_is_clipped_visibly():
    episode = play(Library, [("search", {"words": "a"})], {"result": "x" * 100}, max_result_chars=20)
    assert episode.steps[0].result == "x" * 20 + "... [80 more characters]"


def test_a_full_context_is_an_ordinary_ending(model):
    def ends(task, context):
        policy = etude.LocalPolicy(model, max_context=context)
        [group] = etude.roll_out(Colours, [task], policy, seed=0)
        assert all(episode.reward is not None for episode in group)
        assert all(len(trace.tokens) <= context for episode in group for trace in episode.traces)
        return group

    group = ends({"colour": "z" * 1000}, 256)
    assert {episode.end for episode in group} == {"final", "context_full"}
    prompt = group[0].traces[0].spans[0].start
    assert {(episode.end, episode.turns) for episode in ends({"colour": "red"}, prompt)} == {("context_full", 0)}
    assert {(episode.end, episode.turns) for episode in ends({"colour": "red"}, prompt + 1)} == {("context_full", 1)}


def test_turns_and_tokens_are_limited(model):
    assert play(Library, [("search", {"words": "a"})] * 9, max_turns=3).turns == 3
    policy = etude.LocalPolicy(model, grammar=False)
    [group] = etude.roll_out(Library, [{}], policy, seed=0, max_tokens=4, max_episode_tokens=10)
    assert {(episode.end, episode.completion_tokens) for episode in group} == {("max_tokens", 10)}


def test_a_broken_environment_is_closed_and_its_episode_unscored():
    class Broken(Library):
        def prompt(self):
            return self.task["missing"]

        def close(self):
            closed.append(True)

    closed = []
    episode = play(Broken, [ANSWER])
    assert (episode.end, episode.reward, episode.error, closed) == ("error", None, "KeyError: 'missing'", [True] * 2)


def test_a_dataclass_task_reaches_the_environment_as_itself():
    @dataclasses.dataclass
    class Question:
        id: int
        words: str

    class Typed(Library):
        def __init__(self):
            self.words = self.task.words

        def prompt(self):
            return self.words

    episode = play(Typed, [ANSWER], Question(7, "hello"))
    assert (episode.task_id, episode.task, episode.messages[1]["content"]) == (
        "7",
        {"id": 7, "words": "hello"},
        "hello",
    )


@pytest.mark.parametrize("kind", [dict, dataclasses.make_dataclass("Job", ["seen"], frozen=True)])
def test_an_episode_cannot_change_its_siblings_task(kind):
    class Greedy(Library):
        def prompt(self):
            self.task.seen.append(1)
            return str(self.task.seen)

    [group] = etude.roll_out(Greedy, [kind(seen=[])], etude.ScriptedPolicy([ANSWER]), group_size=3)
    assert [episode.messages[1]["content"] for episode in group] == ["[1]"] * 3


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"close": etude.tool(lambda self: None)}, "cannot be named 'close'"),
        ({"ping": staticmethod(etude.tool(lambda: None))}, "ordinary method"),
        ({"tasks": classmethod(lambda cls, data, split: (1 / 0 for _ in "x"))}, "tasks failed: ZeroDivisionError"),
        ({"tasks": classmethod(lambda *_: [{}]), "topic": classmethod(lambda _, task: task["x"])}, "task 0: KeyError"),
    ],
)
def test_a_faulty_environment_is_named_before_any_episode(members, message):
    with pytest.raises(etude.EtudeError, match=message):
        etude.roll_out(type("Faulty", (Library,), members), None, etude.ScriptedPolicy([]))
