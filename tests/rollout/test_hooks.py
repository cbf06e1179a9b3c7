import inspect

import pytest

import etude
from etude.rollout.setup import Setup

OPTIONAL = "success constraints well_formed reference respond metrics guide cited_sources tasks write_tasks call_tool"


class Plain(etude.Env):
    def prompt(self):
        return "Go"


def play(env, *moves):
    return etude.roll_out(env, [{"n": 1}], etude.ScriptedPolicy(moves), group_size=1)[0][0]


@pytest.mark.parametrize("hook", [*OPTIONAL.split(), "outcome", "show_answer"])
def test_each_hook_is_declared_and_counts_only_where_it_is_overridden(hook):
    assert inspect.getdoc(getattr(etude.Env, hook))
    assert not Setup.of(Plain).has(hook)


def test_an_environment_without_success_has_no_such_component_or_signal():
    setup = Setup.of(Plain)
    assert "success" not in setup.weights and "correct" not in setup.signals
    assert play(Plain, "hi").success is None


@pytest.mark.parametrize(
    ("name", "method", "hook"),
    [
        ("sucess", lambda self, episode: True, "success"),
        ("Success", lambda self, e: True, "success"),
        ("reponse", lambda self, message: None, "respond"),
        ("response", lambda self, text: None, "respond"),
        ("well_formd", lambda self, episode: True, "well_formed"),
        ("refrence", lambda self: [], "reference"),
        ("metric", lambda self, episode: {}, "metrics"),
        ("taks", classmethod(lambda cls, data, split: []), "tasks"),
        ("sytsem", lambda self: "", "system"),
    ],
)
def test_a_misspelt_hook_is_refused_with_the_right_name(name, method, hook):
    with pytest.raises(etude.EtudeError, match=f"Mine.{name} is never called. Did you mean `{hook}`"):
        play(type("Mine", (Plain,), {name: method}), "hi")


def test_a_misspelling_is_noticed_in_a_class_that_a_function_defines():
    class Local(Plain):
        def sucess(self, episode):
            return True

    with pytest.raises(etude.EtudeError, match="Did you mean `success`"):
        play(Local, "hi")


def test_a_teams_misspelt_hook_is_refused():
    members = {"agents": ("a",), "prompt": Plain.prompt, "credt": lambda self, episode: {}}
    with pytest.raises(etude.EtudeError, match="Did you mean `credit`"):
        play(type("Mine", (etude.Team,), members), "hi")


def test_helpers_with_names_like_a_hooks_are_left_alone():
    class Helpful(Plain):
        def references(self): ...
        def clone(self): ...
        def closed(self): ...
        def guess(self): ...
        def resend(self, mail): ...
        def success_rate(self, episode): ...
        def metric(self, name): ...
        def _sucess(self, episode): ...

        def constraint(self, episode):
            return 2

        @etude.reward
        def succes(self, episode):
            return self.constraint(episode)

    assert play(Helpful, "hi").reward == 2


def test_hooks_may_be_async_turned_off_or_come_from_a_mixin_that_stands_after_env():
    class Graded:
        async def success(self, episode):
            return episode.answer == "bye"

        async def respond(self, text):
            return "And?" if text == "hi" else None

        def reference(self):
            yield "bye"

        @classmethod
        def tasks(cls, data, split):
            return [{"env": cls.__name__}]

    class Mixed(Plain, Graded):
        pass

    class Unsolved(Mixed):
        reference = None

    assert (play(Mixed, "hi", "bye").success, play(Mixed, "hi", "bye").turns) == (True, 2)
    [[episode]] = etude.roll_out(Mixed, None, "reference", group_size=1)
    assert episode.success and episode.task == {"env": "Mixed"}
    with pytest.raises(etude.EtudeError, match="has no `reference`"):
        etude.roll_out(Unsolved, None, "reference")


def test_a_tool_or_a_reward_with_a_hooks_name_is_not_that_hook():
    class Monitoring(Plain):
        @etude.tool
        def metrics(self, host: str) -> str:
            return f"{host} is up"

        @etude.tool
        def constraints(self) -> str:
            return "none"

        @etude.reward
        def well_formed(self, episode):
            return 0.5

    episode = play(Monitoring, ("metrics", {"host": "db"}), "done")
    assert (episode.steps[0].result, episode.reward, episode.metrics, episode.error) == ("db is up", 0.5, {}, None)
