"""Results in every released format open, report and extend. A fixture is never written again."""

import csv
import json
import shutil
from dataclasses import dataclass, replace
from pathlib import Path

import pytest
import torch

import groksweep
from groksweep.cluster.storage.follow_up_folder import FollowUpFolder, Measured
from groksweep.cluster.storage.study_folder import StudyFolder
from groksweep.sweeps.design.horizon import Epochs
from groksweep.sweeps.design.study import Arm
from groksweep.sweeps.reporting.writing import report_on
from groksweep.trainables.errors import InputError
from groksweep.trainables.record.study import FORMAT_VERSION, FollowUpRecord
from tests.fixtures import format_2, format_4, format_5
from tests.searches import search
from tests.sweeping import swept
from tests.tiny import EASY, TINY, Restless, contents, history, tiny_study, train
from tests.trainables.own_code.test_own_parts import Chosen

FIXTURES = Path(__file__).parents[2] / "fixtures"
STUDY = tiny_study(
    Arm("baseline"), Arm("easy", **EASY), Arm("own", regularizer=Restless()), seeds=[0]
)


@pytest.fixture
def stored(tmp_path):
    def copy(version):
        shutil.copytree(FIXTURES / f"format_{version}", tmp_path / "results")
        (folder,) = StudyFolder.all_in(tmp_path / "results")
        return folder

    return copy


def tables(folder):
    return {
        file.name: list(csv.DictReader(file.read_text().splitlines()))
        for file in folder.path.glob("*.csv")
    }


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_it_gives_the_tables_that_it_was_stored_with_and_a_report(stored, version):
    folder = stored(version)
    assert json.loads((folder.path / "study.json").read_bytes())["format_version"] == version
    before = tables(folder)
    for row in before["runs.csv"]:
        if row["grok_epoch"] == row["epochs_trained"]:  # up to format 3, 0 though never observed
            row["lost_grok"] = ""
    for name in before:
        (folder.path / name).unlink()
    report_on(folder, rebuild=True)
    assert tables(folder) == before
    finding = {1: "Provisional: 1 of 3 runs", 3: "The best of 3"}
    assert (
        finding.get(version, "Of 2 runs: 2 censored") in (folder.path / "report.html").read_text()
    )


@pytest.mark.parametrize(
    ("version", "study"), [(1, STUDY), (2, format_2.STUDY), (4, format_4.STUDY)]
)
def test_it_is_resumed_and_extended_from_its_checkpoints(stored, tmp_path, version, study):
    folder = stored(version)
    before = contents(folder)
    before.pop("unsaved seed 0", None)  # it starts again, and so has this processor's rounding
    train(folder.results, study, horizon=Epochs(6), seeds=2)
    anew = train(tmp_path / "anew", study, horizon=Epochs(6), seeds=2)
    assert folder.read().runs == anew.read().runs
    for name, (*_, stored_history) in before.items():
        assert contents(folder)[name][-1].startswith(stored_history)
    # To within rounding, since the fixture may come from another kind of processor.
    for ours, theirs in zip(*(f.states(f.read()) for f in (folder, anew)), strict=True):
        assert history(folder, ours)[-1] == pytest.approx(history(anew, theirs)[-1], rel=0.01)


def test_a_loop_goes_on_with_its_files_or_starts_again_for_its_schedule(stored, monkeypatch):
    folder = stored(5)
    monkeypatch.chdir(folder.results.parent)
    assert swept(folder.results, format_5.STUDY, steps=5).trained == (5 - 3) + 5
    logs = [file.read_text() for file in folder.path.glob("runs/*/files/steps.txt")]
    assert logs == ["1\n2\n3\n4\n5\n"] * 2


def test_a_search_is_extended(stored):
    folder = stored(3)
    before = folder.read().search.candidates
    after = search(folder.results, trials=5, at_once=1, prune_at=[9, 18]).read().search.candidates
    assert {candidate.state for candidate in before} == {"complete", "pruned"}
    assert (after[:3], len(after)) == (before, 5)


@pytest.mark.parametrize(("version", "arm", "step"), [(1, "baseline", 12), (2, "momentum", 9)])
def test_a_model_loads_at_its_step_and_scores_what_its_history_says(stored, version, arm, step):
    folder = stored(version)
    results = groksweep.load(folder.name, dir=folder.results)
    snapshot = results.snapshot(arm, seed=0)
    loss = torch.nn.functional.cross_entropy(snapshot.model(snapshot.val[0]), snapshot.val[1])
    last = results.histories().query("arm == @arm").iloc[-1]
    assert (snapshot.step, loss.item()) == (step, pytest.approx(last["val_loss"], rel=1e-5))


def test_a_follow_up_that_format_2_stored_for_a_format_1_run_gets_its_step(stored):
    folder = stored(1)
    record = replace(folder.read(), follow_ups={"own": FollowUpRecord("Own", {})})
    follow_up = FollowUpFolder(folder, record, folder.states(record)[0], "own")
    follow_up.keep([Measured(0, [{"x": 1}], {})])
    assert follow_up.measured() == [Measured(12, [{"x": 1}], {})]


def test_a_setting_that_format_1_did_not_have_counts_as_its_default(stored):
    with pytest.raises(InputError, match="evaluate_every: stored 1, now 2"):
        train(stored(1).results, STUDY, changes={"evaluate_every": 2})


def test_an_own_optimizer_is_a_change_to_format_1(stored):
    study = replace(STUDY, base=replace(STUDY.base, optimizer=Chosen()))
    with pytest.raises(InputError, match="optimizer: stored None, now 'chosen'"):
        train(stored(1).results, study)


def test_a_further_built_in_task_has_ids_of_its_own_and_loads_as_itself(tmp_path, monkeypatch):
    class Doubled(groksweep.ModularArithmetic):
        __module__ = "groksweep.trainables.tasks.built_in"

        def examples(self):
            inputs, targets = super().examples()
            return inputs, 2 * targets % self.p

    monkeypatch.setattr(groksweep, "Doubled", Doubled, raising=False)
    settings = replace(TINY, task=Doubled(p=7))
    assert not settings.own_parts
    assert settings.run_id("a", 0) != TINY.run_id("a", 0)
    train(tmp_path, tiny_study(Arm("a"), base=settings, seeds=[0]))
    assert type(groksweep.load("tiny", dir=tmp_path).snapshot("a", 0).task) is Doubled


def test_a_setting_that_came_after_the_results_counts_as_its_default(tmp_path):
    @dataclass(frozen=True, kw_only=True)
    class Later(groksweep.Settings):
        epsilon: float = 1e-8

    def study(**later):
        base = Later(task=TINY.task, model=TINY.model, batch_size=TINY.batch_size, **later)
        return tiny_study(Arm("a"), base=base, seeds=[0])

    before = contents(train(tmp_path, tiny_study(Arm("a"), seeds=[0])))
    with pytest.raises(InputError, match=r"epsilon: stored 1e-08, now 0\.1"):
        train(tmp_path, study(epsilon=0.1))
    assert contents(train(tmp_path, study())) == before
