"""These tests use the GPU if there is one, and else a stand-in. Most need only `trainables`."""

import gc
import os

import pytest
import torch

from benchmarks.bare_machine import copy_code_without_cloudpickle
from tests.gpu.stand_in import stand_in

os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")  # as in a worker
copy_code_without_cloudpickle()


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
