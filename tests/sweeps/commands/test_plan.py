"""What `plan` says beyond the counts."""

from unittest import mock

from groksweep import Arm, Steps, Study, grid
from groksweep.sweeps.commands.plan import show_plan
from groksweep.sweeps.commands.run import make_sweep
from groksweep.sweeps.design.options import Options
from groksweep.trainables.probe import parts
from groksweep.trainables.probe.loop import LoopProbe
from tests.tiny import Restless, tiny_study


def planned(capsys, results, study, **options):
    show_plan(make_sweep(study, Options(dir=results, device="cpu", **options)))
    return capsys.readouterr().out


def test_it_says_how_each_arm_would_train_in_a_pack_and_why(capsys, tmp_path):
    arms = Arm("own", regularizer=Restless()), Arm("parts", micro_batch_size=5)
    said = planned(capsys, tmp_path, tiny_study(Arm("plain"), Arm("svb", method="svb"), *arms))
    assert "plain, svb train fused." in said
    assert "own trains fused up to the gradient: " in said
    assert "draws from torch's global generator" in said
    assert "parts trains alone: micro_batch_size is there to save memory." in said


def test_it_measures_the_memory_of_arms_that_are_alike_once(capsys, tmp_path):
    study = tiny_study(Arm("slow"), Arm("fast", lr=0.01), Arm("wide", width=16))
    with mock.patch.object(parts, "footprint", wraps=parts.footprint) as measured:
        said = planned(capsys, tmp_path, study)
    assert [call.args[0].model.width for call in measured.call_args_list] == [8, 16]
    assert "Time: about" in said


def test_it_times_a_loop_while_it_checks_it(capsys, tmp_path):
    def train(run, lr=0.1):
        for step in run.steps():
            run.log(val_accuracy=lr / step)

    study = Study(name="loop", train=train, arms=grid(lr=[0.1, 0.2]), horizon=Steps(5))
    cost = LoopProbe.cost
    with mock.patch.object(LoopProbe, "cost", autospec=True, side_effect=cost) as timed:
        said = planned(capsys, tmp_path, study)
    assert [call.args[0].settings.given for call in timed.call_args_list] == [{"lr": 0.2}]
    assert "Time: about" in said
