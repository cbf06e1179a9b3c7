import contextlib
import json
import shutil
from argparse import Namespace
from dataclasses import asdict

import pytest
from hypothesis import given
from hypothesis import strategies as st

import etude
from etude.cli import review
from etude.reward_design import approval
from etude.reward_design.trail import CheckResult, Trail, TrainingCheck, Trial
from etude.rewards.programs.files import write_program
from tests.reward_design.damage import damaged
from tests.rewards.accepted import assert_often_accepted

PROGRAM = etude.Program.of({"name": "x", "expression": "norm(at) + norm(at * at)"})


def waiting():
    check = TrainingCheck(steps=1, version=0, success=0, score=0, reward=0)
    signals = {"at": asdict(etude.Signal("a place", size=2))}
    trail = Trail(job={"goal": "Win.", "signals": signals}, checks=[check], notes=["A note."])
    outcome = {"trial": Trial(fitness=1, success=1, score=1), "verdicts": [CheckResult(check="idle", passed=False)]}
    trail.add(None, stage="round 1", source="writer", program=PROGRAM, status="pending", **outcome)
    return trail


def test_any_trail_is_refused_or_can_be_shown_and_decided_on(tmp_path):
    folder = tmp_path / "design"
    decided = []

    def check(text):
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        (folder / "trail.json").write_bytes(text.encode())
        try:
            shown = review.run(Namespace(design=folder, accept=False, reject=False, edit=None))
        except etude.EtudeError as error:
            assert "trail.json" in str(error)
            return False
        assert shown.parts[0].startswith("Goal") and json.dumps(shown.data)
        write_program(folder / "pending.toml", PROGRAM)
        with contextlib.suppress(etude.EtudeError):
            decided.append(approval.decide(folder, "edit").status)
        return True

    assert_often_accepted(check, damaged(waiting().model_dump(mode="json")).map(json.dumps))
    assert set(decided) == {"pending"}


@given(st.text(st.characters(codec="utf-8"), max_size=20))
def test_text_that_is_no_trail_is_refused_by_name(tmp_path_factory, text):
    folder = tmp_path_factory.getbasetemp()
    (folder / "trail.json").write_bytes(text.encode())
    with pytest.raises(etude.EtudeError, match=r"trail\.json"):
        Trail.read(folder)


@pytest.mark.parametrize("change", [{"signals": {"at": 2}}, {"goal": json.loads("[" * 300 + "]" * 300)}])
def test_a_damaged_job_is_refused(tmp_path, change):
    stored = waiting().model_dump(mode="json")
    stored["job"] |= change
    (tmp_path / "trail.json").write_text(json.dumps(stored))
    write_program(tmp_path / "pending.toml", PROGRAM)
    with pytest.raises(etude.EtudeError, match="is damaged"):
        approval.decide(tmp_path, "edit")


def test_an_overlong_folder_name_is_refused(tmp_path):
    with pytest.raises(etude.EtudeError, match="is not a folder of"):
        Trail.read(tmp_path / ("x" * 300))


def test_a_damaged_decision_is_refused(tmp_path):
    waiting().save(tmp_path)
    version = approval.decide(tmp_path, "reject")
    next(tmp_path.glob("decisions/*")).write_text("[" * 5000)
    with pytest.raises(etude.EtudeError, match="Delete it, and decide again"):
        approval.decided(tmp_path, version)
