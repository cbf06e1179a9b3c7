"""The model `agent` and its page: they answer with the agent's tools, under all of the server's guards."""

import asyncio
import contextlib
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import httpx2
import openai
import pytest
from playwright.sync_api import expect

import etude
from etude.serving.agent.asking import Asking, run_setup
from etude.serving.agent.served import ServedAgent
from tests.serving.agents import EVERYONE, NAMES, Till, payer, sql_writer
from tests.serving.browser import MARKUP, browsing
from tests.serving.hosted import served


@pytest.fixture(scope="module")
def policy(people_run):
    return etude.LocalPolicy(people_run)


@pytest.fixture
def serving(people_run, policy):
    """A server whose agent is played by `player`."""

    def serve(player, env=None, data=None, settings=(), **options):
        asking = Asking.of(people_run, run_setup(people_run, env, data, dict(settings)), None)
        return served(policy, agent=ServedAgent(asking, player, {}), **options)

    return serve


def ask(client, question, **options):
    messages = [{"role": "system", "content": "Be kind."}, {"role": "user", "content": question}]
    return client.chat.completions.create(**{"model": "agent", "messages": messages} | options)


def root(client):
    return str(client.base_url).removesuffix("v1/")


def active(client):
    return httpx2.get(f"{root(client)}health").json()["active"]


def until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def test_it_is_a_listed_model_that_answers_whole_or_streamed(serving):
    with serving(sql_writer()) as client:
        assert [model.id for model in client.models.list()] == ["tiny", "agent"]
        reply = ask(client, EVERYONE, temperature=1)
        [choice] = reply.choices
        assert (reply.model, choice.finish_reason, choice.agent["agreement"]) == ("agent", "stop", 1)
        assert choice.message.content.startswith(f"```\n{EVERYONE}\n```") and "Zoë" in choice.message.content
        chunks = [chunk.choices[0] for chunk in ask(client, EVERYONE, stream=True)]
        assert "".join(chunk.delta.content for chunk in chunks) == choice.message.content
        assert chunks[-1].agent["shown"] == choice.agent["shown"]
        response = client.responses.create(model="agent", input=EVERYONE)
        assert (response.output_text, response.agent["shown"]) == (choice.message.content, choice.agent["shown"])
        [unknown] = ask(client, "Who is best?").choices
        assert unknown.agent["answer"] is None and "doesn't know" in unknown.message.content
        assert ask(client, "DROP TABLE people").choices[0].agent["answer"] is None
        assert ask(client, EVERYONE).choices[0].message.content == choice.message.content


def test_the_runs_model_serves_the_agent_and_plain_requests_at_once(serving, policy, people_run):
    with serving(policy, settings={"votes": 3}) as client, ThreadPoolExecutor(3) as threads:
        names = ["agent", "agent", "other"]
        *voted, plain = threads.map(lambda name: ask(client, "How many?", model=name, max_tokens=4), names)
    alone = etude.Agent(people_run, votes=3, policy=policy).ask("How many?")
    assert [reply.usage.completion_tokens for reply in voted] == [alone.episode.completion_tokens] * 2
    assert voted[0].choices[0].agent["steps"][0]["arguments"] == alone.episode.steps[0].arguments
    assert plain.model == "tiny" and not hasattr(plain.choices[0], "agent")


@pytest.mark.filterwarnings("ignore:deprecated")  # the client's word on /v1/completions
def test_what_it_cannot_honour_is_refused(serving):
    refused = [
        {"tools": [{"type": "function", "function": {"name": "mine"}}]},
        {"response_format": {"type": "json_object"}},
        {"n": 2},
        {"reasoning_effort": "high"},
        {"messages": [{"role": "assistant", "content": "Hello"}]},
        {"messages": [{"role": "user", "content": "?" * 8001}]},
    ]
    with serving(sql_writer()) as client:
        for options in refused:
            with pytest.raises(openai.BadRequestError) as error:
                ask(client, EVERYONE, **options)
            assert error.value.param == next(iter(options))
        with pytest.raises(openai.BadRequestError, match="only at /v1/chat/completions"):
            client.completions.create(model="agent", prompt=EVERYONE)


def test_the_key_the_host_the_origin_and_the_size_limit_guard_it(serving):
    payments = []
    body = {"model": "agent", "messages": [{"role": "user", "content": "Pay"}]}
    with serving(payer(), Till, payments, key="sesame") as client:
        url = f"{client.base_url}chat/completions"
        assert httpx2.post(url, json=body).status_code == 401
        page = httpx2.get(root(client))
        assert (page.status_code, page.headers["x-frame-options"]) == (200, "DENY") and "people" not in page.text
    with serving(payer(), Till, payments, request_mb=0.001) as client:
        url = f"{client.base_url}chat/completions"
        for headers in {"host": "other.test"}, {"origin": "http://other.test"}:
            assert httpx2.post(url, json=body, headers=headers).status_code == 403
            assert httpx2.get(root(client), headers=headers).status_code == 403
        assert httpx2.post(url, json=body | {"user": "x" * 2000}).status_code == 413
        assert not payments
        assert ask(client, "Pay").choices[0].message.content == "paid" and payments == ["Pay"]


class Waiting(Till):
    """Its tool waits for the event that is its data."""

    safe_to_repeat = True

    @etude.tool(final=True)
    def pay(self) -> str:
        self.data.wait(30)
        return "paid"


def test_a_vote_fills_the_queue_and_a_slow_tool_holds_up_no_other_request(serving):
    go_on = threading.Event()
    with serving(payer(), Waiting, go_on, queue=9) as client, ThreadPoolExecutor(1) as thread:
        slow = thread.submit(ask, client, "Pay")
        until(lambda: active(client) == 8)
        with pytest.raises(openai.RateLimitError):
            ask(client, "Pay")
        assert ask(client, "Hello", model="tiny", max_tokens=2).usage.completion_tokens
        go_on.set()
        assert slow.result().choices[0].message.content == "paid" and active(client) == 0


def test_a_client_that_leaves_ends_its_episodes_before_their_next_call(serving):
    class Endless(etude.Policy):
        turns = 0

        def chat(self, opening):
            return EndlessChat()

    class EndlessChat(etude.Chat):
        async def reply(self, messages, max_tokens):
            Endless.turns += 1
            await asyncio.sleep(30)
            return etude.Reply(calls=[etude.Call("pay", {})])

    class Closing(Till):
        def close(self):
            self.data.append("closed")

    events = []
    with serving(Endless(), Closing, events) as client:
        with contextlib.suppress(openai.APITimeoutError):
            ask(client, "Pay", timeout=0.3)
        until(lambda: events)
    assert events == ["closed"] and Endless.turns <= 1


def test_a_fault_of_the_environment_is_an_error_that_no_client_repeats(serving):
    with serving(payer(), data="gone.sqlite") as client, pytest.raises(openai.UnprocessableEntityError, match="gone"):
        ask(client.with_options(max_retries=2), "Who?")


def test_an_agent_of_the_users_own_is_served_too(serving):
    async def shouting(task, client):
        reply = await client.chat.completions.create(model="any", messages=[{"role": "user", "content": "Hi"}])
        return f"{task['question']} {reply.choices[0].message.content.upper()}"

    with serving(etude.ScriptedPolicy(["hello"]), shouting) as client:
        assert ask(client, "Well?").choices[0].message.content == "Well? HELLO"


@pytest.fixture
def offered(command, people_run, policy, monkeypatch):
    """Runs `etude serve` up to where it would listen. Gives the status, its models' names, and what it said."""
    names = []

    async def note(server, bound):
        async with server.running(bound), httpx2.AsyncClient() as http:
            url = f"http://127.0.0.1:{bound.getsockname()[1]}/v1/models"
            listed = await http.get(url, headers={"authorization": "Bearer sesame"})
            names[:] = [model["id"] for model in listed.json()["data"]]

    monkeypatch.setattr("etude.serving.server.Server.run", note)
    monkeypatch.setattr(etude, "LocalPolicy", lambda **_: policy)

    def serve(*arguments):
        names.clear()
        status, _, errors = command("serve", people_run.path, "--port", 0, "--name", "plain", *arguments)
        return status, names, errors

    return serve


TILL = ("--env", "tests.serving.agents:Till")


@pytest.mark.parametrize(
    ("arguments", "status", "names", "words"),
    [
        ((), 0, ["plain", "agent"], ""),
        (("--no-agent",), 0, ["plain"], ""),
        (("--data", "gone.sqlite"), 0, ["plain"], "gone.sqlite"),
        (("--data", "gone.sqlite", "--agent"), 2, [], "gone.sqlite"),
        (("--env", "gone.py:Mine"), 0, ["plain"], "no such file"),
        (TILL, 0, ["plain"], "safe_to_repeat"),
        ((*TILL, "--agent"), 0, ["plain", "agent"], ""),
        (("--name", "agent"), 0, ["agent"], "another with --name"),
        (("--queue", 4), 0, ["plain"], "Raise --queue"),
        (("--no-agent", "--set", "votes=3"), 2, [], "votes is for a run's agent"),
    ],
)
def test_the_command_offers_the_agent_only_where_that_is_safe_and_works(offered, arguments, status, names, words):
    result = offered(*arguments)
    assert result[:2] == (status, names) and words in result[2]


def test_other_machines_get_the_agent_only_if_it_is_asked_for(offered, monkeypatch):
    monkeypatch.setattr("etude.policies.openai_api.addresses.is_loopback", lambda host: False)
    _, names, errors = offered("--api-key", "sesame")
    assert names == ["plain"] and "other machines" in errors
    assert offered("--api-key", "sesame", "--agent")[1] == ["plain", "agent"]


def test_a_request_for_an_agent_that_is_not_offered_gets_the_reason(policy):
    with served(policy, why_no_agent="Its data is gone.") as client:
        with pytest.raises(openai.NotFoundError, match="Its data is gone"):
            ask(client, "Who?")
        assert httpx2.get(root(client)).status_code == 404


def test_the_page_asks_for_the_key_and_shows_the_query_and_the_table_as_text(serving):
    with serving(sql_writer(), key="sesame") as client, browsing(expected_errors=["401"]) as page:
        page.goto(root(client))
        query = f'SELECT name, spend AS "<b>spend" FROM people -- {MARKUP}'
        page.get_by_label("Question").fill(query)
        page.keyboard.press("Enter")
        expect(page.locator(".failure")).to_contain_text("needs its API key")
        page.get_by_label("API key").fill("sesame")
        page.get_by_role("button", name="Ask").click()
        expect(page.locator("pre")).to_have_text(query)
        expect(page.locator("th")).to_have_text(["name", "<b>spend"])
        assert page.locator("td.text").all_text_contents() == NAMES
        expect(page.locator("td.number")).to_have_text(["12.5", "0.3", "NULL", "7"])
        expect(page.locator("footer")).to_contain_text("8 of 8 attempts agree")

        page.get_by_label("Question").fill("Who is best?")
        page.keyboard.press("Enter")
        expect(page.locator("article").first).to_contain_text("doesn't know")
        expect(page.locator("h2")).to_have_text(["Who is best?", query])
        assert page.locator("img, b").count() == 0
