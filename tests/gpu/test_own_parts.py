"""Code that a pack could get wrong. It must take the way named, and match its runs alone."""

import pytest

from groksweep.trainables.loop.training import Run
from groksweep.trainables.packs.packs import Packs
from groksweep.trainables.packs.trial import fusion_mode_of
from groksweep.trainables.record.progress import Stop
from tests.gpu.comparing import EXACT, assert_matches_alone_and_resumes
from tests.gpu.own_code import (
    Adafactor,
    Jittery,
    Late,
    Network,
    Noisy,
    Once,
    Ramp,
    SignMomentum,
    Talkative,
    by_numpy,
    smoothed,
    top_two,
)

CASES = {
    "BatchNorm": ({"model": Network(layer="norm"), "batch_size": 12}, "step", ""),
    "dropout": ({"model": Network(layer="dropout")}, "nothing", "global generator"),
    "a module's own state": ({"model": Network(layer="counting")}, "nothing", ""),
    "Adafactor": ({"optimizer": Adafactor(), "model": Network(layer="none")}, "pass", "builds a"),
    "an update": ({"optimizer": SignMomentum()}, "step", ""),
    "arithmetic on the step": ({"regularizer": Ramp()}, "step", ""),
    "a branch on the step": ({"regularizer": Late()}, "pass", "branches on"),
    "a set of steps": ({"regularizer": Once()}, "pass", "in a set"),
    "the context's draws": ({"regularizer": Noisy()}, "step", ""),
    "Python's draws": ({"regularizer": Jittery()}, "pass", "global generator"),
    "printing": ({"regularizer": Talkative()}, "pass", "prints"),
    "a loss and an accuracy": ({"loss": smoothed, "accuracy": top_two}, "step", ""),
    "an accuracy in NumPy": ({"accuracy": by_numpy}, "step", "storage"),
}


RARER = ("a set of steps", "Python's draws", "printing", "an update", "a loss and an accuracy")


@pytest.mark.slow
@pytest.mark.parametrize(
    "case", [pytest.param(case, marks=[pytest.mark.long] * (case in RARER)) for case in CASES]
)
def test_it_gives_the_results_of_runs_alone(gpu, in_float64, case):
    changes, shares, reason = CASES[case]
    way = fusion_mode_of(settings := EXACT.changed(changes | {"eps": 1e-4}), gpu)
    assert (way.shares, reason in way.reason) == (shares, True), way.reason
    assert_matches_alone_and_resumes(settings, gpu)


@pytest.mark.parametrize("case", ["BatchNorm", "the context's draws", "Adafactor"])
def test_so_it_does_in_a_pack_on_a_cpu(in_float64, case):
    settings = EXACT.changed(CASES[case][0] | {"eps": 1e-4})
    assert assert_matches_alone_and_resumes(settings, "cpu").live


def test_a_measure_that_fails_takes_only_its_own_run_out_of_the_pack(gpu):
    def touchy(model, train, val):
        return 1 / (int(train.targets[:4].sum()) != unlucky)

    unlucky = int(EXACT.data_of(1)[0].targets[:4].sum())
    settings = EXACT.changed({"measures": [touchy]})
    runs = [Run(settings, seed, device=gpu, is_for_a_pack=True) for seed in range(3)]
    (packs := Packs(3)).advance(dict.fromkeys(runs, Stop(2)))
    assert {run.seed: type(error) for run, error in packs.failures.items()} == {
        1: ZeroDivisionError
    }
    packs.failures.clear()
    packs.advance(dict.fromkeys(runs[::2], Stop(2)))
    assert [run.progress.epoch for run in runs] == [2, 0, 2]
