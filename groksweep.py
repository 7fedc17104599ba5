"""Designed experiments on grokking. These names are the whole Python interface.

Each is imported on first use, so `import groksweep` loads neither torch nor Ray.
"""

import importlib
import sys
from importlib.machinery import PathFinder
from importlib.util import module_from_spec
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from analysis.coherence.score import coherence_score as coherence_score
    from cluster.follow_ups.gcs import GCS as GCS
    from sweeps.cli import main as main
    from sweeps.study import Arm as Arm
    from sweeps.study import Epochs as Epochs
    from sweeps.study import Quick as Quick
    from sweeps.study import Steps as Steps
    from sweeps.study import Study as Study
    from trainables.corpus import Corpus as Corpus
    from trainables.errors import InputError as InputError
    from trainables.hooks import Context as Context
    from trainables.hooks import Regularizer as Regularizer
    from trainables.language_model import LanguageModel as LanguageModel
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
    from trainables.transformer import Transformer as Transformer

_HOMES = {
    name: module
    for module, names in {
        "analysis.coherence.score": "coherence_score",
        "cluster.follow_ups.gcs": "GCS",
        "sweeps.cli": "main",
        "sweeps.study": "Arm Epochs Quick Steps Study",
        "trainables.corpus": "Corpus",
        "trainables.errors": "InputError",
        "trainables.hooks": "Context Regularizer",
        "trainables.language_model": "LanguageModel",
        "trainables.regularizers": "Baseline Dropout GradientClipping L2 LinearSRIP NuclearNorm "
        "SRIP SVB SpectralNorm WeightNoise",
        "trainables.settings": "Settings",
        "trainables.tasks": "ModularArithmetic",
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


def _bind(package: str) -> None:
    """Find our package beside this file, even if the user has an `analysis.py` of their own.

    A module of theirs that is already imported keeps its name, and leads to our submodules too.
    """
    spec = PathFinder.find_spec(package, [str(Path(__file__).parent)])
    assert spec is not None
    ours = module_from_spec(spec)  # our __init__ files hold nothing that has to run
    bound = sys.modules.setdefault(package, ours)
    bound.__path__ = list(dict.fromkeys([*getattr(bound, "__path__", []), *ours.__path__]))


def _bind_packages() -> None:
    for package in ("sweeps", "cluster", "trainables", "analysis"):
        _bind(package)


_bind_packages()
