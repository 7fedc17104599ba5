import os
from pathlib import Path

import pytest
from hypothesis import settings

from groksweep.cluster.machines import offline
from groksweep.cluster.machines.process import collect_garbage_rarely

collect_garbage_rarely()
os.environ.update(offline.MLFLOW | offline.LOCAL_RAY)
for variable in ("RAY_ADDRESS", "MLFLOW_TRACKING_URI"):
    os.environ.pop(variable, None)

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)  # before any test is deselected
def pytest_collection_modifyitems(items):
    """Files with slow tests go first, so that all processes of a run end at about the same time."""
    long = {item.path for item in items if item.get_closest_marker("slow")}
    items.sort(key=lambda item: item.path not in long)


@pytest.fixture(scope="session")
def shared():
    """The reference data that the maintainers keep beside the checkout."""
    folder = Path(__file__).resolve().parents[2] / "shared"
    if not (folder / "reference").is_dir():
        pytest.skip("needs the reference data in ../shared, which a clone does not include")
    return folder


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """An empty cache of tokens, for this process and those that it starts."""
    monkeypatch.setenv("GROKSWEEP_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def corpus(tmp_path, cache):
    """A folder with a tiny text and its tokenizer."""
    from tests.tiny_corpus import write_corpus

    return write_corpus(tmp_path / "text")
