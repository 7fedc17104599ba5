"""A whole worker on a GPU, and how a sweep chooses its device. These need the full install."""

import gc
import os
from dataclasses import dataclass

import pytest
import torch

pytest.importorskip("ray")

from click.testing import CliRunner

from groksweep import Arm, Epochs, Fork, InputError, Regularizer
from groksweep.cluster.execution.store import Store
from groksweep.cluster.machines.gpus import prepare_worker
from groksweep.cluster.machines.slots import Machines
from groksweep.cluster.machines.trials import trying_on
from groksweep.sweeps.commands import doctor
from groksweep.sweeps.commands.cli import cli
from groksweep.trainables.errors import MachineError
from groksweep.trainables.loop.training import Run
from groksweep.trainables.packs import trial
from groksweep.trainables.regularizers.intervention import Intervention
from tests.gpu.comparing import EXACT
from tests.gpu.own_code import Late, Ramp
from tests.gpu.test_check import a_replay_that_does_nothing, no_kernel, spoil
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


def test_a_worker_says_which_way_it_takes_and_stops_if_none_is_left(
    counting, untried, monkeypatch, tmp_path
):
    a_replay_that_does_nothing(monkeypatch)
    study = tiny_study(Arm("a"), base=EXACT, horizon=Epochs(4))
    (notice,) = assert_as_on_a_cpu(study, tmp_path).notices
    assert notice.startswith("On a stand-in for CUDA, some runs train fused, without CUDA graphs")

    spoil(monkeypatch, {"mm", "addmm"}, lambda product: product.mul_(2))
    monkeypatch.setattr(Store, "abort", lambda store, why: pytest.fail(why))
    with pytest.raises(pytest.fail.Exception, match="does not train this run as the CPU does"):
        swept(tmp_path / "wrong", tiny_study(Arm("a", micro_batch_size=4)), trains_on="cuda")


def test_runs_that_resume_outside_their_packs_say_that_their_bits_may_differ(tmp_path):
    assert not swept(tmp_path, tiny_study(Arm("a"), horizon=Epochs(1)), pack_width=2).notices
    (notice,) = swept(tmp_path, tiny_study(Arm("a"), horizon=Epochs(2))).notices
    assert "bits may differ" in notice


def test_doctor_makes_the_same_check(counting, untried, monkeypatch):
    assert "a trial gave the CPU's results" in doctor._gpu()
    trial._found.clear()
    spoil(monkeypatch, {"mm", "addmm"}, lambda product: product.mul_(2))
    with pytest.raises(InputError, match=r"GPU 0: .* differed from the CPU's"):
        doctor._gpu()


def test_a_gpu_that_is_too_old_for_torch_is_left_out_or_stops_the_study(counting, monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_75", "sm_100", "compute_120"])
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda index: (7, 5))
    assert Machines().with_usable_device(pytest.fail).device == "auto"

    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda index: (7, 0))
    spoil(monkeypatch, {"ones"}, no_kernel)
    told, cause = [], "capability 7.5 or more, and a stand-in for CUDA has 7.0"
    assert Machines().with_usable_device(told.append).device == "cpu"
    assert cause in told[0]
    with pytest.raises(InputError, match=cause):
        doctor._gpu()
    with pytest.raises(MachineError, match=cause):
        Run(EXACT, 0, device="cuda")


PICKING_ITS_DEVICE = """
import torch
from groksweep import Arm, Below, Steps, Study

AT_THE_TOP = torch.cuda.is_available()

def train(run):
    assert not (AT_THE_TOP or torch.cuda.is_available() or torch.cuda.device_count()), "CUDA"
    for _ in run.steps():
        run.log(loss=torch.rand(()))

STUDY = Study(
    name="picking", train=train, arms=[Arm("a")], horizon=Steps(2), events={"e": Below("loss", 0)}
)
"""


@pytest.mark.parametrize("command", ["debug", "plan"])
def test_device_cpu_hides_cuda_from_a_script_while_the_command_lasts(
    gpu, tmp_path, monkeypatch, command
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "picking.py").write_text(PICKING_ITS_DEVICE)
    before = os.environ.get("CUDA_VISIBLE_DEVICES")
    result = CliRunner().invoke(cli, [command, "picking.py", "--device=cpu"])
    assert result.exit_code == 0, result.exception
    assert (torch.cuda.is_available(), os.environ.get("CUDA_VISIBLE_DEVICES")) == (True, before)
    assert "CUDA" in str(CliRunner().invoke(cli, [command, "picking.py"]).exception)


def test_and_in_the_trial_before_a_sweep_and_in_a_worker(gpu, monkeypatch):
    with trying_on(torch.device("cpu")) as attempt:
        assert "ZeroDivisionError" in attempt(lambda: 1 / torch.cuda.is_available(), [])
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    prepare_worker("cpu")
    assert os.environ["CUDA_VISIBLE_DEVICES"] == ""


def test_a_gpus_worker_spares_its_collections_the_libraries(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    gc.unfreeze()
    prepare_worker("cuda")
    assert len(gc.get_objects()) < 1000
    assert os.environ["CUDA_VISIBLE_DEVICES"] == "0"
