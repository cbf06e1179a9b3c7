"""An agent for an MCP server, trained by a judge alone, and tested by what it did to the server.

Training gets requests and nothing else: no demonstration, no label and no `success`. Its server's state drifts, and is
never looked at. Each of the 50 test requests is then played on a new server, and succeeds if the count and the price
of every item end as they should. A model wrote the wordings. Training never sees the last two of each kind.
"""

import argparse
import json
import random
import zlib
from functools import partial
from pathlib import Path
from typing import Any

import etude
from benchmarks.saved import saved
from etude.envs.mcp import McpEnv
from etude.evaluation.statistics import paired_difference
from examples.stock_server import ITEMS

SERVER = Path(__file__).parents[1] / "examples" / "stock_server.py"
JUDGE = "ibm-granite/granite-4.0-350m"
WORDINGS = {
    "receive": [
        "We received {n} {item}s today.",
        "Add {n} {item}s to the stock.",
        "A delivery of {n} {item}s has arrived.",
        "Book in {n} new {item}s, please.",
        "The supplier delivered {n} {item}s.",
        "Put {n} more {item}s into stock.",
    ],
    "ship": [
        "Ship {n} {item}s to the customer.",
        "We sold {n} {item}s today.",
        "Send out {n} {item}s, please.",
        "Take {n} {item}s out of the stock.",
        "A customer bought {n} {item}s.",
        "{n} {item}s were shipped this morning.",
    ],
    "set_price": [
        "Set the price of the {item} to {n} euros.",
        "A {item} now costs {n} euros.",
        "Change the {item} price to {n}.",
        "From today, charge {n} euros for a {item}.",
        "The new price of a {item} is {n} euros.",
        "Make the {item} cost {n} euros.",
    ],
    "write_off": [
        "Write off the {item}s.",
        "All our {item}s are ruined, so set their stock to zero.",
        "The {item}s were destroyed. Write them off.",
        "Clear the whole stock of {item}s.",
        "Please write off every {item} that we have.",
        "Scrap all the {item}s.",
    ],
}
_UNSEEN_WORDINGS = 2
_OPTIONS = {"tools": ",".join(["stock", "price", *WORDINGS])}
_LIMITS = {"max_turns": 3, "max_tokens": 32}


# Only the test plays it. It has no docstring, since that would replace the system prompt.
class Checked(McpEnv):
    async def success(self, episode: etude.Episode) -> bool:
        for item, before in ITEMS.items():
            wanted = before | self.task["change"] if item == self.task["item"] else before
            state = [await self.call_tool(tool, {"item": item}) for tool in ("stock", "price")]
            if state != [f"{wanted['count']} in stock", f"{wanted['price']} euros"]:
                return False
        return True


def tasks(split: str, count: int) -> list[dict[str, Any]]:
    """The kinds take turns. A request's text decides its split, so none is in both."""
    stream = random.Random(split)
    found = []
    while len(found) < count:
        kind = list(WORDINGS)[len(found) % len(WORDINGS)]
        wordings = WORDINGS[kind]
        wording = stream.choice(wordings if split == "test" else wordings[:-_UNSEEN_WORDINGS])
        item = stream.choice(list(ITEMS))
        number = stream.randrange(2, 60)
        question = wording.format(item=item, n=number)
        stocked = ITEMS[item]["count"]
        change = {
            "receive": {"count": stocked + number},
            "ship": {"count": stocked - number},
            "set_price": {"price": number},
            "write_off": {"count": 0},
        }[kind]
        is_test = zlib.crc32(question.encode()) % 3 == 0
        is_sound = ITEMS[item] | change != ITEMS[item] and min(change.values()) >= 0
        if is_test == (split == "test") and is_sound and all(task["question"] != question for task in found):
            found.append({"question": question, "item": item, "change": change})
    return found


def tested(policy: str | Path, count: int) -> dict[str, Any]:
    options = _OPTIONS | {"isolated": True}
    settings = {"options": options, "concurrency": 4, "latency_tasks": 0, "guide": False, **_LIMITS}
    [score] = etude.evaluate(Checked, tasks("test", count), policy, data=SERVER, **settings).policies
    by_task = [bool(episode.success) for episode in score.played]
    called = sum(1 for episode in score.played if episode.steps) / score.n
    return {"success": score.success, "ci95": score.ci95, "made_a_call": called, "by_task": by_task}


def trained(folder: Path, judge: str, steps: int, seed: int, count: int) -> dict[str, Any]:
    requests = [{"question": task["question"]} for task in tasks("train", 96)]
    settings = {"judge_precision": "int8", "judge_cache": None, "options": _OPTIONS, **_LIMITS}
    # The run's own test has only the judge's opinion, so it is kept small. The last step's weights are handed over.
    settings |= {"eval_limit": 2, "val_limit": 0, "test_base": False, "steps": steps, "seed": seed}
    run = etude.train("mcp", requests[2:], eval_tasks=requests[:2], data=SERVER, run=folder, judge=judge, **settings)
    return tested(folder, count) | {"minutes": run.summary["seconds"] / 60, "judge": run.summary["judge"]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, help="a folder for the runs and their results")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--steps", type=int, default=12)
    parser.add_argument("--test-tasks", type=int, default=50)
    parser.add_argument("--judge", default=JUDGE)
    arguments = parser.parse_args()
    out = arguments.out
    count = arguments.test_tasks
    start = saved(out, "start", partial(tested, etude.Settings.of().model, count))
    for seed in arguments.seeds:
        name = f"judged-{seed}"
        result = saved(out, name, partial(trained, out / name, arguments.judge, arguments.steps, seed, count))
        gain, interval = paired_difference(start["by_task"], result["by_task"])
        print(json.dumps({"seed": seed, "gain": gain, "ci95": interval}), flush=True)


if __name__ == "__main__":
    main()
