"""What training from logs alone gains over the policy that wrote them: `python -m benchmarks.offline POLICY OUT`.

The logs are chat records of SQL training questions. Each has a reward of 0 or 1, as a user's thumb would give, and its
turns' total log-probs. They hold no gold query. Only the last stage, which is online, uses the environment.
"""

import argparse
from pathlib import Path
from typing import Any

import etude
from etude.evaluation.splits.splits import Splits, sample
from etude.rollout.setup import Setup
from etude.storage.atomic import write_json_lines


def logged(episode: etude.Episode) -> dict[str, Any]:
    trace = episode.traces[0]
    totals = (sum(filter(None, trace.logprobs[span.start : span.stop])) for span in trace.spans)
    messages = [m | {"logprobs": next(totals)} if m["role"] == "assistant" else m for m in episode.messages]
    return {"messages": messages, "tools": episode.tools, "reward": float(bool(episode.success))}


_GRPO = {"method": "grpo", "groups": 8, "learning_rate": 5e-5}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("policy", help="a run that solves some of the shop's questions")
    parser.add_argument("out", type=Path, help="a folder for the logs and the runs")
    parser.add_argument("--tasks", type=int, default=400)
    parser.add_argument("--tries", type=int, default=4, help="of each task")
    arguments = parser.parse_args()
    policy, out, log = arguments.policy, arguments.out, arguments.out / "log.jsonl"
    splits = Splits.of(Setup.of("sql"), None, None, None)
    if not log.exists():
        tasks = sample(splits.train, arguments.tasks)
        groups = etude.roll_out("sql", tasks, policy, seed=0, group_size=arguments.tries, temperature=1.0)
        write_json_lines(log, (logged(episode) for group in groups for episode in group))
    imitation = etude.train(from_logs=log, run=out / "imitation", model=policy, steps=0, warm_start_steps=32)
    alone = etude.train(from_logs=log, run=out / "rl-alone", model=policy, steps=20, warm_start_steps=0)
    offline = etude.train(from_logs=log, run=out / "offline", model=imitation, steps=20, warm_start_steps=0)
    online = etude.train(
        "sql", run=out / "online", model=offline, steps=10, warm_start_steps=0, reward="outcome", eval_limit=1, **_GRPO
    )
    print(
        etude.evaluate(
            "sql", splits.test, [policy, alone, imitation, offline, online], out=out / "eval", latency_tasks=0
        )
    )


if __name__ == "__main__":
    main()
