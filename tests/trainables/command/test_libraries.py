"""Scripts that use torch, W&B, MLflow, Hydra and Lightning, against what they give alone."""

import os
import re
import shutil
import socket
import sys
from pathlib import Path

import pytest
import torch

from groksweep import Above, Arm, Below, Steps, Study
from groksweep.sweeps.commands.cli import cli
from groksweep.sweeps.commands.sweep import write_study
from groksweep.sweeps.design.catalog import find_study
from groksweep.sweeps.design.options import Options
from groksweep.trainables.command.training import CommandRun
from groksweep.trainables.record.progress import Stop
from tests.manual import ROOT, block_commands
from tests.processes import run
from tests.scripts import runs_of, study_of

SCRIPT = """
import torch
LR, STEPS = 0.05, 40
model = torch.nn.Sequential(torch.nn.Embedding(8, 6), torch.nn.Linear(6, 6), torch.nn.Linear(6, 4))
optimizer = torch.optim.SGD(model.parameters(), lr=LR)
{before}
for step in range(1, STEPS + 1):
    optimizer.zero_grad()
    (loss := model(torch.randint(8, (16,))).square().mean()).backward()
    optimizer.step()
    {log}
{after}
"""
WAYS = {
    "printed": {"log": "print('step', step, 'acc', -loss.item())"},
    "an open file": {
        "before": "file = open('log.csv', 'w'); print('step,acc', file=file)",
        "log": "print(step, -loss.item(), sep=',', file=file)",
        "metrics": "log.csv",
    },
    "wandb": {
        "before": "import wandb; run = wandb.init()",
        "log": "run.log({'acc': -loss, 'plot': wandb.Histogram([1, 2]), 'name': 'a'})",
        "metrics": None,
    },
    "mlflow": {
        "before": "import mlflow; mlflow.start_run(); mlflow.log_param('lr', LR)",
        "log": "mlflow.log_metric('acc', -loss.item(), step=step)",
        "metrics": None,
    },
}
FITS = {"grok": Above("acc", -0.05)}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")


def script_study(before="", log="", after="", **fields):
    return study_of(SCRIPT.format(before=before, log=log, after=after), steps=40, **fields)


def trained(study, min_epochs=0):
    settings = study.arm_settings()["a"].watching(study.events, has_kappa=True)
    run = CommandRun(settings, seed=3)
    run.train_to(Stop(study.horizon.steps, min_epochs), 1, lambda: True)
    checkpoint, trail = run.checkpoint()
    return checkpoint.summary, trail.rows


def loop(run, lr=0.05):
    layers = torch.nn.Embedding(8, 6), torch.nn.Linear(6, 6), torch.nn.Linear(6, 4)
    model = torch.nn.Sequential(*layers)
    optimizer = torch.optim.SGD(model.parameters(), lr=lr)
    for _ in run.steps(model=model, optimizer=optimizer):
        optimizer.zero_grad()
        (loss := model(torch.randint(8, (16,))).square().mean()).backward()
        optimizer.step()
        run.log(acc=-loss)


def as_a_loop(events):
    fields = {"seeds": [3], "horizon": Steps(40), "min_epochs": 0, "events": events}
    return runs_of(Study(name="loop", train=loop, arms=[Arm("a")], **fields))[0]


@pytest.mark.parametrize(
    "way", [way if way == "printed" else pytest.param(way, marks=pytest.mark.slow) for way in WAYS]
)
def test_its_history_kappa_and_weights_are_those_of_the_same_loop(way):
    pytest.importorskip("wandb" if way == "wandb" else "torch")
    summary, rows = trained(script_study(events=FITS, **WAYS[way]))
    expected = as_a_loop(FITS)
    assert 10 < summary.progress.grok_epoch < 39
    assert (rows, summary.progress) == (expected.rows, expected.progress)
    assert summary.weights_sha256 == expected.summary.weights_sha256
    assert summary.kappa == expected.summary.kappa != {}


@pytest.mark.slow
def test_a_file_that_is_written_at_the_end_gives_no_weights_of_a_later_step():
    way = {
        "before": "lines = ['step,acc']",
        "log": "lines.append(f'{step},{-loss.item()}')",
        "after": r"open('log.csv', 'w').write('\n'.join(lines))",
        "metrics": "log.csv",
    }
    summary, _ = trained(script_study(events=FITS, **way))
    assert (summary.progress.age, summary.weights_sha256) == (as_a_loop(FITS).progress.age, "")
    summary, _ = trained(script_study(**way))
    assert summary.weights_sha256 == as_a_loop({"grok": Above("acc", 1)}).summary.weights_sha256


def test_its_optimizer_shows_a_divergence():
    study = script_study(arms=[Arm("a", lr=1e6)], log="print('step', step, 'acc', 0.5)")
    assert 1 < trained(study)[0].progress.diverged_at < 10


@pytest.mark.slow
def test_its_updates_show_whether_it_has_reached_the_horizon_since_its_last_row():
    log = "step in (1, 2, 20) and print('step', step, 'acc', 0.5)"
    assert trained(script_study(log=log))[0].progress.age == 40
    with pytest.raises(ValueError, match="ended after step 20"):
        trained(script_study(log=log, arms=[Arm("a", steps=39)]))


CALLING_OUT = """
import os, subprocess, sys
URL = {url!r}
os.environ.update(WANDB_MODE="online", WANDB_BASE_URL=URL, WANDB_API_KEY="0" * 40)
os.environ.update(MLFLOW_TRACKING_URI=URL, MLFLOW_HTTP_REQUEST_MAX_RETRIES="0")
os.environ.update(WANDB_ERROR_REPORTING="false", MLFLOW_DISABLE_TELEMETRY="true")
os.environ.update(MLFLOW_MODEL_CATALOG_URI="")
import mlflow, wandb
wandb.login(key="0" * 40, host=URL)
wandb.init(mode="online", settings=wandb.Settings(base_url=URL))
mlflow.set_tracking_uri(URL)
mlflow.set_registry_uri(URL)
client = mlflow.MlflowClient(URL, URL)
client.search_registered_models()
with mlflow.start_run(experiment_id=client.create_experiment(str(os.getpid()), URL)) as run:
    mlflow.log_text("a", "a.txt")
    if sys.argv[1:]:
        client.log_metric(run.info.run_id, "of_the_child", 2, step=1)
    else:
        subprocess.run([sys.executable, "-I", __file__, "child"], env=dict(), check=True)
        wandb.log(dict(acc=1), step=1)
wandb.finish()
"""


@pytest.mark.slow
def test_nothing_is_sent_whatever_the_script_or_its_child_asks_for(monkeypatch):
    pytest.importorskip("wandb")
    monkeypatch.setenv("GROKSWEEP_PATIENCE", "30")
    with socket.create_server(("127.0.0.1", 0)) as server:
        url = f"http://127.0.0.1:{server.getsockname()[1]}"
        _, rows = trained(study_of(CALLING_OUT.format(url=url), metrics=None))
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()
    assert rows[-1] == {"step": 1, "of_the_child": 2, "acc": 1}


def recipes():
    """The manual's, by their scripts."""
    commands = [words for words in block_commands(ROOT / "docs/script.md") if "--" in words]
    return {words[words.index("--") + 2]: words[2:] for words in commands}


def study_of_recipe(script):
    shutil.copytree(ROOT / "docs/examples/scripts", ".", dirs_exist_ok=True)
    given = cli.commands["sweep"].make_context("sweep", recipes()[script]).params
    own = [given.pop(name) for name in ("study", "command", "grid", "event", "compare", "metrics")]
    return find_study(str(write_study(*own, Options(**given))))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("script", "library"), [("with_hydra.py", "hydra"), ("with_lightning.py", "lightning")]
)
def test_the_manuals_recipes_fit(script, library, monkeypatch):
    pytest.importorskip(library)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=":")
    (found,) = runs_of(
        study_of_recipe(script),
        seeds=1,
        arms=["optimizer.lr=0.03" if library == "hydra" else "lr=0.03"],
    )
    assert found.outcome == "grokked"
    assert 50 < found.progress.grok_epoch < 150  # with the script's own rate, it is over 200
    assert found.summary.kappa["kappa"] < 1.1


@pytest.mark.slow
def test_lightning_logs_through_mlflow_too():
    pytest.importorskip("lightning")
    script = (ROOT / "docs/examples/scripts/with_lightning.py").read_text()
    script = script.replace("WandbLogger()", "MLFlowLogger(tracking_uri='http://127.0.0.1:0')")
    study = study_of(
        script.replace("WandbLogger", "MLFlowLogger"),
        metrics=None,
        steps=39,
        events={"grok": Below("loss", 0)},
    )
    summary, rows = trained(study)
    assert [row["step"] for row in rows if "loss" in row] == [9, 19, 29, 39]
    assert summary.weights_sha256


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("strace"), reason="needs strace")
def test_the_first_recipe_uses_loopback_alone_and_its_export_verifies(tmp_path):
    pytest.importorskip("wandb")
    shutil.copytree(ROOT / "docs/examples/scripts", ".", dirs_exist_ok=True)
    calls = "trace=connect,bind,sendto,sendmsg,sendmmsg"
    strace = "strace", "-f", "-qq", "--seccomp-bpf", "-e", calls, "-o", tmp_path / "calls"
    path = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    name, *others = recipes()["train.py"]
    small = [
        *others[: others.index("--")],
        "--seeds=1",
        "--workers=1",
        *others[others.index("--") :],
    ]
    program = *strace, sys.executable, "-c", "import groksweep; groksweep.main()"
    assert "2 grokked" in run("sweep", name, *small, cwd=".", program=program, **path).stdout
    text = (tmp_path / "calls").read_text()
    addresses = set(re.findall(r'(?:inet_addr\(|inet_pton\(AF_INET6, )"([^"]+)"', text))
    assert {"127.0.0.1"} <= addresses <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}

    run("export", name, cwd=".")
    shutil.unpack_archive(f"{name}-export.zip", elsewhere := tmp_path / "elsewhere")
    (results,) = elsewhere.iterdir()
    verified = run("verify", name, "--runs=1", "--dir", results, cwd=elsewhere, **path)
    assert "the same to the bit" in verified.stdout
