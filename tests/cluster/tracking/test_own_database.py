"""`mlflow.db` as other versions of MLflow leave it, and the URIs that are special."""

import sqlite3
from contextlib import closing
from types import SimpleNamespace

import pytest

from groksweep import Arm
from groksweep.cluster.tracking.client import checked_uri, client_for, experiment_name, sqlite_uri
from groksweep.cluster.tracking.own_database import known_revisions, local_store, revision_of
from groksweep.cluster.tracking.tracker import Tracker
from tests.tiny import tiny_study, train


def sql(database, statement):
    with closing(sqlite3.connect(database)) as connection, connection:
        return connection.execute(statement).fetchall()


@pytest.fixture
def folder(tmp_path):
    return train(tmp_path / "results", tiny_study(Arm("baseline")))


def mirrored(folder, uri=None):
    said = []
    Tracker(folder, folder.read(), uri, said.append).close(in_a_hurry=False)
    return said


def older_database(database):
    """As the MLflow of five migrations ago made it, with an experiment of the user's."""
    import sqlalchemy
    from alembic import command
    from mlflow.store.db.utils import _get_alembic_config
    from mlflow.store.tracking.dbmodels.initial_models import Base

    Base.metadata.create_all(sqlalchemy.create_engine(uri := sqlite_uri(database)))
    command.upgrade(_get_alembic_config(uri), known_revisions()[5])
    columns = "experiment_id, name, lifecycle_stage, artifact_location"
    sql(database, f"INSERT INTO experiments ({columns}) VALUES (7, 'mine', 'active', '')")


@pytest.mark.slow
@pytest.mark.parametrize("is_newer", [False, True])
def test_another_schema_is_upgraded_or_set_aside_and_nothing_of_the_users_is_lost(folder, is_newer):
    known_revisions()
    older_database(database := folder.results / "mlflow.db")
    if is_newer:
        sql(database, "UPDATE alembic_version SET version_num = 'future'")
    before = revision_of(database)
    (notice,) = mirrored(folder)
    kept = folder.results / f"mlflow-{before}.db"
    assert kept.name in notice
    assert (revision_of(kept), sql(kept, "SELECT name FROM experiments")) == (before, [("mine",)])

    client = client_for(local_store(folder.results))
    assert (client.get_experiment_by_name("mine") is None) == is_newer
    runs = client.search_runs([client.get_experiment_by_name("tiny").experiment_id])
    durations = {
        run.data.tags["groksweep.run_id"]: run.info.end_time - run.info.start_time for run in runs
    }
    states = folder.states(folder.read())
    assert durations == {one.run.run_id: round(1000 * one.commit.seconds) for one in states}
    assert min(durations.values()) > 0
    assert mirrored(folder) == []


def test_a_uri_that_names_the_folders_own_database_is_no_server(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert checked_uri("sqlite:///results/mlflow.db", tmp_path / "results") is None
    assert checked_uri("sqlite:///results/mlflow.db", tmp_path / "other") is not None


@pytest.mark.slow
def test_another_sqlite_file_keeps_its_artifacts_beside_it(folder, tmp_path, monkeypatch):
    (here := tmp_path / "here").mkdir()
    monkeypatch.chdir(here)
    (folder.path / "report.json").write_text('{"files": [], "digest": "0"}')
    assert mirrored(folder, sqlite_uri(tmp_path / "shared.db")) == []
    assert list(tmp_path.glob(".mlflow-artifacts/tiny/*/artifacts/report.json"))
    assert list(here.iterdir()) == []


def test_on_databricks_an_experiment_lies_in_the_users_folder(monkeypatch):
    def workspace(profile):
        user = SimpleNamespace(user_name=f"{profile}@example.org")
        return SimpleNamespace(current_user=SimpleNamespace(me=lambda: user))

    monkeypatch.setattr("databricks.sdk.WorkspaceClient", workspace)
    assert experiment_name("databricks://lab", "study") == "/Users/lab@example.org/study"
    assert experiment_name("http://127.0.0.1:1", "study") == "study"
