"""How well a judge, and a reward model trained on its verdicts, rank real SQL rollouts.

`python -m benchmarks.judge_agreement OUT`. The policy has a short warm start, so that many groups hold both successes
and failures. The reward model learns from training tasks, and both are measured on the test tasks.
"""

import argparse
import json
from dataclasses import asdict
from pathlib import Path

import etude
from etude.core.setup import Setup
from etude.evaluation.splits import Splits, sample


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, help="a folder for the run, the episodes and the reward model")
    parser.add_argument("--judge", default="HuggingFaceTB/SmolLM2-1.7B-Instruct")
    parser.add_argument("--precision", default="int8", help="of a local judge")
    parser.add_argument("--training-tasks", type=int, default=80, help="for the reward model; 0 leaves it out")
    arguments = parser.parse_args()
    out, splits = arguments.out, Splits.of(Setup.of("sql"), None, None, None)
    run = etude.train("sql", run=out / "run", steps=0, warm_start_steps=20, eval_limit=1)

    def rollouts(tasks: list) -> list[etude.Episode]:
        return [episode for group in etude.roll_out("sql", tasks, run, seed=0) for episode in group]

    def measure(judge: etude.Judge) -> None:
        scored = etude.score(test, judge)
        figures = {"agreement": str(scored.agreement), "seconds": scored.seconds, **asdict(scored.usage)}
        print(json.dumps({"judge": judge.name} | figures), flush=True)

    test = rollouts(splits.test)
    judge = etude.load_judge(arguments.judge, judge_precision=arguments.precision, judge_cache=None, cache_mb=1600)
    measure(judge)
    if arguments.training_tasks:
        judged = etude.score(rollouts(sample(splits.train, arguments.training_tasks)), judge, out=out / "judged.jsonl")
        fitted = etude.train_reward_model(judged.episodes, out / "reward")
        measure(etude.load_judge(fitted.path, judge_cache=None))


if __name__ == "__main__":
    main()
