"""Whatever the commands, the runs of a folder share one horizon, and so the report's τ."""

from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from groksweep.cluster.planning.extension import extended
from groksweep.cluster.storage.study_folder import StudyFolder
from groksweep.cluster.views.tables import runs_table
from groksweep.sweeps.design.horizon import Epochs, Steps
from groksweep.sweeps.design.request import Options, make_request
from groksweep.sweeps.design.study import Arm
from groksweep.trainables.errors import InputError
from groksweep.trainables.record.horizons import covering, shortfalls
from groksweep.trainables.record.study import ArmRecord
from tests.tiny import TINY, contents, open_store, request_for, tiny_study, train, work

STUDY = tiny_study(seeds=[0])
UNEQUAL = tiny_study(Arm("three"), Arm("six", batch_size=4), Arm("one", batch_size=99), seeds=[0])
"""Named by their steps per epoch."""
COSINE = replace(TINY, schedule="cosine")


def ask(results, study, **options):
    folder = StudyFolder(results, request_for(study, **options).name)
    return extended(folder, request_for(study, folder, **options).record)


def horizons(record):
    return [run.stop.horizon for run in record.runs]


def interrupted(results, study, epochs, **options):
    with open_store(results, study, **options) as (store, _, record):
        work(store, record.runs[0], epochs=epochs)


@pytest.mark.parametrize("epochs", [2, 9], ids=["unfinished", "finished"])
@pytest.mark.parametrize("base", [TINY, COSINE, replace(TINY, grok_accuracy=None)])
def test_new_seeds_and_arms_inherit_the_folders_limits(tmp_path, epochs, base):
    study = replace(STUDY, base=base)
    options = {"horizon": Epochs(9), "changes": {"min_epochs": "7", "epochs_after_grok": "5"}}
    interrupted(tmp_path / "a", study, epochs, arms=["baseline"], **options)
    at_once = ask(tmp_path / "b", study, seeds=2, **options)
    assert ask(tmp_path / "a", study, seeds=2).runs == at_once.runs
    assert {
        (r.stop.horizon, r.stop.min_epochs, r.stop.epochs_after_grok) for r in at_once.runs
    } == {(9, 7, 5)}


def test_a_lower_horizon_for_a_new_seed_stops_at_what_the_others_have_trained(tmp_path):
    train(tmp_path, STUDY, horizon=Epochs(9))
    assert horizons(ask(tmp_path, STUDY, seeds=2, horizon=Epochs(2))) == [9] * 4


def test_an_unreached_horizon_is_lowered_for_all_by_an_option_or_in_the_file(tmp_path):
    interrupted(tmp_path, replace(STUDY, horizon=Epochs(500)), epochs=2)
    assert horizons(ask(tmp_path, STUDY, horizon=Epochs(6), arms=["svb"])) == [6, 6]
    assert horizons(ask(tmp_path, STUDY)) == [4, 4]


@pytest.mark.parametrize("some", [{"arms": ["svb"], "seeds": 2}, {"seeds": 1}])
def test_a_horizon_raised_for_some_leaves_the_others_unfinished(tmp_path, some):
    train(tmp_path, STUDY, seeds=2)
    folder = train(tmp_path, STUDY, horizon=Epochs(6), **some)
    outcomes = sorted(state.outcome for state in folder.states(folder.read()))
    assert outcomes == ["censored", "censored", "pending", "pending"]
    assert horizons(ask(tmp_path, STUDY, seeds=2)) == [6] * 4


def test_a_folder_with_several_horizons_gets_the_longest(tmp_path):
    folder = train(tmp_path, STUDY, horizon=Epochs(6), arms=["baseline"])
    record, short = folder.read(), make_request(STUDY, Options(seeds=2)).record.runs[1]
    folder.write(replace(record, runs=[*record.runs, short]))
    assert horizons(folder.read()) == [6, 4]
    assert horizons(ask(tmp_path, STUDY, arms=["baseline"])) == [6, 6]


def test_arms_with_shorter_epochs_get_the_steps_of_the_longest(tmp_path):
    folder = train(tmp_path / "a", UNEQUAL)
    assert [state.progress.step for state in folder.states(folder.read())] == [24, 24, 24]
    rows = runs_table(folder.read(), folder.states(folder.read()))
    assert [row["time_steps"] for row in rows] == [24, 24, 24]
    for arms in (["one"], ["six"], None):
        in_parts = train(tmp_path / "b", UNEQUAL, arms=arms)
    assert contents(in_parts) == contents(folder)


def test_rounding_up_to_whole_epochs_does_not_add_up_from_command_to_command(tmp_path):
    folder = train(tmp_path, UNEQUAL, horizon=Steps(25))
    assert horizons(folder.read()) == [9, 5, 25]
    for arms in (["six"], ["three"], None):
        for horizon in (None, Steps(25)):
            assert horizons(ask(tmp_path, UNEQUAL, arms=arms, horizon=horizon, seeds=1)) == [
                9,
                5,
                25,
            ]


@settings(max_examples=200)
@given(
    sizes=st.lists(st.tuples(st.integers(1, 50), st.integers(1, 300)), min_size=1, max_size=4),
    wishes=st.lists(st.integers(1, 20_000), min_size=4, max_size=4),
)
def test_shortfalls_are_made_up_once_and_for_all(sizes, wishes):
    arms = {
        str(place): ArmRecord({"grok_accuracy": 1, "evaluate_every": every}, steps, "", "")
        for place, (steps, every) in enumerate(sizes)
    }
    assert not shortfalls(arms, {name: covering(arm, wishes[0]) for name, arm in arms.items()})
    wished = {name: covering(arm, wishes[int(name)]) for name, arm in arms.items()}
    shared = wished | shortfalls(arms, wished)
    assert not shortfalls(arms, shared)
    tau = min(shared[name] * arm.steps_per_epoch for name, arm in arms.items())
    assert all(covering(arm, tau) == shared[name] for name, arm in arms.items())


def test_a_schedule_over_unequal_epochs_is_refused_unless_it_is_stored(tmp_path):
    study = replace(UNEQUAL, base=COSINE)
    with pytest.raises(InputError, match=r"'three' would stop after 12 steps.*--steps"):
        ask(tmp_path, study)
    assert horizons(ask(tmp_path, study, horizon=Steps(24))) == [8, 4, 24]

    folder, record = StudyFolder(tmp_path, study.name), make_request(study, Options()).record
    train(tmp_path, study, arms=["three"])
    folder.write(record)
    assert ask(tmp_path, study).runs == record.runs
    assert horizons(record) == [4, 4, 4]


def test_steps_that_take_too_many_epochs_are_refused(tmp_path):
    with pytest.raises(InputError, match=r"'one'.*--steps 1000000"):
        ask(tmp_path, UNEQUAL, horizon=Epochs(200_000))


def test_scoring_a_folder_changes_no_horizon(tmp_path):
    folder = train(tmp_path, STUDY)
    record = folder.read()
    longer = replace(record.runs[0], stop=replace(record.runs[0].stop, horizon=9))
    folder.write(replace(record, runs=[longer, record.runs[1]]))
    assert extended(folder, folder.read(), trains=False) == folder.read()
