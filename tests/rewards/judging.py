"""Groups of episodes, and an endpoint that judges them."""

import json
import re

import etude
from tests.tiny import Library


class Asked(Library):
    """Find the book."""

    noise = None

    def success(self, episode):
        return episode.answer == self.task["right"]


def group(*answers, question="Which?", right="hidden gold"):
    task = {"question": question, "right": right}
    policies = (etude.ScriptedPolicy([("answer", {"text": answer})]) for answer in answers)
    episodes = [etude.roll_out(Asked, [task], policy, group_size=1)[0][0] for policy in policies]
    for episode in episodes:
        episode.weights["success"] = 0
    return episodes


def shown(request):
    return json.loads(request["messages"][1]["content"])


def completion(text):
    choice = {"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": text}}
    return 200, {"choices": [choice], "usage": {"prompt_tokens": 1000, "completion_tokens": 100}}


def by_answer(request):
    """An episode's score is the number that it gave as its answer. The reply lists them backwards."""
    scores = []
    for episode in reversed(shown(request)["episodes"]):
        found = re.search(r"0\.\d", str(episode["messages"]))
        number = found[0] if found else None
        scores.append({"id": episode["id"], "reason": f"It says {number}.", "score": float(number or 0)})
    return completion(json.dumps({"scores": scores}))
