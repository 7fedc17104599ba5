"""Designed experiments on grokking. These names are the whole Python interface.

Each is imported on first use, so `import groksweep` loads neither torch nor Ray.
"""

import importlib
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from analysis.coherence.score import coherence_score as coherence_score
    from cluster.follow_ups.definition import FollowUp as FollowUp
    from cluster.follow_ups.definition import Snapshot as Snapshot
    from cluster.follow_ups.gcs import GCS as GCS
    from sweeps.cli import main as main
    from sweeps.grid import grid as grid
    from sweeps.horizon import Epochs as Epochs
    from sweeps.horizon import Steps as Steps
    from sweeps.results import Results as Results
    from sweeps.results import load as load
    from sweeps.scripting import analyze as analyze
    from sweeps.scripting import run as run
    from sweeps.search import Range as Range
    from sweeps.search import Search as Search
    from sweeps.study import Arm as Arm
    from sweeps.study import Quick as Quick
    from sweeps.study import Study as Study
    from trainables.corpus import Corpus as Corpus
    from trainables.errors import InputError as InputError
    from trainables.hooks import Context as Context
    from trainables.hooks import Regularizer as Regularizer
    from trainables.language_model import LanguageModel as LanguageModel
    from trainables.own_model import Model as Model
    from trainables.own_optimizer import Optimizer as Optimizer
    from trainables.regularizers import L2 as L2
    from trainables.regularizers import SRIP as SRIP
    from trainables.regularizers import SVB as SVB
    from trainables.regularizers import Baseline as Baseline
    from trainables.regularizers import Dropout as Dropout
    from trainables.regularizers import GradientClipping as GradientClipping
    from trainables.regularizers import LinearSRIP as LinearSRIP
    from trainables.regularizers import NuclearNorm as NuclearNorm
    from trainables.regularizers import SpectralNorm as SpectralNorm
    from trainables.regularizers import WeightNoise as WeightNoise
    from trainables.settings import Settings as Settings
    from trainables.tasks import ModularArithmetic as ModularArithmetic
    from trainables.tasks import Task as Task
    from trainables.transformer import Transformer as Transformer

_HOMES = {
    name: module
    for module, names in {
        "analysis.coherence.score": "coherence_score",
        "cluster.follow_ups.definition": "FollowUp Snapshot",
        "cluster.follow_ups.gcs": "GCS",
        "sweeps.cli": "main",
        "sweeps.grid": "grid",
        "sweeps.horizon": "Epochs Steps",
        "sweeps.results": "Results load",
        "sweeps.scripting": "analyze run",
        "sweeps.search": "Range Search",
        "sweeps.study": "Arm Quick Study",
        "trainables.corpus": "Corpus",
        "trainables.errors": "InputError",
        "trainables.hooks": "Context Regularizer",
        "trainables.language_model": "LanguageModel",
        "trainables.own_model": "Model",
        "trainables.own_optimizer": "Optimizer",
        "trainables.regularizers": "Baseline Dropout GradientClipping L2 LinearSRIP NuclearNorm "
        "SRIP SVB SpectralNorm WeightNoise",
        "trainables.settings": "Settings",
        "trainables.tasks": "ModularArithmetic Task",
        "trainables.transformer": "Transformer",
    }.items()
    for name in names.split()
}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"groksweep has no {name!r}. It offers: {', '.join(__all__)}.")
    return getattr(importlib.import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__


def _bind_packages() -> None:
    # Loaded by its path: until it has run, `import sweeps` may find a user's own `sweeps.py`.
    spec = spec_from_file_location("sweeps.binding", Path(__file__).parent / "sweeps/binding.py")
    assert spec is not None
    assert spec.loader is not None
    spec.loader.exec_module(binding := module_from_spec(spec))
    binding.bind_packages()


_bind_packages()
