"""No secret of a tracking URI is shown. Secrets here are written in letters that no message has."""

import re
import socket
from urllib.parse import quote, quote_plus, unquote

import pytest
import requests
from hypothesis import example, given, settings
from hypothesis import strategies as st
from sqlalchemy import make_url

from groksweep.cluster.tracking.client import checked_uri, client_for
from groksweep.cluster.tracking.uri_secrets import without_password, without_secrets_of
from groksweep.trainables.errors import InputError

WORDS = st.text("QZJqzж", min_size=3, max_size=9)
MARKS = st.sampled_from([*"@/:?#&=;%[]\\'\"+ \n℀", "%40", "://", "@/", "12/", ""])
SECRETS = st.lists(st.tuples(MARKS, WORDS, MARKS).map("".join), min_size=1, max_size=3).map("".join)
FORMS = (
    "http://me:{}@HOST",
    "https://me@lab.org:{}@HOST/mlflow",
    "http://{}@HOST",
    "http://HOST/?token={}",
    "postgresql+none://me:{}@HOST/runs",  # no driver, which would look hosts up by itself
    "postgresql+none://HOST/runs?user=me@lab&password={}",
    "mssql+none:///?odbc_connect=PWD%3D{}",
    "sqlite:////my runs.db?key={}",
    "htp://me:{}@HOST",
    "http:/me:{}@HOST",
    "me:{}@HOST",
    "file://me:{}@HOST/runs",
    "host=HOST password={}",
)


def assert_clean(text):
    assert not re.search("[qzjж]{3}|u0436", unquote(text).lower())


def no_network(*arguments, **options):
    raise socket.gaierror(-2, "Name or service not known")


@settings(max_examples=300)
@given(st.sampled_from(FORMS), SECRETS)
@example(FORMS[0], "QZJ@ZZQ/JJQ")
@example(FORMS[0], "12/QZJ")
@example(FORMS[0], "@JJжJ/")
@example(FORMS[4], "QZJ@ZZQ:JJQ")
def test_no_secret_is_in_a_refusal_the_shown_uri_or_a_librarys_error(form, secret):
    try:
        uri = checked_uri(form.replace("HOST", "127.0.0.1:1").format(secret))
    except InputError as refusal:
        assert_clean(str(refusal))
        return
    assert_clean(without_password(f"MLflow at {uri} is behind"))
    errors = [uri, repr(uri), quote(uri), quote_plus(secret), unquote(uri), uri.lower()]
    if not uri.startswith("sqlite"):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(socket, "getaddrinfo", no_network)  # a piece may be taken for the host
            patch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
            patch.setattr("mlflow.store.db.utils.MAX_RETRY_COUNT", 1)
            try:
                client_for(uri).get_experiment("0") if "http" in uri[:4] else client_for(uri)
            except Exception as error:
                errors += [str(error), repr(error)]
    for error in errors:
        assert_clean(without_secrets_of(uri, error))


@pytest.mark.parametrize("password", ["p@ss", "pa/ss", "p?a#s s", "[pa]:ss", "p@a@ss"])
def test_a_password_reaches_the_libraries_as_it_was_typed(password):
    database = make_url(checked_uri(f"postgresql://me@lab.org:{password}@db:5432/runs?a=b@c"))
    assert (database.username, database.password, database.host) == ("me@lab.org", password, "db")
    uri = checked_uri(f"https://me@lab.org:{password}@server/mlflow")
    assert requests.utils.get_auth_from_url(uri) == ("me@lab.org", password)
    assert without_password(uri) == "https://server/mlflow"


@pytest.mark.parametrize(
    "uri",
    [
        "http://[::1]:5000",
        "https://hub/user/me@lab.org/proxy/5000",
        "https://me:p%40ss@hub/user/me@lab.org/proxy/5000",
        "postgresql://me:pass@/runs?host=/tmp",
        "postgresql:///runs?user=me@lab",
        "sqlite:////home/me@lab.org/my runs.db",
        "databricks",
        "databricks://profile:prefix",
    ],
)
def test_a_uri_that_works_is_left_alone(uri):
    assert checked_uri(uri) == uri


def test_the_cause_stays_and_a_password_cut_short_goes():
    uri = "http://me:correcthorse@server:5000"
    error = "Connection to server:5000 refused, with some 'correc..."
    assert without_secrets_of(uri, error) == "Connection to server:5000 refused, with some ***"
    assert without_secrets_of("http://server:5000", error) == error
    assert without_password("sqlite:////home/me@lab.org/a.db") == "sqlite:////home/me@lab.org/a.db"
