"""These tests use the GPU if there is one, and else a stand-in. Most need only `trainables`."""

import gc
import os

import pytest
import torch

from benchmarks.bare_machine import do_without_missing_libraries
from groksweep.trainables.config.settings import Settings
from groksweep.trainables.models.language_model import LanguageModel
from groksweep.trainables.packs import trial
from groksweep.trainables.tasks.corpus import Corpus
from groksweep.trainables.tasks.token_file import write_tokens
from tests.gpu.stand_in import stand_in

os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")  # as in a worker
do_without_missing_libraries()


@pytest.fixture(autouse=True, scope="module")
def _quick_collections():
    """A pack collects garbage often, and earlier tests leave millions of objects to look at."""
    gc.freeze()
    yield
    gc.unfreeze()


@pytest.fixture
def gpu():
    if torch.cuda.is_available():
        yield torch.device("cuda")
    else:
        with stand_in():
            yield torch.device("cuda")


@pytest.fixture
def counting():
    """The stand-in itself."""
    if torch.cuda.is_available():
        pytest.skip("the stand-in is for machines without a GPU")
    with stand_in() as counter:
        yield counter


@pytest.fixture(autouse=True)
def _trusted_stand_in(monkeypatch):
    """Its trial would add a second to each test. A real GPU is always tried."""
    if not torch.cuda.is_available():
        monkeypatch.setenv(trial.TRUST_GPU, "1")


@pytest.fixture
def untried(_trusted_stand_in, monkeypatch):
    """As in a new worker, which has tried no kind of run yet."""
    monkeypatch.delenv(trial.TRUST_GPU, raising=False)
    monkeypatch.setattr(trial, "_found", {})


@pytest.fixture
def language(tmp_path, monkeypatch):
    monkeypatch.setenv("GROKSWEEP_CACHE", str(tmp_path))
    corpus = Corpus(data="sha256:" + "0" * 16, tokenizer="sha256:" + "1" * 16, context=8)
    corpus.token_file.parent.mkdir(exist_ok=True)
    with corpus.token_file.open("w+b") as file:
        write_tokens(file, 37, [[n % 37 for n in range(400)]], [[n % 37 for n in range(5, 90)]])
    model = LanguageModel(depth=2, width=32, heads=2, mlp_width=32)
    settings = Settings(task=corpus, model=model, lr=0.01, batch_size=6, grok_accuracy=None)
    return settings.changed({"method": "linear_srip", "evaluate_every": 4})


@pytest.fixture
def real_gpu():
    if not torch.cuda.is_available():
        pytest.skip("needs a real GPU")
    return torch.device("cuda")


@pytest.fixture
def in_float64():
    """For a user's modules and data."""
    torch.set_default_dtype(torch.float64)
    yield
    torch.set_default_dtype(torch.float32)
