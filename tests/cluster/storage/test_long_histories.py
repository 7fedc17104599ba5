import pickle
import tracemalloc

import pytest

from groksweep import Arm, Below, Steps, Study
from groksweep.cluster.storage.copying import take_over
from groksweep.cluster.storage.history_file import StoredHistory
from groksweep.cluster.storage.run_folder import RunFolder
from groksweep.cluster.tracking.points import RunPoints
from groksweep.sweeps.reporting.histories import thinned_histories, times_of
from tests.tiny import open_store

FIRST, ROWS, ROWS_PER_COMMIT = 1_085_000, 30_000, 2_500
"""The anchors are 100,000 steps apart there, and one lies halfway."""


def sawtooth(run):
    for step in range(FIRST, FIRST + ROWS + 1):
        run.log(step=step, loss=1 / step, phase=step % 7)


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    """The folder, its record, and the run's state after each commit."""
    study = Study(
        name="long",
        train=sawtooth,
        arms=[Arm("only")],
        seeds=[0],
        horizon=Steps(FIRST + ROWS),
        events={"fit": Below("loss", -1)},
        kappa=False,
    )
    with open_store(tmp_path_factory.mktemp("long"), study) as (store, folder, record):
        (run,), states = record.runs, []
        assignment = store.begin(run.run_id)
        training = pickle.loads(assignment.recipe.pickled_start)(run.seed, resume=None)

        def commit(is_last=False):
            if is_last or len(training.trail.rows) == ROWS_PER_COMMIT:
                store.commit(run.run_id, assignment.attempt, *training.checkpoint(), is_last)
                states.append(folder.state(record, run))
            return True

        training.train_to(run.stop, 0, commit)
        commit(is_last=True)
    return folder, record, states


def copy_twice(folder, record, state):
    """The second goes through a restart and a swap."""
    target = RunFolder(folder.results / "copy")
    for _ in range(2):
        assert take_over(folder.run_folder(state.run), state.commit, target)
    assert target.latest_commit() == state.commit


@pytest.mark.parametrize(
    "read",
    [
        copy_twice,
        lambda folder, record, state: RunPoints(folder, record, state).after(0),
        lambda folder, record, state: RunPoints(folder, record, state).unthinned({FIRST}),
        lambda folder, record, state: list(thinned_histories(folder, record, [state], bool)),
        lambda folder, record, state: times_of(folder, [state], Below("phase", -1)),
    ],
    ids=["takeover", "mlflow", "corrections", "report", "another event"],
)
def test_no_reader_holds_a_whole_history(stored, read, monkeypatch):
    folder, record, states = stored
    monkeypatch.setattr(StoredHistory.blocks, "__defaults__", (0, 1 << 15))  # smaller blocks
    tracemalloc.start()
    try:
        read(folder, record, states[-1])
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < states[-1].commit.history.size / 2


def test_mlflow_gets_the_same_points_commit_by_commit_and_reads_each_row_a_few_times(
    stored, monkeypatch
):
    folder, record, states = stored
    at_once = RunPoints(folder, record, states[-1]).after(0)
    real_block, read = StoredHistory._block, []

    def counted(*arguments):
        place, block = real_block(*arguments)
        read[-1] += len(block)
        return place, block

    monkeypatch.setattr(StoredHistory, "_block", counted)
    sent, held = [], StoredHistory().prefix
    for state in states:
        read.append(0)
        points = RunPoints(folder, record, state)
        assert points.history.begins_with(held)
        sent += points.after(held.size)
        held = state.commit.history
    assert sent == at_once
    # Only the two commits that end a stretch read more than what is new.
    assert sorted(read)[-3] < 3 * states[0].commit.history.size
