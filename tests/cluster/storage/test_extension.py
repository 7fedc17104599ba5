import json
import os
import subprocess
from dataclasses import dataclass, replace

import pytest

from groksweep.cluster.execution.claim import claimed
from groksweep.cluster.planning.extension import extended
from groksweep.cluster.storage.study_folder import StudyFolder
from groksweep.sweeps.design.horizon import Epochs
from groksweep.sweeps.design.study import Arm
from groksweep.trainables.errors import InputError
from tests.tiny import (
    EASY,
    TINY,
    Restless,
    contents,
    open_store,
    request_for,
    tiny_study,
    train,
    work,
)

FIRST_RESTLESS = Restless


@dataclass(frozen=True, kw_only=True)
class Scheduled(Restless):
    schedule: tuple = ((0, 0.1), (5, 0.0))


def ask(folder, study, **options):
    return extended(folder, request_for(study, **options).record)


def missing(folder, record):
    return [state.run.name for state in folder.states(record) if not state.outcome.finished]


def rewritten():
    @dataclass(frozen=True, kw_only=True)
    class Restless(FIRST_RESTLESS):
        def transform_gradient(self, gradient, context):
            return gradient * 2

    return tiny_study(Arm("own", regularizer=Restless()))


def test_three_epochs_extended_to_six_equal_six_at_once(tmp_path):
    train(tmp_path / "a", tiny_study(), horizon=Epochs(3), seeds=1, arms=["svb"])
    in_parts = train(tmp_path / "a", tiny_study(), horizon=Epochs(6))
    assert contents(in_parts) == contents(train(tmp_path / "b", tiny_study(), horizon=Epochs(6)))


def test_only_what_is_missing_is_pending(tmp_path):
    study = tiny_study(Arm("never"), Arm("at_once", **EASY), Arm("later"))
    folder = train(tmp_path, study, arms=["never", "at_once"], seeds=1)
    some = {"arms": ["never", "at_once"], "seeds": 1}
    assert missing(folder, ask(folder, study, **some)) == []
    assert missing(folder, ask(folder, study, seeds=1)) == ["later seed 0"]
    assert missing(folder, ask(folder, study, arms=["never"], seeds=3)) == [
        "never seed 1",
        "never seed 2",
    ]
    assert missing(folder, ask(folder, study, **some, horizon=Epochs(9))) == ["never seed 0"]
    longer = ask(folder, study, **some, changes={"epochs_after_grok": "3"})
    assert missing(folder, longer) == ["at_once seed 0"]


def test_asking_for_fewer_changes_nothing(tmp_path):
    folder = train(tmp_path, tiny_study())
    assert ask(folder, tiny_study(), seeds=1, arms=["svb"], horizon=Epochs(2)) == folder.read()


def test_an_unreached_horizon_can_be_lowered_but_not_below_what_is_trained(tmp_path):
    with open_store(tmp_path, tiny_study(horizon=Epochs(500)), seeds=1) as (store, folder, record):
        work(store, record.runs[0], epochs=5)
    lowered = ask(folder, tiny_study(), seeds=1, horizon=Epochs(3))
    assert [run.stop.horizon for run in lowered.runs] == [5, 5]
    assert folder.states(lowered)[0].outcome == "censored"


@pytest.mark.parametrize(
    ("study", "options", "difference"),
    [
        (tiny_study(), {"changes": {"lr": "0.5"}}, "'svb', lr: stored 0.001, now 0.5\nUndo"),
        (tiny_study(Arm("new")), {"changes": {"p": "5"}}, "p: stored 7, now 5"),
        (tiny_study(Arm("new"), base=replace(TINY, lr=2)), {}, "lr: stored 0.001, now 2.0"),
        (
            tiny_study(Arm("svb", method="svb", upper=2)),
            {},
            "arm 'svb', upper: stored 1.5, now 2.0",
        ),
        (tiny_study(Arm("svb", method="l2")), {}, "arm 'svb', method: stored 'svb', now 'l2'"),
    ],
)
def test_changed_settings_are_refused_with_the_difference(tmp_path, study, options, difference):
    folder = train(tmp_path, tiny_study(), seeds=1)
    with pytest.raises(InputError, match="--name") as refusal:
        ask(folder, study, **options)
    assert difference in str(refusal.value)


def test_a_lower_horizon_does_not_turn_a_crash_into_censoring(tmp_path):
    with open_store(tmp_path, tiny_study(), seeds=1) as (store, folder, record):
        work(store, record.runs[0], epochs=3)
        store.give_up(record.runs[0].run_id, "boom")
    lowered = ask(folder, tiny_study(), seeds=1, horizon=Epochs(2))
    assert folder.states(lowered)[0].outcome == "crashed"


def test_a_run_that_has_ended_does_not_crash_with_its_trial(tmp_path):
    with open_store(tmp_path, tiny_study(), seeds=1) as (store, folder, record):
        work(store, record.runs[0])
        store.give_up(record.runs[0].run_id, "boom")
    longer = ask(folder, tiny_study(), seeds=1, horizon=Epochs(9))
    assert folder.states(longer)[0].outcome == "pending"


def test_what_a_killed_process_was_writing_is_removed_by_the_next_driver(tmp_path):
    folder = train(tmp_path, tiny_study(), seeds=1)
    with subprocess.Popen(["true"]) as dead:
        (folder.path / "figures").mkdir()
    in_use = f".report.html.{os.getpid()}.partial"
    for name in (f".runs.csv.{dead.pid}.partial", f"figures/.a.png.{dead.pid}.partial", in_use):
        (folder.path / name).touch()
    with claimed(folder):
        assert [file.name for file in folder.path.rglob("*.partial")] == [in_use]


def test_changes_made_by_an_earlier_command_stay_on_record(tmp_path):
    folder = train(tmp_path, tiny_study(), arms=["svb"], changes={"upper": "0.2"})
    assert ask(folder, tiny_study(), arms=["baseline"]).design["changes"] == {"upper": "0.2"}


def test_a_setting_of_nested_tuples_equals_its_stored_form(tmp_path):
    study = tiny_study(Arm("own", regularizer=Scheduled()))
    folder = train(tmp_path, study, seeds=1)
    assert ask(folder, study, seeds=1) == folder.read()


def test_changed_code_is_refused_with_the_difference(tmp_path):
    folder = train(tmp_path, tiny_study(Arm("own", regularizer=Restless())), seeds=1)
    with pytest.raises(InputError, match=r"\+    return gradient \* 2"):
        ask(folder, rewritten())
    (folder.path / "study.json").unlink()
    with pytest.raises(InputError, match="the regularizer's code"):
        ask(folder, rewritten())


def test_code_that_never_trained_anything_can_be_fixed(tmp_path):
    study = tiny_study(Arm("own", regularizer=Restless()), Arm("baseline"))
    with open_store(tmp_path, study) as (store, folder, record):
        work(store, record.runs[-1])
    record = ask(folder, rewritten())
    assert "gradient * 2" in record.arms["own"].code
    assert missing(folder, record) == ["baseline seed 0", "own seed 0", "own seed 1"]


def test_runs_are_found_again_after_study_json_is_lost(tmp_path):
    study = tiny_study(Arm("censored"), Arm("grokked", **EASY), Arm("diverged", lr=1e30))
    folder = train(tmp_path, study)
    record = folder.read()
    (folder.path / "study.json").write_text("{")
    with pytest.raises(InputError, match=r"damaged\. Use .* --replace"):
        folder.read()
    (folder.path / "study.json").unlink()
    assert ask(folder, study) == record


def test_a_folder_can_be_moved_and_renamed(tmp_path):
    train(tmp_path / "a", tiny_study(), horizon=Epochs(2))
    (tmp_path / "résultats finaux").mkdir()
    (tmp_path / "a/tiny").rename(tmp_path / "résultats finaux/κ [1] 100%")
    moved = train(tmp_path / "résultats finaux", tiny_study(), name="κ [1] 100%")
    assert contents(moved) == contents(train(tmp_path / "b", tiny_study()))


def test_a_newer_format_is_refused_by_name(tmp_path):
    folder = train(tmp_path, tiny_study(), seeds=1)
    (folder.path / "study.json").write_text(json.dumps({"format_version": 99}))
    with pytest.raises(InputError, match=r"'tiny' are in format 99.*up to \d\. Upgrade"):
        ask(folder, tiny_study())


def test_the_limit_on_runs_counts_the_stored_ones(tmp_path):
    with open_store(tmp_path, tiny_study(), seeds=1) as (_, folder, _):
        pass
    with pytest.raises(InputError, match="would have 10,001, and the limit is 10,000"):
        ask(folder, tiny_study(), arms=["svb"], seeds=10_000)


@pytest.mark.parametrize(
    "name",
    ["", " ", ".", "..", "../x", "/tmp/x", "a/b", "a\\b", "a\0", "a\nb", "x" * 201, "mlflow.db"],
)
def test_a_name_cannot_reach_outside_the_results_folder(tmp_path, name):
    with pytest.raises(InputError, match="name"):
        StudyFolder(tmp_path, name)
