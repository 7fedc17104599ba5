"""A whole worker on a GPU, and how a sweep chooses its device. These need the full install."""

import os
from dataclasses import dataclass

import pytest
import torch

pytest.importorskip("ray")

from groksweep import Arm, Epochs, Fork, InputError, Regularizer
from groksweep.cluster.machines.slots import Machines
from groksweep.sweeps.commands.trial_process import trying_on
from groksweep.trainables.regularizers.intervention import Intervention
from tests.gpu.comparing import EXACT
from tests.gpu.test_own_parts import Late, Ramp
from tests.sweeping import swept
from tests.tiny import history, tiny_study


def histories(folder):
    return {state.run.name: history(folder, state) for state in folder.states(folder.read())}


def assert_as_on_a_cpu(study, tmp_path):
    packed = swept(tmp_path / "packed", study, pack_width=8, trains_on="cuda")
    ours = histories(packed.folder)
    for name, rows in histories(swept(tmp_path / "alone", study).folder).items():
        assert ours[name] == [pytest.approx(row, rel=1e-7, abs=1e-9) for row in rows], name
    states = packed.folder.states(packed.folder.read())
    packed.conditions = {state.run.arm: state.commit.summary.conditions for state in states}
    return packed


@pytest.mark.slow
def test_a_worker_packs_own_parts_forks_and_an_intervention(gpu, tmp_path):
    study = tiny_study(
        Arm("baseline"),
        Arm("ramp", regularizer=Ramp()),
        Arm("late", regularizer=Late()),
        Arm("fork", fork=Fork("baseline", epoch=2), weight_decay=0),
        Arm("edit", regularizer=Intervention(edit="raise_tail", at_epoch=2)),
        base=EXACT.changed({"eps": 1e-4}),
        horizon=Epochs(5),
    )
    packed = assert_as_on_a_cpu(study, tmp_path)
    for conditions in packed.conditions.values():
        assert (conditions["processor"], "pack_width" in conditions) == (
            torch.cuda.get_device_name(),
            True,
        )


STRENGTH = {"now": 0.0}


@dataclass(frozen=True, kw_only=True)
class Steered(Regularizer):
    def penalty(self, weight, context):
        return STRENGTH["now"] * weight.square().sum()


def steer(model, train, val):
    STRENGTH["now"] += 0.01
    return STRENGTH["now"]


def test_runs_whose_measure_steers_the_shared_code_go_back_and_train_alone(gpu, tmp_path):
    base = EXACT.changed({"eps": 1e-4, "measures": [steer]})
    packed = assert_as_on_a_cpu(tiny_study(Arm("a", regularizer=Steered()), base=base), tmp_path)
    assert "pack_width" not in packed.conditions["a"]
    assert any("train alone" in notice for notice in packed.notices)


def test_a_driver_that_is_too_old_leaves_auto_on_the_cpu_and_says_why(monkeypatch):
    def init():
        raise RuntimeError("The NVIDIA driver on your system is too old (found version 11040). Do")

    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.cuda, "init", init)
    told = []
    assert Machines().with_usable_device(told.append).device == "cpu"
    assert "too old (found version 11040). Update the driver" in told[0]
    with pytest.raises(InputError, match=r"too old.*Or use --device cpu"):
        Machines(device="cuda").with_usable_device(told.append)


@pytest.mark.slow
def test_code_is_tried_for_a_gpu_in_another_process_which_may_die():
    with trying_on(torch.device("cuda")) as attempt:
        assert "ZeroDivisionError" in attempt(lambda: 1 / 0, [])
        with pytest.raises(InputError, match="ended its process"):
            attempt(lambda: os._exit(1), [])
