"""A study's file runs alike, whichever studies the process has loaded before."""

import sys

from groksweep.sweeps.design.catalog import find_study
from groksweep.trainables.loop.training import Run
from groksweep.trainables.record.progress import Stop

SOURCE = """
from __future__ import annotations
from dataclasses import dataclass
from groksweep import Arm, Regularizer, Study
from tests.tiny import TINY

@dataclass(frozen=True, kw_only=True)
class Mine(Regularizer):
    strength: float = 0.5

    def penalty(self, weight, context):
        return self.strength * weight.square().sum()

STUDY = Study(name="mine", base=TINY, arms=[Arm("a", regularizer=Mine())])
"""


def test_the_second_study_of_a_folder_keeps_its_module(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    for name in ("one.py", "two.py"):
        (tmp_path / name).write_text(SOURCE)
    first, second = (
        find_study(str(tmp_path / name)).arm_settings()["a"] for name in ("one.py", "two.py")
    )
    assert type(second.regularizer).__module__ in sys.modules
    run = Run(second, 0, resume=Run(first, 0).checkpoint()[0])
    run.advance(Stop(1))
    assert run.progress.epoch == 1
