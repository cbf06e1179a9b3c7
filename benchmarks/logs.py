"""The time and memory of importing a large log: `python -m benchmarks.logs FOLDER`.

The log is made up. It holds growing snapshots of conversations with 6 calls each, 1,000 of which are open at a time.
"""

import argparse
import json
import random
import resource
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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="needs room for three times the log")
    parser.add_argument("--mb", type=int, default=1024)
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    log = arguments.folder / "log.jsonl"
    first = 0
    with log.open("w") as file:
        while file.tell() < arguments.mb * 2**20:
            for lines in zip(*map(snapshots, range(first, first + 1000)), strict=True):
                file.writelines(lines)
            first += 1000
    started = time.perf_counter()
    out = arguments.folder / "episodes.jsonl"
    printed = subprocess.check_output([sys.executable, "-m", "etude", "import", "logs", log, "--out", out, "--json"])
    figures = {"log_mb": log.stat().st_size / 2**20, "seconds": time.perf_counter() - started}
    figures["peak_mb"] = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024
    print(json.dumps(figures | json.loads(printed)))


if __name__ == "__main__":
    main()
