"""Studies that train in milliseconds, and ways to run them with and without Ray."""

import pickle
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace

import torch

from groksweep.cluster.execution.recipes import recipe_of
from groksweep.cluster.execution.store import Store
from groksweep.cluster.planning.extension import extended
from groksweep.cluster.storage.lock import hold_study
from groksweep.cluster.storage.study_folder import StudyFolder
from groksweep.sweeps.design.horizon import Epochs
from groksweep.sweeps.design.options import Options
from groksweep.sweeps.design.request import make_request
from groksweep.sweeps.design.study import Arm, Study
from groksweep.trainables.config.settings import Settings
from groksweep.trainables.regularizers.hooks import Regularizer

SIZES = {"p": 7, "width": 8, "heads": 2, "mlp_width": 16, "batch_size": 10, "init_std": 0.3}
TINY = Settings().changed(SIZES)
EASY = {"grok_accuracy": 0.01, "p": 11}
"""Chance reaches this, so the run groks at once."""


@dataclass(frozen=True, kw_only=True)
class Restless(Regularizer):
    """Has what a careless checkpoint would lose: state, and draws from the global generator."""

    strength: float = 0.5

    def transform_gradient(self, gradient, context):
        average = context.state.setdefault("average", torch.zeros_like(gradient))
        average.lerp_(gradient, 0.1)
        return gradient + self.strength * average + 1e-3 * torch.randn_like(gradient)


def tiny_study(*arms, **changes):
    fields = {
        "name": "tiny",
        "base": TINY,
        "seeds": range(2),
        "horizon": Epochs(4),
        "min_epochs": 3,
    }
    return Study(arms=arms or (Arm("baseline"), Arm("svb", method="svb")), **fields | changes)


def request_for(study, folder=None, *, horizon=None, changes=None, **options):
    """The `horizon` is given as a study gives it, and the `changes` are those of `--set`."""
    options |= asdict(horizon) if horizon else {}
    return make_request(study, Options(set=changes, **options), folder)


@contextmanager
def open_store(results, study, numerics=None, **options):
    """Yield the real store, outside Ray, with the folder and its record."""
    request = request_for(study, **options)
    folder = StudyFolder(results, request.name)
    with hold_study(folder.path) as token:
        record = extended(folder, request.record)
        folder.write(record)
        recipes = {
            arm: replace(
                recipe_of(arm, one), numerics_version=numerics or one.settings.numerics_version
            )
            for arm, one in request.lineages.items()
        }
        yield Store(folder, token, record, recipes), folder, record


def work(store, run, epochs=None):
    """Be a worker: train a run, with a commit after every epoch, for at most `epochs`."""
    assignment = store.begin(run.run_id)
    if assignment is None:
        return
    training = pickle.loads(assignment.recipe.pickled_start)(run.seed, resume=assignment.checkpoint)

    def commit(is_last):
        assert store.commit(run.run_id, assignment.attempt, *training.checkpoint(), is_last)
        return not is_last

    training.train_to(run.stop, 0, lambda: commit(training.progress.age == epochs))
    if run.stop.reached(training.progress):
        commit(True)


def train(results, study, **options):
    """Finish a study in this process, and return its folder."""
    asked = {run.run_id for run in request_for(study, **options).record.runs}
    with open_store(results, study, **options) as (store, folder, record):
        for run in record.runs:
            if run.run_id in asked:
                work(store, run)
    return folder


def history(folder, state):
    return list(folder.run_folder(state.run).history(state.commit))


def contents(folder):
    """Everything that must not depend on how a study was interrupted or shared out."""
    return {
        state.run.name: (
            state.outcome,
            state.commit.summary.weights_sha256,
            state.commit.tensors_sha256,
            b"".join(folder.run_folder(state.run).history(state.commit).blocks()),
        )
        for state in folder.states(folder.read())
    }


def mlflow_contents(uri, name):
    """Every run of an experiment: status, params, tags, and each point of each metric."""
    from groksweep.cluster.tracking.client import client_for

    client = client_for(uri)
    experiment = client.get_experiment_by_name(name)
    assert experiment.lifecycle_stage == "active"
    runs = client.search_runs([experiment.experiment_id])
    found = {
        run.info.run_name: {
            "status": run.info.status,
            "params": run.data.params,
            "tags": {k: v for k, v in run.data.tags.items() if k != "groksweep.command"},
            "latest": {key: repr(value) for key, value in run.data.metrics.items()},
            "points": {
                key: sorted(
                    (point.step, repr(point.value))
                    for point in client.get_metric_history(run.info.run_id, key)
                )
                for key in run.data.metrics
            },
        }
        for run in runs
    }
    assert len(found) == len(runs), "a run is in MLflow twice"
    return found
