"""Results written in format 1 open, report and extend. The fixture is never written again."""

import csv
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from cluster.study_folder import StudyFolder
from sweeps.horizon import Epochs
from sweeps.reporting import report_on
from sweeps.study import Arm
from tests.tiny import EASY, Restless, contents, history, tiny_study, train
from tests.trainables.test_own_parts import Chosen
from trainables.errors import InputError

FIXTURE = Path(__file__).parents[1] / "fixtures/format_1"
STUDY = tiny_study(
    Arm("baseline"), Arm("easy", **EASY), Arm("own", regularizer=Restless()), seeds=[0]
)


@pytest.fixture
def folder(tmp_path):
    shutil.copytree(FIXTURE, tmp_path / "results")
    return StudyFolder(tmp_path / "results", "tiny")


def table(path):
    return list(csv.DictReader((path / "runs.csv").read_text().splitlines()))


def test_it_gives_the_table_that_it_was_stored_with_and_a_report(folder):
    (folder.path / "runs.csv").unlink()
    report_on(folder, rebuild=True)
    assert table(folder.path) == table(FIXTURE / "tiny")
    assert [row["outcome"] for row in table(folder.path)] == ["censored", "grokked", "pending"]
    assert "Provisional: 1 of 3 runs" in (folder.path / "report.html").read_text()


def test_it_is_resumed_and_extended_from_its_checkpoints(folder, tmp_path):
    before = contents(folder)
    train(folder.results, STUDY, horizon=Epochs(6), seeds=2)
    anew = train(tmp_path / "anew", STUDY, horizon=Epochs(6), seeds=2)
    assert folder.read().runs == anew.read().runs
    for name, (*_, stored_history) in before.items():
        assert contents(folder)[name][-1].startswith(stored_history)
    # To within rounding, since the fixture may come from another kind of processor.
    for ours, theirs in zip(*(f.states(f.read()) for f in (folder, anew)), strict=True):
        assert history(folder, ours)[-1] == pytest.approx(history(anew, theirs)[-1], rel=0.01)


def test_a_setting_that_it_did_not_have_counts_as_its_default(folder):
    with pytest.raises(InputError, match="evaluate_every: stored 1, now 2"):
        train(folder.results, STUDY, changes={"evaluate_every": 2})


def test_an_own_optimizer_is_a_change_to_it(folder):
    study = replace(STUDY, base=replace(STUDY.base, optimizer=Chosen()))
    with pytest.raises(InputError, match="optimizer: stored None, now 'chosen'"):
        train(folder.results, study)
