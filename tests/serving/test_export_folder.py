"""An export is written whole or not at all, and destroys nothing."""

import shutil

import pytest

import etude
from tests.serving.test_export import train
from tests.storage.limits import files_up_to, mode, usual_umask


@pytest.fixture(scope="module")
def run(model, tmp_path_factory):
    return train(model, tmp_path_factory.mktemp("export") / "run")


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


@pytest.mark.parametrize("format", ["adapter", "merged", "gguf"])
def test_a_full_disk_is_a_clear_error_and_leaves_no_half_export(run, tmp_path, format):
    etude.export(run, tmp_path / "old", format=format)
    before = contents(tmp_path / "old")
    for out, room in ("old", max(map(len, before.values())) - 100), ("new", 4000):
        with pytest.raises(etude.EtudeError, match="Cannot write"), files_up_to(room):
            etude.export(run, tmp_path / out, format=format)
    assert (list(tmp_path.iterdir()), contents(tmp_path / "old")) == ([tmp_path / "old"], before)


def test_a_different_export_is_replaced_only_by_force_and_keeps_its_modes(run, command, tmp_path):
    export = "export", run.path, "--out", "out", "--format", "merged"
    assert command(*export)[0] == 0
    before = contents(tmp_path / "out")
    status, _, errors = command(*export, "--dtype", "bf16")
    assert (status, "--force" in errors, contents(tmp_path / "out")) == (2, True, before)
    (tmp_path / "out" / "README.md").chmod(0o600)
    (tmp_path / "out" / "model.safetensors.index.json").write_text("{}")
    assert command(*export, "--dtype", "bf16", "--force")[0] == 0
    after = contents(tmp_path / "out")
    assert (after.keys(), mode(tmp_path / "out" / "README.md")) == (before.keys(), 0o600)
    assert after["model.safetensors"] != before["model.safetensors"]


def test_what_a_kill_left_is_removed_and_a_private_run_gives_private_files(run, tmp_path):
    shutil.copytree(run.path, tmp_path / "run").chmod(0o700)
    (tmp_path / "out" / "unfinished-export.123.partial").mkdir(parents=True)
    with usual_umask():
        etude.export(tmp_path / "run", tmp_path / "out")
    assert {mode(file) for file in (tmp_path / "out").iterdir()} == {0o600}
