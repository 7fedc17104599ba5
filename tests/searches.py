"""A search that takes a second, and a way to run it without Ray."""

import pickle
from dataclasses import dataclass, replace
from functools import partial

import torch

from groksweep.cluster.execution.claim import claimed
from groksweep.cluster.execution.messages import Order, Recipe
from groksweep.cluster.execution.store import Store
from groksweep.cluster.search.steering import Steering
from groksweep.cluster.storage.study_folder import StudyFolder
from groksweep.sweeps.design.horizon import Epochs
from groksweep.sweeps.design.search import Range, Search
from groksweep.sweeps.design.search_rules import search_rules
from groksweep.sweeps.design.study import Arm, Study
from groksweep.trainables.loop.training import Run
from groksweep.trainables.tasks.task import Task
from tests.tiny import TINY, request_for


@dataclass(frozen=True, kw_only=True)
class First(Task):
    """The answer is the first operand. It is learned in a few epochs, at the right rate."""

    train_fraction: float = 0.7

    def examples(self):
        pairs = torch.cartesian_prod(torch.arange(3), torch.arange(12))
        return pairs, pairs[:, 0]


SEARCH = Search(
    space={"lr": Range(1e-4, 0.1, log=True), "weight_decay": [0, 0.1], "strength": Range(0, 0.01)},
    trials=7,
    seeds=2,
    horizon=Epochs(24),
    prune_at=(3, 6, 12),
)
STUDY = Study(
    name="first",
    base=replace(TINY, task=First(), lr=2e-4, batch_size=32),
    arms=(Arm("baseline"), Arm("l2", method="l2")),
    seeds=range(2),
    horizon=Epochs(30),
    min_epochs=8,
    search=SEARCH,
)


def searching(study=STUDY, arms=("baseline",), **rules):
    """What a search is started with: its record, and the settings of its arms."""
    request = request_for(study, arms=arms)
    search = search_rules(study, replace(study.search, **rules), request.record, request.settings)
    return replace(request.record, search=search), request.settings


def search(results, *arguments, choose=lambda waiting: 0, turns=None, **options):
    """Be Tune and its workers: `choose` picks the next run. After `turns` runs, be killed."""
    folder = StudyFolder(results, "first-search")
    with claimed(folder) as claim:
        steering = Steering(folder, *searching(*arguments, **options))
        waiting = steering.advance()
        claim.store(steering.record)
        store = Store(folder, claim.token, folder.read(), {})
        while waiting and turns != 0:
            run = waiting.pop(choose(waiting))
            recipe = Recipe(pickle.dumps(partial(Run, steering.settings(run))), numerics_version=1)
            _work(store, Order(run, steering.record.arms[run.arm], recipe))
            turns = turns and turns - 1
            if turns != 0:
                waiting += steering.advance([run.run_id])
                claim.store(steering.record)
    return folder


def _work(store, order):
    run = order.run
    while assignment := store.begin(run.run_id, order=order):
        training = pickle.loads(order.recipe.pickled_start)(run.seed, resume=assignment.checkpoint)
        try:
            training.advance(run.stop)
        except ValueError as error:
            store.fail(run.run_id, assignment.attempt, str(error))
        else:
            store.commit(run.run_id, assignment.attempt, *training.checkpoint(), True)
