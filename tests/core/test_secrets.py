"""No secret is stored or shown, and a key goes only to the host that it is for."""

from pathlib import Path

import pytest

import etude
from etude.core.redaction import lacks_secret, redacted, without_secrets
from etude.core.settings.api_keys import key_variable

SHOP = """
import etude

class Shop(etude.Env):
    api_key: str = ""
    mirror: str = ""
    sort_key: str = ""
    version: str = ""
    rate: float = 0.0

    def prompt(self):
        return f"Order {self.task['n']}, of version {self.version} at {self.rate}."

    @etude.tool
    def fetch(self):
        raise ConnectionError(f"{self.data} and {self.mirror} refused {self.api_key}")

    @etude.tool
    def status(self):
        return f"Connected to {self.data}"

    @etude.reward
    def length(self, episode):
        return len(episode.messages)

    def reference(self):
        yield "fetch", {}
        yield "status", {}
        yield "Done."

    @classmethod
    def tasks(cls, data, split):
        return [{"n": f"{split}{n}"} for n in range(3)]
"""
SECRETS = ["hunter2", "opensesame", "mirrorword", "tok-91f3"]
DATA = ["--data", "https://me:hunter2@shop.invalid/api?token=tok-91f3&page=2"]
OPTIONS = ["--set=options.api_key=opensesame", "--set=options.mirror=redis://me:mirrorword@cache.invalid"]
REPLY = 200, {"choices": [{"message": {"content": "Done."}, "finish_reason": "stop"}]}


@pytest.fixture(autouse=True)
def shop(command):
    Path("shop.py").write_text(SHOP)


def everything_stored():
    files = [
        file for file in Path().rglob("*") if file.is_file() and file.suffix in (".json", ".jsonl", ".html", ".md")
    ]
    return " ".join([*map(str, Path().rglob("*")), *(file.read_text() for file in files)])


def test_secrets_in_data_and_options_are_in_no_file_and_no_output(command, model):
    train = ["train", "shop.py:Shop", "--model", model, "--run", "run", *DATA, *OPTIONS, "--set=options.sort_key=name"]
    train += [f"--set={setting}" for setting in ("warm_start_steps=1", "max_tokens=4", "group_size=2", "max_turns=3")]
    results = [
        command(*train, "--steps", 0),
        command(*train, "--steps", 1, "--json"),
        command("eval", "shop.py:Shop", "--policy", "run", "--policy", "reference", "--out", "out", *DATA, *OPTIONS),
        command("play", "shop.py:Shop", "--task", 0, "--call", "fetch", "{}", *DATA, *OPTIONS),
        command("view", "run", "--export", "report.html"),
    ]
    assert [status for status, _, _ in results] == [0] * 5
    assert (
        "https://me:***@shop.invalid/api?token=***&page=2 and redis://me:***@cache.invalid refused ***" in results[3][1]
    )
    assert [secret for secret in SECRETS if secret in everything_stored() + str(results)] == []
    assert etude.Run("run").settings.options["sort_key"] == "name"
    status, _, errors = command("ask", "run", "Which?", *DATA)
    assert (status, "Give --set options.api_key" in errors) == (2, True)
    status, _, errors = command("eval", "shop.py:Shop", "--policy", "run", *OPTIONS)
    assert (status, "Give --data again" in errors) == (2, True)
    status, _, errors = command("train", "--run", "run", *DATA)
    assert (status, "Give --set options.api_key" in errors) == (2, True)


@pytest.mark.parametrize("ending", ["/v1?token=t0ps3cr3t-4f9a", "/t0ps3cr3t-4f9a-and-longer/v1"])
def test_a_token_in_an_endpoints_url_is_sent_and_never_shown(command, server, ending):
    server.answer = lambda request: REPLY
    result = command("eval", "shop.py:Shop", "--policy", server.policy.removesuffix("/v1") + ending, "--out", "out")
    assert result[0] == 0
    assert all("t0ps3cr3t" in path and "/v1/chat/completions" in path for path in server.paths)
    assert "t0ps3cr3t" not in everything_stored() + str(result)


def test_the_openai_key_goes_only_to_openai_or_its_base_url(command, server, monkeypatch):
    server.answer = lambda request: REPLY
    monkeypatch.setenv("OPENAI_ORG_ID", "org-mine")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Gateway-Key: mine")
    monkeypatch.setenv("OTHER_KEY", "other-key")
    host = f"127.0.0.1:{server.server_port}"

    def sent(*arguments):
        assert command("eval", "shop.py:Shop", "--policy", server.policy, "--limit", 1, *arguments)[0] == 0
        return [server.headers[-1][name] for name in ("Authorization", "OpenAI-Organization", "X-Gateway-Key")]

    assert sent() == ["Bearer unset", None, None]
    assert sent("--set=api_key_env=OTHER_KEY") == ["Bearer other-key", None, None]
    assert sent(f"--set=api_key_env.{host}=OTHER_KEY")[0] == "Bearer other-key"
    assert sent("--set=api_key_env.elsewhere.invalid=OTHER_KEY")[0] == "Bearer unset"
    monkeypatch.setenv("OPENAI_BASE_URL", f"http://{host}/v1")
    assert sent() == ["Bearer secret-key", "org-mine", "mine"]


@pytest.mark.parametrize(
    ("url", "variable"),
    [
        (None, "OPENAI_API_KEY"),
        ("https://api.openai.com/v1", "OPENAI_API_KEY"),
        ("http://api.openai.com/v1", None),
        ("https://api.openai.com.example.invalid/v1", None),
    ],
)
def test_only_openais_own_address_counts_as_openai(monkeypatch, url, variable):
    monkeypatch.delenv("OPENAI_BASE_URL", raising=False)
    assert key_variable(url, None) == variable


def test_one_named_key_is_not_sent_to_two_hosts(command, server):
    policies = ["--policy", server.policy, "--policy", server.policy.replace("127.0.0.1", "localhost")]
    status, _, errors = command("eval", "shop.py:Shop", *policies, "--set=api_key_env=OTHER_KEY")
    assert (status, "each host's own variable" in errors, server.seen) == (2, True, [])


@pytest.mark.parametrize(
    ("given", "stored"),
    [
        ("https://files.invalid/db?sv=2024&sig=a%2Fb", "https://files.invalid/db?sv=2024&sig=***"),
        ("https://maps.invalid/?key=AIzaSyD4k9x2Qw&q=x", "https://maps.invalid/?key=***&q=x"),
        ("https://0123456789abcdef@git.invalid/r", "https://***@git.invalid/r"),
        ("host=db password='two words' user=me", "host=db password='***' user=me"),
        ("http://localhost:8000/users/me@example.com", "http://localhost:8000/users/me@example.com"),
        (
            {"accessToken": "abc", "stop_token": "END", "max_tokens": 5},
            {"accessToken": "***", "stop_token": "END", "max_tokens": 5},
        ),
        ({"stripe_key": "rk_live_51Hxyz123", "primary_key": "id"}, {"stripe_key": "***", "primary_key": "id"}),
    ],
)
def test_a_secret_is_told_from_an_ordinary_value(given, stored):
    assert redacted(given) == stored


RANDOM = "Zq8xT3mV9pL2kR7w"


@pytest.mark.parametrize(
    "form",
    [
        "postgresql://me@srv:SECRET@db/x",
        "smtp://me@example.com:SECRET@mail/x",
        "app:SECRET@tcp(db:3306)/shop",
        "jdbc:oracle:thin:app/SECRET@db",
        'host=db password="SECRET" user=me',
        "host=db password = SECRET user=me",
        "Server=db;Pwd=SECRET;User Id=me",
        "Server=db;Pwd={SECRET};",
        "password: SECRET",
        '{"api_key": "SECRET", "page": 2}',
        "Authorization: Bearer SECRET",
        "npx mcp-remote https://tools.invalid --header 'Authorization: Basic SECRET'",
        'env API_TOKEN="SECRET" server',
        "server --api-key SECRET --port 80",
        "--set=options.password=SECRET",
    ],
)
@pytest.mark.parametrize("secret", [RANDOM, "hunter2", "ab#cd9!x"])
def test_a_secret_is_hidden_whole_and_known_to_be_missing(form, secret):
    stored = redacted(form.replace("SECRET", secret))
    assert stored == form.replace("SECRET", "***")
    assert lacks_secret(stored)


@pytest.mark.parametrize(
    "name", ["password", "db_pw", "db_pass", "secret", "secretkey", "api_keys", "api_key_2", "access_token", "token"]
)
@pytest.mark.parametrize("value", ["plain", "two words", "test_db", 48151623])
def test_an_unambiguous_name_hides_any_value(name, value):
    assert redacted({name: value}) == {name: "***"}


@pytest.mark.parametrize(
    ("name", "value", "stored"),
    [
        ("token_github", RANDOM, "***"),
        ("answer_key", RANDOM, "***"),
        ("service_token", "3f2b8c1e-7a4d-4e9b-b1c6-0d5e8f7a9c21", "***"),
        ("auth", "me:plain", "***"),
        ("auth_header", f"Bearer {RANDOM}", "Bearer ***"),
        ("provider", f"sk-{RANDOM}", "sk-***"),
    ],
)
def test_under_another_name_a_value_is_hidden_for_its_look(name, value, stored):
    assert redacted(value, name) == stored
    assert lacks_secret(stored, name)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("done_token", "[DONE]"),
        ("turn_token", "<|endoftext|>"),
        ("answer_key", "answers_v2.json"),
        ("partition_key", "sales_2024_q1"),
        ("sort_key", "customerAddressLine1"),
        ("first_pass", "draft"),
        ("auth", "none"),
        ("keeps_secret", 1),
        ("max_tokens", 4096),
        ("rules", "Basic arithmetic only. Ask for the password: it is needed."),
        ("url", "https://post.invalid/zip?code=90210&key=price"),
        ("url", "http://me@localhost:8000?owner=me@example.com"),
        ("judge", "openai:x@https://h/openai/deployments/gpt-4o-mini-2024-07-18"),
        ("data", "hf_export_2024_q1_full.sqlite"),
    ],
)
def test_an_ordinary_value_is_kept(name, value):
    assert redacted(value, name) == value


class Table(etude.Env):
    answer_token: str = ""
    signature: str = ""
    sort_key: str = ""
    sep: str = ""
    api_key: str = ""

    def prompt(self):
        return f"{self.answer_token}|{self.signature}|{self.sort_key}|{self.sep}"

    @etude.tool
    def read(self):
        return f"id, address_line1, test_db, {self.api_key}"

    @etude.tool
    def connect(self):
        raise ConnectionError(f"cannot connect to {self.data}")

    @etude.reward
    def length(self, episode):
        return len(episode.messages)


ORDINARY = {"answer_token": "<final>", "signature": "Best regards, Acme", "sort_key": "address_line1", "sep": "***"}


def played(*tools, **keywords):
    script = etude.ScriptedPolicy([(tool, {}) for tool in tools])
    [[episode]] = etude.roll_out(Table, [{"n": 1}], script, group_size=1, **keywords)
    return episode


def test_the_model_sees_ordinary_options_and_words_that_are_also_passwords(monkeypatch, caplog):
    monkeypatch.setenv("POSTGRES_PASSWORD", "test_db")
    contents = [message["content"] for message in played("read", options=ORDINARY).messages]
    assert "<final>|Best regards, Acme|address_line1|***" in contents
    assert "id, address_line1, test_db, " in contents
    assert "held a secret" not in caplog.text


def test_stars_that_a_user_gives_are_no_missing_secret():
    assert "***|||" in [message["content"] for message in played("read", options={"answer_token": "***"}).messages]


def test_the_log_says_once_that_a_result_was_altered(caplog):
    episode = played("read", "read", options={"api_key": "Hv5nB8cX2rY6"})
    assert [message["content"] for message in episode.messages].count("id, address_line1, test_db, ***") == 2
    assert caplog.text.count("held a secret") == 1


@pytest.mark.parametrize(
    ("data", "secret"),
    [
        ("smtp://me@example.com:mailword@mail/x", "mailword"),
        ('host=db password="quotedword"', "quotedword"),
        ({"password": "mappedword"}, "mappedword"),
        ({"db": {"password": 90817263}}, "90817263"),
    ],
)
def test_a_tools_exception_does_not_quote_the_secret_in_the_data(data, secret):
    contents = [message["content"] for message in played("connect", data=data).messages]
    assert f"Error: ConnectionError: cannot connect to {data}".replace(secret, "***") in contents


def test_a_run_keeps_its_ordinary_options_and_asks_again_only_for_secrets(command, model):
    def train(**options):
        tasks = {"tasks": [{"n": 1}, {"n": 2}], "eval_tasks": [{"n": 3}]}
        options = ORDINARY | {"api_key": "opensesame"} | options
        return etude.train(Table, **tasks, model=model, run="run", steps=0, max_tokens=2, max_turns=1, options=options)

    run = train()
    assert run.settings.options == ORDINARY | {"api_key": "***"}
    etude.evaluate(Table, None, run.path, options={"api_key": "opensesame"})
    with pytest.raises(etude.EtudeError, match="option api_key was not stored"):
        etude.evaluate(Table, None, run.path)
    with pytest.raises(etude.EtudeError, match="made with other settings"):
        train(sort_key="address_line2")


@pytest.mark.parametrize(
    ("given", "kept"),
    [
        ("postgresql://me:p@ss/w@db:5432/shop", "postgresql://me@db:5432/shop"),
        ("postgresql://db/shop?password=x&sslmode=require", "postgresql://db/shop?sslmode=require"),
        ("postgresql://db:5432/shop?user=me@corp&sslpassword=x", "postgresql://db:5432/shop?user=me@corp"),
    ],
)
def test_a_password_is_taken_out_of_a_database_url(given, kept):
    assert without_secrets(given) == kept


def test_a_plain_password_stays_a_word_in_a_tools_result():
    class Menu(etude.Env):
        def prompt(self):
            return "Which buns?"

        @etude.tool
        def read(self):
            return f"poppyseed buns, from {self.data}"

    script = etude.ScriptedPolicy([("read", {})])
    [[episode]] = etude.roll_out(Menu, [{"n": 1}], script, data="mysql://me:poppyseed@db/menu", group_size=1)
    assert episode.steps[0].result == "poppyseed buns, from mysql://me:***@db/menu"


@pytest.mark.parametrize("written", ["1.10", "1e3", "true", "2024-01-05", "none", "0x10", "1_000"])
def test_a_text_option_is_taken_as_it_was_written(command, written):
    output = command(
        "play", "shop.py:Shop", "--task", 0, f"--set=options.version={written}", "--set=options.rate=1.50"
    )[1]
    assert f"of version {written} at 1.5." in output


def test_a_text_option_in_a_config_file_keeps_its_last_zero(command):
    Path("config.toml").write_text("[options]\nversion = 1.10\nrate = 2.50")
    assert "of version 1.10 at 2.5." in command("play", "shop.py:Shop", "--task", 0, "--config", "config.toml")[1]
