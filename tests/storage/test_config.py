from argparse import Namespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import etude
from etude.cli import options
from etude.core.settings import Settings
from etude.rollout.setup import Setup
from etude.storage.readers.config import parse_assignment, read_config
from tests.storage.damage import spliced

CONFIG = b"""steps = 3
lora_targets = ["q_proj"]
weights.success = 2.0
prices = {big = [1, 2]}
[[schedule]]
steps = 2
[[program.components]]
name = "right"
expression = "correct"
"""
NAMES = st.sampled_from(sorted(Settings.model_fields)) | st.sampled_from(
    ["program", "weights.success", "options.a", ""]
)
VALUES = st.text(max_size=4) | st.sampled_from(
    [
        *(
            "none",
            "true",
            "-1",
            "nan",
            "1e999",
            "9" * 400,
            "9" * 5000,
            "0x" + "f" * 5000,
            "1979-05-27",
            "a,b",
            "1\nb=2",
        ),
        *('"\\u0000"', "\udcff", "[]", "[{}]", "[[1]]", "{}", "{a=1}", "[" * 2000, "{" + "a." * 2000 + "a=1}"),
    ]
)
ASSIGNMENTS = st.builds("{}={}".format, NAMES, VALUES)
SOUND_ASSIGNMENTS = st.one_of(
    st.builds("{}={}".format, st.sampled_from(["steps", "seed", "max_turns"]), st.integers(1, 10**6)),
    st.builds("{}={}".format, st.sampled_from(["learning_rate", "weights.success"]), st.floats(0.001, 1)),
    st.builds("model={}".format, st.text("ab/.-é", min_size=1, max_size=8)),
)
CONFIGS = st.just(b"") | spliced(CONFIG) | ASSIGNMENTS.map(lambda line: line.encode(errors="surrogateescape"))


def test_any_config_and_assignments_give_settings_or_a_clear_error(tmp_path):
    accepted = []

    def check(config, assignments):
        file = tmp_path / "config.toml"
        file.write_bytes(config)
        try:
            found = Setup.of(
                "lockers", None, options.settings(Namespace(command_name="train", config=file, set=assignments))
            ).settings
        except etude.EtudeError as error:
            assert str(error)
        else:
            accepted.append(found)
            assert Settings.model_validate_json(found.model_dump_json()) == found

    settings(max_examples=50)(given(CONFIGS, st.lists(ASSIGNMENTS, max_size=2))(check))()
    accepted.clear()
    settings(max_examples=30)(given(st.just(b""), st.lists(SOUND_ASSIGNMENTS, min_size=1, max_size=3))(check))()
    assert len(accepted) >= 15


@pytest.mark.parametrize(
    ("value", "cause"),
    [("{" + "a." * 2000 + "a=1}", "nested deeper"), ("0x" + "f" * 5000, "digits")],
    ids=["deep", "long"],
)
def test_a_value_that_could_not_be_shown_is_refused(tmp_path, value, cause):
    (tmp_path / "c.toml").write_text(f"loss = {value}")
    with pytest.raises(etude.EtudeError, match=f"c.toml: .*{cause}"):
        read_config(tmp_path / "c.toml")
    with pytest.raises(etude.EtudeError, match=f"--set loss: .*{cause}"):
        parse_assignment(f"loss={value}")
