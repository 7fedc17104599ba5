import shutil
import socket
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from groksweep import Above
from groksweep.cluster.tracking import tracker
from groksweep.cluster.tracking.client import (
    DATABASE,
    checked_uri,
    client_for,
    sqlite_uri,
)
from groksweep.cluster.tracking.own_database import local_store
from groksweep.cluster.tracking.tracker import Tracker, open_mirror
from groksweep.cluster.tracking.ui.server import listen_on, mlflow_server
from groksweep.cluster.tracking.view import experiment_tags
from groksweep.sweeps.design.horizon import Epochs
from groksweep.sweeps.design.study import Arm
from groksweep.sweeps.reporting.writing import current_report
from tests.clusters import free_port
from tests.tiny import EASY, history, open_store, request_for, tiny_study, train, work
from tests.tracking import catch_up, synced

STUDY = tiny_study(
    Arm("a_b%'$"), Arm("easy", **EASY, batch_size=20), Arm("nan", lr=1e30), seeds=[5]
)


@pytest.fixture(scope="module")
def expected(tmp_path_factory, empty_database):
    results = tmp_path_factory.mktemp("expected")
    shutil.copy(empty_database, results)
    folder = train(results, STUDY)
    return folder, synced(folder)


def test_mlflow_holds_what_the_folders_hold(expected):
    folder, runs = expected
    assert {run["status"] for run in runs.values()} == {"FINISHED"}
    for state in folder.states(folder.read()):
        run = runs[f"{state.run.arm} seed 5"]
        assert run["params"].items() >= {"arm": state.run.arm, "seed": "5", "width": "8"}.items()
        assert run["tags"].items() >= {"groksweep.run_id": state.run.run_id, "horizon": "4"}.items()
        for name in (
            "train_loss",
            "train_accuracy",
            "val_loss",
            "val_accuracy",
            "weight_norm",
            "kappa",
        ):
            assert run["points"][name] == [
                (r["epoch"], repr(r[name])) for r in history(folder, state)
            ]

    def result(name):
        latest = runs[name]["latest"]
        return (
            runs[name]["tags"]["outcome"],
            latest["time"],
            latest["event"],
            latest.get("grok_epoch"),
        )

    assert result("a_b%'$ seed 5") == ("censored", "4.0", "0.0", None)
    assert result("easy seed 5") == ("grokked", "1.0", "1.0", "1.0")
    assert result("nan seed 5") == ("diverged", "4.0", "0.0", None)


def test_the_folders_own_database_gets_what_mlflows_client_would_write(results, expected):
    folder = train(results, STUDY)
    assert synced(folder, sqlite_uri(results / "mlflow.db")) == expected[1]


def test_a_sync_cut_short_after_any_request_converges(results, expected):
    class Cut(BaseException):
        pass

    class DyingClient:
        def __init__(self, client, requests):
            self.client, self.left = client, requests

        def __getattr__(self, name):
            self.left -= 1
            if self.left < 0:
                raise Cut
            return getattr(self.client, name)

    for requests in range(1, 12):
        with open_store(results, STUDY, name=f"cut{requests}") as (store, folder, record):
            mirror, run = open_mirror(folder, record, None), record.runs[0]
            mirror._client = DyingClient(mirror._client, requests)
            with pytest.raises(Cut):  # noqa: PT012
                for epochs in (1, 2, 3):
                    work(store, run, epochs)
                    mirror.sync(folder.state(record, run), is_running=True)
                mirror.sync(folder.state(record, run), is_running=False)
            work(store, run)
        assert synced(folder) == {run.name: expected[1][run.name]}


def test_an_extension_goes_on_in_the_same_mlflow_run(results, expected):
    folder = train(results, STUDY, horizon=Epochs(2))
    assert synced(folder)["a_b%'$ seed 5"]["latest"]["time"] == "2.0"
    runs = synced(train(results, STUDY))
    for name, run in expected[1].items():
        assert (runs[name]["latest"], runs[name]["tags"]) == (run["latest"], run["tags"])
        assert runs[name]["points"]["val_loss"] == run["points"]["val_loss"]
    client = client_for(local_store(results))
    experiment = client.get_experiment_by_name("tiny").experiment_id
    assert len(client.search_runs([experiment], run_view_type=3)) == 3


def test_a_run_shows_while_it_trains_and_is_not_left_running(results):
    with open_store(results, STUDY) as (store, folder, record):
        stopped, crashed, _ = record.runs
        work(store, stopped, epochs=2)
        while store.begin(crashed.run_id):
            pass
    following = Tracker(folder, record, None, pytest.fail)
    following.update([stopped.run_id], running=[stopped.run_id])
    client, deadline = client_for(local_store(results)), time.monotonic() + 60
    while not client.search_runs(["1"], "status = 'RUNNING' and tags.outcome = 'pending'"):
        assert time.monotonic() < deadline, "the run never showed as running"
        time.sleep(0.05)
    following.close(in_a_hurry=False)
    statuses = {name: run["status"] for name, run in synced(folder).items()}
    assert statuses == {stopped.name: "KILLED", crashed.name: "FAILED"}


def test_what_was_deleted_or_doubled_is_put_right(results, expected):
    folder = train(results, STUDY)
    synced(folder)
    client = client_for(local_store(results))
    experiment = client.get_experiment_by_name("tiny").experiment_id
    first, second, _ = client.search_runs([experiment])
    client.delete_run(first.info.run_id)
    client.create_run(experiment, tags={"groksweep.run_id": second.data.tags["groksweep.run_id"]})
    assert synced(folder) == expected[1]
    client.delete_experiment(experiment)
    assert synced(folder) == expected[1]


def test_runs_that_the_folder_no_longer_holds_are_replaced(results, expected):
    synced(train(results, STUDY, horizon=Epochs(6), seeds=2))
    shutil.rmtree(results / "tiny")
    assert synced(train(results, STUDY)) == expected[1]


def test_a_damaged_database_gives_one_warning_and_a_deleted_one_is_rebuilt(tmp_path, expected):
    folder = train(tmp_path, STUDY)
    (tmp_path / DATABASE).write_text("not a database, but long enough to look like one" * 9)
    (warning,) = catch_up(folder)
    assert "If the file is damaged, move it away" in warning
    backup = (tmp_path / DATABASE).rename(tmp_path / f"{DATABASE}-old")
    assert synced(folder) == expected[1]
    assert backup.exists()


def test_the_report_is_attached_anew_and_a_users_description_stays(results):
    folder, client = train(results, STUDY), client_for(local_store(results))
    current_report(folder, rebuild=True)
    synced(folder)
    assert "artifacts/report.html" in client.get_experiment("1").tags["mlflow.note.content"]
    client.set_experiment_tag("1", "mlflow.note.content", "mine")
    current_report(train(results, STUDY, seeds=2), rebuild=False)
    synced(folder)
    (attached,) = results.glob("*/tiny/*/artifacts")
    for file in (folder.path / "report.html", *folder.path.glob("figures/*")):
        assert (attached / file.relative_to(folder.path)).read_bytes() == file.read_bytes()
    assert client.get_experiment("1").tags["mlflow.note.content"] == "mine"


def test_the_view_by_arm_fits_its_tag_however_many_events_there_are(results):
    events = {f"{'e' * 48}{n}": Above("val_accuracy", 1 / (n + 1)) for n in range(40)}
    tags = experiment_tags(request_for(tiny_study(events=events)).record)
    client = client_for(local_store(results))
    assert client.get_experiment(client.create_experiment("wide", tags=tags)).tags == tags


def test_a_relative_database_is_pinned_to_the_working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert checked_uri("sqlite:///a.db?timeout=5") == f"sqlite:///{tmp_path}/a.db?timeout=5"
    assert checked_uri("sqlite:////a.db") == "sqlite:////a.db"


@pytest.mark.parametrize("form", ["me@lab:secret@{}", "me:a/secret@{}", "{}/?token=secret"])
def test_a_server_that_is_down_gives_one_warning_without_the_password(expected, form):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        uri = checked_uri("http://" + form.format(f"127.0.0.1:{closed.getsockname()[1]}"))
        (warning,) = catch_up(expected[0], uri)
    assert "Once that cause is gone, `groksweep run` catches it up" in warning
    assert "secret" not in warning


def test_a_server_that_refuses_gives_one_warning(expected):
    class Refusing(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_error(403)

    with HTTPServer(("127.0.0.1", 0), Refusing) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        (warning,) = catch_up(expected[0], f"http://127.0.0.1:{server.server_port}")
        server.shutdown()
    assert "403" in warning


def test_a_server_that_never_answers_is_left_behind(expected, monkeypatch):
    monkeypatch.setattr(tracker, "_SERVER_SECONDS", 0.5)
    with socket.create_server(("127.0.0.1", 0)) as mute:
        (warning,) = catch_up(expected[0], f"http://127.0.0.1:{mute.getsockname()[1]}")
    assert "taking too long" in warning


@pytest.mark.slow
def test_a_real_server_is_caught_up_after_an_outage(tmp_path, results, expected, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_TOKEN", "t0ken")

    @contextmanager
    def server():
        with (
            listen_on(port) as listener,
            mlflow_server(local_store(results), tmp_path, listener, "t0ken") as wait,
        ):
            wait()
            yield

    port = free_port()
    uri, own = f"http://127.0.0.1:{port}", tmp_path / "own"
    with server():
        with open_store(own, STUDY) as (store, folder, record):
            work(store, record.runs[0], epochs=2)
        state = folder.state(record, record.runs[0])
        open_mirror(folder, record, uri).sync(state, is_running=True)
    assert len(catch_up(train(own, STUDY), uri)) == 1
    with server():
        current_report(folder, rebuild=True)
        assert synced(folder, uri) == expected[1]
        (attached,) = tmp_path.glob("1/*/artifacts/report.html")
        assert attached.read_bytes() == (folder.path / "report.html").read_bytes()
        client_for(uri).delete_experiment(
            client_for(uri).get_experiment_by_name("tiny").experiment_id
        )
        assert synced(folder, uri) == expected[1]
    assert not (own / DATABASE).exists()
