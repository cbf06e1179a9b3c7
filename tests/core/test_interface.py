import subprocess
import sys

import pytest

import etude
from etude.rollout.setup import Setup
from etude.storage.readers.config import parse_assignment
from tests.tiny import Library

PUBLIC = """
Agent
Call Chat Constraint DatasetEnv Design Dialogue Env Episode EtudeError Example Judge Learner LocalPolicy Method Opening
Pattern PettingZooWorld Policy Program Recorder Reply Report Result Run ScriptedPolicy Settings Signal SkipTask Step
Table Team
TensorBoard ToolError World audit calibrate check
decode_text design_reward evaluate export gate grpo imitation import_logs load_judge load_policy
open_text pass_hat_k read_episodes read_program read_tables read_tasks replay reward roll_out scalars score study tool
train
train_reward_model write_episodes
"""


def test_the_public_names_are_these():
    assert etude.__all__ == PUBLIC.split()
    assert [getattr(etude, name).__name__ for name in etude.__all__] == etude.__all__


@pytest.mark.parametrize(
    ("program", "absent"),
    [
        ("from etude.cli.main import build_parser; build_parser().format_help()", "torch transformers pydantic rich"),
        ("from etude.cli.main import main; main(['play', 'sql', '--task', 'test-0'])", "torch transformers"),
    ],
)
def test_help_and_play_load_no_heavy_library(program, absent):
    report = f"import sys; {program}; print('loaded', set(sys.modules) & set({absent.split()}))"
    assert subprocess.run([sys.executable, "-c", report], capture_output=True, text=True).stdout.endswith(
        "loaded set()\n"
    )


def test_a_signature_is_the_schema_even_with_names_that_pydantic_keeps():
    class Odd(Library):
        @etude.tool
        def load(self, schema: str, *, json: bool = False):
            """Load it."""

    tool = Setup.of(Odd).tools["load"]
    assert tool.schema["function"] == {
        "name": "load",
        "description": "Load it.",
        "parameters": {
            "type": "object",
            "properties": {"schema": {"type": "string"}, "json": {"type": "boolean", "default": False}},
            "required": ["schema"],
            "additionalProperties": False,
        },
    }
    assert tool.bind({"schema": "s"}) == {"schema": "s", "json": False}


def untyped(self, words): ...
def starred(self, *words: str): ...
def unresolved(self, words: "Missing"): ...  # noqa: F821
def opaque(self, words: subprocess.Popen): ...


@pytest.mark.parametrize(
    ("method", "message"),
    [
        (untyped, "'words' has no type hint"),
        (starred, "named parameters"),
        (unresolved, "Missing"),
        (opaque, "no JSON"),
    ],
)
def test_a_tool_without_a_usable_signature_is_named(method, message):
    with pytest.raises(etude.EtudeError, match=f"Tool {method.__name__}: .*{message}"):
        Setup.of(type("Bad", (Library,), {"find": etude.tool(method)}))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"learning_rat": 1}, "Did you mean 'learning_rate'"),
        ({"group_size": 1}, "group_size = 1: .* greater than or equal to 2"),
        ({"temperature": float("nan")}, "temperature = nan"),
        ({"weights": {"proces": 1}}, "Did you mean 'process'"),
        ({"reward": "outcom"}, "Did you mean 'outcome'"),
        ({"options": {"timout": 1}}, "Did you mean 'timeout'"),
        ({"options": {"timeout": "soon"}}, "options.timeout = 'soon'"),
    ],
)
def test_a_wrong_setting_is_named(settings, message):
    with pytest.raises(etude.EtudeError, match=message):
        Setup.of("sql", None, settings)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("learning-rate=1e-4", {"learning_rate": 1e-4}),
        ("grammar=false", {"grammar": False}),
        ("model=7", {"model": "7"}),
        ("minutes=none", {"minutes": None}),
        ("weights.process = 0", {"weights": {"process": 0}}),
        ("lora_targets=q_proj,v_proj", {"lora_targets": ["q_proj", "v_proj"]}),
    ],
)
def test_an_assignment_takes_its_settings_type(text, expected):
    assert parse_assignment(text) == expected


@pytest.mark.parametrize("name", ["sql", "email", "travel"])
def test_a_built_in_environment_is_stored_under_its_short_name(name):
    assert Setup.of(name).name == name
