"""The time of one GRPO step, in Etude and in TRL: the median of 3 steps after a warm-up.

The sides run in turn, each in a process of its own. Run nothing else meanwhile.
"""

import argparse
import json
import multiprocessing
import os
import resource
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from statistics import median
from typing import Any

from benchmarks import sides
from benchmarks.workload import CASES

_STEPS = 4
_MICRO_BATCH = {"short": 4, "long": 2}


def _measured(side: Callable[..., dict[str, Any]], *arguments: Any) -> dict[str, Any]:
    from etude.policies.local.allocator import keep_freed_memory

    os.dup2(2, 1)  # trainers print, and standard output is for the result
    keep_freed_memory()  # Etude sets this for itself, so the peer gets it too
    result = side(*arguments)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return result | {"steps": result["seconds"], "seconds": median(result["seconds"]), "peak_gb": peak / 1e9}


def _apart(side: Callable[..., dict[str, Any]], *arguments: Any) -> dict[str, Any]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(_measured, side, *arguments).result()


def measure(case: str, micro_batch: int) -> dict[str, Any]:
    ours = _apart(sides.etude_side, case, _STEPS)
    theirs = _apart(sides.trl_side, ours.pop("tasks"), _STEPS, micro_batch) | {"micro_batch": micro_batch}
    result = {"ratio": theirs["seconds"] / ours["seconds"], "etude": ours, "trl": theirs}
    print(f"{case}: {json.dumps(result)}", file=sys.stderr)
    return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--case", choices=CASES, action="append", help="default: all")
    parser.add_argument(
        "--micro-batch", type=int, choices=(1, 2, 4, 8, 16, 32), help="TRL's (default: 4 short, 2 long)"
    )
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()
    results = {case: measure(case, arguments.micro_batch or _MICRO_BATCH[case]) for case in arguments.case or CASES}
    if arguments.json:
        print(json.dumps(results))
        return
    print(f"{'case':<8}{'side':<8}{'seconds':>9}{'tokens':>8}{'peak GB':>9}{'ratio':>8}")
    for case, result in results.items():
        for name in ("trl", "etude"):
            side, ratio = result[name], f"{result['ratio']:.1f}x" if name == "etude" else ""
            tokens = median(side["sampled_tokens"])
            print(f"{case:<8}{name:<8}{side['seconds']:>9.1f}{tokens:>8.0f}{side['peak_gb']:>9.1f}{ratio:>8}")


if __name__ == "__main__":
    main()
