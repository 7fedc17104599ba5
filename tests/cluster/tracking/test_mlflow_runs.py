"""What a run shows in MLflow, and whose it is. A "server" is reached by the client alone."""

import json
import math
import shutil
import zipfile
from dataclasses import replace

import pytest

from groksweep.cluster.storage.follow_up_folder import Measured, follow_ups_of
from groksweep.cluster.storage.study_folder import StudyFolder
from groksweep.cluster.tracking.client import DATABASE, client_for, sqlite_uri
from groksweep.cluster.tracking.tracker import open_mirror
from groksweep.cluster.views.archive import write_archive
from groksweep.cluster.views.tables import runs_table
from groksweep.sweeps.design.horizon import Epochs
from groksweep.sweeps.design.study import Arm
from groksweep.trainables.record.study import FollowUpRecord
from tests.tiny import history, open_store, tiny_study, train, work
from tests.tracking import catch_up, synced

STUDY = tiny_study(Arm("a"), seeds=[0])
LONG = tiny_study(Arm("a", batch_size=25, lr=0.05), seeds=[0], horizon=Epochs(133))


@pytest.fixture
def server(tmp_path, empty_database, monkeypatch):
    monkeypatch.chdir(tmp_path)  # for its artifacts
    return sqlite_uri(shutil.copy(empty_database, tmp_path / "server.db"))


@pytest.fixture(params=["own database", "server"])
def uri(request, server):
    return server if request.param == "server" else None


@pytest.fixture(scope="module")
def long_run(tmp_path_factory, empty_database):
    results = tmp_path_factory.mktemp("long")
    shutil.copy(empty_database, results)
    folder = train(results, LONG)
    return folder, synced(folder)["a seed 0"]


class Noted:
    """A folder's one run in MLflow, to which a user has added things."""

    def __init__(self, folder, uri, run_id=None):
        self.uri, self.client = uri, client_for(uri or sqlite_uri(folder.results / DATABASE))
        self.id = run_id or self.id_for(folder)
        self.client.set_tag(self.id, "mlflow.note.content", "mine")
        self.client.log_metric(self.id, "my_score", 7, step=2)

    def id_for(self, folder):
        assert catch_up(folder, self.uri) == []
        (remote,) = open_mirror(folder, folder.read(), self.uri).remotes.values()
        return remote.id

    def shown(self):
        """At each step the latest point, unless it is withdrawn; and the values in the tables."""
        run = self.client.get_run(self.id)
        assert (run.info.lifecycle_stage, run.data.tags["mlflow.note.content"]) == (
            "active",
            "mine",
        )
        curves = {}
        for name in run.data.metrics:
            points = sorted(
                self.client.get_metric_history(self.id, name), key=lambda p: p.timestamp
            )
            if curve := numbers({point.step: point.value for point in points}):
                curves[name] = curve
        assert curves.pop("my_score") == {2: 7}
        return curves, numbers(run.data.metrics)

    def check(self, folder):
        """It is still the folder's run, and agrees with its history and with runs.csv."""
        assert self.id_for(folder) == self.id
        (curves, latest), record = self.shown(), folder.read()
        (state,) = folder.states(record)
        rows = {row["epoch"]: row["val_loss"] for row in history(folder, state)}
        assert {
            e: v for e, v in curves["val_loss"].items() if e <= max(rows)
        }.items() <= rows.items()
        assert latest["val_loss"] == rows[max(rows)]
        (row,) = runs_table(record, [state])
        assert {"kappa", "kappa_mlp", "val_accuracy", "time", "event"} <= latest.keys()
        for name in latest.keys() & row.keys():
            assert latest[name] == row[name], name
        return curves


def numbers(values):
    return {key: value for key, value in values.items() if not math.isnan(value)}


def test_a_curve_keeps_its_extremes_and_ends_with_the_values_of_runs_csv(long_run):
    folder, run = long_run
    (state,) = folder.states(folder.read())
    rows, (row,) = history(folder, state), runs_table(folder.read(), [state])
    assert "kappa" not in rows[-1]
    for name in ("kappa", "kappa_embed", "kappa_dropped", "val_accuracy"):
        assert run["points"][name][-1] == (133, repr(float(row[name])))
    for name in ("val_loss", "objective", "weight_norm"):
        late = [row[name] for row in rows if row["epoch"] >= 100]
        shown = [float(value) for epoch, value in run["points"][name] if epoch >= 100]
        assert (min(shown), max(shown), shown[-1]) == (min(late), max(late), late[-1])


def test_the_points_do_not_depend_on_when_a_run_was_seen_or_extended(results, long_run):
    with open_store(results, LONG, horizon=Epochs(117)) as (store, folder, record):
        mirror, run = open_mirror(folder, record, None), record.runs[0]
        for epochs in (103, 104, 110, 115, 117):
            work(store, run, epochs)
            mirror.sync(folder.state(record, run), is_running=False)
    with open_store(results, LONG) as (store, folder, record):
        for epochs in (118, 127, 133):
            work(store, record.runs[0], epochs)
            catch_up(folder)
    assert synced(folder)["a seed 0"] == long_run[1]


def follow_up(folder, code, value):
    record = replace(folder.read(), follow_ups={"mine": FollowUpRecord("Mine", {}, True, code)})
    folder.write(record)
    (state,) = folder.states(record)
    (results,) = follow_ups_of(folder, record, state)
    results.start([])
    results.keep([Measured(state.progress.step, [], {f"mine/{code}": value, "mine/x": value})])


def test_a_run_outlasts_an_extension_and_new_follow_up_code(results, uri):
    folder = train(results, STUDY)
    follow_up(folder, "old", 2.0)
    noted, record = Noted(folder, uri), folder.read()
    assert noted.check(folder)["mine/x"] == {12: 2.0}
    follow_up(folder, "new", 1.0)
    curves = noted.check(folder)
    assert (curves["mine/x"], "mine/old" in curves) == ({12: 1.0}, False)

    folder.write(replace(record, follow_ups={}))
    with open_store(results, STUDY, horizon=Epochs(12)) as (store, _, record):
        work(store, record.runs[0], epochs=6)
        catch_up(folder, uri)
        assert not {"mine/x", "time", "event"} & noted.shown()[1].keys()
        work(store, record.runs[0])
    follow_up(folder, "new", 0.5)
    curves = noted.check(folder)
    assert (curves["mine/x"], curves["time"]) == ({36: 0.5}, {12: 12})
    assert len(noted.client.get_metric_history(noted.id, "val_loss")) == 13


def test_a_run_outlasts_falling_back_to_an_earlier_checkpoint(results, uri):
    folder = train(results, STUDY)
    noted = Noted(folder, uri)
    before = noted.check(folder)
    next(folder.path.glob("runs/*/checkpoints/000000004.json")).write_text("damaged")
    catch_up(folder, uri)
    latest = noted.shown()[1]
    assert "time" not in latest
    assert latest["val_loss"] == before["val_loss"][4 if uri else 3]
    assert noted.check(train(results, STUDY)) == before
    assert len(noted.client.get_metric_history(noted.id, "val_loss")) == 5


@pytest.mark.parametrize("epochs", [3, 6])
def test_a_run_outlasts_being_trained_again_with_another_history(results, tmp_path, uri, epochs):
    folder = train(results, STUDY)
    noted = Noted(folder, uri)
    other = train(tmp_path / "other", STUDY, horizon=Epochs(epochs), changes={"lr": 0.1})
    (theirs,), (ours,) = other.path.glob("runs/*"), folder.path.glob("runs/*")
    shutil.rmtree(ours)
    shutil.copytree(theirs, ours)
    record = folder.read()
    folder.write(replace(record, runs=[replace(record.runs[0], stop=other.read().runs[0].stop)]))
    assert set(range(epochs + 1)) <= noted.check(folder)["val_loss"].keys()


def as_released(folder, uri):
    """Write the run as the first release did: with no owner, round epochs only, and no end."""
    client = client_for(uri or sqlite_uri(folder.results / DATABASE))
    (state,) = folder.states(folder.read())
    sent = f"{state.commit.history.size}:{state.commit.history.crc32}"
    tags = {"run_id": state.run.run_id, "history_sending": sent, "history_sent": sent}
    tags = {f"groksweep.{name}": value for name, value in tags.items()}
    info = client.create_run(client.create_experiment(folder.name), tags=tags).info
    for row in history(folder, state):
        if row["epoch"] in (0, 1, 110, 120, 130):
            epoch, loss = row["epoch"], row["val_loss"]
            client.log_metric(info.run_id, "val_loss", loss, info.start_time + epoch, epoch)
    return Noted(folder, uri, info.run_id)


def test_a_run_without_an_owner_stays_its_folders_and_gains_the_missing_points(
    results, long_run, uri
):
    folder = StudyFolder(results, "tiny")
    shutil.copytree(long_run[0].path, folder.path, ignore=shutil.ignore_patterns("mlflow.json"))
    noted = as_released(folder, uri)
    noted.check(folder)
    points = noted.client.get_metric_history(noted.id, "val_loss")
    assert sorted((p.step, repr(p.value)) for p in points) == long_run[1]["points"]["val_loss"]


def test_a_run_without_an_owner_is_not_taken_by_a_later_folder(tmp_path, server):
    ours = train(tmp_path / "ours", STUDY)
    noted = as_released(ours, server)
    assert noted.id_for(train(tmp_path / "theirs", STUDY)) != noted.id
    noted.check(ours)


def with_report(folder, text):
    (folder.path / "report.html").write_text(text)
    (folder.path / "report.json").write_text(json.dumps({"files": ["report.html"], "digest": text}))
    return folder


def another(ours, results):
    return train(results, STUDY, horizon=Epochs(2))


def copied(ours, results):
    shutil.copytree(ours.path, results / "tiny")
    return train(results, STUDY, horizon=Epochs(6))


def exported(ours, results):
    write_archive(ours, results.with_suffix(".zip"), results.name)
    with zipfile.ZipFile(results.with_suffix(".zip")) as archive:
        archive.extractall(results.parent)
    return StudyFolder(results, "tiny")


@pytest.mark.parametrize("make", [another, copied, exported])
def test_a_folder_leaves_the_runs_and_the_report_of_another_alone(tmp_path, server, make):
    ours = with_report(train(tmp_path / "ours", STUDY), "ours")
    noted = Noted(ours, server)
    before = noted.client.get_run(noted.id).to_dictionary()
    link = noted.client.get_experiment("1").tags["mlflow.note.content"]
    theirs = with_report(make(ours, tmp_path / "theirs"), "theirs")
    their_run = Noted(theirs, server)
    assert noted.client.get_run(noted.id).to_dictionary() == before
    assert noted.client.get_experiment("1").tags["mlflow.note.content"] == link
    for run, folder, text in ((noted, ours, "ours"), (their_run, theirs, "theirs")):
        run.check(folder)
        assert next(tmp_path.rglob(f"{run.id}/artifacts/report.html")).read_text() == text
    assert tmp_path.name not in (ours.path / "mlflow.json").read_text()


def test_a_run_outlasts_a_rename_a_successor_and_the_loss_of_study_json(results, uri):
    folder = train(results, STUDY)
    noted, renamed = Noted(folder, uri), StudyFolder(results, "old")
    folder.path.rename(renamed.path)
    successor = Noted(train(results, STUDY), uri)
    assert successor.id != noted.id
    noted.check(renamed)
    for seed in (1, 0):
        (renamed.path / "study.json").unlink()
        catch_up(train(results, replace(STUDY, seeds=[seed]), name="old"), uri)
    assert noted.client.get_run(noted.id).info.lifecycle_stage == "active"
    noted.shown()
    successor.check(folder)
    experiment = noted.client.get_experiment(noted.client.get_run(noted.id).info.experiment_id)
    assert experiment.name == ("tiny" if uri else "old")  # on the server, it is shared by now


def test_a_database_that_is_copied_with_its_folders_keeps_its_runs(results, tmp_path):
    noted = Noted(train(results, STUDY), None)
    shutil.copytree(results / "tiny", results / "twin")
    assert noted.id_for(StudyFolder(results, "twin")) != noted.id
    fetched = shutil.copytree(results, tmp_path / "fetched")
    folder = train(fetched, STUDY, horizon=Epochs(6))
    Noted(folder, None, noted.id).check(folder)


def test_a_users_figure_stays_beside_the_report(results):
    folder = with_report(train(results, STUDY), "first")
    catch_up(folder)
    (place,) = results.glob("*/tiny/*/artifacts")
    (place / "figures").mkdir()
    (place / "figures/mine.png").write_text("mine")
    catch_up(with_report(folder, "second"))
    assert (place / "report.html").read_text() == "second"
    assert (place / "figures/mine.png").exists()
