import random

import pytest

import etude
from etude.envs.suites.reasoning_gym import reasoning_gym_env

REVERSAL = "reasoning-gym:word_sequence_reversal"
THREE_WORDS = {"min_words": 3, "max_words": 3, "size": 60}


def played(env, answer, **settings):
    policy = etude.ScriptedPolicy(lambda env: [("answer", {"text": answer(env.task)})])
    return [episode for [episode] in etude.roll_out(env, None, policy, group_size=1, **settings)]


def questions(command, split, *options):
    sets = [word for option in options for word in ("--set", f"options.{option}")]
    name = f"{split}-{'-'.join(options)}.jsonl"
    assert command("tasks", "reasoning-gym:chain_sum", "--split", split, "--out", name, *sets)[0] == 0
    return [task["question"] for task in etude.read_tasks(name)]


def test_only_a_score_of_one_is_success_and_partial_credit_is_paid_only_when_asked_for():
    def wordy(task):
        return f"It is {task['answer']}"

    right = played(REVERSAL, lambda task: task["answer"], options=THREE_WORDS)
    assert all(e.success and e.reward == 1 and e.answer.count(",") == 2 for e in right)
    assert all(not e.success and e.reward == 0 for e in played(REVERSAL, wordy, options=THREE_WORDS))
    assert all(
        not e.success and 0 < e.reward < 1 for e in played(REVERSAL, wordy, options=THREE_WORDS, reward="partial")
    )


def test_no_question_is_in_both_splits_even_where_they_repeat_or_the_seed_changes(command):
    few = ("max_terms=2", "max_digits=1", "size=400")  # there are 200 such sums
    train = questions(command, "train", *few)
    test = questions(command, "test", *few, "seed=5000")
    assert len(set(train)) == len(train) > 100 and len(test) > 5
    assert not set(train) & set(test)


def test_a_list_option_is_given_as_json(command):
    sets = ("--set", 'options.operators=["*"]', "--set", "options.size=30")
    assert command("tasks", "reasoning-gym:basic_arithmetic", "--out", "t.jsonl", *sets)[0] == 0
    expressions = " ".join(task["question"] for task in etude.read_tasks("t.jsonl"))
    assert "*" in expressions and "/" not in expressions


@pytest.mark.parametrize(
    ("env", "options", "message"),
    [
        ("reasoning-gym", {}, "as reasoning-gym:NAME"),
        ("reasoning-gym:chain_summ", {}, "The nearest are: chain_sum"),
        (REVERSAL, {"max_word": 3}, "Did you mean 'max_words'"),
        (REVERSAL, {"max_words": "few"}, "options.max_words = 'few'"),
        (REVERSAL, {"max_words": 2}, "max_words must be >= min_words"),
        ("reasoning-gym:simple_integration", {}, "runs the model's answer as Python"),
    ],
)
def test_a_wrong_name_or_option_is_named(env, options, message):
    with pytest.raises(etude.EtudeError, match=message):
        played(env, str, options=options)


@pytest.mark.parametrize(
    "name",
    [
        "countdown",
        pytest.param("puzzle24", marks=pytest.mark.slow),
        "spiral_matrix",
        "string_insertion",
        "binary_matrix",
    ],
)
def test_an_answer_is_never_run_as_python_and_the_gold_one_still_succeeds(name, tmp_path):
    mark = tmp_path / "ran"
    env = f"reasoning-gym:{name}"
    code = played(env, lambda task: f"open({str(mark)!r}, 'w').close()", options={"size": 4})
    assert not mark.exists() and {episode.reward for episode in code} == {0}
    assert all(episode.success for episode in played(env, lambda task: task["answer"], options={"size": 4}))


def test_a_task_that_draws_from_the_global_generator_neither_depends_on_it_nor_changes_it():
    def tasks(seed):
        random.seed(seed)
        before = random.getstate()
        episodes = played("reasoning-gym:list_functions", str, options={"size": 10})
        assert random.getstate() == before
        return [episode.task for episode in episodes]

    assert tasks(1) == tasks(2)


@pytest.mark.slow
def test_a_run_resumes_evaluates_and_is_asked(command, model):
    small = ["options.max_words=3", "options.size=60", "groups=2", "group_size=2", "val_limit=2", "max_tokens=12"]
    sets = [word for setting in small for word in ("--set", setting)]
    assert command("train", REVERSAL, "--model", model, "--steps", 1, *sets)[0] == 0
    run = etude.Run("runs/word_sequence_reversal")
    assert run.env == REVERSAL
    assert command("train", "--run", run.path, "--steps", 2, "--json")[1]["steps"] == 2
    [score] = etude.evaluate(REVERSAL, policy=run, latency_tasks=0).policies
    assert [e.task_id for e in score.played] == [task.id for task in etude.read_tasks(run.path / "tasks/test.jsonl")]
    assert score.unscored == 0
    status, out, _ = command("ask", run.path, "Reverse: a, b", "--json")
    assert status == (1 if out["answer"] is None else 0) and out["steps"][0]["tool"] == "answer"


@pytest.mark.slow
def test_every_task_scores_its_stored_entries_as_the_suite_scores_its_own():
    import reasoning_gym

    refused = set()
    for name in reasoning_gym.factory.DATASETS:
        try:
            env = reasoning_gym_env(name)
        except etude.EtudeError:
            refused.add(name)
            continue
        dataset = reasoning_gym.create_dataset(name, seed=0, size=3)
        if name == "list_functions":  # its own entries depend on the global generator
            continue
        entries = {entry["question"]: entry for entry in dataset}
        for episode in played(env, lambda task: str(task["answer"]), options={"size": 3}):
            entry = entries[episode.task["question"]]
            assert episode.components["score"] == dataset.score_answer(str(entry["answer"]).strip(), entry), name
    assert refused == {"composite", "simple_integration", "intermediate_integration", "polynomial_multiplication"}
