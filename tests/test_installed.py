"""groksweep installed with its base dependencies alone, and run beside a user's own modules."""

import csv
import os
import shutil
import subprocess

import pytest

from tests.clusters import ROOT, machine_environment, script, short_folder, users_folder
from tests.environments import environment_with_our_libraries
from tests.processes import run
from tests.tiny import SIZES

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


@pytest.mark.long
@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_a_git_install_runs_the_quick_comparison_as_a_slurm_job(source, venv, tmp_path):
    """The batch script is the real one. In place of Slurm, `srun` runs its one task here."""
    git = ["git", "-C", source, "-c", "user.name=test", "-c", "user.email=test@example.org"]
    for command in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "--message=Test"]):
        subprocess.run([*git, *command], check=True)
    pip(venv, "install", f"git+file://{source}")
    shutil.rmtree(source)
    script(venv / "bin/srun", 'while [[ $1 == --* ]]; do shift; done; exec "$@"')

    project = users_folder(tmp_path / "project")
    with short_folder() as home:
        job = machine_environment(home) | {"SLURM_JOB_NUM_NODES": "1", "SLURM_CPUS_PER_TASK": "1"}
        job["PATH"] = f"{venv}/bin{os.pathsep}{job['PATH']}"
        # This also checks that no process outlives the job.
        ending = run(*QUICK, program=("bash", ROOT / "cluster/slurm.sbatch"), cwd=project, **job)
    assert "Training 10 of 10 runs, 1 at a time on the CPU" in ending.stderr
    assert "From your own machine" in ending.stdout
    assert_installed_copy_has_compared(venv, project)
