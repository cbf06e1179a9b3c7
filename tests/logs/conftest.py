import pytest

import etude
from tests.logs.test_import import as_lines


@pytest.fixture
def episodes_of(tmp_path_factory):
    """Imports records, and returns the counts and the episodes."""

    def read(records):
        folder = tmp_path_factory.mktemp("log")
        (folder / "log.jsonl").write_text(as_lines(records))
        counts = etude.import_logs(folder / "log.jsonl", folder / "out.jsonl")
        return counts, list(etude.read_episodes(folder / "out.jsonl"))

    return read
