"""`rm`, `--replace`, `--accept-code-changes` and `prune`, and where a study came from."""

import itertools
import json
import shutil
import subprocess
import zipfile
from dataclasses import replace
from pathlib import Path
from unittest import mock

import pytest

import groksweep
from groksweep import Arm, Fork, InputError
from groksweep.cluster.storage.lock import hold_study
from groksweep.cluster.storage.study_folder import StudyFolder
from groksweep.cluster.storage.trash import dropped
from groksweep.cluster.tracking.client import sqlite_uri
from groksweep.cluster.tracking.tracker import Tracker
from groksweep.sweeps.design.options import _seconds
from tests.cluster.storage.test_stored_formats import FIXTURES
from tests.cluster.storage.test_stored_formats import STUDY as OF_FORMAT_1
from tests.fixtures import format_2, format_4
from tests.sweeping import swept, without_views
from tests.sweeps.commands.test_shared_runs import shrinking
from tests.tiny import SIZES, TINY, contents, mlflow_contents, tiny_study

RESULTS = Path("results")
STUDY = tiny_study(Arm("baseline"), Arm("svb", method="svb"), Arm("fast", lr=0.01))
CHANGED = replace(STUDY, arms=[*STUDY.arms[:2], Arm("fast", lr=0.02)])


@pytest.fixture(autouse=True)
def in_an_empty_folder(cli):
    pass


def rm(name="tiny", **options):
    with without_views():
        groksweep.rm(name, **options)


def lost(folder):
    return [(entry.name, entry.reason, runs) for entry, runs in dropped(folder, folder.read())]


def test_a_removed_arm_leaves_the_report_and_mlflow_is_named_and_comes_back(cli):
    folder = swept(RESULTS, STUDY).folder
    before, uri = contents(folder), sqlite_uri(folder.results / "mlflow.db")
    Tracker(folder, folder.read(), None, print).close(in_a_hurry=False)
    assert "Moved 2 runs of svb" in cli("rm", "tiny", "--arms=svb").out
    report = json.loads((folder.path / "report.json").read_text())
    assert list(report["numbers"]["time_contrasts"]["arms"]) == ["fast"]
    assert report["cautions"][0].startswith("Removed after they had results: svb (2 runs")
    assert "svb" not in (folder.path / "runs.csv").read_text()
    assert {name.split()[0] for name in mlflow_contents(uri, "tiny")} == {"baseline", "fast"}
    assert "in the trash" in cli("status", "tiny").out

    assert not swept(RESULTS, STUDY).needed_ray
    assert (contents(folder), lost(folder)) == (before, [])
    Tracker(folder, folder.read(), None, print).close(in_a_hurry=False)
    assert len(mlflow_contents(uri, "tiny")) == 6


def test_seeds_can_be_taken_out_and_only_those_that_are_asked_for_come_back():
    folder = swept(RESULTS, STUDY, seeds=4).folder
    rm(from_seed=2)
    assert not swept(RESULTS, STUDY, seeds=3).needed_ray
    assert lost(folder) == [(arm.name, "removed", 1) for arm in STUDY.arms]


def test_a_changed_arm_is_refused_with_the_way_out_and_then_replaced_alone(tmp_path):
    before = contents(swept(RESULTS, STUDY).folder)
    with pytest.raises(InputError, match=r"(?s)'fast', lr: stored 0.01, now 0.02.*--replace"):
        swept(RESULTS, CHANGED)
    done = swept(RESULTS, CHANGED, replace=True)
    assert done.trained == 2 * 4
    assert contents(done.folder) == contents(swept(tmp_path / "anew", CHANGED).folder)
    assert lost(done.folder) == [("fast", "replaced", 2)]
    assert not swept(RESULTS, STUDY, replace=True).needed_ray
    assert contents(done.folder) == before


def test_replaced_code_is_trained_anew_with_its_forks(tmp_path):
    def study(factor):
        return tiny_study(
            Arm("plain"), shrinking(factor), Arm("b", fork=Fork("a", epoch=2), lr=0.1)
        )

    swept(RESULTS, study(0.9))
    done = swept(RESULTS, study(0.8), replace=True)
    assert done.trained == 2 * (4 + 2)
    assert contents(done.folder) == contents(swept(tmp_path / "anew", study(0.8)).folder)


def test_a_renamed_arm_keeps_all_its_runs_and_is_not_named_as_dropped():
    before = contents(swept(RESULTS, STUDY, seeds=3).folder)
    renamed = replace(STUDY, arms=[Arm("plain"), *STUDY.arms[1:]])
    done = swept(RESULTS, renamed)
    assert (done.needed_ray, done.notices) == (False, ["The arm 'baseline' is now called 'plain'."])
    assert contents(done.folder) == {k.replace("baseline", "plain"): v for k, v in before.items()}
    assert (lost(done.folder), done.folder.read().control) == ([], "plain")
    assert groksweep.prune("tiny") == 0


def test_arms_that_trade_their_names_are_not_trained_again():
    before = contents(swept(RESULTS, STUDY).folder)
    traded = replace(STUDY, arms=[STUDY.arms[0], Arm("fast", method="svb"), Arm("svb", lr=0.01)])
    done = swept(RESULTS, traded, replace=True)
    assert not done.needed_ray
    assert contents(done.folder)["fast seed 1"] == before["svb seed 1"]


FILE = f"""
from pathlib import Path
from groksweep import *
class Shrink(Regularizer):
    def project(self, weight, context):
        return weight * float(Path(__file__).with_name("factor.txt").read_text())
STUDY = Study(name="tiny", arms=[Arm("a", regularizer=Shrink())], seeds=[0], horizon=Epochs(2),
              base=Settings().changed({SIZES}))
"""


@pytest.mark.parametrize(
    ("file", "old", "new"), [("mine.py", "weight * ", "1 * weight * "), ("factor.txt", "9", "90")]
)
def test_an_accepted_change_stays_accepted_is_reported_and_is_not_shared(cli, file, old, new):
    Path("mine.py").write_text(FILE)
    Path("factor.txt").write_text("0.9")
    swept(RESULTS, "mine.py")
    Path(file).write_text(Path(file).read_text().replace(old, new))
    assert "--accept-code-changes" in cli("run", "mine.py", status=2).err
    assert not swept(RESULTS, "mine.py", accept_code_changes=True).needed_ray
    assert swept(RESULTS, "mine.py", epochs=3).trained == 1
    assert "The code of a (" in cli("report", "tiny").out
    assert swept(RESULTS, "mine.py", epochs=3, name="other").trained == 3
    Path(file).write_text(Path(file).read_text().replace(old, new))
    cli("run", "mine.py", status=2)
    assert swept(RESULTS, "mine.py", replace=True).trained == 3


FORKED = FILE.replace("Shrink())]", 'Shrink()), Arm("b", fork=Fork("a", epoch=1)), Arm("c")]')


def write(source, factor):
    Path("mine.py").write_text(source)
    Path("factor.txt").write_text(factor)


def test_a_fork_does_not_start_from_a_state_that_another_file_has_made():
    write(FORKED, "0.9")
    swept(RESULTS, "mine.py")
    rm(arms=["a", "b"])
    write(FORKED, "0.8")
    folder = swept(RESULTS, "mine.py").folder
    assert contents(folder) == contents(swept(Path("anew"), "mine.py").folder)
    assert lost(folder) == [("a", "removed", 1), ("b", "removed", 1)]


def test_a_rename_does_not_hide_a_changed_file():
    write(FILE, "0.9")
    swept(RESULTS, "mine.py")
    write(FILE.replace('"a"', '"z"'), "0.90")
    with pytest.raises(InputError, match=r"another factor\.txt"):
        swept(RESULTS, "mine.py")
    done = swept(RESULTS, "mine.py", accept_code_changes=True)
    assert (done.needed_ray, list(contents(done.folder))) == (False, ["z seed 0"])


def test_forks_that_are_left_out_follow_their_parent():
    def study(name, lr):
        return tiny_study(Arm("plain"), Arm(name, lr=lr), Arm("f", fork=Fork(name, epoch=1)))

    swept(RESULTS, study("p", 0.01))
    folder = swept(RESULTS, study("q", 0.01), arms=["q"]).folder
    assert folder.read().arms["f"].fork.arm == "q"
    swept(RESULTS, study("q", 0.05), arms=["q"], replace=True)
    assert lost(folder) == [("q", "replaced", 2), ("f", "replaced", 2)]


def test_changed_settings_cannot_be_accepted():
    swept(RESULTS, STUDY)
    with pytest.raises(InputError, match="--replace") as refusal:
        swept(RESULTS, CHANGED, accept_code_changes=True)
    assert "--accept" not in str(refusal.value)


def test_only_prune_deletes_and_it_asks_first(cli):
    folder = swept(RESULTS, replace(STUDY, base=TINY.changed({"snapshot_every": 5}))).folder
    rm(arms=["svb"])
    kept = contents(folder)
    with mock.patch("click.confirm", return_value=False):
        assert "the trash, with svb (2 runs)" in cli("prune", "tiny", status=2).out
    assert len(list(folder.path.glob("trash/*/runs/*"))) == 2
    cli("prune", "tiny", "--yes")
    assert not list(folder.path.glob("trash/*/runs/*"))
    assert list(folder.path.glob("runs/*/snapshots"))
    assert groksweep.prune("tiny", snapshots=True) > 0
    assert not list(folder.path.glob("runs/*/snapshots"))
    assert (contents(folder), lost(folder)) == (kept, [("svb", "removed", 2)])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ([], "--arms A,B"),
        (["--arms=svg"], "Did you mean 'svb'"),
        (["--arms=baseline"], "groksweep rm tiny --arms baseline,fork"),
        (["--from-seed=0"], "would leave no run"),
        (["--from-seed=5"], "No seed is 5"),
    ],
)
def test_rm_refuses_with_the_way_out(cli, options, message):
    swept(RESULTS, replace(STUDY, arms=[*STUDY.arms, Arm("fork", fork=Fork("baseline", epoch=1))]))
    assert message in cli("rm", "tiny", *options, status=2).err


def test_a_running_study_is_neither_corrected_nor_pruned(cli):
    with hold_study(swept(RESULTS, STUDY).folder.path):
        assert "is being run by" in cli("rm", "tiny", "--arms=svb", status=2).err
        assert "is being run by" in cli("prune", "tiny", "--yes", status=2).err


class Kill(BaseException):
    pass


RENAMED = replace(STUDY, arms=[*STUDY.arms[:2], Arm("quick", lr=0.01)])
CODE = [tiny_study(Arm("plain"), shrinking(factor)) for factor in (0.9, 0.8)]


@pytest.mark.parametrize(
    ("study", "command", "then"),
    [
        (STUDY, lambda: rm(arms=["svb", "fast"]), STUDY),
        (STUDY, lambda: swept(RESULTS, RENAMED), RENAMED),
        (CODE[0], lambda: swept(RESULTS, CODE[1], replace=True, epochs=1), CODE[0]),
        (
            STUDY,
            lambda: (rm(arms=["svb"]), groksweep.prune("tiny")),
            replace(STUDY, arms=STUDY.arms[::2]),
        ),
    ],
    ids=["rm", "rename", "replace", "prune"],
)
def test_a_kill_at_any_rename_loses_nothing_that_was_to_be_kept(study, command, then):
    expected = contents(swept(Path("expected"), then).folder)
    swept(Path("before"), study)
    rename = Path.replace
    for survived in itertools.count():
        shutil.rmtree(RESULTS, ignore_errors=True)
        shutil.copytree("before", RESULTS)
        renames = itertools.count()

        def until_killed(path, target, renames=renames, survived=survived):
            if next(renames) >= survived:
                raise Kill
            return rename(path, target)

        try:
            with mock.patch.object(Path, "replace", until_killed):
                command()
            break
        except Kill:
            done = swept(RESULTS, then, replace=True, epochs=4)
        assert not done.needed_ray
        states = done.folder.states(done.folder.read())
        with mock.patch.object(
            done.folder, "states", lambda _, s=states: [one for one in s if one.commit]
        ):
            assert contents(done.folder).items() >= expected.items()
    assert survived >= 4


def test_a_damaged_study_json_is_set_aside_and_the_runs_are_found(cli):
    folder = swept(RESULTS, STUDY).folder
    before = contents(folder)
    (folder.path / "study.json").write_text("{")
    assert "--replace" in cli("status", "tiny", status=2).err
    assert not swept(RESULTS, STUDY, replace=True).needed_ray
    assert contents(folder) == before
    assert [file.read_text() for file in folder.path.glob("trash/*/study.json")] == ["{"]


@pytest.mark.parametrize(
    ("version", "study"), [(1, OF_FORMAT_1), (2, format_2.STUDY), (4, format_4.STUDY)]
)
def test_older_formats_are_corrected(version, study):
    shutil.copytree(FIXTURES / f"format_{version}", RESULTS)
    (folder,) = StudyFolder.all_in(RESULTS)
    before, (first, *others) = contents(folder), study.arms
    study = replace(study, follow_ups=())
    if others:
        rm(folder.name, arms=[first.name])
    done = swept(RESULTS, replace(study, arms=[Arm("renamed", **first.changes), *others]))
    name = next(iter(before))
    assert not any("starts again" in notice for notice in done.notices)
    assert contents(done.folder)[name.replace(first.name, "renamed")][3].startswith(before[name][3])


def git(*arguments):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.org"]
    return subprocess.check_output(["git", *identity, *arguments], text=True).strip()


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_each_time_that_it_was_run_is_on_record_without_secrets(cli, monkeypatch):
    monkeypatch.setenv("MY_TOKEN", "a-long-secret-value")
    Path("mine.py").write_text(FILE)
    Path("factor.txt").write_text("0.9")
    git("init", "-q"), git("add", "."), git("commit", "-q", "--no-gpg-sign", "-m", "First")
    swept(RESULTS, "mine.py")
    swept(RESULTS, "mine.py")
    Path("mine.py").write_text(f"{FILE}# a-long-secret-value")
    folder = swept(RESULTS, "mine.py", seeds=2, tracking_uri="http://me:pw@127.0.0.1:1").folder
    first, second = folder.read().invocations
    assert (first.git_commit, first.git_dirty, second.git_dirty) == (
        git("rev-parse", "HEAD"),
        False,
        True,
    )
    assert second.command == "groksweep run mine.py --seeds 2 --device cpu"
    assert (folder.path / first.copy).read_text() == FILE
    assert "secret" not in (folder.path / second.copy).read_text()

    Tracker(folder, folder.read(), None, print).close(in_a_hurry=False)
    tags = [
        run["tags"]
        for _, run in sorted(
            mlflow_contents(sqlite_uri(folder.results / "mlflow.db"), "tiny").items()
        )
    ]
    assert [one["mlflow.source.git.dirty"] for one in tags] == ["false", "true"]
    assert {one["mlflow.source.git.commit"] for one in tags} == {first.git_commit}
    cli("export", "tiny")
    assert first.git_commit in (folder.path / "report.html").read_text()
    assert f"tiny-export/tiny/{first.copy}" in zipfile.ZipFile("tiny-export.zip").namelist()


@pytest.mark.parametrize(
    ("text", "seconds"), [("2h", 7200), ("1h 30min", 5400), ("1.5s", 1.5), (9, 9)]
)
def test_a_length_of_time_is_read(text, seconds):
    assert _seconds(text) == seconds


@pytest.mark.parametrize("text", ["120", "2:00", "0s", "soon"])
def test_one_without_a_unit_is_refused(cli, text):
    assert "1h30m" in cli("run", "comparison", f"--for={text}", status=2).err


def test_a_record_in_the_trash_that_cannot_be_read_is_named_and_nothing_is_pruned(cli):
    folder = swept(Path("results"), tiny_study()).folder
    with without_views():
        cli("rm", "tiny", "--arms", "svb")
    (record,) = folder.path.glob("trash/*/arm.json")
    record.write_text("{")
    assert f"Cannot read {record}" in cli("prune", "tiny", "--yes", status=2).err
    assert len(list(record.parent.glob("runs/*/history.jsonl"))) == 2
