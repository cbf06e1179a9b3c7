"""`etude serve` beside llama.cpp's server, on a trained run's held-out tasks.

    python -m benchmarks.serving RUN --llama-server PATH

llama.cpp runs Q8_0 and Q4_K_M files, which the `llama-quantize` beside its server makes from the exported one.
Use a build that is compiled for this CPU. One without AVX, such as conda-forge's, is several times slower.
Each side gets a fresh server for each count of clients, and plays the same tasks through the same client.
"""

import argparse
import contextlib
import json
import os
import shutil
import socket
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from pathlib import Path

import etude


@contextlib.contextmanager
def started(command, health="/health"):
    """Gives the process and its base URL."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    process = subprocess.Popen([*map(str, command), "--port", str(port)], stderr=subprocess.DEVNULL)
    try:
        while not is_up(f"http://127.0.0.1:{port}{health}"):
            if process.poll() is not None:
                raise SystemExit(f"{command} exited with status {process.returncode}")
            time.sleep(0.05)
        yield process, f"http://127.0.0.1:{port}/v1"
    finally:
        process.terminate()
        process.wait()


def is_up(url):
    with contextlib.suppress(OSError), urllib.request.urlopen(url):
        return True
    return False


def play(run, policy, clients, tasks, **settings):
    began = time.perf_counter()
    limits = run.settings.model_dump(include={"max_turns", "max_tokens", "max_episode_tokens"})
    options = {"data": run.data, "requests": clients, "eval_limit": tasks, "guide": False, **limits, **settings}
    [score] = etude.evaluate(run.env, run.path / "tasks/test.jsonl", policy, **options).policies
    seconds = time.perf_counter() - began
    answers = {episode.task_id: episode.answer for episode in etude.read_episodes(run.path / "eval/final.jsonl")}
    return {
        "success": score.success,
        "ci95": score.ci95,
        "tasks_per_second": score.n / seconds,
        "latency_p50_s": statistics.median(episode.seconds for episode in score.played),
        "same_answers": sum(episode.answer == answers[episode.task_id] for episode in score.played),
        "tasks": score.n,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=etude.Run)
    parser.add_argument("--llama-server", default="llama-server")
    arguments = parser.parse_args()
    run = arguments.run
    threads = len(os.sched_getaffinity(0))
    os.environ.setdefault("MKL_THREADING_LAYER", "GNU")  # the fastest of those tried for llama.cpp's MKL build
    with tempfile.TemporaryDirectory() as folder:
        exported = etude.export(run, folder, format="gguf").path
        quantize = Path(shutil.which(arguments.llama_server)).with_name("llama-quantize")
        models = {kind: Path(exported).with_name(f"{kind}.gguf") for kind in ("Q8_0", "Q4_K_M")}
        for kind, model in models.items():
            subprocess.run([quantize, exported, model, kind], check=True, capture_output=True)
        for clients, tasks in (1, 24), (16, 100):
            serve = [sys.executable, "-m", "etude", "serve", run.path]
            llama = [arguments.llama_server, "-t", threads, "-np", clients, "-c", 512 * clients + 512]
            llama += ["--kv-unified"]  # so that its slots share prefixes
            sides = {f"etude {kind}": ([*serve, "--set", f"precision={kind}"], "any", {}) for kind in ("fp32", "int8")}
            for kind, model in models.items():
                sides[f"llama.cpp {kind}"] = [*llama, "-m", model], folder, {}
                sides[f"llama.cpp {kind}, no grammar"] = [*llama, "-m", model], folder, {"grammar": False}
            for side, (command, name, settings) in sides.items():
                with started(command) as (_, url):
                    figures = play(run, f"openai:{name}@{url}", clients, tasks, **settings)
                print(json.dumps({"side": side, "clients": clients, **figures}), flush=True)


if __name__ == "__main__":
    main()
