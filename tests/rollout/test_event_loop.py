"""One event loop serves every batch, and a fault of the machinery is never an observation."""

import asyncio
import signal
import sqlite3
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx2
import pytest

import etude
from etude.training.reporting.metrics import one_line
from tests.tiny import Library

SEARCH = ("search", {"words": "a"})
ANSWER = ("answer", {"text": "x"})


def play(env, **settings):
    return etude.roll_out(env, [{}], etude.ScriptedPolicy([SEARCH, ANSWER]), **{"group_size": 3} | settings)[0]


def results(episodes):
    return [episode.steps[0].result if episode.steps else episode.error for episode in episodes]


def searching(function):
    class Searching(Library):
        async def search(self, words: str):
            return await function()

    return Searching


def in_a_notebook(function):
    async def cell():
        return function()

    return asyncio.run(cell())


def on_a_thread(function):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function).result()


@pytest.fixture
def contended():
    """A semaphore is tied to a loop only once a task has had to wait for it."""
    semaphore = asyncio.Semaphore(1)

    async def hold():
        async with semaphore:
            await asyncio.sleep(0.001)
        return "held"

    return hold


def test_a_client_that_a_module_holds_keeps_its_connections_across_batches():
    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_GET(self):
            self.send_response(204)
            self.end_headers()

        def log_message(self, *_):
            pass

    client = httpx2.AsyncClient(trust_env=False)

    async def fetch():
        return (await client.get(f"http://127.0.0.1:{server.server_port}")).status_code

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        found = [results(play(searching(fetch))) for _ in range(3)]
        play(searching(client.aclose), group_size=1)
        server.shutdown()
    assert found == [["204"] * 3] * 3


def test_a_semaphore_serves_the_main_thread_a_notebook_a_thread_and_an_own_agent(contended):
    async def agent(task, client):
        return await contended() == "held"

    def batch():
        return results(play(searching(contended)))

    for found in batch(), in_a_notebook(batch), on_a_thread(batch), batch():
        assert found == ["held"] * 3
    assert [episode.success for episode in play(agent)] == [True] * 3


def test_threads_play_at_once_and_the_main_threads_sync_tools_stay_on_it(contended):
    waiting, released = threading.Semaphore(0), asyncio.Event()

    async def wait():
        waiting.release()
        await released.wait()
        return await contended()

    class Releasing(Library):
        def search(self, words: str):
            return threading.current_thread() is threading.main_thread()

        async def answer(self, text: str):
            released.set()

    with ThreadPoolExecutor(2) as pool:
        others = [pool.submit(play, searching(wait), group_size=2, tool_timeout=10) for _ in range(2)]
        assert all(waiting.acquire(timeout=10) for _ in range(4))
        assert results(play(Releasing, deterministic=True)) == ["true"] * 3
        assert [results(other.result()) for other in others] == [["held"] * 2] * 2


@pytest.mark.parametrize("deterministic", [True, False])
@pytest.mark.parametrize("through", [lambda function: function(), on_a_thread], ids=["directly", "on_a_thread"])
def test_a_tool_may_play_episodes_of_its_own(through, deterministic):
    class Outer(Library):
        def search(self, words: str):
            return through(lambda: results(play(Library, group_size=1))[0])

    assert results(play(Outer, deterministic=deterministic, tool_timeout=10)) == ["table"] * 3


@pytest.mark.parametrize("presses", [1, 2])
def test_ctrl_c_closes_the_episodes_and_the_next_batch_finds_everything_working(contended, presses):
    lock, closed, pressed = asyncio.Lock(), [], []

    class Interrupted(Library):
        async def search(self, words: str):
            async with lock:
                await contended()
                while len(pressed) < presses:
                    pressed.append(True)
                    signal.raise_signal(signal.SIGINT)
                await asyncio.Event().wait()

        def close(self):
            closed.append(True)

    assert results(play(searching(contended))) == ["held"] * 3
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits it ignored
    try:
        with pytest.raises(KeyboardInterrupt):
            play(Interrupted)
    finally:
        signal.signal(signal.SIGINT, handler)
    assert (len(closed), lock.locked()) == (3, False)
    assert results(play(searching(contended))) == ["held"] * 3


@pytest.mark.parametrize("moment", ["making", "closing", "closing async"])
def test_an_environment_is_closed_though_ctrl_c_comes_while_it_is_being_made_or_closed(moment):
    closed = []

    def interrupt():
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    class Slow(Library):
        def __init__(self):
            if moment == "making":
                interrupt()
                time.sleep(0.1)

        def close(self):
            if moment == "closing":
                interrupt()
                time.sleep(0.1)
            closed.append(True)

    class SlowAsync(Library):
        async def close(self):
            interrupt()
            await asyncio.sleep(0.1)
            closed.append(True)

    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            play(SlowAsync if moment == "closing async" else Slow, group_size=1, deterministic=False)
    finally:
        signal.signal(signal.SIGINT, handler)
    assert closed == [True]


def test_a_fault_of_the_machinery_leaves_the_episode_unscored_and_is_not_shown():
    event, connection = asyncio.Event(), sqlite3.connect(":memory:")
    with pytest.raises(TimeoutError):
        asyncio.run(asyncio.wait_for(event.wait(), 0.001))

    async def wrapped():
        try:
            await event.wait()
        except RuntimeError as error:
            raise etude.ToolError("the search failed") from error

    async def cancelled():
        raise asyncio.CancelledError

    class Tied(Library):
        def search(self, words: str):
            connection.execute("SELECT 1")

    for env, words in (searching(wrapped), "different event loop"), (searching(cancelled), "cancel"), (Tied, "thread"):
        [episode] = play(env, group_size=1, deterministic=False)
        assert (episode.end, episode.reward, episode.messages[-1]["role"]) == ("error", None, "assistant")
        assert words in episode.error


def test_the_progress_line_counts_unscored_episodes():
    row = {"phase": "rl", "reward": 0.5, "success": None, "tied": None, "tokens_per_second": 9, "episodes": 32}
    assert one_line(row | {"unscored": 10}) == "reward 0.50  unscored 10/32  9 tokens/s"
    assert one_line(row | {"unscored": 0}) == "reward 0.50  9 tokens/s"
