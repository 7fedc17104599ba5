"""MLflow's UI on loopback, for a results folder's own database. Also its tethered process."""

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

from cluster.errors import SweepError
from cluster.offline import MLFLOW
from cluster.tether import end_with_parent, last_words, tethered
from trainables.errors import InputError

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
    store_uri: str, artifacts: Path, listener: socket.socket
) -> Iterator[Callable[[], None]]:
    """Start the server, and yield a function that returns once it answers, or raises."""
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
    with tethered("cluster.ui_server", arguments, scratch, environment, [descriptor]) as server:

        def wait_until_it_answers() -> None:
            deadline = time.monotonic() + _START_SECONDS
            while not _answers(port):
                if server.poll() is not None or time.monotonic() > deadline:
                    raise SweepError(f"MLflow's server is not running: {last_words(scratch)}")
                time.sleep(0.1)

        yield wait_until_it_answers


def _answers(port: int) -> bool:
    connection = HTTPConnection(HOST, port, timeout=5)
    try:
        connection.request("GET", "/health")
        return connection.getresponse().status == 200
    except (OSError, HTTPException):
        return False
    finally:
        connection.close()


if __name__ == "__main__":
    end_with_parent()
    # The socket goes in as standard input, since MLflow passes no other descriptor on to uvicorn.
    command = [sys.executable, "-m", "mlflow", "server", "--uvicorn-opts=--fd 0", *sys.argv[2:]]
    sys.exit(subprocess.call(command, stdin=int(sys.argv[1]), stdout=sys.stderr))
