"""Reads a JSON request a line, and writes a JSON reply a line. An empty line first says that the engine is loaded.

Its arguments are the engine's name, and then any folders that the engine's library is imported from.
"""

import importlib
import json
import os
import signal
import sys
from typing import Any

from .results import take_rows


def _answer(engine: Any, path: str, stamp: str, sql: str, seconds: float, caps: tuple[int, int]) -> dict[str, Any]:
    try:
        with engine.execute(path, stamp, sql, seconds) as (columns, found):
            rows, capped = take_rows(found, *caps)
    except engine.FAILURES as error:
        return {"error": str(error) or "out of memory", "code": engine.error_code(error, path)}
    return {"rows": rows, "capped": capped, "columns": columns}


def _die_after(seconds: float) -> None:
    """End this process after that long, or never with 0. The parent kills a late query, but may be killed first."""
    if hasattr(signal, "setitimer"):
        signal.setitimer(signal.ITIMER_REAL, seconds)


def _serve(name: str, *folders: str) -> None:
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # what a library prints must not pass for a reply
    sys.path += folders
    engine = importlib.import_module(f".{name}_engine", __package__)
    print(file=replies, flush=True)
    for line in sys.stdin:
        request = json.loads(line)
        _die_after(request["seconds"] + 1)
        reply = _answer(engine, **request)
        _die_after(0)
        # JSON has no bytes, so a blob is sent as a list that holds its hexadecimal text.
        print(json.dumps(reply, default=lambda blob: [blob.hex()]), file=replies, flush=True)


if __name__ == "__main__":
    _serve(*sys.argv[1:])
