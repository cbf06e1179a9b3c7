"""An environment whose task says what each episode of a vote answers, and a policy that plays it so."""

from collections import Counter

import etude


class Guess(etude.Env):
    """Its task has the right `answer`, and in `says` a letter for each episode. A dash is no answer."""

    safe_to_repeat = True

    def prompt(self):
        return self.task["question"]

    @etude.tool(final=True)
    def answer(self, text: str):
        return etude.Result(text, error=text == "-", violation=text == "!")

    def success(self, episode):
        return episode.answer == self.task["answer"]


def guesses(*says, answer="a"):
    return [{"question": f"Which is {n}?", "says": letters, "answer": answer} for n, letters in enumerate(says)]


class Voters(etude.Policy):
    """The greedy episode says the first letter, and the sampled ones take the others in turn."""

    name = "voters"

    def __init__(self, likelihoods=None):
        self.temperatures = []
        self._likelihoods = likelihoods
        self._sampled = Counter()

    def chat(self, opening):
        task = opening.env.task
        self.temperatures.append(opening.temperature)
        place = 0
        if opening.temperature:
            place = 1 + self._sampled[task["question"]] % (len(task["says"]) - 1)
            self._sampled[task["question"]] += 1
        return _Saying(task["says"][place], self._likelihoods and self._likelihoods[place])


class _Saying(etude.Chat):
    def __init__(self, letter, logprob):
        self._letter = letter
        if logprob:
            trace = etude.Episode(task_id="", traces=[{}]).traces[0]
            trace.add_turn([1, 2], [logprob, None])
            self.traces = [trace]

    async def reply(self, messages, max_tokens):
        return etude.Reply(calls=[etude.Call("answer", {"text": self._letter})], prompt_tokens=10, completion_tokens=2)
