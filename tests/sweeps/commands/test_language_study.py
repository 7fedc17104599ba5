"""The language-model study through the command line, the store, Ray and MLflow."""

import csv
import json
import re
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import psutil
import pytest

from groksweep.cluster.execution.messages import News
from groksweep.cluster.machines.slots import Capacity, Slots
from groksweep.cluster.storage.study_folder import StudyFolder
from groksweep.cluster.tracking.client import sqlite_uri
from groksweep.cluster.tracking.view import experiment_tags
from groksweep.sweeps.commands.run import make_sweep
from groksweep.sweeps.corpus.hub import gpt2_tokenizer
from groksweep.sweeps.design.horizon import Steps
from groksweep.sweeps.design.request import Options, make_request
from groksweep.sweeps.language_model import STUDY
from groksweep.sweeps.terminal.output import console
from groksweep.sweeps.terminal.study_progress import Display
from groksweep.trainables.errors import InputError
from tests.processes import Command, run
from tests.tiny import contents, history, mlflow_contents, open_store, train, work
from tests.tiny_corpus import TINY_LANGUAGE, language_study, set_options


def train_as_the_command_does(results, corpus, steps, **changes):
    changes = TINY_LANGUAGE | {"data": str(corpus)} | changes
    return train(results, STUDY, seeds=1, horizon=Steps(steps), changes=changes)


def test_the_study_is_the_papers():
    strengths = {arm.name: arm.settings(STUDY.base).flat().get("strength") for arm in STUDY.arms}
    assert strengths == {"baseline": None, "weak": 0.001, "strong": 0.01}
    assert STUDY.seeds == (42, 123, 456, 789, 1000)
    assert STUDY.base.warmup_fraction * STUDY.horizon.steps == 10_000


def test_listing_needs_no_data(cli, cache):
    assert re.search(r"language_model .* 3 × 5", cli("list").out)
    assert not cache.exists()


def test_on_a_cpu_the_plan_gives_the_full_time_and_points_to_quick(cli, corpus):
    options = ("plan", "language_model", *set_options(data=corpus), "--device", "cpu")
    full = r"full study \(15 runs of 500,000 steps\) takes about ([\d.]+ \w+)"
    whole = cli(*options).out
    assert f"Time: about {re.search(full, whole)[1]};" in whole
    assert "--quick" in whole
    assert "grok" not in whole.replace(str(Path.cwd()), "")
    assert re.search(full, cli(*options, "--steps", 2).out)
    assert "full study" not in cli(*options, "--quick").out


def test_the_plans_disk_is_near_what_is_used(cli, corpus):
    plan = cli("plan", "language_model", *set_options(data=corpus), "--steps", 50, "--seeds", 1).out
    promised = re.search(r"([\d.]+) kB for checkpoints and ([\d.]+) kB for histories", plan)
    folder = train_as_the_command_does(Path("results"), corpus, 50)
    for kilobytes, pattern in zip(promised.groups(), ("*.safetensors", "*.jsonl"), strict=True):
        used = sum(file.stat().st_size for file in folder.path.rglob(pattern))
        assert 1000 * float(kilobytes) == pytest.approx(used, rel=0.2)


def test_another_horizon_or_text_is_refused_and_more_seeds_are_not(cli, corpus):
    train_as_the_command_does(Path("results"), corpus, 6)
    moved = corpus.rename("moved")
    options = ("language_model", *set_options(data=moved))
    error = cli("run", *options, "--steps", 12, status=2).err
    assert "cosine schedule" in error
    assert "--steps 6" in error
    assert "6 runs, 3 done" in cli("plan", *options, "--steps", 6, "--seeds", 2).out
    with (moved / "valid.txt").open("a") as file:
        file.write("w1")
    assert "data: stored 'sha256:" in cli("run", *options, "--steps", 6, status=2).err


def test_status_and_report_count_in_steps_while_half_finished(cli, corpus):
    with open_store(Path("results"), language_study(corpus)) as (store, _, record):
        work(store, record.runs[0])
        work(store, record.runs[2], 7)
    status = cli("status", "language_model").out
    assert "weak seed 42 has a checkpoint at step 7." in status
    assert "grokked" not in status
    report = cli("report", "language_model", "--full").out
    assert "pending at step 7" in report
    assert "Provisional: 5 of 6 runs" in report


def test_the_best_perplexity_is_never_above_the_final_one(cli, corpus):
    constant = {"schedule": "constant", "warmup_fraction": 0}
    train_as_the_command_does(Path("results"), corpus, 7, **constant)
    cli("report", "language_model")
    with Path("results/language_model/runs.csv").open() as file:
        row = next(csv.DictReader(file))
    assert (row["best_step"], row["degradation"]) == ("7", "1.0")


def test_the_live_table_shows_perplexity(tmp_path, corpus):
    with open_store(tmp_path / "results", language_study(corpus)) as (store, folder, record):
        work(store, record.runs[0], 7)
        states = folder.states(record)
    progress, display = states[0].progress, Display(record.kind)
    display.started(states, Slots("cpu"), 1, folder.origins(states))
    display.update(News(running={record.runs[0].run_id: progress}))
    with (out := console()).capture() as captured:
        out.print(display._panel())
    assert f"seed 42: step 7, perplexity {progress.perplexity:.1f}" in captured.get()
    assert "best perplexity" in captured.get()


def test_a_gpu_gets_one_run_unless_asked_otherwise(corpus):
    machines = make_sweep(language_study(corpus), Options(dir=corpus)).machines
    nodes = [Capacity(cores=16, gpus=2)]
    assert machines.slots(nodes, runs=15).on(nodes) == 2
    assert replace(machines, workers=4).slots(nodes, runs=15).resources["GPU"] == 0.5


def test_the_store_hands_out_the_drivers_tokens(tmp_path, corpus, cache, monkeypatch):
    with open_store(tmp_path / "results", language_study(corpus)) as (store, *_):
        (file,) = cache.glob("*.tokens")
        monkeypatch.setenv("GROKSWEEP_CACHE", str(tmp_path / "of another node"))
        assert store.cached_file(file.name) == file.read_bytes()


def test_a_study_runs_on_ray_and_reaches_mlflow(tmp_path, corpus):
    options = (
        *set_options(data="text"),
        "--steps",
        12,
        "--seeds",
        1,
        "--device=cpu",
        "--workers=1",
    )
    command = run("run", "language_model", *options, cwd=tmp_path, GROKSWEEP_CACHE="relative")
    assert "--quick" in command.stderr
    assert "grokked" not in command.stderr + command.stdout
    assert "The paper's Table 3" in (tmp_path / "results/language_model/report.json").read_text()

    folder = StudyFolder(tmp_path / "results", "language_model")
    assert contents(folder) == contents(train_as_the_command_does(tmp_path / "here", corpus, 12))
    state = folder.states(folder.read())[0]
    perplexities = {row["step"]: row["val_perplexity"] for row in history(folder, state)}
    with (folder.path / "runs.csv").open() as file:
        row = next(csv.DictReader(file))
    assert row["outcome"] == "completed"
    assert float(row["final_perplexity"]) == perplexities[12]
    assert float(row["best_perplexity"]) == min(perplexities.values())

    uri = sqlite_uri(folder.results / "mlflow.db")
    tracked = mlflow_contents(uri, folder.name)["baseline seed 42"]
    assert tracked["points"]["val_perplexity"] == [(s, repr(p)) for s, p in perplexities.items()]
    assert tracked["latest"]["degradation"] == row["degradation"]
    assert tracked["params"]["data"].startswith("sha256:")
    view = json.loads(experiment_tags(folder.read())["mlflow.sharedViewState.byarm"])
    charted = {chart["metricKey"] for chart in view["compareRunCharts"] if "type" in chart}
    assert {"val_perplexity", "degradation"} <= charted <= tracked["latest"].keys()


def peak_bytes(command):
    """Of all its processes together, with shared pages counted once."""
    peak = 0
    while command.process.poll() is None:
        total = 0
        for process in command.family():
            with suppress(psutil.Error):
                total += process.memory_full_info().pss
        peak = max(peak, total)
        time.sleep(0.3)
    command.wait()
    return peak


@pytest.mark.long
@pytest.mark.skipif(not psutil.LINUX, reason="needs Linux to count shared memory once")
def test_the_full_model_trains_on_wikitext_in_4_gb_and_resumes_to_the_bit(tmp_path, shared, cache):
    try:
        gpt2_tokenizer()
    except InputError as error:
        pytest.skip(f"needs GPT-2's tokenizer. {error}")
    data = shared / "data" / "wikitext-2"
    task = make_request(STUDY, Options(set={"data": str(data)})).settings["strong"].task
    assert task.counts == (50_257, 2_422_480, 256_061)  # as the corpus's README has them

    # Validation takes a few windows at a time, so a short one needs as much memory as a long one.
    arguments = ["run", "language_model", "--steps", 2, "--seeds", 1, "--arms", "strong"]
    arguments += ["--set", f"data={data}", "--set", "val_tokens=1025", "--device", "cpu"]
    folder, peaks, ends = StudyFolder(tmp_path / "results", "language_model"), [], []
    for _ in range(2):
        for last_commit in folder.path.rglob("000000002.json"):
            last_commit.unlink()
        with Command(*arguments, cwd=tmp_path, GROKSWEEP_SAVE_EVERY="0.01s") as command:
            peaks.append(peak_bytes(command))
        ends.append(contents(folder))
    assert "resuming 1 from a checkpoint" in command.stderr
    assert ends[0] == ends[1]
    assert max(peaks) < 4e9
    first, last = history(folder, folder.states(folder.read())[0])
    assert last["train_loss"] < first["train_loss"] - 0.1
