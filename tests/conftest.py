import contextlib
import functools
import gc
import json
import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import torch
from hypothesis import settings

from etude.cli.main import main
from tests.tiny import make_model

torch.set_num_threads(1)  # tiny models gain nothing from more
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_collection_finish():
    gc.freeze()  # or every full collection walks all that torch and transformers have imported


@pytest.fixture(scope="session")
def models(tmp_path_factory):
    """The folder of a tiny model, by family."""
    return functools.cache(lambda family: make_model(tmp_path_factory.mktemp(family), family))


@pytest.fixture(scope="session")
def model(models):
    return models("smollm2")


@pytest.fixture(autouse=True)
def own_cache_folder(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))


@pytest.fixture(autouse=True)
def no_remembered_secrets(monkeypatch):
    """A process removes each secret that it has seen from later messages, and one test's must not reach another."""
    monkeypatch.setattr("etude.core.redaction._seen", set())
    monkeypatch.setattr("etude.core.redaction._reported", set())


@pytest.fixture(autouse=True)
def no_reranker(monkeypatch):
    """The email agent's would be downloaded, and run for each question."""
    monkeypatch.setattr("etude.envs.email.EmailEnv.reranker", "")


@pytest.fixture
def no_curve(monkeypatch):
    """Drawing takes longer than a tiny run does. The command's tests cover it."""
    monkeypatch.setattr("etude.training.reporting.curve.draw_curve", lambda *_: None)


@pytest.fixture
def public_data():
    if not os.environ.get("ETUDE_DATA"):
        pytest.skip("ETUDE_DATA doesn't name a folder of public data sets")
    return Path(os.environ["ETUDE_DATA"])


@pytest.fixture
def command(capfd, tmp_path, monkeypatch):
    """Runs `etude ...` in a scratch folder. Returns the status, the output (parsed under --json) and the errors."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        capfd.readouterr()
        status = main([str(argument) for argument in arguments])
        out, err = capfd.readouterr()
        return status, json.loads(out) if out and "--json" in arguments else out, err

    return run


@pytest.fixture
def server(monkeypatch):
    """An OpenAI-style endpoint on loopback. `server.answer(request)` gives the status and the body."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            server.seen.append(request)
            server.paths.append(self.path)
            server.headers.append(self.headers)
            status, reply = server.answer(request)
            self.send_response(status)
            self.send_header("Content-Type", "text/event-stream" if isinstance(reply, bytes) else "application/json")
            self.send_header("retry-after-ms", "1")
            with contextlib.suppress(ConnectionError):  # a client that timed out has left
                self.end_headers()
                self.wfile.write(reply if isinstance(reply, bytes) else json.dumps(reply).encode())

        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps({"data": server.models}).encode())

        def log_message(self, *_):
            pass

    monkeypatch.setenv("OPENAI_API_KEY", "secret-key")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.seen, server.paths, server.headers, server.models = [], [], [], []
        server.policy = f"openai:big@http://127.0.0.1:{server.server_port}/v1"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("there is no CUDA device")
