"""Splits Spider's training questions by database, so that validation is on databases that training never saw."""

import argparse
import json
import random
from pathlib import Path

_HELD_OUT_DATABASES = 14


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("questions", type=Path, help="train_spider.json")
    parser.add_argument("out", type=Path, help="a folder for train.json and val.json")
    arguments = parser.parse_args()
    rows = json.loads(arguments.questions.read_text(encoding="utf-8"))
    rng = random.Random(0)
    held_out = rng.sample(sorted({row["db_id"] for row in rows}), _HELD_OUT_DATABASES)
    rng.shuffle(rows)
    arguments.out.mkdir(parents=True, exist_ok=True)
    for name, is_held_out in ("train.json", False), ("val.json", True):
        own = [row for row in rows if (row["db_id"] in held_out) == is_held_out]
        (arguments.out / name).write_text(json.dumps(own), encoding="utf-8")


if __name__ == "__main__":
    main()
