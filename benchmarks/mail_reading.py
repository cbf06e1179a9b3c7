"""How well untrained models read, when they are handed the best passage of the right mail and can only answer.

A task needs `message_ids`, and the words of the mail that answer it in `span`. An answer counts if it overlaps those.
"""

import argparse
import re

import etude
from etude.envs.email import EmailEnv


class HandedTheMail(EmailEnv):
    passages = 1
    search = read = give_up = None

    def __init__(self, task, data):
        super().__init__(task, data)
        likely = self.mailbox.likely
        self.mailbox.likely = lambda *request: (likely(*request)[0], list(self.conduct.gold))

    def success(self, episode):
        return overlaps(self.task["span"], self.conduct.answer or "")


def overlaps(span, answer):
    """Whether the answer has half of the span's words, and at most ten others."""
    wanted, given = (set(re.findall(r"\w+", text.lower())) for text in (span, answer))
    return 2 * len(wanted & given) >= len(wanted) and len(given - wanted) <= 10


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("store")
    parser.add_argument("tasks")
    parser.add_argument("models", nargs="+")
    parser.add_argument("--limit", type=int, default=60)
    arguments = parser.parse_args()
    settings = {"eval_limit": arguments.limit, "precision": "int8", "latency_tasks": 0, "max_turns": 1}
    for model in arguments.models:
        [score] = etude.evaluate(HandedTheMail, arguments.tasks, model, data=arguments.store, **settings).policies
        print(f"{model}: {score.success:.0%} of {score.n} ({score.ci95[0]:.0%} to {score.ci95[1]:.0%})", flush=True)


if __name__ == "__main__":
    main()
