"""Credentials in a setting reach the run, and no file or message."""

import os
import pickle
import re
import sqlite3
import zipfile
from argparse import Namespace
from contextlib import closing, contextmanager
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from groksweep import Arm, InputError, grid
from groksweep.cluster.execution.recipes import recipe_of
from groksweep.cluster.storage.cleaning import needs_cleaning
from groksweep.cluster.storage.differences import is_same
from groksweep.cluster.tracking.tracker import Tracker
from groksweep.sweeps.design.options import Options
from groksweep.sweeps.design.request import make_request
from groksweep.trainables import credentials
from groksweep.trainables.config.names import as_stored
from groksweep.trainables.credentials import hidden, revealed, without_secrets
from groksweep.trainables.own_code.code_copy import fresh_copy
from groksweep.trainables.record.upgrades import cleaned
from groksweep.trainables.runs import Lineage
from tests.sweeping import swept, without_views
from tests.sweeps.design.test_values import Tagged, loop
from tests.tiny import TINY

RESULTS = Path("results")
FILE = """
import os
import torch
from groksweep import Arm, Below, Fork, Steps, Study, grid

URLS = [os.environ["DATABASE_URL"], "mysql://bob:sesame-2@other/db"]

def train(run, db=URLS[0], password="", dsn="Server=h;Pwd=sesame-3;", api_key="sesame-4", lr=1):
    assert all(one.count("sesa" + "me") for one in (db, password, dsn, api_key))
    os.write(1, f"{db} {password} {dsn} {db.split(':')[2].split('@')[0]}".encode())
    for step in run.steps():
        if lr == 3 and step == 4 and run.seed:
            raise ValueError(f"{password} does not open {db}")
        run.log(loss=torch.rand(()))

ARMS = [
    *grid(db=URLS),
    Arm("fork", fork=Fork(f"db={URLS[0]}", step=2), lr=2),
    Arm("failing", lr=3),
    Arm("gone", db="https://me:pw-pw-pw@host/data?token=sesame-5"),
]
STUDY = Study(
    name="tiny", train=train, arms=ARMS, control=f"db={URLS[1]}", seeds=range(2), kappa=False,
    horizon=Steps(5), events={"fit": Below("loss", -1)},
)
"""


@pytest.fixture(autouse=True)
def a_new_process():
    forget()
    yield
    forget()


def forget():
    credentials._known.clear()
    credentials._by_digest.clear()
    credentials._secrets_of.cache_clear()


@contextmanager
def recognizing_only_variables():
    """As the release of format 4 did."""
    never = re.compile("(?!)")
    shapes = {"_SHAPES_IN_TEXT": (), "_SHAPES_IN_VALUES": ()}
    with mock.patch.multiple(credentials, _SURE_NAME=never, _LIKELY_NAME=never, **shapes):
        yield
    forget()


def leaks(root):
    files = (file for file in root.rglob("*") if file.is_file())
    return {file.name for file in files if b"sesame" in file.read_bytes()}


def trained(monkeypatch, **options):
    monkeypatch.setenv("DATABASE_URL", "postgres://alice:sesame%211@db.local:5432/runs")
    Path("mine.py").write_text(FILE)
    return swept(RESULTS, "mine.py", set={"password": "sesamestreet"}, **options)


def stored_with_views(cli, monkeypatch):
    done = trained(monkeypatch)
    printed = cli("rm", "tiny", "--arms", "gone")  # which writes the report and MLflow too
    return done.folder, "".join([*done.notices, printed.out, printed.err])


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("db", "postgresql+psycopg://me:sesame@host:5432/db"),
        ("db", "redis://:sesame@[::1]"),
        ("db", "amqp://me:a@b/c:sesame@host/"),
        ("repo", "https://sesame@host/repo.git"),
        ("db", "me:sesame@tcp(host:3306)/db"),
        ("url", "https://host/a?page=2&X-Amz-Signature=sesame01&b=3"),
        ("url", "jdbc:mysql://host/db?user=me&password=sesame"),
        ("dsn", "Driver={x};Uid=me;Pwd={a;sesame};"),
        ("dsn", "host=h password=sesame dbname=d"),
        ("dsn", "host=h password='open sesame'"),
        ("dsn", "AccountName=a;AccountKey=sesame==;EndpointSuffix=b"),
        ("flags", "--user me --password sesame"),
        ("db_password", "sesame"),
        ("apiKey", "sesame"),
        ("hf_token", "hf_sesame01"),
        ("headers", {"Authorization": "Basic sesame"}),
        ("mirrors", ["ftp://me:sesame@host"]),
    ],
)
def test_each_kind_is_hidden(name, value):
    stored = as_stored(name, value)
    assert "sesame" not in str(stored)
    assert revealed(stored) == value
    assert hidden(stored, name) == stored
    assert "sesame" not in without_secrets(f"It failed with {value!r}.")


@pytest.mark.parametrize(
    "settings",
    [
        {"pad_token": "<|endoftext|>", "sort_key": "val_loss", "secret": "ternary"},
        {"tokenizer": "gpt2-medium", "token_mixing": "attention-2", "password_file": "pw-1.txt"},
        {"data": "hf://datasets/a/b@main", "url": "https://host:8080/@user?key=name&page=2"},
        {"image": "repo:tag@sha256:0123", "note": "me@example.org: lr=0.1"},
    ],
)
def test_ordinary_settings_are_shown(settings):
    assert hidden(settings) == settings


def test_code_that_only_handles_credentials_stays_as_it_is():
    code = 'connect(f"pg://{user}:{word}@host?token={token}", password=os.environ["P"], key=len)'
    assert without_secrets(code) == code


PIECES = ["pg://", "me", ":", "@", "host", "/", "?", "token=", "pwd=", "sesame-01", " ", "'", ";"]


@given(st.lists(st.sampled_from(PIECES)).map("".join), st.sampled_from(["", "password"]))
def test_hiding_loses_nothing_that_tells_two_values_apart(text, name):
    forget()
    stored = as_stored(name, text)
    assert revealed(stored) == text
    assert not credentials.note_secrets(stored, name)  # or a folder would be cleaned for ever
    forget()
    assert is_same(stored, text)
    assert not is_same(stored, f"{text}x")


def test_a_worker_learns_them_from_what_it_is_sent():
    def train(run, args=None):
        pass

    arm = Arm("a", args=Namespace(password="sesame1"))
    part = pickle.dumps(Tagged(anything="pg://me:sesame2@host"))
    sent = arm.settings(loop([arm], train).base_settings)
    forget()
    assert without_secrets("sesame1 sesame2") == "sesame1 sesame2"
    fresh_copy(sent, sent.own_parts), pickle.loads(part)
    assert "sesame" not in without_secrets("sesame1 sesame2")


def test_the_store_learns_them_for_the_output_of_a_worker_that_died():
    def train(run, dsn="Pwd=sesame3"):
        pass

    recipe = pickle.dumps(recipe_of("a", Lineage(loop([Arm("a")], train).base_settings)))
    forget()
    pickle.loads(recipe)
    assert "sesame" not in without_secrets("sesame3")


def test_a_refusal_does_not_quote_one():
    with pytest.raises(InputError, match=r"lr is 'pg://<#\w+>:<#\w+>@host'"):
        TINY.changed({"lr": "pg://me:sesame@host"})


def test_ids_and_runs_do_not_depend_on_the_environment(tmp_path, monkeypatch):
    def study():
        forget()
        return loop([Arm("a", tag="resnet-50-v2"), *grid(tag=["resnet-50-v2-wide"])])

    def ids():
        return [run.run_id for run in make_request(study(), Options()).record.runs]

    plain = ids()
    assert swept(tmp_path, study()).trained
    monkeypatch.setenv("CACHE_KEY", "resnet-50-v2")
    assert ids() == plain
    assert not swept(tmp_path, study()).trained
    monkeypatch.delenv("CACHE_KEY")
    assert not (done := swept(tmp_path, study())).trained
    assert [run.run_id for run in done.folder.read().runs] == plain


def test_a_variable_hides_a_plain_value_and_spoils_no_event(monkeypatch):
    monkeypatch.setenv("SOME_KEY", "val_loss")
    record = cleaned({"settings": {"val_loss": "val_loss"}, "named_events": {"a": "val_loss<=1"}})
    assert re.fullmatch(r"<#\w+>", record["settings"]["val_loss"])
    assert record["named_events"] == {"a": "val_loss<=1"}


def test_a_new_study_has_them_in_no_file_or_message(cli, monkeypatch):
    with without_views():  # they are made of the other files
        folder, printed = stored_with_views(cli, monkeypatch)
    assert {"output.log", "crash.txt", "arm.json"} <= {one.name for one in folder.path.rglob("*")}
    assert not leaks(RESULTS)
    assert "sesame" not in printed
    assert not needs_cleaning(folder)


def test_an_earlier_study_is_cleaned_and_goes_on_with_its_runs(cli, monkeypatch):
    with recognizing_only_variables():
        folder, _ = stored_with_views(cli, monkeypatch)
        ids = {run.run_id for run in folder.read().runs}
    assert leaks(RESULTS) >= {"study.json", "report.html", "mlflow.db", "crash.txt", "arm.json"}

    with mock.patch("os.access", lambda path, mode: mode != os.W_OK):  # as if it were read-only
        cli("export", "tiny", "--output", "early.zip")
    forget()
    cli("export", "tiny")
    for archive in ("early.zip", "tiny-export.zip"):
        zipfile.ZipFile(archive).extractall("unzipped")
        assert not leaks(Path("unzipped"))
    assert not leaks(RESULTS)
    assert (folder.path / "report.html").exists()

    forget()
    assert trained(monkeypatch, arms=["fork", "gone"]).trained == 0
    assert trained(monkeypatch, arms=["fork"], steps=6).trained == 4
    assert ids < {run.run_id for run in folder.read().runs}
    Tracker(folder, folder.read(), None, pytest.fail).close(in_a_hurry=False)
    with closing(sqlite3.connect(RESULTS / "mlflow.db")) as database:
        assert database.execute("SELECT count(*) FROM runs").fetchone() == (10,)
    assert not leaks(RESULTS)
