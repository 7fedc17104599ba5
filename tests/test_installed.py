"""groksweep installed with its base dependencies alone, and run beside a user's own modules."""

import csv
import os
import shutil
import subprocess

import pytest

from groksweep.cluster.storage.study_folder import StudyFolder
from groksweep.sweeps.design.catalog import find_study
from tests.clusters import ROOT, machine_environment, short_folder, users_folder
from tests.environments import environment_with_our_libraries
from tests.processes import Command, run
from tests.tiny import SIZES, contents, train

pytestmark = pytest.mark.slow

QUICK = ["comparison", "--quick", "--epochs=3", "--device=cpu"]
QUICK += [f"--set={key}={value}" for key, value in SIZES.items()]


@pytest.fixture
def source(tmp_path):
    """A copy, since a build leaves files behind, and git sees only what is committed."""
    ignored = shutil.ignore_patterns(".*", "__pycache__", "*.egg-info", "build", "dist", "results")
    return shutil.copytree(ROOT, tmp_path / "source", ignore=ignored, symlinks=True)


@pytest.fixture
def venv(tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    environment_with_our_libraries(tmp_path / "venv")
    return tmp_path / "venv"


def pip(venv, command, *arguments):
    offline = ("--quiet", "--no-index", "--no-build-isolation", "--no-cache-dir")
    line = [venv / "bin/python", "-m", "pip", command, *offline, *arguments]
    subprocess.run(line, check=True, cwd=venv)


def assert_installed_copy_has_compared(venv, project):
    names = ("groksweep", "grpc", "pytest")
    where = f"from importlib.util import find_spec as f; print([n for n in {names} if f(n)])"
    found = subprocess.check_output([venv / "bin/python", "-c", where], cwd=project, text=True)
    assert found == "['groksweep']\n"
    (packages,) = venv.glob("lib/*/site-packages")
    installed = {path.name.partition("-")[0] for path in packages.iterdir()} - {"libraries.pth"}
    assert installed == {"groksweep"}
    assert (packages / "groksweep/py.typed").exists()
    results = project / "results/comparison-quick"
    rows = csv.DictReader((results / "runs.csv").read_text().splitlines())
    assert [row["outcome"] for row in rows] == ["censored"] * 10
    assert "linear_srip" in (results / "report.html").read_text()


def test_a_wheel_runs_the_quick_comparison(source, venv, tmp_path):
    pip(venv, "wheel", "--no-deps", "--wheel-dir", tmp_path, source)
    shutil.rmtree(source)
    pip(venv, "install", *tmp_path.glob("*.whl"))
    project = users_folder(tmp_path / "project")
    program = (venv / "bin/groksweep", "run")
    ending = run(*QUICK, "--workers=1", program=program, cwd=project, RAY_TMPDIR=str(tmp_path))
    assert "Warning" not in ending.stderr
    assert_installed_copy_has_compared(venv, project)


SLOW_STUDY = """import os, time
import torch
from groksweep import Steps, Study, grid

def train(run, lr=0.01):
    model = torch.nn.Linear(4, 4)
    optimizer = torch.optim.Adam(model.parameters(), lr=lr)
    for _ in run.steps(model=model, optimizer=optimizer):
        optimizer.zero_grad()
        (loss := model(torch.randn(8, 4)).square().mean()).backward()
        optimizer.step()
        run.log(loss=loss)
        time.sleep(0.5 * (os.path.exists(os.path.expanduser("~/slowly"))))

STUDY = Study(name="slow", train=train, arms=grid(lr=[0.01]), seeds=[0, 1], horizon=Steps(400))
"""
SLURM = ("git", "ip", "munged", "slurmctld", "slurmd", "unshare")


@pytest.mark.long
@pytest.mark.skipif(
    os.getuid() != 0 or not all(map(shutil.which, SLURM)), reason=f"needs root, and {SLURM}"
)
def test_a_slurm_job_of_a_git_install_is_cut_by_its_time_limit_and_requeued(source, venv, tmp_path):
    git = ["git", "-C", source, "-c", "user.name=test", "-c", "user.email=test@example.org"]
    for command in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "--message=Test"]):
        subprocess.run([*git, *command], check=True)
    pip(venv, "install", f"git+file://{source}")
    shutil.rmtree(source)

    project = users_folder(tmp_path / "project")
    (project / "slow.py").write_text(SLOW_STUDY)
    batch = (ROOT / "cluster/slurm.sbatch").read_text()
    (project / "job.sh").write_text(batch.replace("#SBATCH --gpus-per-node=4\n", ""))
    small = "--nodes=1", "--cpus-per-task=1", "--time=4", "--signal=B:USR1@120", "--output=log"
    node = ("unshare", "--net", "--uts", "bash", ROOT / "tests/cluster/machines/slurm_node.sh")
    log = project / "log"
    with short_folder() as home:
        job = machine_environment(home)
        job["PATH"] = f"{venv}/bin{os.pathsep}{job['PATH']}"
        (home / "slowly").touch()
        with Command(home, *small, "job.sh", "slow.py", program=node, cwd=project, **job) as slurm:
            slurm.wait_until(lambda: log.exists() and "Interrupted" in log.read_text())
            (home / "slowly").unlink()
            ending = slurm.wait().stdout  # this also checks that no process outlives the job
    assert "JobState=COMPLETED" in ending, log.read_text()
    assert "Restarts=1" in ending
    assert log.read_text().index("Interrupted") < log.read_text().index("resuming 1 from a")
    unbroken = train(tmp_path / "unbroken", find_study(str(project / "slow.py")))
    assert contents(StudyFolder(project / "results", "slow")) == contents(unbroken)
