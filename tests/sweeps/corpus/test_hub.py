"""The hub's real client, against a stand-in for the hub on loopback."""

import hashlib
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from groksweep.sweeps.corpus.hub import DATASET, REVISIONS, TOKENIZER
from tests.processes import run
from tests.tiny_corpus import TRAIN, VALID, parquet, set_options, tokenizer_json

WIKITEXT = f"/datasets/Salesforce/wikitext/resolve/{REVISIONS[DATASET]}/wikitext-2-raw-v1"
FILES = {
    f"{WIKITEXT}/train-00000-of-00001.parquet": parquet(TRAIN),
    f"{WIKITEXT}/validation-00000-of-00001.parquet": parquet(VALID),
    f"/{TOKENIZER}/resolve/{REVISIONS[TOKENIZER]}/tokenizer.json": tokenizer_json().encode(),
}


class Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.server.requests.append((self.command, self.path, self.headers["User-Agent"]))
        content = self.server.files.get(self.path, b"")
        self.send_response(200 if content else 404)
        self.send_header("X-Repo-Commit", self.path.partition("/resolve/")[2][:40])
        self.send_header("ETag", f'"{hashlib.sha256(content).hexdigest()}"')
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()

    def do_GET(self):
        self.do_HEAD()
        self.wfile.write(self.server.files.get(self.path, b""))

    def log_message(self, *arguments):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch, cache):
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.files, server.requests = dict(FILES), []
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    for name in [name for name in os.environ if name.startswith(("HF_", "HUGGING"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
    monkeypatch.setenv("HF_HOME", str(tmp_path / "hub"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    yield server
    switch_off(server)


def switch_off(server):
    server.shutdown()
    server.server_close()


def test_the_hub_is_asked_once_and_gives_the_same_tokens_as_a_folder(hub, corpus, cache, cli):
    def plan():
        return run("plan", "language_model", *set_options(), "--steps", 5, cwd=corpus)

    assert "15 runs" in plan().stdout
    assert {path for method, path, _ in hub.requests if method == "GET"} == set(FILES)
    assert {path for _, path, _ in hub.requests} == set(FILES)
    assert not any("torch" in agent for *_, agent in hub.requests), "telemetry"
    assert "Tokenizing" not in cli("plan", "language_model", *set_options(data=corpus)).err

    # Of the client's cache, only a damaged file is asked for again.
    (damaged,) = Path(os.environ["HF_HOME"]).rglob("snapshots/**/validation*")
    damaged.write_bytes(b"PAR1")
    hub.requests.clear()
    assert "Tokenizing" not in plan().stderr
    assert {Path(path).name for _, path, _ in hub.requests} == {damaged.name}


def fetch_errors():
    """The client reads its variables on import, so it needs a process of its own."""
    script = """
import time
from groksweep.sweeps.corpus import hub
time.sleep = lambda seconds: print("An extra line: the client waits to try again.")
for fetch in (lambda: hub.wikitext("training"), hub.gpt2_tokenizer):
    try:
        fetch()
    except hub.InputError as error:
        print(error)
"""
    root = Path(__file__).parents[3]
    return subprocess.check_output([sys.executable, "-c", script], cwd=root, text=True).splitlines()


def test_what_was_downloaded_needs_no_network(hub):
    assert fetch_errors() == []
    switch_off(hub)
    assert fetch_errors() == []


@pytest.mark.parametrize("fault", ["no network", "no such file", "offline mode"])
def test_without_the_hub_the_error_is_quick_and_names_the_local_option(hub, monkeypatch, fault):
    if fault == "no network":
        switch_off(hub)
    elif fault == "no such file":
        hub.files.clear()
    else:
        monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    data, tokenizer = fetch_errors()
    assert "Salesforce/wikitext" in data
    assert "--set data=PATH" in data
    assert "--set tokenizer=PATH" in tokenizer
