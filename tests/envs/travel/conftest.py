import pytest

from tests.envs.travel.world import write_database


@pytest.fixture(scope="session")
def database(tmp_path_factory):
    return write_database(tmp_path_factory.mktemp("database"))
