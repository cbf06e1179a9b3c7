import importlib.util
import json
import sys
from functools import cache

import pytest

import etude
from etude.envs.suites.tau_bench import tau_bench_env

IS_INSTALLED = importlib.util.find_spec("tau_bench") is not None
LEAVES = etude.ScriptedPolicy(["Hello.", "Thanks. ###STOP###"])


@pytest.fixture
def installed(public_data):
    if not IS_INSTALLED:
        pytest.skip("tau_bench is not installed")


def with_user(domain, user):
    return type("Scripted", (tau_bench_env(domain),), {"user": user})


@cache
def held_out(domain):
    return tau_bench_env(domain).tasks(None, "test")


def play(domain, task, moves, user=LEAVES):
    [[episode]] = etude.roll_out(with_user(domain, user), [task], etude.ScriptedPolicy(moves), group_size=1)
    return episode


@pytest.mark.skipif(IS_INSTALLED, reason="tau_bench is installed")
def test_a_missing_package_gives_its_install_command(command):
    status, _, errors = command("eval", "tau-bench:retail", "--policy", "reference")
    assert status == 2 and "pip install --no-deps git+" in errors and "litellm" not in sys.modules


@pytest.mark.slow
@pytest.mark.parametrize(("domain", "count"), [("retail", 115), ("airline", 50)])
def test_the_gold_actions_earn_one_on_every_test_task(installed, domain, count):
    [score] = etude.evaluate(with_user(domain, LEAVES), policy="reference").policies
    assert score.n == count and [episode.error for episode in score.played if episode.error] == []
    assert [episode.task_id for episode in score.played if episode.reward != 1] == []


@pytest.mark.slow
def test_the_logged_runs_replay_to_their_tool_results_and_rewards(installed, public_data):
    runs = json.loads((public_data / "logs/tau_bench_airline.json").read_text())
    episodes = []
    for run in runs:
        moves = []
        for message in run["traj"]:
            if message.get("tool_calls"):
                moves.append(
                    [(call["function"]["name"], call["function"]["arguments"]) for call in message["tool_calls"]]
                )
            elif message["role"] == "assistant":
                moves.append(message["content"])
        user = etude.ScriptedPolicy([message["content"] for message in run["traj"] if message["role"] == "user"])
        episode = play("airline", held_out("airline")[run["task_id"]], moves, user)
        logged = [message["content"] for message in run["traj"] if message["role"] == "tool"]
        # The logs are older than the package, whose addresses have since renamed one field.
        assert [step.result for step in episode.steps] == [text.replace('"province":', '"state":') for text in logged]
        episodes.append(episode)
    assert [episode.reward for episode in episodes] == [run["reward"] for run in runs]
    assert len(runs) == 20 and etude.pass_hat_k(episodes, 1) == pytest.approx(0.2)


@pytest.mark.slow
def test_the_right_calls_earn_nothing_until_the_conversation_ends_and_no_hosted_model_is_loaded(installed):
    task = held_out("airline")[0]
    calls = [(action["name"], action["kwargs"]) for action in task["actions"]]
    assert play("airline", task, calls).reward == 0
    assert play("airline", task, ["Done."]).reward == 0
    assert play("airline", task, [*calls, "Done."]).reward == 1
    assert play("airline", task, [*calls, ("transfer_to_human_agents", {"summary": "Booked."})]).reward == 1
    assert "litellm" not in sys.modules


@pytest.mark.slow
def test_a_call_that_does_not_fit_its_schema_gets_the_benchmarks_own_reply(installed):
    task, gold = next(
        (task, action)
        for task in held_out("retail")
        for action in task["actions"]
        if action["name"] == "cancel_pending_order"
    )
    [step] = play("retail", task, [(gold["name"], gold["kwargs"] | {"reason": "too dear"})]).steps
    assert step.result == "Error: invalid reason"


@pytest.mark.slow
def test_the_calculator_runs_no_python(installed):
    moves = [("calculate", {"expression": text}) for text in ("(3 + 4) / 3", "2 ** 3")]
    result, power = play("airline", held_out("airline")[0], moves).steps
    assert result.result == "2.33" and power.error


@pytest.mark.slow
def test_no_training_task_is_a_test_task_and_airline_has_none(installed):
    train = {task["instruction"] for task in tau_bench_env("retail").tasks(None, "train")}
    assert len(train) > 400 and not train & {task["instruction"] for task in held_out("retail")}
    with pytest.raises(etude.EtudeError, match="test tasks only"):
        etude.roll_out("tau-bench:airline", None, "reference")


@pytest.mark.slow
def test_it_is_named_on_the_command_line_and_serves_for_retention(installed, command, server):
    from tests.rewards.judging import completion

    server.answer = lambda request: completion("Hello." if len(request["messages"]) == 2 else "###STOP###")
    arguments = ("--policy", "reference", "--limit", 2, "--json")
    status, out, _ = command("eval", "tau-bench:retail", *arguments, "--set", f"options.user={server.policy}")
    assert status == 0 and out["policies"][0]["success"] == 1
    idle = etude.ScriptedPolicy(["No."])
    report = etude.evaluate("sql", policy=[idle, idle], eval_limit=2, retention=with_user("retail", LEAVES))
    assert [(score.n, score.unscored) for score in report.retention[0].policies] == [(2, 0), (2, 0)]
