"""MLflow's UI on loopback, for a results folder's own database. Its child process runs this."""

import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http.client import HTTPConnection, HTTPException
from pathlib import Path

from groksweep.cluster.errors import SweepError
from groksweep.cluster.machines.child_process import dependent_process, end_with_parent, last_words
from groksweep.cluster.machines.offline import MLFLOW
from groksweep.cluster.tracking.client import database_of
from groksweep.cluster.tracking.ui.gate import DATABASE_VARIABLE, TOKEN_VARIABLE
from groksweep.trainables.errors import InputError

HOST = "127.0.0.1"
USUAL_PORT = 5000

_START_SECONDS = 120


def listen_on(port: int | None) -> socket.socket:
    """Take the port that was asked for. Without one, take the usual port or any free one.

    The server is given this very socket. It starts slowly, and a port that was only checked could
    by then be another server's, which would answer in its place.
    """
    for candidate in [port] if port else [USUAL_PORT, 0]:
        try:
            return socket.create_server((HOST, candidate))
        except OSError as error:
            reason = os.strerror(error.errno or 0)
    raise InputError(
        f"Port {port} cannot be used: {reason}. Choose another with --port, or leave it out."
    )


@contextmanager
def mlflow_server(
    store_uri: str, artifacts: Path, listener: socket.socket, token: str
) -> Iterator[Callable[[], None]]:
    """Start the server, and yield a function that returns once it answers, or raises.

    It refuses every request that does not show `token`.
    """
    scratch = Path(tempfile.mkdtemp(prefix="groksweep-"))
    port, descriptor = listener.getsockname()[1], listener.fileno()
    # uvicorn takes it for a Unix socket and leaves this out, which costs 40 ms a request.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    arguments = [
        str(descriptor),
        *("--backend-store-uri", store_uri, "--artifacts-destination", str(artifacts)),
        *("--host", HOST, "--port", str(port), "--workers", "1"),
    ]
    # Its job runner is of no use here, and takes half a minute and 2 GB to start.
    environment = {**os.environ, **MLFLOW, "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    environment.pop("MLFLOW_GUNICORN_OPTS", None)  # it would ask for gunicorn beside uvicorn
    environment[TOKEN_VARIABLE] = token  # other users can read a process's arguments
    environment[DATABASE_VARIABLE] = str(database_of(store_uri))
    with dependent_process(
        "groksweep.cluster.tracking.ui.server", arguments, scratch, environment, [descriptor]
    ) as server:

        def wait_until_it_answers() -> None:
            deadline = time.monotonic() + _START_SECONDS
            while not _answers(port, token):
                if server.poll() is not None or time.monotonic() > deadline:
                    raise SweepError(f"MLflow's server is not running: {last_words(scratch)}")
                time.sleep(0.1)

        yield wait_until_it_answers


def _answers(port: int, token: str) -> bool:
    connection = HTTPConnection(HOST, port, timeout=5)
    try:
        connection.request("GET", "/health", headers={"Authorization": f"Bearer {token}"})
        return connection.getresponse().status == 200
    except (OSError, HTTPException):
        return False
    finally:
        connection.close()


def _offer_the_gated_app(folder: Path) -> None:
    """MLflow takes another app only from an entry point. An install's own may be out of date."""
    plugin = folder / "groksweep_ui-0.dist-info"
    plugin.mkdir()
    (plugin / "METADATA").write_text("Metadata-Version: 2.1\nName: groksweep-ui\nVersion: 0\n")
    (plugin / "entry_points.txt").write_text(
        "[mlflow.app]\ngated = groksweep.cluster.tracking.ui.gate:gated_app\n"
    )
    paths = [str(folder), os.environ["PYTHONPATH"]]
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, paths))


if __name__ == "__main__":
    end_with_parent()
    _offer_the_gated_app(Path.cwd())
    # The socket goes in as standard input, since MLflow passes no other descriptor on to uvicorn.
    options = ["--app-name=gated", "--uvicorn-opts=--fd 0 --ws none --no-access-log"]
    command = [sys.executable, "-m", "mlflow", "server", *options, *sys.argv[2:]]
    sys.exit(subprocess.call(command, stdin=int(sys.argv[1]), stdout=sys.stderr))
