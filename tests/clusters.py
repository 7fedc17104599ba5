"""Ray clusters on loopback, whose nodes each have their own home, cache and temporary folder."""

import os
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from groksweep.cluster.machines import offline
from tests.processes import GROKSWEEP, Command

ROOT = Path(__file__).parents[1]
BIN = Path(sys.executable).parent
LOOPBACK_RAY = ROOT / "tests/loopback_ray.py"
FREE_PORTS = ("--min-worker-port=0", "--max-worker-port=0", "--dashboard-agent-listen-port=0")
SMALL = ("--object-store-memory=100000000",)

# Above Ray's ports for workers and below the kernel's, with a block for each of pytest's processes.
_FIRST_PORT = 20_000 + 500 * int(os.environ.get("PYTEST_XDIST_WORKER", "gw0")[2:])
_OUR_PORTS = iter(range(_FIRST_PORT, _FIRST_PORT + 500))


def free_port():
    """One that stays free until it is used: no other test and no request for any port gets it."""
    for port in _OUR_PORTS:
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
    raise RuntimeError("This process has used up its ports.")


@contextmanager
def short_folder():
    """Ray's sockets lie deep below it, and their paths may have 103 characters."""
    with tempfile.TemporaryDirectory(prefix="gs", dir="/tmp", ignore_cleanup_errors=True) as folder:
        yield Path(folder)


def machine_environment(home):
    """Of a machine that keeps to `home` and to loopback, and finds no Ray but its own."""
    home.mkdir(exist_ok=True)
    (home / "ray_bootstrap_config.yaml").write_text("{}\n")
    folders = dict.fromkeys(("HOME", "TMPDIR", "RAY_TMPDIR"), str(home))
    return {
        **offline.LOCAL_RAY,
        **offline.MLFLOW,
        **folders,
        "GROKSWEEP_CACHE": str(home / "cache"),
        "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}",
        "AUTOSCALER_METRIC_PORT": str(free_port()),
        "DASHBOARD_METRIC_PORT": str(free_port()),
    }


def users_folder(folder):
    folder.mkdir(exist_ok=True)
    (folder / "trainables").mkdir(exist_ok=True)
    for name in ("analysis.py", "cluster.py", "trainables/__init__.py"):
        (folder / name).write_text("raise SystemExit('this file shadowed our package')\n")
    return folder


def script(file, text):
    file.parent.mkdir(exist_ok=True)
    file.write_text(f"#!/bin/bash\n{text}\n")
    file.chmod(0o755)


class Cluster(ExitStack):
    """A head with no CPU to offer. Nodes are ended by their mark, and never by `ray stop`."""

    def __init__(self):
        super().__init__()
        self.root = self.enter_context(short_folder())
        self.home = self.root / "head"
        self._secret = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(16)}
        self.environment = machine_environment(self.home) | self._secret

    def start_head(self, *options, **environment):
        client = f"--ray-client-server-port={free_port()}"
        options = ("--head", "--port=0", "--num-cpus=0", client, *options)  # the last one counts
        # A dead node is noticed sooner, while a slow one still gets ten seconds for each answer.
        environment |= self.environment | {"RAY_health_check_period_ms": "500"}
        self.head = self._start(options, (), environment)
        self.address = (self.home / "ray/ray_current_cluster").read_text()
        return self.head

    def add_node(self, name, *options, **environment):
        """Where this user may mount, the other nodes' folders do not even exist for it."""
        home, prefix = self.root / name, ()
        environment = machine_environment(home) | self._secret | {"NODE": name} | environment
        if _may_mount():
            hide = f'mount -t tmpfs tmpfs {self.root} && mkdir -p {home}/ray && cd && exec "$@"'
            prefix = ("unshare", "--mount", "sh", "-c", hide, "sh")
        return self._start((f"--address={self.address}", *options), prefix, environment)

    def command(self, *arguments, program=(GROKSWEEP,), cwd=None, **environment):
        """Start a command on the head."""
        environment = self.environment | environment
        return self.enter_context(
            Command(*arguments, program=program, cwd=cwd or self.home, **environment)
        )

    def _start(self, options, prefix, environment):
        program = (*prefix, sys.executable, "-P", LOOPBACK_RAY, "start", *FREE_PORTS, *SMALL)
        node = self.enter_context(
            Command(*options, program=program, cwd=environment["HOME"], **environment)
        )
        assert node.process.wait(timeout=300) == 0, node.stdout + node.stderr
        return node


def _may_mount():
    attempt = ["unshare", "--mount", "mount", "-t", "tmpfs", "tmpfs", "/tmp"]
    return shutil.which("unshare") and not subprocess.run(attempt, capture_output=True).returncode
