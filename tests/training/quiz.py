"""An environment whose prompts differ from task to task, and a quick way to train on it."""

import etude

SHORT = {"max_turns": 1, "max_tokens": 8}
QUICK = SHORT | {"method": "grpo", "groups": 2, "group_size": 2, "audit": "off"}


class Quiz(etude.Env):
    def prompt(self):
        return self.task["question"]

    @etude.tool(final=True)
    def answer(self, text: str) -> None:
        pass

    def success(self, episode):
        return episode.answer == str(self.task["answer"])

    def reference(self):
        yield "answer", {"text": str(self.task["answer"])}


def questions(numbers, **more):
    return [{"question": f"What is {n} + 1?", "answer": n + 1, **more} for n in numbers]


def asked(episodes):
    return {episode.task["question"] for episode in episodes}


def held_out(run):
    return {task["question"] for task in etude.read_tasks(run.path / "tasks/test.jsonl")}
