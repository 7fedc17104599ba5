"""`groksweep doctor`, and the machines that it is there for, as mocks show them."""

import fcntl
import os
import shutil
from types import SimpleNamespace

import psutil
import pytest
import torch

from groksweep import InputError
from groksweep.cluster.execution.worker import WorkerConfig
from groksweep.cluster.machines import child_process, slots
from groksweep.cluster.storage.lock import hold_study
from groksweep.sweeps.commands import doctor
from groksweep.sweeps.design.options import Options
from tests.clusters import free_port


@pytest.fixture
def check_up(tmp_path, capsys):
    def checked(**options):
        status = doctor.check_up(Options(**{"dir": tmp_path / "new", "address": "local"} | options))
        lines = (line.split(maxsplit=2) for line in capsys.readouterr().out.splitlines())
        problems = {name: text for verdict, name, text in lines if verdict != "ok"}
        assert status == bool(problems)
        return problems

    return checked


def without_locks(monkeypatch):
    def refuse(*arguments):
        raise OSError(524, "Unknown error 524")

    monkeypatch.setattr(fcntl, "flock", refuse)


def test_a_sound_machine_passes_and_nothing_is_written(check_up, tmp_path, monkeypatch):
    monkeypatch.setattr(doctor, "free_memory", lambda: 10**10)
    assert check_up() == {}
    assert list(tmp_path.iterdir()) == []


def test_the_room_is_that_of_the_results_folder_if_it_is_a_disk_of_its_own(
    check_up, tmp_path, monkeypatch
):
    def disk_usage(path):
        return SimpleNamespace(free=10**6 if path == tmp_path else 10**12)

    monkeypatch.setattr(shutil, "disk_usage", disk_usage)
    assert "has only 1.0 MB free" in check_up(dir=tmp_path)["results"]


def test_each_problem_comes_with_its_way_out(check_up, monkeypatch):
    def too_old():
        raise RuntimeError("The NVIDIA driver on your system is too old (found version 12020). Do")

    without_locks(monkeypatch)
    monkeypatch.setattr(
        torch, "cuda", SimpleNamespace(device_count=lambda: 1, is_available=bool, init=too_old)
    )
    monkeypatch.setattr(doctor, "installed_version", lambda name: "0.0.1")
    monkeypatch.setattr(doctor, "free_memory", lambda: 10**8)
    closed = f"127.0.0.1:{free_port()}"
    problems = check_up(address=closed, tracking_uri=f"http://me:hunter2@{closed}")
    ways_out = {
        "versions": "Install it again",
        "machine": "Close other programs",
        "GPU": "Update the driver",
        "results": "Give --dir on another",
        "MLflow": "Check the address",
        "cluster": "--address local",
    }
    assert {name: way in problems[name] for name, way in ways_out.items()} == dict.fromkeys(
        problems, True
    )
    assert "hunter2" not in problems["MLflow"]


def test_a_file_system_without_locks_is_not_called_unwritable(tmp_path, monkeypatch):
    without_locks(monkeypatch)
    with pytest.raises(InputError, match="has no locks"), hold_study(tmp_path / "study"):
        pass


def test_a_process_that_starts_meanwhile_is_ended_but_not_macos_kernel_as_process_0(monkeypatch):
    killed = []

    class Process:
        def __init__(self, pid=7):
            self.pid = pid

        def children(self, recursive):
            return []

        def kill(self):
            killed.append(self.pid)

    monkeypatch.setattr(psutil, "Process", Process)
    monkeypatch.setattr(psutil, "process_iter", lambda: [Process(0), Process(9 if killed else 8)])
    monkeypatch.setattr(os, "getsid", lambda pid: 7)
    child_process.end_descendants()
    assert killed == [8, 9]


def test_on_macos_rays_address_is_not_looked_for_under_tmpdir(tmp_path, monkeypatch):
    read = []
    monkeypatch.delenv("RAY_TMPDIR", raising=False)
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr(slots, "sys", SimpleNamespace(platform="darwin"))
    monkeypatch.setattr(slots.Path, "read_text", lambda path: read.append(str(path)) or "none")
    assert slots.chosen_address(None) is None
    assert read == ["/tmp/ray/ray_current_cluster"]


@pytest.mark.parametrize(("megabytes", "seconds"), [(3, 20), (347, 347), (5000, 900)])
def test_large_checkpoints_are_taken_less_often_unless_a_time_is_given(megabytes, seconds):
    assert WorkerConfig(device="cpu").pause_after(megabytes * 10**6) == seconds
    assert WorkerConfig(device="cpu", commit_seconds=5).pause_after(megabytes * 10**6) == 5
