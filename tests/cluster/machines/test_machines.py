import os
import socket
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from groksweep.cluster.machines.slots import Capacity, Machines, chosen_address
from groksweep.trainables.errors import InputError


def test_every_core_gets_a_run():
    nodes = [Capacity(6), Capacity(0), Capacity(3)]
    slots = Machines().slots(nodes, runs=100)
    assert (slots.device, slots.resources, slots.on(nodes)) == ("cpu", {"CPU": 1}, 9)
    slots = Machines(device="cpu", workers=2).slots([Capacity(6, 1)], runs=100)
    assert (slots.device, slots.resources, slots.on(nodes)) == ("cpu", {"CPU": 1}, 2)


@given(
    nodes=st.lists(st.tuples(st.integers(0, 40), st.integers(1, 8)), min_size=1, max_size=4),
    runs=st.integers(1, 200),
    most=st.integers(1, 7),
)
def test_runs_fit_on_the_gpus_and_leave_none_idle(nodes, runs, most):
    nodes = [Capacity(gpus + spare_cores, gpus) for spare_cores, gpus in nodes]
    slots, gpus = Machines(runs_per_gpu=most).slots(nodes, runs), Capacity.of(nodes).gpus
    assert slots.device == "cuda"
    assert int(1 / slots.resources["GPU"]) == slots.workers_per_gpu <= most
    # Every GPU is full, unless there are more GPUs than runs; then none is shared.
    assert slots.on(nodes) == gpus * slots.workers_per_gpu <= max(runs, gpus)


def test_gpus_are_shared_as_far_as_is_asked_for():
    assert Machines(runs_per_gpu=3).slots([Capacity(16, 2)], runs=100).workers_per_gpu == 3
    assert Machines(workers=5).slots([Capacity(16, 2)], runs=100).on([Capacity(16, 2)]) == 5


@pytest.mark.parametrize(
    ("options", "workers_and_width"),
    [
        ({}, (1, 256)),
        ({"runs_per_gpu": 10}, (1, 10)),
        ({"pack_width": 8, "runs_per_gpu": 10}, (1, 8)),
        ({"pack_width": 1}, (4, 1)),
        ({"workers": 6}, (3, 256)),
        ({"can_all_fuse": False}, (4, 256)),
        ({"can_all_fuse": False, "runs_per_gpu": 3}, (3, 1)),
    ],
)
def test_a_gpu_gets_one_wide_pack_unless_runs_cannot_fuse(options, workers_and_width):
    machines = Machines(**{"can_all_fuse": True, "usual_sharers": 4} | options)
    slots = machines.slots([Capacity(16, 2)], runs=100)
    assert (slots.workers_per_gpu, slots.pack_width) == workers_and_width


def test_a_run_with_threads_takes_that_many_cores_of_one_node():
    nodes = [Capacity(7), Capacity(2)]
    slots = Machines(threads=3).slots(nodes, runs=100)
    assert (slots.resources, slots.on(nodes)) == ({"CPU": 3}, 2)


def test_the_address_that_a_dead_ray_left_behind_is_ignored(tmp_path, monkeypatch):
    monkeypatch.setenv("RAY_TMPDIR", str(tmp_path))
    (tmp_path / "ray").mkdir()
    (tmp_path / "ray/ray_current_cluster").write_text("127.0.0.1:1")
    assert [chosen_address(option) for option in (None, "local", "auto")] == [None, None, "auto"]


@pytest.mark.parametrize(
    ("machines", "cores", "message"),
    [
        (Machines(workers=3), 2, "Use --workers 2"),
        (Machines(threads=3), 2, "Use --set threads=2"),
        (Machines(threads=2, workers=2), 3, "each needs 2 cores.*Use --workers 1"),
        (Machines(device="cuda"), 2, "has no GPU"),
        (Machines(address="auto"), 0, "offers no CPU"),
    ],
)
def test_what_cannot_be_met_is_refused(machines, cores, message):
    with pytest.raises(InputError, match=message):
        machines.slots([Capacity(cores)], runs=5)


def test_an_address_where_nothing_listens_is_refused():
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        with pytest.raises(InputError, match="No Ray cluster answers"):
            Machines(address=f"127.0.0.1:{silent.getsockname()[1]}").check()


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs affinity masks")
def test_cores_outside_the_affinity_mask_do_not_count():
    script = (
        "import os; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]);"
        "from groksweep.cluster.machines.slots import usable_cores; print(usable_cores())"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "1\n"
