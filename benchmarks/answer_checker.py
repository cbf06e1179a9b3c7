"""How often the email agent's answer checker agrees with the labels in `answer_pairs.jsonl`.

A model wrote and labelled the pairs. Most wrong answers there are near misses, and many right ones are paraphrases.
"""

import argparse
import json
from pathlib import Path

import etude
from etude.envs.email.checker import is_correct
from etude.evaluation.statistics import wilson


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--judge", default="", help="a policy for what the normalised match leaves open")
    judge = parser.parse_args().judge
    pairs = etude.read_tasks(Path(__file__).with_name("answer_pairs.jsonl"))
    agreed = [is_correct(pair["question"], pair["gold"], pair["answer"], judge) == pair["correct"] for pair in pairs]
    missed = [pair for pair, agrees in zip(pairs, agreed, strict=True) if not agrees]
    figures = {"pairs": len(pairs), "agreement": sum(agreed) / len(pairs), "ci95": wilson(agreed)}
    figures["wrong_accepted"] = [pair["answer"] for pair in missed if not pair["correct"]]
    figures["right_refused"] = [pair["answer"] for pair in missed if pair["correct"]]
    print(json.dumps(figures, indent=2))


if __name__ == "__main__":
    main()
