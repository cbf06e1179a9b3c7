"""A held-out task is never trained on, and a trained-on task is never reported as held out."""

import json
import random
import shutil
from pathlib import Path

import pytest

import etude
from etude.evaluation.splits.identity import held_out_episodes
from etude.evaluation.splits.seeded import seeded_splits
from etude.rollout.setup import Setup
from etude.storage.sides import Sides
from tests.release.store import TRAIN
from tests.training.quiz import SHORT, Quiz, asked, held_out, questions

ALL_AT_ONCE = {"steps": 1, "groups": 500, "test_base": False}


def as_csv(path, rows):
    lines = [",".join(rows[0]), *(",".join(map(str, row.values())) for row in rows)]
    path.write_text("\n".join(lines))
    return path


@pytest.mark.parametrize("more", [{}, {"source": "support desk"}, {"answer": "another"}])
def test_a_test_prompt_is_left_out_of_training_whatever_else_its_row_holds(quiz, tmp_path, model, more):
    test_file = as_csv(tmp_path / "test.csv", [row | more for row in questions(range(5))])
    run = quiz(questions(range(12)), eval_tasks=test_file, val_limit=0, **ALL_AT_ONCE)
    assert asked(run.episodes()) == {row["question"] for row in questions(range(5, 12))}
    findings = etude.check(Quiz, questions(range(12)), eval_tasks=test_file, model=model).findings
    assert [(f.level, f.tasks) for f in findings if f.kind == "overlap"] == [("error", list("01234"))]


def test_rows_that_repeat_a_prompt_fall_on_one_side_and_are_tested_once(quiz):
    run = quiz([row for name in "abc" for row in questions(range(30), labeller=name)], **ALL_AT_ONCE)
    assert held_out(run).isdisjoint(asked(run.episodes()))
    assert run.summary["test_tasks"] == len(held_out(run)) > 0


class Guess(Quiz):
    def prompt(self):
        return f"Guess my number, which is at most {self.task['most']}."

    @etude.tool
    def compare(self, guess: int) -> bool:
        return guess < self._secret()

    def _secret(self):
        return self.task.get("answer")


def test_tasks_with_one_prompt_differ_by_what_a_tool_can_reveal(quiz):
    rows = [{"most": most, "answer": n} for most in (20, 50) for n in range(12)]
    test = [row | {"note": "new"} for row in rows[:3]]
    run = quiz(rows, env=Guess, eval_tasks=test, val_limit=0, **ALL_AT_ONCE)
    assert {(e.task["most"], e.task["answer"]) for e in run.episodes()} == {tuple(row.values()) for row in rows[3:]}


def test_a_prompt_that_is_worded_at_random_is_still_held_out_and_resumes(quiz):
    class Worded(Quiz):
        def prompt(self):
            return f"{random.random()} {self.task['question']}"

    first = held_out(quiz(questions(range(40)), env=Worded, groups=500))
    run = quiz(questions(range(40)), env=Worded, steps=1, groups=500)
    assert held_out(run) == first
    assert first.isdisjoint(asked(run.episodes()))


def test_a_task_keeps_its_side_when_rows_are_added_or_reordered_and_under_any_seed(quiz):
    rows = questions(range(100))
    before = held_out(quiz(rows, "before", test_base=False))
    after = held_out(quiz([*questions(range(100, 130)), *reversed(rows)], "after", seed=3, test_base=False))
    assert 5 <= len(before) <= 15
    assert after & {row["question"] for row in rows} == before


def test_a_task_keeps_its_side_down_a_runs_ancestry(quiz):
    rows = questions(range(60))
    old = quiz(rows[10:], "old", eval_tasks=rows[:10], **ALL_AT_ONCE)
    middle = quiz(questions(range(200, 210)), "middle", model=old, test_base=False)
    new = quiz([*rows, *questions([77])], "new", model=middle, **ALL_AT_ONCE)
    assert held_out(old) <= held_out(new)
    assert held_out(new).isdisjoint(asked(old.episodes()))
    assert held_out(old).isdisjoint(asked(new.episodes()))


def test_a_task_stays_the_same_when_the_system_prompt_and_the_columns_both_change(quiz):
    class Polite(Quiz):
        """Answer, please."""

    old = quiz(questions(range(10)), "old", eval_tasks=questions(range(50, 53)), val_limit=0)
    rows = questions([*range(10), *range(50, 53)], source="desk")
    new = quiz(rows, "new", env=Polite, model=old, val_limit=0, **ALL_AT_ONCE)
    assert held_out(new) == held_out(old)
    assert held_out(old).isdisjoint(asked(new.episodes()))


def test_tasks_differ_by_a_system_prompt_that_reads_them(quiz):
    class Briefed(Quiz):
        def system(self):
            return f"You work for {self.task['shop']}."

    run = quiz(questions(range(4), shop="A"), env=Briefed, eval_tasks=questions(range(4), shop="B"), **ALL_AT_ONCE)
    assert run.summary["test_tasks"] == 4 and {episode.task["shop"] for episode in run.episodes()} == {"A"}


@pytest.mark.parametrize("held", [1, 3])
def test_tasks_differ_by_a_system_message_that_their_prompt_returns(quiz, held):
    class InSystem(Quiz):
        def prompt(self):
            return [{"role": "system", "content": self.task["question"]}, {"role": "user", "content": "Go."}]

    test = questions(range(held), source="desk")
    run = quiz(questions(range(12)), env=InSystem, eval_tasks=test, val_limit=0, **ALL_AT_ONCE)
    assert asked(run.episodes()) == {row["question"] for row in questions(range(held, 12))}


def test_tasks_differ_by_an_id_that_the_prompt_shows(quiz):
    class ById(Quiz):
        def prompt(self):
            return f"What colour is order {self.task['id']}?"

    run = quiz([{"id": f"A{n}", "answer": "red"} for n in range(40)], env=ById, val_limit=0, **ALL_AT_ONCE)
    assert len({episode.task_id for episode in run.episodes()}) + run.summary["test_tasks"] == 40


TEMPLATE = "Answer this: {question}"


async def solve(problem, client):
    await client.chat.completions.create(model="any", messages=[{"role": "user", "content": problem["question"]}])
    return True


class Solver:
    async def run(self, problem, client):
        return await solve({"question": TEMPLATE.format(**problem)}, client)


async def agent_with_a_helper(task, client):
    return await solve(task, client)


async def agent_with_a_template(task, client):
    await client.chat.completions.create(model="any", messages=[{"role": "user", "content": TEMPLATE.format(**task)}])
    return True


async def agent_with_a_class(task, client):
    return await Solver().run(task, client)


@pytest.mark.parametrize("agent", [agent_with_a_helper, agent_with_a_template, agent_with_a_class])
def test_an_own_agents_test_prompts_are_found_in_training_whatever_else_their_rows_hold(model, agent):
    report = etude.check(agent, questions(range(12)), eval_tasks=questions(range(9, 15), source="desk"), model=model)
    assert [finding.tasks for finding in report.findings if finding.kind == "overlap"] == [list("012")]


def test_a_run_without_a_record_keeps_its_test_tasks_from_a_child_with_another_column(quiz):
    old = quiz(questions(range(10)), "old", eval_tasks=questions(range(50, 55)), val_limit=0, **ALL_AT_ONCE)
    (old.path / "tasks/sides.json").unlink()  # as release 0.1.0 stored a run
    new = quiz(questions([*range(10), *range(50, 55)], source="desk"), "new", model=old, val_limit=0, **ALL_AT_ONCE)
    assert held_out(new) == held_out(old)
    assert held_out(old).isdisjoint(asked(new.episodes()))


def test_a_seeded_split_that_leaked_reports_only_the_tasks_that_it_held_out():
    setup = Setup.of(Quiz, None, {"val_limit": 0})
    test = questions(range(7, 13), source="desk")
    splits = seeded_splits(setup, questions(range(10)), None, test, Sides())
    played = [episode for (episode,) in etude.roll_out(Quiz, test, "reference", group_size=1)]
    assert len(splits.test) == 6
    assert asked(held_out_episodes(played, splits.sides)) == {f"What is {n} + 1?" for n in (10, 11, 12)}


def test_a_model_card_gives_no_figure_that_counts_trained_tasks(quiz, tmp_path):
    run = quiz(questions(range(10)), eval_tasks=questions(range(50, 53)), val_limit=0, **ALL_AT_ONCE)
    assert "3 held-out tasks" in (Path(etude.export(run, tmp_path / "sound").path) / "README.md").read_text()
    (run.path / "tasks/sides.json").unlink()  # as release 0.1.0 stored a run that was trained on its test tasks
    shutil.copy(run.path / "eval/final.jsonl", run.path / "episodes/rl-000001.jsonl")
    assert "held-out" not in (Path(etude.export(run, tmp_path / "leaked").path) / "README.md").read_text()


def test_test_tasks_that_an_ancestor_trained_on_are_left_out(quiz):
    old = quiz(questions(range(10)), "old", eval_tasks=questions([50]), val_limit=0)
    new = quiz(questions(range(20, 30)), "new", model=old, eval_tasks=questions([1, 2, 60]))
    assert held_out(new) == {"What is 60 + 1?"}


@pytest.mark.parametrize("form", ["run", "adapter", "copied adapter", "export", "without a record"])
def test_eval_leaves_out_what_a_policy_was_trained_on(quiz, model, tmp_path, form):
    run = quiz(questions(range(10)), eval_tasks=questions([50]), val_limit=0, **ALL_AT_ONCE)
    policy = {"adapter": run.adapter}.get(form, run)
    if form == "copied adapter":
        policy = shutil.copytree(run.adapter, tmp_path / "copy")
    if form == "export":
        policy = etude.export(run, tmp_path / "export").path
    if form == "without a record":  # as release 0.1.0 stored a run
        (run.path / "tasks/sides.json").unlink()
    report = etude.evaluate(Quiz, questions(range(7, 13), note="new"), [model, policy], latency_tasks=0, **SHORT)
    assert [asked(score.played) for score in report.policies] == [{f"What is {n} + 1?" for n in (10, 11, 12)}] * 2
    with pytest.raises(etude.EtudeError, match="All 3 tasks are training tasks"):
        etude.evaluate(Quiz, questions(range(3)), policy, latency_tasks=0, **SHORT)


def test_eval_leaves_out_the_prompts_of_the_logs_that_a_run_learned_from(quiz, tmp_path):
    logs = [episode for (episode,) in etude.roll_out(Quiz, questions(range(4)), "reference", group_size=1)]
    etude.write_episodes(tmp_path / "logs.jsonl", [episode.model_copy(update={"task": {}}) for episode in logs])
    run = quiz(None, env=None, method=None, from_logs=tmp_path / "logs.jsonl")
    assert asked(etude.evaluate(Quiz, questions(range(6)), run, latency_tasks=0, **SHORT).policies[0].played) == {
        "What is 4 + 1?",
        "What is 5 + 1?",
    }


def test_the_gate_fails_a_candidate_that_was_trained_on_its_tasks(quiz, model):
    run = quiz(questions(range(10)), eval_tasks=questions([50]), val_limit=0)
    played = [
        [episode for (episode,) in etude.roll_out(Quiz, questions(range(5, 45)), policy, group_size=1, **SHORT)]
        for policy in (model, run)
    ]
    assert etude.gate(*played, margin=0.5).reasons == [
        "The candidate was trained on 5 of these tasks. The first: 0, 1, 2, 3, 4."
    ]


def test_a_run_with_a_seeded_split_resumes_with_it(command, tmp_path):
    shutil.copytree(Path(__file__).parents[1] / "release/stored/0.1.0", tmp_path, dirs_exist_ok=True)
    before = (tmp_path / "run/tasks/test.jsonl").read_text()
    for steps in (3, 4):
        assert command(*TRAIN, "--steps", steps, "--json")[1]["steps"] == steps
    assert json.loads((tmp_path / "run/tasks/test.jsonl").read_text()) == json.loads(before)


def test_a_run_and_an_evaluation_of_private_tasks_are_for_their_owner_alone(quiz, tmp_path):
    file = as_csv(tmp_path / "private.csv", questions(range(9)))
    file.chmod(0o600)
    run = quiz(file)
    etude.evaluate(Quiz, file, "reference", out=tmp_path / "out")
    assert [folder.stat().st_mode & 0o777 for folder in (run.path, tmp_path / "out")] == [0o700, 0o700]
