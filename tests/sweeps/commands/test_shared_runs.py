"""A computation that any study beside it holds is taken over, with the bits of training it."""

import shutil
from dataclasses import replace
from pathlib import Path
from unittest import mock

import pytest

from groksweep import Above, Arm, Epochs, Fork, Regularizer
from groksweep.cluster.planning.plan import Plan
from groksweep.cluster.storage.study_folder import StudyFolder
from groksweep.sweeps.commands.run import make_sweep
from groksweep.sweeps.design.options import Options
from groksweep.trainables.models.transformer import Transformer
from groksweep.trainables.record.checkpoint import Checkpoint, Trail
from tests.cluster.storage.test_stored_formats import FIXTURES, STUDY
from tests.fixtures import format_2
from tests.processes import Command, run
from tests.sweeping import swept
from tests.sweeps.design.test_forks import looped
from tests.tiny import EASY, SIZES, TINY, Restless, contents, tiny_study

FIRST = tiny_study(name="first", base=TINY.changed({"snapshot_every": 5}))
SECOND = replace(FIRST, name="second", arms=[Arm("plain"), Arm("l2", method="l2")])


def alone(tmp_path, study, **options):
    return contents(swept(tmp_path / "alone", study, **options).folder)


@pytest.mark.parametrize(("epochs", "trained"), [(4, 2 * 4), (6, 2 * 6 + 2 * 2), (3, 4 * 3)])
def test_a_run_is_taken_over_unless_it_has_gone_too_far(tmp_path, epochs, trained):
    first = swept(tmp_path / "results", FIRST).folder
    done = swept(tmp_path / "results", SECOND, epochs=epochs)
    assert done.trained == trained
    assert any("Taking over 2 runs from first" in text for text in done.notices) == (epochs > 3)
    shutil.rmtree(first.path)
    assert contents(done.folder) == alone(tmp_path, SECOND, epochs=epochs)
    snapshots = {len(done.folder.run_folder(r).snapshot_files()) for r in done.folder.read().runs}
    assert snapshots == {1 + epochs * TINY.steps_per_epoch // 5}


@pytest.mark.parametrize(
    "study", [FIRST, looped(Arm("a")), tiny_study(Arm("a", regularizer=Restless()))]
)
def test_a_finished_study_under_a_new_name_needs_no_ray(tmp_path, study):
    first = swept(tmp_path, study)
    second = swept(tmp_path, study, name="copy")
    assert not second.needed_ray
    assert contents(second.folder) == contents(first.folder)


def test_a_run_that_would_have_stopped_at_its_event_is_not_taken(tmp_path):
    study = tiny_study(Arm("a", p=EASY["p"]), horizon=Epochs(6))
    swept(tmp_path / "results", study)
    early = replace(study, name="early", events={"at_once": Above("val_accuracy", 0)})
    done = swept(tmp_path / "results", early)
    assert (done.trained, contents(done.folder)) == (2 * 3, alone(tmp_path, early))
    assert swept(tmp_path / "results", early, name="on", set={"min_epochs": "6"}).trained == 0


def shrinking(factor):
    class Shrink(Regularizer):
        def project(self, weight, context):
            return weight * factor

    return Arm("a", regularizer=Shrink())


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (tiny_study(shrinking(0.9)), tiny_study(shrinking(0.8))),
        (tiny_study(Arm("a", eps=1e-3)), tiny_study(Arm("a"))),
        (tiny_study(Arm("a")), tiny_study(Arm("a", evaluate_every=2))),
        (tiny_study(Arm("a")), tiny_study(Arm("a"), kappa=False)),
        (tiny_study(Arm("a"), kappa=False), tiny_study(Arm("a"))),
        (
            tiny_study(Arm("a", schedule="cosine"), horizon=Epochs(3)),
            tiny_study(Arm("a", schedule="cosine")),
        ),
    ],
    ids=["code", "a setting", "evaluations", "with κ", "without κ", "schedule"],
)
def test_another_computation_is_not_taken(tmp_path, first, second):
    swept(tmp_path, first)
    assert swept(tmp_path, second, name="second").trained == 2 * 4


def edit_commits(folder, **changes):
    for state in folder.states(folder.read()):
        run, summary = folder.run_folder(state.run), replace(state.commit.summary, **changes)
        run.commit(state.commit, Checkpoint(summary, run.tensors(state.commit)), Trail())


def spoil(pattern, change):
    return lambda folder: [change(file) for file in folder.path.glob(f"runs/*/{pattern}")]


@pytest.mark.parametrize(
    "change",
    [
        lambda folder: edit_commits(folder, numerics_version=0),
        lambda folder: edit_commits(folder, conditions={"torch": "1.0", "processor": "another"}),
        lambda folder: edit_commits(folder, is_mixed=True),
        spoil("checkpoints/*.safetensors", Path.unlink),
        spoil("checkpoints/*.safetensors", lambda file: file.write_bytes(b"damaged")),
        spoil(
            "history.jsonl", lambda file: file.write_bytes(file.read_bytes().replace(b"1", b"2"))
        ),
        spoil("snapshots", shutil.rmtree),
        lambda folder: (folder.path / "study.json").write_text("{"),
    ],
    ids=["numerics", "machine", "moved", "export", "tensors", "history", "pruned", "study.json"],
)
def test_a_run_with_other_bits_or_missing_files_is_trained(tmp_path, change):
    change(swept(tmp_path / "results", FIRST).folder)
    done = swept(tmp_path / "results", FIRST, name="second")
    assert (done.trained, contents(done.folder)) == (4 * 4, alone(tmp_path, FIRST))


def test_a_run_that_was_trained_in_a_pack_is_not_taken_on_a_cpu(tmp_path):
    swept(tmp_path, FIRST, pack_width=2)
    assert swept(tmp_path, FIRST, name="second").trained == 4 * 4


def test_a_fork_starts_from_another_studys_run_and_is_shared_itself(tmp_path):
    swept(tmp_path / "results", tiny_study(Arm("short"), horizon=Epochs(2)))
    study = tiny_study(Arm("a"), Arm("b", fork=Fork("a", epoch=3), lr=0.1), name="forks")
    done = swept(tmp_path / "results", study)
    assert (done.trained, contents(done.folder)) == (2 * (2 + 1), alone(tmp_path, study))
    renamed = replace(
        study, name="copy", arms=[Arm("c"), Arm("d", fork=Fork("c", epoch=3), lr=0.1)]
    )
    assert not swept(tmp_path / "results", renamed).needed_ray


def test_a_donor_that_moves_on_while_it_is_copied_costs_only_training(tmp_path):
    swept(tmp_path / "results", FIRST)
    carry_out = Plan.carry_out

    def after_the_donor_has_gone_on(*arguments):
        with mock.patch.object(Plan, "carry_out", carry_out):
            for epochs in (5, 6):
                swept(tmp_path / "results", FIRST, epochs=epochs)
        return carry_out(*arguments)

    with mock.patch.object(Plan, "carry_out", after_the_donor_has_gone_on):
        done = swept(tmp_path / "results", SECOND)
    assert (done.trained, contents(done.folder)) == (4 * 4, alone(tmp_path, SECOND))


def test_plan_shows_what_will_be_taken_over_and_writes_nothing(cli):
    swept(Path("results"), "comparison", seeds=1, epochs=2, set={"p": "7", "width": "8"})
    before = sorted(Path("results").rglob("*"))
    options = "--seeds=1", "--epochs=2", "--set=p=7", "--set=width=8"
    for study, taken in (("mediation", 2), ("lambda_ablation", 2), ("layer_ablation", 1)):
        sweep = make_sweep(study, Options(seeds=1, epochs=2, set={"p": "7", "width": "8"}))
        assert len(sweep.plan.takeovers) == taken
    out = cli("plan", "layer_ablation", *options).out
    assert "1 done, 6 to train" in out
    assert "Taking over 1 run from comparison" in out
    assert sorted(Path("results").rglob("*")) == before


@pytest.mark.parametrize(("version", "study"), [(1, STUDY), (2, format_2.STUDY)])
def test_older_formats_are_shared_from(tmp_path, version, study):
    """They were trained on another machine, which this overlooks."""
    shutil.copytree(FIXTURES / f"format_{version}", tmp_path / "results")
    (old,) = StudyFolder.all_in(tmp_path / "results")
    state = old.states(old.read())[0]
    study = replace(study, arms=study.arms[:1], seeds=[state.run.seed], follow_ups=())
    with (
        mock.patch("groksweep.cluster.planning.plan._fits", return_value=True),
        mock.patch.object(Transformer, "numerics_version", state.commit.summary.numerics_version),
    ):
        done = swept(tmp_path / "results", study, name="new", epochs=state.progress.age + 1)
    assert done.trained == 1
    (history,) = (one[3] for one in contents(done.folder).values())
    assert history.startswith(b"".join(old.run_folder(state.run).history(state.commit).blocks()))


SLOW = f"""
import os, time
from groksweep import *
class Slow(Regularizer):
    def transform_gradient(self, gradient, context):
        time.sleep(float(os.environ["DELAY"]))
        return gradient
STUDY = Study(name="first", arms=[Arm("a", regularizer=Slow())], seeds=[0], horizon=Epochs(300),
              base=Settings(grok_accuracy=None).changed({SIZES}))
"""


@pytest.mark.slow
def test_a_study_stops_when_its_time_is_up_and_goes_on_beside_one_that_shares_it(cli, monkeypatch):
    Path("slow.py").write_text(SLOW)
    command, folder = ("run", "slow.py", "--workers=1"), StudyFolder(Path("results"), "first")
    monkeypatch.setenv("DELAY", "0")
    swept(Path("results"), "slow.py", epochs=2)
    stopped = run(*command, "--for=1s", status=130, cwd=Path(), DELAY="0.2")
    assert "The time is up" in stopped.stderr
    with Command(*command, cwd=Path(), DELAY="0.01", GROKSWEEP_SAVE_EVERY="0.05s") as first:
        first.wait_until(lambda: folder.states(folder.read())[0].progress.age > 20)
        second = swept(Path("results"), "slow.py", name="second")
        first.wait()
    assert contents(second.folder) == contents(folder)
