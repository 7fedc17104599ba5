"""What `plan` says beyond the counts."""

from groksweep import Arm
from groksweep.sweeps.commands.plan import show_plan
from groksweep.sweeps.commands.run import make_sweep
from groksweep.sweeps.design.options import Options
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
