import os
import socket
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cluster.machines import Machines, Slots
from trainables.errors import InputError


def test_every_core_gets_a_run():
    assert Machines().slots(cores=6, gpus=0) == Slots(6, "cpu", {"CPU": 1})
    assert Machines(device="cpu", workers=2).slots(cores=6, gpus=1) == Slots(2, "cpu", {"CPU": 1})


@given(cores=st.integers(1, 64), gpus=st.integers(1, 8))
def test_with_gpus_all_slots_fit_on_them(cores, gpus):
    slots = Machines().slots(cores, gpus)
    assert slots.device == "cuda"
    assert min(cores, gpus) <= slots.count <= min(cores, gpus * int(1 / slots.resources["GPU"]))


@pytest.mark.parametrize(
    ("machines", "cores", "message"),
    [
        (Machines(workers=3), 2, "Use --workers 2"),
        (Machines(device="cuda"), 2, "has no GPU"),
        (Machines(address="auto"), 0, "offers no CPU"),
    ],
)
def test_what_cannot_be_met_is_refused(machines, cores, message):
    with pytest.raises(InputError, match=message):
        machines.slots(cores, gpus=0)


def test_an_address_where_nothing_listens_is_refused():
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        with pytest.raises(InputError, match="No Ray cluster answers"):
            Machines(address=f"127.0.0.1:{silent.getsockname()[1]}").check()


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs affinity masks")
def test_cores_outside_the_affinity_mask_do_not_count():
    script = (
        "import os; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]);"
        "from cluster.machines import usable_cores; print(usable_cores())"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "1\n"
