"""What commands write from logs and episodes: it is as private as they are, and it destroys nothing."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import etude
from tests import tiny
from tests.logs.test_import import as_lines, chat
from tests.rewards.judging import by_answer, group
from tests.storage.limits import files_up_to, mode, usual_umask

pytestmark = pytest.mark.usefixtures("umask")


@pytest.fixture
def umask():
    with usual_umask():
        yield


def write_log(count, file="in.jsonl"):
    Path(file).write_text(as_lines({"messages": chat(f"Question {n} of {count}")} for n in range(count)))


def write_played(count):
    groups = etude.roll_out(tiny.Colours, [{"colour": "red"}], "reference", group_size=count)
    etude.write_episodes("in.jsonl", groups[0])


def write_answers(count):
    etude.write_episodes("in.jsonl", group(*(f"0.{n + 1}" for n in range(count))))


def write_plans(count):
    etude.write_episodes("in.jsonl", [etude.Episode(task_id=str(n), task={"org": "Oslo"}) for n in range(count)])


@pytest.fixture(params=["import logs", "score", "replay", "travel export"])
def writer(request, command, server):
    """A function that writes so many episodes to in.jsonl, and one that runs the command from there to out.jsonl."""
    server.answer = by_answer
    prepare, options = {
        "import logs": (write_log, []),
        "score": (write_answers, ["--judge", server.policy]),
        "replay": (write_played, ["--env", f"{tiny.__file__}:Colours"]),
        "travel export": (write_plans, []),
    }[request.param]
    return prepare, lambda *more: command(*request.param.split(), "in.jsonl", "--out", "out.jsonl", *options, *more)


@pytest.mark.parametrize(("source", "written"), [(0o600, 0o600), (0o640, 0o600), (0o644, 0o644)])
def test_an_output_is_as_private_as_its_input(writer, source, written):
    prepare, run = writer
    prepare(2)
    Path("in.jsonl").chmod(source)
    assert (run()[0], mode(Path("out.jsonl"))) == (0, written)


def test_a_file_that_holds_something_else_is_replaced_only_by_force(writer, server):
    prepare, run = writer
    prepare(3)
    assert run()[0] == 0
    before = Path("out.jsonl").read_bytes()
    calls = len(server.seen)
    prepare(2)
    status, _, errors = run()
    assert (status, "--force" in errors, Path("out.jsonl").read_bytes(), len(server.seen)) == (2, True, before, calls)
    assert (run("--force")[0], len(Path("out.jsonl").read_text().splitlines())) == (0, 2)


def test_the_same_import_may_be_run_again_also_when_the_log_has_new_tasks(command):
    for count in 2, 2, 3:
        Path("in.jsonl").write_text(as_lines({"messages": chat(f"Question {n}")} for n in range(count)))
        assert etude.import_logs("in.jsonl", "out.jsonl").imported == count


def test_score_keeps_other_scores_and_other_files_but_may_be_run_again(command, server):
    server.answer = by_answer
    write_answers(2)
    for _ in range(2):
        etude.score("in.jsonl", server.policy, out="out.jsonl")
    with pytest.raises(etude.EtudeError, match="would be lost"):
        etude.score("in.jsonl", server.policy.replace("big", "other"), out="out.jsonl")
    Path("notes.txt").write_text("mine")
    with pytest.raises(etude.EtudeError, match="holds no episodes"):
        etude.score("in.jsonl", server.policy, out="notes.txt", force=True)


def test_a_log_in_a_private_folder_is_private(command):
    Path("logs").mkdir(0o700)
    write_log(2, "logs/a.jsonl")
    etude.import_logs("logs", "out.jsonl")
    assert mode(Path("out.jsonl")) == 0o600


def test_an_import_on_a_full_disk_says_so_and_leaves_nothing(command, tmp_path):
    write_log(400)
    with pytest.raises(etude.EtudeError, match="Cannot write"), files_up_to(100_000):
        etude.import_logs("in.jsonl", "out.jsonl")
    assert [file.name for file in tmp_path.iterdir()] == ["in.jsonl"]


@pytest.mark.skipif(not hasattr(os, "O_TMPFILE"), reason="elsewhere the next import removes what is left")
def test_a_killed_import_leaves_no_copy(tmp_path):
    os.mkfifo(tmp_path / "log")
    script = "import etude; etude.import_logs('log', 'out.jsonl')"
    process = subprocess.Popen([sys.executable, "-c", script], cwd=tmp_path, env=os.environ | {"TMPDIR": str(tmp_path)})
    with (tmp_path / "log").open("w") as log:
        log.write(as_lines({"messages": chat(f"Question {n}")} for n in range(1000)))  # more than a pipe holds
        log.flush()
        process.kill()
        process.wait()
    assert [file.name for file in tmp_path.iterdir()] == ["log"]
