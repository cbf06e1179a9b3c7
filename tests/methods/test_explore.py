"""The default method finds a success that sampling misses, learns it, resumes exactly, and stops when there is none."""

import random

import pytest

import etude
from etude.core.episode import Span, Trace
from etude.methods.explore import Explore
from etude.methods.replay import ReplayBuffer

QUICK = {"groups": 2, "group_size": 2, "max_turns": 1, "max_tokens": 24, "val_limit": 0, "audit": "off"}

pytestmark = pytest.mark.usefixtures("no_curve")


class Lock(etude.Env):
    """Open the lock."""

    code: str = "371"

    def prompt(self):
        return f"Go {self.task['serial']}"

    def allowed(self, tool, argument):
        return etude.Pattern("[0-9]{3}")

    def likely_values(self, tool, argument):
        return etude.Pattern("37[0-9]")

    @etude.tool(final=True)
    def dial(self, code: str) -> None:
        pass

    def success(self, episode):
        return episode.answer == self.code

    @classmethod
    def tasks(cls, data, split):
        return [{"serial": f"{split}{number}"} for number in range(2 if split == "test" else 8)]


@pytest.fixture
def train(model, tmp_path):
    def run(run="run", env=Lock, **settings):
        return etude.train(env, run=tmp_path / run, **{"model": model, **QUICK, **settings})

    return run


def test_it_is_the_default_and_learns_what_grpo_never_samples(train):
    run = train(steps=8, learning_rate=0.02)
    assert run.settings.method == "explore"
    assert (run.summary["success"]["base"], run.summary["success"]["final"]) == (0, 1)
    first = run.metrics()[0]
    assert first["success"] == 0 and first["episodes"] == 4 and first["found"] == first["replayed"] == 2
    assert set(first["replayed_tasks"]) == {episode.task_id for episode in list(run.episodes())[:4]}
    assert [episode.answer for episode in etude.read_episodes(run.path / "found/rl-000001.jsonl")] == ["371"] * 2
    assert train("grpo", steps=8, learning_rate=0.02, method="grpo").summary["success"]["final"] == 0


def test_a_resumed_run_equals_an_unbroken_one(train, tmp_path):
    unbroken = train("unbroken", steps=4, learning_rate=0.01)
    train("broken", steps=2, learning_rate=0.01)
    assert etude.train(run=tmp_path / "broken", steps=4).adapter_sha256 == unbroken.adapter_sha256


def test_when_nothing_succeeds_it_widens_and_then_stops_and_says_what_was_tried(train):
    run = train(steps=50, search=4, options={"code": "none"})
    searched = [row["searched"] for row in run.metrics()]
    assert len(searched) == 8 and searched[-1] > 2 * searched[0]
    diagnosis = run.summary["diagnosis"]
    assert f"none of {sum(searched) + 8 * 4} episodes succeeded" in diagnosis and "dial(code=" in diagnosis


def test_a_run_that_began_with_grpo_goes_on_with_it_and_its_defaults(train):
    train(steps=1, method="grpo")
    run = train(steps=2)
    assert (run.settings.method, run.settings.optimizer, len(run.metrics())) == ("grpo", "adamw", 2)


def test_an_environments_defaults_win_over_the_methods_and_may_name_another(train):
    slow = train(steps=0, env=type("Slow", (Lock,), {"defaults": {"learning_rate": 1e-5}})).settings
    assert (slow.method, slow.optimizer, slow.learning_rate) == ("explore", "muon", 1e-5)
    named = train("named", steps=0, env=type("Named", (Lock,), {"defaults": {"method": "grpo"}})).settings
    assert (named.method, named.optimizer) == ("grpo", "adamw")


def test_where_success_has_no_weight_the_default_is_grpo_and_explore_is_refused(train):
    class Paid(Lock):
        @etude.reward
        def size(self, episode):
            return int(episode.answer)

    blind = {"env": Paid, "steps": 1, "weights": {"success": 0}}
    assert train(**blind).settings.method == "grpo"
    with pytest.raises(etude.EtudeError, match="rests on `success`"):
        train("named", method="explore", **blind)


def test_a_success_that_the_reward_punishes_is_not_imitated(train):
    class Unsafe(Lock):
        @etude.reward(weight=2)
        def harm(self, episode):
            return -1.0 if episode.success else 0.0

    [row] = train(env=Unsafe, steps=1).metrics()
    assert (row["found"], row["replayed"]) == (2, 0)


def test_a_run_without_a_mask_keeps_that_whenever_its_command_is_given_again(train):
    named = type("Named", (Lock,), {"defaults": {"method": "grpo"}})
    train(env=named, steps=0, mask=False)
    assert [train(env=named, steps=steps).settings.mask for steps in (1, 2)] == [False, False]


def test_sql_has_a_rate_for_each_method_and_the_users_wins(train):
    def rate(name, **settings):
        tasks = {"tasks": [{"question": "How many?", "sql": "SELECT COUNT(*) FROM orders"}], "warm_start_steps": 0}
        return train(name, env="sql", steps=0, **tasks, **settings).settings.learning_rate

    assert (rate("a"), rate("b", method="grpo"), rate("c", learning_rate=0.5)) == (7e-4, 5e-5, 0.5)


def success(task, length=4):
    trace = Trace(tokens=[1] * length, logprobs=[None] * length, spans=[Span(turn=0, start=2, stop=length)])
    return etude.Episode(task_id=str(task), traces=[trace])


def test_the_buffer_trains_each_new_success_at_once_and_favours_the_least_used():
    buffer, stream = ReplayBuffer(), random.Random(0)
    buffer.add([success("old")])
    for _ in range(12):
        buffer.examples(1, stream)
    buffer.add([success("new", length=5)])
    assert [len(example.trace.tokens) for example in buffer.examples(0, stream)] == [5]
    assert [len(buffer.examples(1, stream)[0].trace.tokens) for _ in range(3)] == [5, 5, 5]


@pytest.mark.parametrize(("count", "length", "kept"), [(300, 4, 256), (100, 4096, 32)])
def test_the_buffer_is_bounded_in_episodes_and_in_tokens(count, length, kept):
    buffer = ReplayBuffer()
    buffer.add(success(number, length) for number in range(count))
    buffer.examples(0, random.Random(0))
    assert len(buffer) == kept


def test_while_nothing_has_succeeded_further_tasks_are_searched(train):
    class OneOpens(Lock):
        def success(self, episode):
            return episode.answer == "371" and self.task["serial"] == self.code

    first = train("first", OneOpens, steps=1, options={"code": "none"})
    played = {episode.task["serial"] for episode in etude.read_episodes(first.path / "episodes/rl-000001.jsonl")}
    for number in range(8):
        if f"train{number}" not in played:
            run = train(f"run{number}", OneOpens, steps=2, groups=2, options={"code": f"train{number}"})
            assert [row["found"] for row in run.metrics()] == [0, 1]
            break


class Jammed(Lock):
    """Every call that a model can write fails."""

    refuses_disallowed = False

    @etude.tool(final=True)
    def dial(self, code: str) -> None:
        if code != "open":
            raise etude.ToolError("jammed")

    def success(self, episode):
        return episode.answer == "open"

    def reference(self):
        yield "dial", {"code": "open"}


def test_after_a_warm_start_the_solver_shows_how_to_go_on_from_the_models_own_failed_call(train):
    taught = []

    class Watched(Explore):
        def examples(self, groups, step):
            examples = super().examples(groups, step)
            text = step.policy.renderer.template.text
            for each in examples:
                taught.append((text(each.trace.tokens), text([each.trace.tokens[at] for at in each.targets])))
            return examples

    settings = {"steps": 1, "max_turns": 2, "search": 0, "method": Watched()}
    train("no teacher", Jammed, **settings)
    assert taught == []
    train("teacher", Jammed, warm_start_steps=1, **settings)
    assert len(taught) == 2
    for whole, trained in taught:
        assert whole.count("dial(code=") == 2 and "jammed" in whole
        assert trained.count("dial(") == 1 and '"open"' in trained
