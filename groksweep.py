"""Designed experiments on grokking. These names are the whole Python interface.

Each is imported on first use, so `import groksweep` loads neither torch nor Ray.
"""

import importlib
import os
import re
import sys
from importlib.machinery import PathFinder
from importlib.util import module_from_spec
from pathlib import Path
from types import ModuleType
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


class _SharedName(ModuleType):
    """One of our packages, whose name also leads to a user's own file, such as `analysis.py`.

    Our code imports from submodules, which `sys.modules` holds, and so leaves the attributes to
    the user's file. If that is not imported yet, it runs when one of its names is first used.
    """

    def __setattr__(self, name: str, value: object) -> None:
        if value is not sys.modules.get(f"{self.__name__}.{name}", self):
            super().__setattr__(name, value)

    def __getattr__(self, name: str) -> object:
        ours = sys.modules.get(f"{self.__name__}.{name}")
        # Libraries look for all sorts of names in every module.
        file = None if name.startswith("__") and name != "__all__" else self._users_file()
        source = file.read_bytes() if file else b""
        if file and (name == "__all__" or re.search(rb"\b%b\b" % re.escape(name.encode()), source)):
            self.__file__ = str(file)
            exec(compile(source, file, "exec", dont_inherit=True), vars(self))
            return getattr(self, name)
        if ours is None:
            raise AttributeError(f"module {self.__name__!r} has no attribute {name!r}")
        return ours

    def _users_file(self) -> Path | None:
        if Path(vars(self).get("__file__") or "").name != "__init__.py":
            return None  # it has run
        script = Path(getattr(sys.modules["__main__"], "__file__", ""))
        for file in (Path(folder, f"{self.__name__}.py") for folder in sys.path):
            if os.access(file, os.R_OK):
                return None if file.absolute() == script.absolute() else file.absolute()
        return None


def _bind(package: str) -> None:
    """Find our package beside this file, even if the user has a module of its name."""
    spec = PathFinder.find_spec(package, [str(Path(__file__).parent)])
    assert spec is not None
    ours = module_from_spec(spec)  # our __init__ files hold nothing that has to run
    bound = sys.modules.setdefault(package, ours)
    bound.__path__ = list(dict.fromkeys([*getattr(bound, "__path__", []), *ours.__path__]))
    bound.__class__ = _SharedName


def _bind_packages() -> None:
    for package in ("sweeps", "cluster", "trainables", "analysis"):
        _bind(package)


_bind_packages()
