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


def choose_port(port: int | None) -> int:
    """Check the port that was asked for. Without one, take the usual port or any free one."""
    for candidate in [port] if port else [USUAL_PORT, 0]:
        try:
            with socket.create_server((HOST, candidate)) as probe:
                return int(probe.getsockname()[1])
        except OSError as error:
            reason = os.strerror(error.errno or 0)
    raise InputError(
        f"Port {port} cannot be used: {reason}. Choose another with --port, or leave it out."
    )


@contextmanager
def mlflow_server(store_uri: str, artifacts: Path, port: int) -> Iterator[Callable[[], None]]:
    """Start the server, and yield a function that returns once it answers, or raises."""
    scratch = Path(tempfile.mkdtemp(prefix="groksweep-"))
    arguments = [
        *("--backend-store-uri", store_uri, "--artifacts-destination", str(artifacts)),
        *("--host", HOST, "--port", str(port), "--workers", "1"),
    ]
    # Its job runner is of no use here, and takes half a minute and 2 GB to start.
    environment = {**os.environ, **MLFLOW, "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    with tethered("cluster.ui_server", arguments, scratch, environment) as server:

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
    command = [sys.executable, "-m", "mlflow", "server", *sys.argv[1:]]
    sys.exit(subprocess.call(command, stdin=subprocess.DEVNULL, stdout=sys.stderr))
