"""Trains on a database alone, with no labels, and tests on the questions that people asked of it.

The databases are the four of Spider's dev set that have the most questions. Training sees none of those questions.
"""

import argparse
import json
from collections import Counter
from pathlib import Path
from typing import Any

import etude
from etude.evaluation.votes.threshold import ASKING_VOTES

_DATABASES = 4
_GENERATED_TEST_TASKS = 8
"""A run's own test is kept short, since the figure that counts is that on people's questions."""


def measure(database: Path, questions: list[dict[str, Any]], run: Path, settings: dict[str, Any]) -> dict[str, Any]:
    trained = etude.train("sql", data=database, run=run, eval_limit=_GENERATED_TEST_TASKS, **settings)
    report = etude.evaluate(
        "sql", questions, trained, out=run / "people", votes=ASKING_VOTES, eval_limit=len(questions), latency_tasks=3
    )
    [score] = report.policies
    assert score.greedy and score.abstention
    return {
        **{name: trained.summary[name] for name in ("warm_start_steps", "steps")},
        "questions": score.n,
        "greedy": score.greedy.success,
        "voted": score.success,
        "ci95": score.ci95,
        "greedy_seconds": score.greedy.latency_p50_s,
        "voted_seconds": score.latency_p50_s,
        "answered": score.abstention.answered,
        "answers_right": score.abstention.accuracy,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("spider", type=Path, help="the folder that holds dev.json and database/")
    parser.add_argument("out", type=Path, help="a folder for the runs")
    parser.add_argument("--database", action="append", help="default: the four")
    parser.add_argument("--minutes", type=float, help="for each database; default: the SQL agent's")
    parser.add_argument("--model", help="a run to start from, such as one on Spider's training questions")
    arguments = parser.parse_args()
    settings = {name: getattr(arguments, name) for name in ("minutes", "model") if getattr(arguments, name)}
    rows = json.loads((arguments.spider / "dev.json").read_text(encoding="utf-8"))
    largest = [name for name, _ in Counter(row["db_id"] for row in rows).most_common(_DATABASES)]
    for name in arguments.database or largest:
        questions = [{"question": row["question"], "sql": row["query"]} for row in rows if row["db_id"] == name]
        database = arguments.spider / "database" / name / f"{name}.sqlite"
        figures = measure(database, questions, arguments.out / name, settings)
        print(json.dumps({"database": name, **figures}), flush=True)


if __name__ == "__main__":
    main()
