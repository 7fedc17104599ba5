"""A command reads its folder once, decides under the lock, and writes nothing if it refuses."""

import json
import shutil
import sys
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import pytest

import groksweep
from groksweep import Arm, InputError
from groksweep.cluster.execution import life_cycle
from groksweep.cluster.execution.claim import claimed, reserved
from groksweep.cluster.storage.lock import holder
from groksweep.cluster.storage.study_folder import FolderReading, StudyFolder
from groksweep.cluster.tracking import tracker
from groksweep.cluster.tracking.client import client_for, sqlite_uri
from groksweep.cluster.views.follow_up_tables import write_tables
from groksweep.sweeps.reporting import writing
from tests.processes import run
from tests.reads import counted_reads
from tests.searches import search
from tests.tiny import SIZES, open_store, request_for, tiny_study, train, work

STUDY = tiny_study(Arm("baseline"))
FILE = f"""from groksweep import *
STUDY = Study(
    name="tiny", arms=[Arm("baseline")], base=Settings().changed({SIZES}),
    seeds=range(2), horizon=Epochs(4), min_epochs=3,
)
"""


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "tiny.py").write_text(FILE)
    return train(tmp_path / "results", STUDY)


@pytest.fixture
def without_figures(monkeypatch):
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda *arguments, **options: None)


def once_each(folder):
    return dict.fromkeys(["study.json", *(run.run_id for run in folder.read().runs)], 1)


def files_in(path):
    return {file: (file.stat().st_mtime_ns, file.stat().st_size) for file in path.rglob("*")}


@pytest.mark.parametrize("command", ["plan tiny.py", "report tiny", "export tiny", "status tiny"])
def test_a_command_reads_each_file_once(cli, folder, without_figures, command):
    with counted_reads() as reads:
        cli(*command.split())
    assert reads == once_each(folder)


def test_with_nothing_to_train_run_reads_each_file_once_and_under_the_lock(folder, without_figures):
    holders = []
    with counted_reads(lambda: holders.append(holder(folder.path))) as reads:
        assert len(groksweep.run(STUDY, dir=folder.results).runs) == 2
    assert reads == once_each(folder)
    assert all(holders)


@pytest.mark.slow
def test_training_adds_one_read_of_each_run(folder, tmp_path):
    finished = once_each(folder).keys() - {"study.json"}
    with open_store(folder.results, STUDY, seeds=4) as (store, _, record):
        work(store, resumed := record.runs[2], epochs=2)
    arguments = "run", tmp_path / "tiny.py", "--dir", folder.results, "--seeds=4", "--workers=1"
    program, root = (sys.executable, "-m", "tests.reads"), Path(__file__).parents[3]
    reads = json.loads(run(*arguments, program=program, cwd=root).stdout.splitlines()[-1])
    assert reads == {
        "study.json": 1,
        **dict.fromkeys(finished, 2),
        resumed.run_id: 3,  # the third is the check of its tensors
        record.runs[3].run_id: 1,
    }
    assert (folder.path / "runs.csv").read_text().count("censored") == 4


@pytest.mark.parametrize("has_locks", [True, False])
def test_a_refused_run_writes_nothing(cli, folder, tmp_path, has_locks):
    if not has_locks:  # as in an export
        shutil.rmtree(folder.path / ".locks")
    before = files_in(tmp_path)
    assert "lr" in cli("run", "tiny.py", "--set=lr=0.5", status=2).err
    assert files_in(tmp_path) == before
    assert holder(folder.path) is None


def test_a_refused_search_writes_nothing(cli, tmp_path):
    search(tmp_path / "results", turns=1)
    Path("first.py").write_text("from tests.searches import STUDY")
    before = files_in(tmp_path / "results")
    assert "objective" in cli("tune", "first.py", "--objective=kappa", status=2).err
    assert files_in(tmp_path / "results") == before


def test_what_was_read_before_there_was_a_lock_is_decided_again(tmp_path, monkeypatch):
    @contextmanager
    def after_another_driver(folder):
        train(tmp_path, STUDY, changes={"lr": 0.5})
        with claimed(folder) as claim:
            yield claim

    monkeypatch.setattr(life_cycle, "claimed", after_another_driver)
    with pytest.raises(InputError, match=r"lr: stored 0\.5"):
        groksweep.run(STUDY, dir=tmp_path)


def test_a_reservation_keeps_drivers_out_and_does_not_name_the_one_before(cli, folder):
    with reserved(folder) as reading:
        assert "process" not in holder(folder.path)
        assert holder(folder.path) in cli("run", "tiny.py", status=2).err
        with claimed(reading):
            assert "process" in holder(folder.path)


def test_a_reading_gives_what_the_disk_would(tmp_path):
    with open_store(tmp_path, STUDY) as (store, folder, record):
        reading = FolderReading(tmp_path, "tiny")
        reading.states(record)
        work(store, record.runs[0], epochs=2)
        while store.begin(record.runs[1].run_id):
            pass
        reading.note(store.news(stop=False).changed.values())
        assert [state.outcome for state in reading.states(record)] == ["pending", "crashed"]
        assert reading.states(record) == folder.states(record)

        reading.watch(record.runs)
        work(store, record.runs[0])
        assert reading.state(record, record.runs[0]).outcome == "censored"
    reading.write(request_for(STUDY, seeds=3).record)
    assert repr(reading.read()) == repr(StudyFolder(tmp_path, "tiny").read())


def test_a_report_leaves_the_newer_table_of_a_driver(cli, folder, without_figures, monkeypatch):
    def slowly_built(*arguments, build=writing._draft):
        write_tables(train(folder.results, STUDY, seeds=3), folder.read())
        return build(*arguments)

    monkeypatch.setattr(writing, "_draft", slowly_built)
    cli("report", "tiny")
    assert (folder.path / "runs.csv").read_text().count("censored") == 3


@pytest.mark.parametrize(
    ("modules", "needless"),
    [
        ("cluster.execution.store_actor", "torch ray.tune pandas"),
        ("sweeps.reporting.reading analysis.report.assembly", "scipy.stats lifelines mlflow"),
    ],
    ids=["the store's process", "the report after an edit"],
)
def test_it_imports_only_what_it_uses(tmp_path, modules, needless):
    imports = ", ".join(f"groksweep.{module}" for module in modules.split())
    script = f"import sys, {imports}; print(*sys.modules)"
    loaded = run("-c", script, program=(sys.executable,), cwd=tmp_path).stdout.split()
    assert set(needless.split()).isdisjoint(loaded)


def test_mlflow_is_opened_again_only_once_the_folder_or_its_database_has_changed(
    folder, without_figures
):
    def opens_mlflow():
        with mock.patch.object(tracker, "open_mirror", wraps=tracker.open_mirror) as opened:
            groksweep.run(STUDY, dir=folder.results)
        return opened.called

    assert [opens_mlflow(), opens_mlflow()] == [True, False]
    client = client_for(sqlite_uri(folder.results / "mlflow.db"))
    experiment = [client.get_experiment_by_name("tiny").experiment_id]
    client.delete_run(client.search_runs(experiment)[0].info.run_id)
    assert opens_mlflow()
    assert len(client.search_runs(experiment)) == 2
    train(folder.results, STUDY, seeds=3)
    assert opens_mlflow()
