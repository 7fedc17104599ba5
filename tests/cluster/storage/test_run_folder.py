import itertools
import os
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

from groksweep.cluster.storage.restart import origin_of, prepare, swap
from groksweep.cluster.storage.run_folder import RunFolder
from groksweep.trainables.loop.training import Run
from groksweep.trainables.record.progress import Stop
from tests.tiny import TINY


@pytest.fixture(scope="module")
def steps():
    """A checkpoint and its rows, for each of four epochs."""
    run = Run(TINY, seed=0)
    return [run.advance(Stop(epoch)) or run.checkpoint() for epoch in range(1, 5)]


def write(path, steps):
    folder, commit = RunFolder(path), None
    folder.start({})
    for step in steps:
        commit = folder.commit(commit, *step)
    return folder


def finish(folder, steps):
    origin = origin_of(folder, TINY.events, 9)
    folder.start({})
    target, checkpoint = prepare(folder, origin)
    commit, done = origin.commit, origin.progress.epoch
    assert checkpoint == (steps[done - 1][0] if done else None)
    for step in steps[done:]:
        commit = target.commit(commit, *step)
    if target is not folder:
        swap(folder)
    return done, [*origin.damaged, *origin.missing]


def files(folder):
    found = {p.relative_to(folder.path): p for p in folder.path.rglob("*") if p.is_file()}
    return {name: p.read_bytes() for name, p in found.items() if name.parts[0] != "earlier"}


def test_only_the_last_two_commits_are_kept(tmp_path, steps):
    write(tmp_path, steps)
    assert sorted(file.name for file in tmp_path.glob("checkpoints/*")) == [
        f"00000000{epoch}.{suffix}" for epoch in (3, 4) for suffix in ("json", "safetensors")
    ]


@given(
    name=st.sampled_from(["000000003.json", "000000003.safetensors", "history.jsonl"]),
    where=st.floats(0, 0.99),
    truncate=st.booleans(),
)
def test_any_damage_is_found_and_the_run_ends_the_same(
    tmp_path_factory, steps, name, where, truncate
):
    root = tmp_path_factory.mktemp("damage")
    folder = write(root / "hurt", steps[:3])
    (file,) = folder.path.rglob(name)
    data = bytearray(file.read_bytes())
    place = int(where * len(data))
    data[place] ^= 0x55
    file.write_bytes(data[:place] if truncate else data)

    second = write(root / "second", steps[:2]).latest_commit()
    early_history = name == "history.jsonl" and place < second.history.size
    assert finish(folder, steps) == (0 if early_history else 2, [name])
    assert files(folder) == files(write(root / "whole", steps))


def test_with_both_checkpoints_lost_the_run_starts_again(tmp_path, steps):
    folder = write(tmp_path, steps[:3])
    for file in tmp_path.rglob("*.safetensors"):
        file.unlink()
    assert finish(folder, steps) == (0, ["000000003.safetensors", "000000002.safetensors"])


def test_a_commit_cut_short_at_any_write_leaves_the_one_before(tmp_path, steps, monkeypatch):
    expected, real_fsync, seen = files(write(tmp_path / "whole", steps)), os.fsync, set()
    for cut in range(5):
        folder, calls = write(tmp_path / f"live{cut}", steps[:2]), itertools.count()

        def copy_as_a_kill_would_leave_it(descriptor, calls=calls, cut=cut, folder=folder):
            if next(calls) == cut:
                shutil.copytree(folder.path, tmp_path / f"killed{cut}")
            real_fsync(descriptor)

        with monkeypatch.context() as patch:
            patch.setattr(os, "fsync", copy_as_a_kill_would_leave_it)
            folder.commit(folder.latest_commit(), *steps[2])
        killed = RunFolder(tmp_path / f"killed{cut}")
        done, damaged = finish(killed, steps)
        seen.add(done)
        assert damaged == []
        assert files(killed) == expected
    assert seen == {2, 3}
