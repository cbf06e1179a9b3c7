"""Episodes a second on one Ray worker and on two, where tools wait: python -m benchmarks.workers

Each episode makes three calls that wait 200 ms. A worker plays 4 episodes at once, with a tiny random model.
"""

import asyncio
import json
import statistics
import tempfile
from typing import Literal

import etude
from tests.tiny import make_model


class Waiting(etude.Env):
    def prompt(self) -> str:
        return "Go"

    @etude.tool(final=True)
    async def look(self, colour: Literal["red", "blue"]) -> None:
        await asyncio.sleep(0.2)
        raise etude.ToolError("again")

    @etude.reward
    def red(self, episode):
        return str(episode.messages).count("red")


def main():
    settings = {
        "steps": 6,
        "groups": 4,
        "group_size": 8,
        "max_turns": 3,
        "concurrency": 4,
        "val_limit": 0,
        "eval_limit": 1,
    }
    with tempfile.TemporaryDirectory() as folder:
        model = make_model(f"{folder}/model")
        tasks = [{"number": number} for number in range(20)]
        for workers in 1, 2:
            run = etude.train(
                Waiting, tasks, model=model, run=f"{folder}/{workers}", workers=workers, audit="off", **settings
            )
            rates = [row["episodes"] / row["step_seconds"] for row in run.metrics()]
            figures = {"median": statistics.median(rates), "least": min(rates), "most": max(rates)}
            print(json.dumps({"workers": workers, "episodes_per_second": figures}), flush=True)


if __name__ == "__main__":
    main()
