"""Designed experiments on grokking. These names are the whole Python interface.

Each is imported on first use, so `import groksweep` loads neither torch nor Ray.
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from groksweep.analysis.report.phase_diagram import phase_diagram as phase_diagram
    from groksweep.analysis.report.user_section import Section as Section
    from groksweep.analysis.results import Results as Results
    from groksweep.cluster.follow_ups.definition import FollowUp as FollowUp
    from groksweep.cluster.follow_ups.snapshots import Snapshot as Snapshot
    from groksweep.sweeps.api.functions import analyze as analyze
    from groksweep.sweeps.api.functions import load as load
    from groksweep.sweeps.api.functions import prune as prune
    from groksweep.sweeps.api.functions import rm as rm
    from groksweep.sweeps.api.functions import run as run
    from groksweep.sweeps.api.plotting import plot as plot
    from groksweep.sweeps.commands.cli import main as main
    from groksweep.sweeps.design.forks import Fork as Fork
    from groksweep.sweeps.design.grid import grid as grid
    from groksweep.sweeps.design.horizon import Epochs as Epochs
    from groksweep.sweeps.design.horizon import Steps as Steps
    from groksweep.sweeps.design.search import Range as Range
    from groksweep.sweeps.design.search import Search as Search
    from groksweep.sweeps.design.study import Arm as Arm
    from groksweep.sweeps.design.study import Quick as Quick
    from groksweep.sweeps.design.study import Study as Study
    from groksweep.sweeps.papers.coherence.gcs.follow_up import GCS as GCS
    from groksweep.sweeps.papers.coherence.gcs.score import coherence_score as coherence_score
    from groksweep.sweeps.papers.kappa.definitions import KappaDefinitions as KappaDefinitions
    from groksweep.trainables.config.settings import Settings as Settings
    from groksweep.trainables.errors import InputError as InputError
    from groksweep.trainables.models.language_model import LanguageModel as LanguageModel
    from groksweep.trainables.models.linear import Linear as Linear
    from groksweep.trainables.models.mlp import MLP as MLP
    from groksweep.trainables.models.own_model import Model as Model
    from groksweep.trainables.models.transformer import Transformer as Transformer
    from groksweep.trainables.optimizers.built_in import SGD as SGD
    from groksweep.trainables.optimizers.built_in import Adam as Adam
    from groksweep.trainables.optimizers.built_in import Muon as Muon
    from groksweep.trainables.optimizers.own_optimizer import Optimizer as Optimizer
    from groksweep.trainables.own_loop.handle import Run as Run
    from groksweep.trainables.parts.context import Context as Context
    from groksweep.trainables.record.events import Above as Above
    from groksweep.trainables.record.events import Below as Below
    from groksweep.trainables.record.questions import At as At
    from groksweep.trainables.record.questions import Final as Final
    from groksweep.trainables.record.questions import Highest as Highest
    from groksweep.trainables.record.questions import Lowest as Lowest
    from groksweep.trainables.regularizers.built_in import L2 as L2
    from groksweep.trainables.regularizers.built_in import SRIP as SRIP
    from groksweep.trainables.regularizers.built_in import SVB as SVB
    from groksweep.trainables.regularizers.built_in import Baseline as Baseline
    from groksweep.trainables.regularizers.built_in import Dropout as Dropout
    from groksweep.trainables.regularizers.built_in import GradientClipping as GradientClipping
    from groksweep.trainables.regularizers.built_in import Grokfast as Grokfast
    from groksweep.trainables.regularizers.built_in import LinearSRIP as LinearSRIP
    from groksweep.trainables.regularizers.built_in import NuclearNorm as NuclearNorm
    from groksweep.trainables.regularizers.built_in import OrthoGrad as OrthoGrad
    from groksweep.trainables.regularizers.built_in import PowerSRIP as PowerSRIP
    from groksweep.trainables.regularizers.built_in import SpectralNorm as SpectralNorm
    from groksweep.trainables.regularizers.built_in import WeightNoise as WeightNoise
    from groksweep.trainables.regularizers.hooks import Regularizer as Regularizer
    from groksweep.trainables.regularizers.intervention import Intervention as Intervention
    from groksweep.trainables.tasks.built_in import ModularArithmetic as ModularArithmetic
    from groksweep.trainables.tasks.built_in import Permutations as Permutations
    from groksweep.trainables.tasks.built_in import Polynomial as Polynomial
    from groksweep.trainables.tasks.built_in import SparseParity as SparseParity
    from groksweep.trainables.tasks.corpus import Corpus as Corpus
    from groksweep.trainables.tasks.task import Task as Task

_HOMES = {
    name: module
    for module, names in {
        "sweeps.papers.coherence.gcs.score": "coherence_score",
        "analysis.report.user_section": "Section",
        "cluster.follow_ups.definition": "FollowUp",
        "cluster.follow_ups.snapshots": "Snapshot",
        "trainables.own_loop.handle": "Run",
        "sweeps.papers.coherence.gcs.follow_up": "GCS",
        "sweeps.papers.kappa.definitions": "KappaDefinitions",
        "sweeps.commands.cli": "main",
        "sweeps.design.grid": "grid",
        "sweeps.design.horizon": "Epochs Steps",
        "analysis.results": "Results",
        "sweeps.api.functions": "analyze load prune rm run",
        "sweeps.api.plotting": "plot",
        "analysis.report.phase_diagram": "phase_diagram",
        "sweeps.design.forks": "Fork",
        "sweeps.design.search": "Range Search",
        "sweeps.design.study": "Arm Quick Study",
        "trainables.tasks.corpus": "Corpus",
        "trainables.errors": "InputError",
        "trainables.regularizers.hooks": "Regularizer",
        "trainables.regularizers.intervention": "Intervention",
        "trainables.models.language_model": "LanguageModel",
        "trainables.models.own_model": "Model",
        "trainables.optimizers.own_optimizer": "Optimizer",
        "trainables.regularizers.built_in": "Baseline Dropout GradientClipping Grokfast L2 "
        "LinearSRIP NuclearNorm OrthoGrad PowerSRIP SRIP SVB SpectralNorm WeightNoise",
        "trainables.config.settings": "Settings",
        "trainables.tasks.built_in": "ModularArithmetic Permutations Polynomial SparseParity",
        "trainables.tasks.task": "Task",
        "trainables.record.events": "Above Below",
        "trainables.record.questions": "At Final Highest Lowest",
        "trainables.models.linear": "Linear",
        "trainables.models.mlp": "MLP",
        "trainables.optimizers.built_in": "SGD Adam Muon",
        "trainables.parts.context": "Context",
        "trainables.models.transformer": "Transformer",
    }.items()
    for name in names.split()
}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"groksweep has no {name!r}. It offers: {', '.join(__all__)}.")
    return getattr(importlib.import_module(f"groksweep.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
