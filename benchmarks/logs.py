"""The time and memory that a large log takes. The logs are made up.

`python -m benchmarks.logs FOLDER` imports growing snapshots of conversations with 6 calls each, 1,000 of which are open
at a time. With `--train MODEL`, it trains that model for a step of each phase on logs of 1,000 and of 100,000 small
conversations, each of a task of its own.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path


def snapshots(number: int) -> Iterator[str]:
    stream = random.Random(number)
    messages = [
        {"role": "system", "content": "Help the customer. " * 40},
        {"role": "user", "content": f"Order {number // 4}?"},
    ]
    for turn in range(6):
        call = {"id": f"{number}-{turn}", "function": {"name": "look_up", "arguments": json.dumps({"page": turn})}}
        messages.append({"role": "assistant", "content": None, "tool_calls": [call]})
        yield json.dumps({"messages": messages, "reward": stream.random() if turn == 5 else None}) + "\n"
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": stream.randbytes(400).hex()})


def small_conversation(number: int) -> str:
    """A question, a call, its result and an answer, in about 650 characters."""
    stream = random.Random(number)
    call = {"id": "c", "function": {"name": "look_up", "arguments": json.dumps({"order": number})}}
    messages = [
        {"role": "user", "content": f"Where is order {number}?"},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c", "content": stream.randbytes(60).hex()},
        {"role": "assistant", "content": "It is on its way."},
    ]
    schema = {"type": "object", "properties": {"order": {"type": "integer"}}}
    tools = [{"type": "function", "function": {"name": "look_up", "parameters": schema}}]
    return json.dumps({"messages": messages, "tools": tools, "reward": stream.random()}) + "\n"


def measured(log: Path, *command: str | Path) -> tuple[dict[str, float], str]:
    """The figures of one run of `etude`, and what it printed."""
    started = time.perf_counter()
    with subprocess.Popen(
        [sys.executable, "-m", "etude", *command, "--json"], stdout=subprocess.PIPE, text=True
    ) as run:
        printed = run.stdout.read()
        _, status, usage = os.wait4(run.pid, 0)
    if status:
        raise SystemExit("The command failed.")
    figures = {"log_mb": log.stat().st_size / 2**20, "seconds": time.perf_counter() - started}
    return figures | {"peak_mb": usage.ru_maxrss / 1024}, printed


def measure_import(folder: Path, mb: int) -> None:
    log = folder / "log.jsonl"
    first = 0
    with log.open("w") as file:
        while file.tell() < mb * 2**20:
            for lines in zip(*map(snapshots, range(first, first + 1000)), strict=True):
                file.writelines(lines)
            first += 1000
    figures, printed = measured(log, "import", "logs", log, "--out", folder / "episodes.jsonl")
    print(json.dumps(figures | json.loads(printed)))


def measure_training(folder: Path, model: str, conversations: int) -> None:
    log = folder / f"log-{conversations}.jsonl"
    with log.open("w") as file:
        file.writelines(map(small_conversation, range(conversations)))
    settings = "--model", model, "--steps", "1", "--set", "warm_start_steps=1"
    figures, _ = measured(log, "train", "--from-logs", log, "--run", folder / f"run-{conversations}", *settings)
    print(json.dumps({"conversations": conversations} | figures), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="needs room for three times the log")
    parser.add_argument("--mb", type=int, default=1024)
    parser.add_argument("--train", metavar="MODEL")
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    if arguments.train:
        for conversations in 1000, 100_000:
            measure_training(arguments.folder, arguments.train, conversations)
    else:
        measure_import(arguments.folder, arguments.mb)


if __name__ == "__main__":
    main()
