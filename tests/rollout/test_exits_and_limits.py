"""A user's code can neither end the job by exiting, nor outlast its limit by blocking the event loop."""

import argparse
import asyncio
import contextlib
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import etude
from tests.tiny import Library

SEARCH = ("search", {"words": "a"})
ANSWER = ("answer", {"text": "x"})
LATE = "Error: timed out after 0.2 s"


def play(env, tasks=({},), **settings):
    groups = etude.roll_out(env, tasks, etude.ScriptedPolicy([SEARCH, ANSWER]), group_size=1, **settings)
    return [episode for (episode,) in groups]


def leave(*_):
    sys.exit(0)


async def leave_later(*_):
    await asyncio.sleep(0)
    sys.exit(0)


async def leave_in_a_task(*_):
    await asyncio.gather(leave_later())


@pytest.mark.parametrize("deterministic", [True, False])
def test_a_tool_that_exits_is_an_error_and_the_episode_goes_on(deterministic):
    class Parsing(Library):
        def search(self, words: str):
            argparse.ArgumentParser().parse_args([words])

    class Awaiting(Library):
        async def search(self, words: str):
            await (leave_in_a_task() if self.task["in_task"] else leave_later())

    episodes = play(Parsing, deterministic=deterministic)
    episodes += play(Awaiting, [{"in_task": True}, {"in_task": False}], deterministic=deterministic)
    assert [episode.steps[0].result for episode in episodes] == [
        f"Error: Exited: sys.exit({status}) was called" for status in (2, 0, 0)
    ]
    assert all(episode.end == "final" and episode.reward is not None for episode in episodes)


@pytest.mark.parametrize("hook", ["system", "prompt", "success", "noise"])
@pytest.mark.parametrize("method", [leave, leave_later])
def test_a_hook_that_exits_leaves_the_episode_unscored(hook, method):
    [episode] = play(type("Leaving", (Library,), {hook: method}))
    assert episode.reward is None
    assert "sys.exit(0)" in episode.error


def test_a_constructor_a_solver_or_an_agent_that_exits_leaves_the_episode_unscored():
    def reference(self):
        yield SEARCH
        sys.exit(0)

    solving = type("Leaving", (Library,), {"reference": reference})
    episodes = [*play(type("Leaving", (Library,), {"__init__": leave})), *play(leave_in_a_task)]
    episodes += etude.roll_out(solving, [{}], "reference", group_size=1)[0]
    assert [(episode.reward, episode.error) for episode in episodes] == [(None, "Exited: sys.exit(0) was called")] * 3


def test_an_exit_in_close_costs_nothing():
    assert play(type("Leaving", (Library,), {"close": leave}))[0].reward is not None


def test_a_file_that_exits_on_import_is_bad_input(command, tmp_path):
    (tmp_path / "script.py").write_text("import sys\n\nsys.exit(0)\n")
    status, _, errors = command("check", "script.py:Env")
    assert status == 2
    assert "script.py, line 3: cannot be imported" in errors


def test_a_signal_handler_that_exits_still_ends_the_program():
    class Signalled(Library):
        def search(self, words: str):
            signal.raise_signal(signal.SIGUSR1)

    handler = signal.signal(signal.SIGUSR1, leave)
    try:
        with pytest.raises(SystemExit):
            play(Signalled)
    finally:
        signal.signal(signal.SIGUSR1, handler)


@pytest.mark.parametrize("where", ["main", "in_task", "thread"])
def test_an_async_tool_that_blocks_is_late_and_the_others_are_not(where):
    finished = []

    async def block():
        await asyncio.sleep(0)
        time.sleep(0.4)
        finished.append(True)

    class Blocking(Library):
        async def search(self, words: str):
            if self.task["blocks"]:
                await (asyncio.gather(block()) if where == "in_task" else block())
            for _ in range(3):
                await asyncio.sleep(0.001)
            return "found"

    def job():
        return play(Blocking, [{"blocks": blocks} for blocks in (False, True, True, False)], tool_timeout=0.2)

    with ThreadPoolExecutor(1) as pool:
        episodes = pool.submit(job).result() if where == "thread" else job()
    assert [episode.steps[0].result for episode in episodes] == ["found", LATE, LATE, "found"]
    assert len(finished) == (2 if where == "thread" else 0)  # only the main thread can be interrupted


def test_a_reward_or_an_agent_that_blocks_is_stopped_and_unscored():
    async def block(*_):
        threading.Event().wait(2)
        return True

    episodes = play(type("Blocking", (Library,), {"success": block}), reward_timeout=0.1)
    episodes += play(block, agent_timeout=0.1)
    assert [(episode.reward, "timed out" in episode.error) for episode in episodes] == [(None, True)] * 2


def test_a_tool_that_catches_the_alarm_is_still_late():
    class Stubborn(Library):
        def search(self, words: str):
            with contextlib.suppress(BaseException):
                time.sleep(2)
            return "found"

    assert play(Stubborn, tool_timeout=0.2)[0].steps[0].result == LATE


def test_a_clients_own_time_out_that_another_episode_caused_is_no_observation():
    class Crowded(Library):
        async def search(self, words: str):
            if self.task["blocks"]:
                await asyncio.sleep(0.01)
                time.sleep(0.4)
                return
            async with asyncio.timeout(0.2):
                await asyncio.sleep(0.1)
                await asyncio.sleep(0.01)

    starved, blocking = play(Crowded, [{"blocks": False}, {"blocks": True}])
    assert starved.reward is None
    assert "blocked the event loop" in starved.error
    assert not blocking.steps[0].error


@pytest.mark.parametrize("hook", ["prepare", "tasks", "defaults_for"])
def test_an_exit_in_a_class_method_is_bad_input(command, tmp_path, hook):
    (tmp_path / "exiting.py").write_text(
        "import sys, etude\n"
        "class Exiting(etude.Env):\n"
        "    prompt = lambda self: 'Go'\n"
        "    tasks = classmethod(lambda *_: [{'n': 1}])\n"
        f"    {hook} = classmethod(lambda *_: sys.exit())\n"
    )
    status, _, errors = command("play", "exiting.py:Exiting", "--task", 0)
    assert (status, "sys.exit(None) was called" in errors) == (2, True)
