import json
import re
import shutil
import subprocess
import sys
from itertools import takewhile

import pytest

from groksweep.sweeps.commands.cli import cli
from groksweep.sweeps.commands.run import make_sweep
from groksweep.sweeps.design.catalog import find_study
from groksweep.sweeps.design.horizon import Epochs
from groksweep.sweeps.design.options import Options
from groksweep.sweeps.design.search_rules import search_rules
from tests.golden import stored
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

READING, STATISTICS = ROOT / "docs/reading.md", ROOT / "docs/statistics.md"
GUIDE = ROOT / "docs/architecture.md"
CODE = [block for page in PAGES if page != TUTORIAL for block in blocks(page, "python")]
(NOTEBOOK,) = (block for block in CODE if "groksweep.run(" in block)
READERS = [block for block in CODE if "groksweep.load(" in block and block != NOTEBOOK]
STUDIES = {file.stem: text(file) for file in EXAMPLES} | {
    re.findall(r'name="(\w+)"', block)[0]: block
    for block in CODE
    if block.startswith("from groksweep import") and "STUDY = " in block
}
"""By name: the code of the example files, and of the studies that stand whole on a page."""
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    """The folder that the manual's commands are run in, with its studies saved in it."""
    shutil.copytree(ROOT / "docs", tmp_path / "docs")
    (tmp_path / "sooner.py").write_text(STUDIES["sooner"])
    (tmp_path / "start.py").write_text(blocks(TUTORIAL, "python")[0])
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    return tmp_path


@pytest.mark.parametrize("name", STUDIES)
def test_each_arm_of_an_example_trains_another_model(name, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / f"{name}.py").write_text(STUDIES[name], encoding="utf-8")
    study = find_study(str(tmp_path / f"{name}.py"))
    changes = {"width": 8} if name in ("own_parts", "fresh_batches") else SIZES
    changes = {} if study.train else changes
    last_fork = max(arm.fork.epoch if arm.fork else 0 for arm in study.arms)
    folder = train(tmp_path, study, seeds=1, horizon=Epochs(3 + last_fork), changes=changes)
    assert len({weights for _, weights, _, _ in contents(folder).values()}) == len(study.arms) > 1


def test_no_code_on_the_pages_goes_untested():
    """It is a whole study, a part of one, code that reads results, or the notebook's."""
    studies = [*STUDIES.values(), *map(text, ROOT.glob("sweeps/*.py"))]
    others = [block for block in CODE if block not in (*READERS, NOTEBOOK)]
    assert others
    assert [block for block in others if not any(block in study for study in studies)] == []


@pytest.mark.parametrize("code", READERS, ids=lambda code: re.findall(r"\.(\w+)\(", code)[-1])
def test_the_code_that_reads_results_prints_or_draws_something(code, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (name,) = re.findall(r'load\("(\w+)"\)', code)
    stored(tmp_path / "results", name)
    monkeypatch.chdir(tmp_path)
    exec(code, {})
    assert "high" in capsys.readouterr().out or list(tmp_path.glob("*.pdf"))


@pytest.mark.long
def test_the_notebooks_code_runs(tmp_path):
    check = "print(curves.shape, list(verdicts['against']), float(accuracy) < 0.1)"
    script = NOTEBOOK.replace("epochs=100", "epochs=1") + check
    assert run("-c", script, program=(sys.executable,), cwd=tmp_path).stdout.endswith(
        "(2, 2) ['weight_decay=1'] True\n"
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
    """But for `ui`, which test_browser.py runs, and `sweep`, which is the one of script.md."""
    small = ["--epochs=2", *(f"--set={key}={value}" for key, value in SIZES.items())]
    printed = ""
    for program, name, *arguments in block_commands(README):
        if program == "groksweep" and name not in ("ui", "sweep"):
            arguments += small * (name in ("plan", "run"))
            ended = run(name, *arguments, cwd=checkout)
            printed += ended.stderr + ended.stdout
    for fact in ("100 to train", "Training 100 of 100 runs"):
        assert fact in printed


@pytest.mark.parametrize("page", [READING, STATISTICS], ids=lambda page: page.name)
def test_the_commands_that_analyze_a_table_give_verdicts(page, checkout, capsys):
    ((_, *arguments),) = (words for words in block_commands(page) if words[1] == "analyze")
    cli.main([*arguments, "--json"], standalone_mode=False)
    found = json.loads(capsys.readouterr().out)
    assert all(contrast["verdict"] for contrast in found["contrasts"].values())
    assert found["contrasts"]
    assert ("--landmark" in arguments) == bool((found.get("mediation") or {}).get("landmark"))
    assert ("--report" in arguments) == (checkout / "my_report/report.html").is_file()


def test_the_files_that_contributors_are_sent_to_exist():
    paths = re.findall(r"`((?:analysis|cluster|src|sweeps|tests|trainables)/[^`]*)`", text(GUIDE))
    assert paths
    assert [path for path in paths if not (ROOT / path).exists()] == []


@each_page
def test_links_lead_somewhere(page):
    links = re.findall(r'(?:\]\(|src=")([^)"#:]*)#?([^)":]*)[)"]', text(page))
    for file, anchor in links:
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", text(target), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
