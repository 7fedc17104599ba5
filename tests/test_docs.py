import json
import re
import shutil
import subprocess
import sys
from itertools import takewhile

import pandas as pd
import pytest

import groksweep
from groksweep.sweeps.commands.cli import cli
from groksweep.sweeps.commands.run import make_sweep
from groksweep.sweeps.design.catalog import find_study
from groksweep.sweeps.design.horizon import Epochs
from groksweep.sweeps.design.options import Options
from groksweep.sweeps.design.search_rules import search_rules
from tests.manual import (
    EXAMPLES,
    PAGES,
    README,
    ROOT,
    TUTORIAL,
    block_commands,
    blocks,
    commands,
    text,
)
from tests.processes import run
from tests.tiny import SIZES, contents, train

RESULTS = ROOT / "docs/results.md"
NOTEBOOK = ROOT / "docs/topics/python.md"
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    """The folder that the manual's commands are run in, with its studies saved in it."""
    shutil.copytree(ROOT / "docs", tmp_path / "docs")
    shutil.copy(ROOT / "docs/examples/stay_close.py", tmp_path)
    (tmp_path / "start.py").write_text(blocks(TUTORIAL, "python")[0])
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    return tmp_path


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda example: example.name)
def test_each_arm_of_an_example_trains_another_model(example, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    study = find_study(shutil.copy(example, tmp_path))
    changes = {"width": 8} if example.stem in ("own_parts", "fresh_batches") else SIZES
    changes = {} if study.train else changes
    last_fork = max(arm.fork.epoch if arm.fork else 0 for arm in study.arms)
    folder = train(tmp_path, study, seeds=1, horizon=Epochs(3 + last_fork), changes=changes)
    assert len({weights for _, weights, _, _ in contents(folder).values()}) == len(study.arms) > 1


def test_the_code_on_the_pages_is_that_of_the_examples():
    shown = [
        block
        for page in PAGES
        if page not in (NOTEBOOK, TUTORIAL)
        for block in blocks(page, "python")
    ]
    files = [*EXAMPLES, *ROOT.glob("sweeps/*.py")]
    assert shown
    assert [block for block in shown if not any(block in text(file) for file in files)] == []


@pytest.mark.long
def test_the_notebooks_code_runs(tmp_path):
    (code,) = blocks(NOTEBOOK, "python")
    check = "print(curves.shape, times['n'], float(accuracy) < 0.1)"
    script = code.replace("epochs=100", "epochs=1") + check
    assert run("-c", script, program=(sys.executable,), cwd=tmp_path).stdout.endswith(
        "(2, 2) 12 True\n"
    )


@pytest.mark.slow
def test_the_tutorial_leads_to_a_verdict_and_a_figure(checkout):
    study, figure = blocks(TUTORIAL, "python")
    small = {"p": 7, "width": 8, "mlp_width": 8, "grok_accuracy": 0.1}
    (checkout / "start.py").write_text(study.replace("Epochs(150)", "Epochs(3)"))
    printed = ""
    for _, name, *arguments in block_commands(TUTORIAL)[2:]:
        arguments += [f"--set={key}={value}" for key, value in small.items()] * (name != "report")
        printed += run(name, *arguments, cwd=checkout).stdout
    for fact in ("90 to train", "Seeds were added until each arm was decided", "When each arm was"):
        assert fact in printed
    run("-c", figure, program=(sys.executable,), cwd=checkout)
    assert (checkout / "start.pdf").read_bytes().startswith(b"%PDF")


@each_page
def test_every_command_is_one_that_is_understood(page, checkout, corpus):
    for block in blocks(page, "sh"):
        subprocess.run(["bash", "-n"], input=block, text=True, check=True)
    for words in commands(page):
        match [word for word in words if not re.match("[A-Z_]+=", word)]:
            case ["make", target, *_]:
                assert f"\n{target}:" in text(ROOT / "Makefile")
            case ["python", "-m", module, *_]:
                assert (ROOT / f"{module.replace('.', '/')}.py").is_file()
            case ["python", script, *options] if script.startswith("sweeps/"):
                assert_understood("run", [str(ROOT / script), *options], corpus)
            case ["python", script, *_]:
                assert (ROOT / script).is_file() or (checkout / script).is_file()
            case ["groksweep", name, *arguments] if name != "--help":
                assert_understood(name, arguments, corpus)


def assert_understood(name, arguments, corpus):
    command = cli.commands[name]
    options = {option for parameter in command.params for option in parameter.opts}
    own = takewhile("--".__ne__, arguments)  # what follows is a script's
    assert {word for word in own if word.startswith("--")} <= options
    if name not in ("run", "plan", "tune") or not arguments or arguments[0].isupper():
        return
    if arguments[0] == "language_model":  # or else its text would be downloaded
        arguments = [*arguments, f"--set=data={corpus}", "--set=context=8"]
    if arguments[0].startswith("benchmarks/"):
        arguments = [str(ROOT / arguments[0]), *arguments[1:]]
    given = command.make_context(name, list(arguments)).params
    shared = {k: v for k, v in given.items() if k not in ("study", "trials", "objective", "ratio")}
    sweep = make_sweep(given["study"], Options(**shared))
    if name == "tune":
        study = find_study(arguments[0])
        search_rules(study, study.search, sweep.asked, sweep.settings)


@pytest.mark.long
def test_the_readmes_commands_run_in_their_order(checkout):
    """But for `ui`, which test_browser.py runs."""
    small = ["--epochs=2", *(f"--set={key}={value}" for key, value in SIZES.items())]
    printed = ""
    for program, name, *arguments in block_commands(README):
        if program == "groksweep" and name != "ui":
            arguments += small * (name in ("plan", "run"))
            ended = run(name, *arguments, cwd=checkout)
            printed += ended.stderr + ended.stdout
    for fact in ("100 to train", "Training 100 of 100 runs", "100 runs, 100 events"):
        assert fact in printed


def test_the_command_on_the_page_about_analyze_gives_the_published_mediation(checkout):
    ((_, _, table, *options),) = block_commands(ROOT / "docs/topics/analyze.md")
    (checkout / table).parent.mkdir(parents=True)
    shutil.copy(ROOT / "docs/results/mediation_timing.csv", table)
    found = json.loads(run("analyze", table, *options, "--json", cwd=checkout).stdout)
    indirect = found["mediation"]["landmark"]["overall"]["indirect"]
    assert "{value:.1f} [{low:.1f}, {high:.1f}]".format(**indirect).replace("-", "−") in text(
        RESULTS
    )
    share = found["mediation"]["landmark"]["overall"]["proportion_mediated"]
    assert "{value:.0%} [{low:.0%}, {high:.0%}]".format(**share).replace("-", "−") in text(RESULTS)


@pytest.mark.parametrize(
    "study", ["comparison", "comparison_decided", "comparison_tuned", "layer_timing"]
)
def test_the_published_time_ratios_are_those_of_the_published_runs(study):
    runs = pd.read_csv(ROOT / f"docs/results/{study}.csv")
    control = runs["arm"][0]
    contrasts = groksweep.analyze(runs, arm="arm", seed="seed", control=control)["contrasts"]
    assert contrasts
    rows = text(RESULTS).splitlines()
    for contrast in contrasts.values():
        ratio = "{value:.2f} [{low:.2f}, {high:.2f}]".format(**contrast["time_ratio"])
        assert any(ratio in row and contrast["verdict"] in row for row in rows)


@each_page
def test_links_lead_somewhere(page):
    links = re.findall(r'(?:\]\(|src=")([^)"#:]*)#?([^)":]*)[)"]', text(page))
    for file, anchor in links:
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", text(target), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
