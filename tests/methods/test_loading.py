"""A method gets the same settings from every entry point, and a mistake in it is refused before any training."""

from pathlib import Path
from typing import Annotated, ClassVar, Literal

import pytest
from pydantic import Field

import etude
from tests.tiny import Colours

QUICK = {"groups": 1, "group_size": 2, "max_turns": 1, "max_tokens": 12, "val_limit": 0, "eval_limit": 2}
ENV = "tests.tiny:Colours"
MINE = """
from __future__ import annotations
from typing import TYPE_CHECKING, Literal
import etude
if TYPE_CHECKING:
    from torch import Tensor

class Mine(etude.Method):
    beta: float = 0.1
    teacher_mode: Literal["a", "b"] = "a"
    api_key: str = ""
    average: Tensor | None = None

    def examples(self, groups, step):
        step.metrics["beta"] = self.beta
        step.metrics["key_length"] = len(self.api_key)
        return []
"""


class Idle(etude.Method):
    def examples(self, groups, step):
        return []


class Typed(Idle):
    mode: Literal["a", "b"] = "a"
    cap: float | None = None
    beta: float = 0
    keep: Annotated[int, Field(ge=1)] = 4
    constant: ClassVar[int] = 3
    larger: etude.Policy | None = None


class Undeclared(Idle):
    def __init__(self, scale=1.0):
        self.scale = scale


class Declared(Idle):
    scale: float = 1.0

    def __init__(self, scale=1.0):
        self.scale = scale
        self.doubled = 2 * scale

    def examples(self, groups, step):
        step.metrics["doubled"] = self.doubled
        return []


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch, no_curve):
    monkeypatch.chdir(tmp_path)
    Path("mine.py").write_text(MINE)


@pytest.fixture
def train(model):
    def run(method, env=Colours, **settings):
        return etude.train(env, run="run", method=method, model=model, steps=1, test_base=False, **QUICK, **settings)

    return run


@pytest.mark.parametrize("owner", ["method", "environment"])
def test_a_judge_in_the_defaults_gives_the_reward(train, model, owner):
    judged = {"defaults": {"judge": str(model)}}
    if owner == "method":
        run = train(type("Judged", (Idle,), judged))
    else:
        run = train(Idle, type("Judged", (Colours,), judged))
    assert "judge" in run.metrics()[0]["components"]


def test_a_resume_asks_for_a_secret_setting_again(train, command):
    train("mine.py:Mine", api_key="open-sesame-1")
    status, _, errors = command("train", "--run", "run", "--steps", 2)
    assert status == 2 and "--set api_key=VALUE" in errors
    assert command("train", "--run", "run", "--steps", 2, "--set", "api_key=open-sesame-1")[0] == 0
    assert [row["key_length"] for row in etude.Run("run").metrics()] == [13, 13]
    assert "sesame" not in Path("run/run.json").read_text()


def test_a_constructors_declared_argument_holds_through_a_resume(train):
    train(Declared(5.0))
    assert [row["doubled"] for row in etude.train(run="run", steps=2).metrics()] == [10, 10]
    with pytest.raises(etude.EtudeError, match="method_options was"):
        etude.train(run="run", method=Declared(7.0), steps=3)


def test_settings_take_their_annotated_types(train):
    run = train(Typed, mode="b", cap="2", beta=0.5)
    assert run.settings.method_options == {"mode": "b", "cap": 2.0, "beta": 0.5, "keep": 4}


@pytest.mark.parametrize("entry", [etude.train, etude.check])
@pytest.mark.parametrize(
    ("method", "settings", "message"),
    [
        ("nope.py:X", {}, "no such file"),
        (Undeclared(5.0), {}, "takes `scale`.* `scale: float = 1.0`"),
        (Typed, {"mode": "zzz"}, "'a' or 'b'"),
        (Typed, {"beta": float("nan")}, "finite"),
        (Typed, {"cap": float("inf")}, "finite"),
        (Declared(float("nan")), {}, "finite"),
        (Typed, {"keep": 0}, "greater than or equal to 1"),
        (Typed, {"betta": 0.5}, "Did you mean 'beta'"),
        (Typed, {"constant": 1}, "Unknown setting 'constant'"),
        (Typed, {"method_options": 3}, "must be a table"),
        ("mine.py:Mine", {"teacher_mode": "zzz"}, "'a' or 'b'"),
        (type("Typo", (Idle,), {"colect": lambda self, step: []}), {}, "Did you mean `collect`"),
        (type("Typo", (Idle,), {"default": {"groups": 1}}), {}, "Did you mean `defaults`"),
        (type("Bad", (Idle,), {"defaults": {"groups": -1}}), {}, "It comes from the method"),
    ],
)
def test_a_mistake_is_refused_before_anything_is_written(entry, method, settings, message):
    with pytest.raises(etude.EtudeError, match=message):
        entry(Colours, method=method, **settings)
    assert not Path("runs").exists()


def test_one_config_with_a_methods_setting_serves_every_command(command, model):
    Path("c.toml").write_text('method = "mine.py:Mine"\nbeta = 0.3\neval_limit = 2\n')
    evaluate = ["eval", ENV, "--config", "c.toml", "--policy", "reference"]
    check = ["check", ENV, "--config", "c.toml", "--model", model]
    assert command(*evaluate)[0] == 0
    assert command(*check)[0] == 0
    assert command(*evaluate, "--set", "beta=0.2")[0] == 2
    assert "Setting beta = 'much'" in command(*check, "--set", "beta=much")[2]


def write_study(model, variants):
    Path("studies").mkdir()
    Path("mine.py").rename("studies/mine.py")
    quick = "\n".join(f"{name} = {value}" for name, value in QUICK.items())
    settings = f'model = "{model}"\nsteps = 1\nlatency_tasks = 0\n{quick}'
    Path("studies/s.toml").write_text(f'env = "{ENV}"\n[settings]\n{settings}\n{variants}\n')
    return "studies/s.toml"


def test_a_study_finds_a_method_beside_its_file_and_gives_it_its_settings(model):
    variant = 'method = "mine.py:Mine"\nbeta = 0.3\nteacher_mode = "b"\napi_key = "open-sesame-2"'
    etude.study(write_study(model, f"[start]\n[variants.mine]\n{variant}"))
    assert etude.Run("runs/s/mine-0").metrics()[0]["beta"] == 0.3
    assert "sesame" not in Path("studies/s/mine-0.json").read_text()


@pytest.mark.parametrize(
    ("variant", "message"),
    [('method = "nope.py:Mine"', "no such file"), ('method = "mine.py:Mine"\nbeta = "much"', "Setting beta")],
)
def test_a_study_refuses_a_bad_method_before_its_first_variant_trains(model, variant, message):
    with pytest.raises(etude.EtudeError, match=f"variant 'mine'.*{message}"):
        etude.study(write_study(model, f"[variants.base]\n[variants.mine]\n{variant}"))
    assert not Path("runs").exists()


def test_a_script_that_trains_gives_its_class_and_does_not_train_again(train, caplog):
    Path("mine.py").write_text(f'{MINE}\netude.train("{ENV}", method=Mine, model="reference", run="again")\n')
    assert train("mine.py:Mine").summary["steps"] == 1
    assert "It was run only up to that call" in caplog.text


def test_a_script_that_trains_before_its_class_is_refused(train):
    Path("mine.py").write_text(MINE.replace("class Mine", f'etude.train("{ENV}", model="reference")\nclass Mine'))
    with pytest.raises(etude.EtudeError, match=r"mine\.py calls `etude\.train` when it is imported.*__main__"):
        train("mine.py:Mine")


def test_an_evaluation_uses_the_judge_in_an_environments_defaults(model):
    judged = type("Judged", (Colours,), {"defaults": {"judge": str(model), "max_turns": 1, "max_tokens": 8}})
    [score] = etude.evaluate(judged, None, "reference", eval_limit=2, latency_tasks=0).policies
    assert all("judge" in episode.components for episode in score.played) and score.played
