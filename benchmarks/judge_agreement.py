"""How well a judge, and a reward model trained on its verdicts, rank real SQL rollouts.

`python -m benchmarks.judge_agreement RUN OUT`, where RUN was trained with the judge. The reward model learns from the
verdicts of that run. Both are measured on test tasks, played by the model that the run started from.
"""

import argparse
import json
from dataclasses import asdict
from pathlib import Path

import etude
from etude.core.settings.parts import LOAD_JUDGE


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=etude.Run, help="a run of `sql` with a judge")
    parser.add_argument("out", type=Path, help="a folder for the judged episodes and the reward model")
    parser.add_argument("--rollouts", type=int, default=12, help="of each test task")
    arguments = parser.parse_args()
    run = arguments.run
    out = arguments.out
    tasks = run.path / "tasks" / "test.jsonl"
    groups = etude.roll_out("sql", tasks, run.settings.model, data=run.data, seed=0, group_size=arguments.rollouts)
    # A group that is all right or all wrong has no pair to rank.
    mixed = [episode for group in groups if len({e.success for e in group}) > 1 for episode in group]

    def measure(judge: etude.Judge, file: str) -> None:
        scored = etude.score(mixed, judge, out=out / file, force=True)
        figures = {"agreement": str(scored.agreement), "seconds": scored.seconds, **asdict(scored.usage)}
        print(json.dumps({"judge": judge.name} | figures), flush=True)

    measure(etude.load_judge(run.settings.judge, **LOAD_JUDGE.pick(run.settings.but(judge_cache=None))), "judge.jsonl")
    fitted = etude.train_reward_model(run, out / "reward")
    measure(etude.load_judge(fitted.path, judge_cache=None), "reward.jsonl")


if __name__ == "__main__":
    main()
