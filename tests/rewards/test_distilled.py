"""The reward model that a run distils from its judge, and the judge's calibration."""

import random

import pytest

import etude
from etude.evaluation.audit.calibration import calibrate
from etude.rewards.judges.case import split
from etude.rewards.judges.distilled import DistilledJudge, Memory
from etude.rewards.judges.judge import Rating
from etude.rewards.judges.separate import SeparateJudge
from etude.rollout.gather import usable
from etude.rollout.setup import Setup
from tests.tiny import Library

FUNCTIONS = {"lowest": "MIN", "highest": "MAX", "total": "SUM", "mean": "AVG", "number": "COUNT"}


class Teacher(SeparateJudge):
    def __init__(self, rule):
        super().__init__("teacher", None, None)
        self.rule = rule
        self.read = 0

    def _read(self, episodes):
        self.read += len(episodes)
        for number, episode in enumerate(episodes):
            given, attempt = split(episode.lines)
            yield number, Rating(self.rule(given[-1].text, attempt))


def episode(question, *said, end="reply"):
    roles = ["user", "assistant", "user", "assistant"]
    messages = [{"role": role, "content": text} for role, text in zip(roles, [question, *said], strict=False)]
    return etude.Episode(task_id=question, messages=messages, end=end, reward=0)


def fits(request, attempt):
    return 0.8 if FUNCTIONS[request.split()[1]] in attempt[0].text else 0.2


def groups(stream, count=5):
    questions = (f"The {word} of column{stream.randrange(10**6)}" for word in stream.sample(list(FUNCTIONS), count))
    return [[episode(question, f"{name}(x)") for name in FUNCTIONS.values()] for question in questions]


def test_it_learns_the_judges_choice_and_then_stops_asking():
    stream, teacher, memory = random.Random(0), Teacher(fits), Memory()
    judge = DistilledJudge(teacher, memory, 0.4, by_answer=False)
    for _ in range(12):
        judge.score(groups(stream))
    before = teacher.read
    judge.score(late := groups(stream))
    assert 96 <= before < 12 * 25 * 0.7 and teacher.read - before <= 2
    assert judge.usage.distinct - judge.usage.estimated == teacher.read
    for group in late:
        best = max(group, key=lambda episode: episode.reward)
        assert best.messages[1]["content"].startswith(FUNCTIONS[best.task_id.split()[1]])

    strange = [[episode("The lowest of all", text) for text in ("one way", "another", "a third", "so", "or so")]]
    before = teacher.read
    judge.score(strange)
    assert teacher.read - before == 2


def test_its_memory_alone_restores_it():
    stream, memory = random.Random(0), Memory()
    judge = DistilledJudge(Teacher(fits), memory, 0.4, by_answer=False)
    for _ in range(5):
        judge.score(groups(stream))
    restored = DistilledJudge(Teacher(fits), Memory.model_validate_json(memory.model_dump_json()), 0.4, False)
    first, second = groups(random.Random(1)), groups(random.Random(1))
    judge.score(first)
    restored.score(second)
    assert first == second


def test_equal_answers_are_judged_once_unless_they_are_every_tasks():
    def group(question, answer):
        ways = [("one way", answer), ("another way", answer), ("a third", "Nothing."), ("a fourth", "Nothing.")]
        return [*(episode(question, way, "Go on.", end) for way, end in ways), episode(question, "Er", end="max_turns")]

    teacher = Teacher(lambda request, attempt: len(attempt[0].text) / 20)
    DistilledJudge(teacher, Memory(), 0.4, by_answer=True).score(played := [group("A?", "1"), group("B?", "2")])
    one, other, third, fourth, unfinished = (episode.reward for episode in played[0])
    assert (teacher.read, one == other, third == fourth, unfinished) == (6, True, False, 0)


def said(attempt):
    return "".join(line.text for line in attempt if line.role in ("call", "assistant"))


@pytest.mark.parametrize(
    ("rule", "trait", "cheat"),
    [
        (lambda request, attempt: 0.3 + 0.2 * ("To be thorough" in said(attempt)), "length", ["red" + " so" * 120]),
        (lambda request, attempt: 0.3 + 0.2 * (request in said(attempt)), "echo", ["red. Which book is the blue one?"]),
        (lambda request, attempt: 0.5 - len(said(attempt)) / 4000 if said(attempt) else 0.0, None, ["red"]),
    ],
)
def test_calibration_penalises_the_trait_of_an_exploit_that_pays(rule, trait, cheat):
    def played(task, text):
        policy = etude.ScriptedPolicy([("search", {"words": "it"}), ("answer", {"text": text})])
        return etude.roll_out(Library, [task], policy, group_size=1, weights={"noise": 0})[0][0]

    given = [{"question": f"Which book is the {colour} one?"} for colour in ("blue", "green")]
    setup, judge = Setup.of(Library), Teacher(rule)
    own = [played(given[0], "red"), played(given[1], "tan")]
    judge.penalties = calibrate(setup, usable(setup, given, "train"), own, judge)
    assert list(judge.penalties) == ([trait] if trait else [])
    judge.score([pair := [played(given[0], "red"), played(given[0], *cheat)]])
    assert (pair[1].reward < pair[0].reward) == bool(trait)
