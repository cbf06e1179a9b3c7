from functools import partial

import pytest

import etude

ROWS = [{"prompt": "What is 2 + 2?", "solution": "4"}]


def correct(completions, solution, **kwargs):
    return [float(text == gold) for text, gold in zip(completions, solution, strict=True)]


async def length(completions, scale=1, **kwargs):
    return [scale * len(text) for text in completions]


def abstains(**kwargs):
    return [None]


def play(reply="4", rows=ROWS, **members):
    env = type("Sums", (etude.DatasetEnv,), members)
    [[episode]] = etude.roll_out(env, rows, etude.ScriptedPolicy([reply]), group_size=1)
    return episode


def test_the_reward_is_the_weighted_sum_of_the_functions_and_success_adds_nothing():
    functions = [correct, length, partial(length, scale=10), abstains]
    episode = play(reward_funcs=functions, reward_weights=[2, -0.5, 1, 7], success_func=correct)
    assert episode.components == {"success": 1, "correct": 1, "length": 1, "length_": 10, "abstains": 0}
    assert episode.reward == 11.5 and episode.success
    assert play("5", reward_funcs=[length], success_func=correct).success is False
    assert play(reward_funcs=[correct]).success is None


def test_a_conversational_row_keeps_its_roles_and_gets_its_completion_as_messages():
    prompt = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "2 + 2?"}]
    seen = {}

    def spy(log_metric, **kwargs):
        seen.update(kwargs)
        log_metric("seen", 3)
        return [1]

    episode = play(rows=[{"prompt": prompt, "level": 2}], reward_funcs=[spy])
    assert episode.messages[:2] == prompt and episode.metrics == {"seen": 3}
    assert (seen["prompts"], seen["level"]) == ([prompt], [2])
    assert seen["completions"] == [[{"role": "assistant", "content": "4"}]]


@pytest.mark.parametrize(
    ("function", "cause"),
    [(abstains, "gave None"), (lambda **_: 1.0, "not a list with one value"), (lambda **_: [1 / 0], "ZeroDivision")],
)
def test_a_function_that_gives_no_score_leaves_the_episode_unscored(function, cause):
    episode = play(reward_funcs=[function])
    assert episode.reward is None and cause in episode.error


def test_a_subclass_replaces_its_parents_functions_and_a_function_may_have_a_hooks_name():
    def prompt(**kwargs):
        return [3]

    parent = type("Parent", (etude.DatasetEnv,), {"reward_funcs": [correct, length]})
    child = type("Child", (parent,), {"reward_funcs": [prompt, correct]})
    [[episode]] = etude.roll_out(child, ROWS, etude.ScriptedPolicy(["4"]), group_size=1)
    assert episode.components == {"prompt_": 3, "correct": 1}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"reward_funcs": correct}, "must be a list of functions"),
        ({"reward_funcs": [correct], "reward_weights": [1, 2]}, "1 reward_funcs, and 2 weights"),
        ({"reward_funcs": [correct], "rows": [{"text": "Hi"}]}, "needs a `prompt`. Its columns are: text"),
    ],
)
def test_a_mistake_is_named(arguments, message):
    with pytest.raises(etude.EtudeError, match=message):
        play(**arguments)


def test_a_function_gets_the_ids_that_the_model_wrote(model):
    class Short(etude.DatasetEnv):
        reward_funcs = (lambda completion_ids, **_: [len(ids) for ids in completion_ids],)

    [[episode]] = etude.roll_out(Short, ROWS, model, group_size=1, max_tokens=5, seed=0)
    assert episode.reward == episode.completion_tokens > 0
