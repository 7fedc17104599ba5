import shutil

import pytest

from groksweep.cluster.tracking.client import DATABASE
from groksweep.cluster.tracking.own_database import local_store


@pytest.fixture(scope="session")
def empty_database(tmp_path_factory):
    results = tmp_path_factory.mktemp("empty")
    local_store(results)
    return results / DATABASE


@pytest.fixture
def results(tmp_path, empty_database):
    """A results folder with an awkward name. Its database is copied: creating one takes seconds."""
    folder = tmp_path / "é 50%25 ?#"
    folder.mkdir()
    shutil.copy(empty_database, folder)
    return folder
