"""The real `ray up` and `ray submit`, with a throw-away sshd for the head and one for a worker."""

import csv
import getpass
import os
import re
import shlex
import shutil
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest
import yaml

from groksweep.cluster.storage.study_folder import StudyFolder
from groksweep.cluster.tracking.client import sqlite_uri
from groksweep.sweeps.design.horizon import Epochs
from groksweep.sweeps.mediation import STUDY
from tests.clusters import (
    BIN,
    FREE_PORTS,
    ROOT,
    SMALL,
    free_port,
    machine_environment,
    script,
    short_folder,
    users_folder,
)
from tests.environments import environment_with_our_libraries
from tests.processes import Command
from tests.tiny import SIZES, contents, mlflow_contents, train

SSHD = shutil.which("sshd", path=f"{os.environ['PATH']}:/usr/sbin")
pytestmark = [
    pytest.mark.slow,
    pytest.mark.long,
    pytest.mark.skipif(not (SSHD and shutil.which("rsync")), reason="needs sshd and rsync"),
]


def start_machine(root, name, port):
    """An sshd whose logins live in a home of their own, where pip needs no network."""
    home = root / name
    environment = machine_environment(home) | {"PIP_NO_INDEX": "1", "PIP_NO_BUILD_ISOLATION": "0"}
    del environment["GROKSWEEP_CACHE"]
    environment_with_our_libraries(home / "groksweep-node/.venv", extra="cluster")
    users_folder(home)
    # Not BIN: the launch file has to put groksweep and Ray within reach.
    base_python = (BIN / "python3").resolve()
    script(root / "bin/python3", f'exec {base_python} "$@"')
    (home / ".bash_profile").write_text(f"export PATH={root}/bin:/usr/bin:/bin\n")
    (home / "sshd_config").write_text(
        f"ListenAddress 127.0.0.1:{port}\nHostKey {root}/key\nAuthorizedKeysFile {root}/key.pub\n"
        "PasswordAuthentication no\nKbdInteractiveAuthentication no\nStrictModes no\n"
        f"PidFile none\nPermitUserRC no\nSetEnv HOME={home}\nForceCommand {home}/login\n"
    )
    sshd = Command("-D", "-e", "-f", home / "sshd_config", program=(SSHD,), cwd=home)
    environment |= {"TEST_MARK": sshd.mark, "SPT_NOENV": "1", "PATH": "/usr/bin:/bin"}
    variables = shlex.join(f"{key}={value}" for key, value in environment.items())
    script(home / "login", f'cd {home} && exec env {variables} bash -c "$SSH_ORIGINAL_COMMAND"')
    return sshd


def launch_file(root):
    """Ours, on free ports and without `ray stop`, which would end every Ray on this machine."""
    config = yaml.safe_load((ROOT / "cluster/own_machines.yaml").read_text())
    config["provider"] |= {
        "head_ip": "localhost",
        "external_head_ip": "head",
        "worker_ips": ["127.0.0.1"],
    }
    config["auth"] = {"ssh_user": getpass.getuser(), "ssh_private_key": str(root / "key")}
    port, client = str(free_port()), f"--ray-client-server-port={free_port()}"
    for key, options in {
        "head_start_ray_commands": ("--num-cpus=0", "--include-dashboard=false", client),
        "worker_start_ray_commands": ("--num-cpus=1",),
    }.items():
        _, start = config[key]
        config[key] = [" ".join([start.replace("6379", port), *options, *FREE_PORTS, *SMALL])]
    assert "stop" not in str(config)
    return yaml.safe_dump(config)


@pytest.fixture
def root():
    if os.geteuid() == 0:
        Path("/run/sshd").mkdir(exist_ok=True)  # sshd insists on it when it is root
    with ExitStack() as stack:
        root = stack.enter_context(short_folder())
        subprocess.run(["ssh-keygen", "-qt", "ed25519", "-N", "", "-f", root / "key"], check=True)
        ports = {"head": free_port(), "worker": free_port()}
        for name, port in ports.items():
            sshd = stack.enter_context(start_machine(root, name, port))
            sshd.wait_until(lambda sshd=sshd: "Server listening" in sshd.stderr)
        # The launcher knows only port 22, and would share connections between the two machines.
        (root / "ssh_config").write_text(
            f"Host head\nPort {ports['head']}\nHost *\nHostName 127.0.0.1\nPort {ports['worker']}\n"
        )
        ssh = f"{shutil.which('ssh')} -F {root}/ssh_config -o ControlPath=none -o LogLevel=error"
        script(root / "bin/ssh", f'exec {ssh} -i {root}/key "$@"')  # its ~ is not HOME
        yield root


def test_ray_up_and_ray_submit_end_with_the_report_and_mlflow_runs(root):
    laptop = root / "laptop"
    environment = machine_environment(laptop)
    environment["PATH"] = f"{root}/bin:{environment['PATH']}"
    config = laptop / "cluster.yaml"
    config.write_text(launch_file(root))

    def ray(*arguments, cwd=ROOT):
        with Command(*arguments, program=(BIN / "ray",), cwd=cwd, **environment) as command:
            assert command.process.wait(timeout=600) == 0, command.stderr + command.stdout
            return command.stdout

    ray("up", config, "--yes")
    arms = ["baseline", "dropout_0.1", "linear_srip_0.01"]
    options = ["--seeds", 2, "--epochs", 12, "--arms", ",".join(arms)]
    options += [word for key, value in SIZES.items() for word in ("--set", f"{key}={value}")]
    output = ray("submit", config, "sweeps/mediation.py", "--", *options)
    assert "Training 6 of 6 runs, 1 at a time on the CPU" in output, output
    assert f"in {root}/head/results/mediation. From your own machine" in output
    assert not (root / "worker/results").exists()

    ray(*shlex.split(re.search(r"fetch them +ray (.*)", output)[1]), cwd=laptop)
    fetched = StudyFolder(laptop / "cluster-results", "mediation")
    assert "linear_srip_0.01" in (fetched.path / "report.html").read_text()
    rows = csv.DictReader((fetched.path / "runs.csv").read_text().splitlines())
    assert [row["outcome"] for row in rows] == ["censored"] * 6
    tracked = mlflow_contents(sqlite_uri(fetched.results / "mlflow.db"), "mediation")
    assert [run["status"] for run in tracked.values()] == ["FINISHED"] * 6
    at_home = train(laptop, STUDY, seeds=2, horizon=Epochs(12), arms=arms, changes=SIZES)
    assert contents(fetched) == contents(at_home)

    # The cluster outlives the study, and turns away those who lack its token.
    ray("exec", config, "ray health-check && ! RAY_AUTH_TOKEN=wrong ray health-check && touch ok")
    assert (root / "head/ok").exists()
