import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from groksweep.trainables.progress import Progress, Stop, outcome


def fold(val, train=None, diverges=False, target=0.99):
    progress = Progress()
    for epoch, (v, t) in enumerate(zip(val, train or val, strict=True)):
        loss = math.nan if diverges and epoch == len(val) - 1 else 1.0
        row = {"epoch": epoch, "val_accuracy": v, "train_accuracy": t, "val_loss": loss, "kappa": 2}
        progress = progress.after(row, target)
    return progress


@given(st.lists(st.sampled_from([0.0, 0.5, 0.9899, 0.99, 1.0]), min_size=1, max_size=12))
def test_grok_epoch_is_the_first_after_training_began_to_reach_the_threshold(val):
    reached = [epoch for epoch, accuracy in enumerate(val) if epoch and accuracy >= 0.99]
    progress = fold(val)
    assert progress.grok_epoch == (reached[0] if reached else None)
    assert progress.lost_grok == bool(reached and min(val[reached[0] :]) < 0.99)


def test_memorizing_is_read_from_the_training_set():
    assert fold([0, 0, 0, 1], train=[0, 0.98, 0.99, 1]).memorized_epoch == 2


@pytest.mark.parametrize(
    ("progress", "stop", "expected"),
    [
        (fold([0, 0, 0]), Stop(2), "censored"),
        (fold([0, 0, 0]), Stop(3), "pending"),
        (fold([0, 1, 1]), Stop(2), "grokked"),
        (fold([0, 1, 1]), Stop(9, min_epochs=2), "grokked"),
        (fold([0, 1, 1]), Stop(9, min_epochs=3), "pending"),
        (fold([0, 1, 1]), Stop(9, min_epochs=0, epochs_after_grok=2), "pending"),
        (fold([0, 0, 1], diverges=True), Stop(9), "diverged"),
        (fold([0, 1, 0], diverges=True), Stop(9), "grokked"),
    ],
)
def test_outcome(progress, stop, expected):
    assert outcome(progress, stop, has_grok_target=True, crashed=False) == expected
    after_a_crash = "crashed" if expected == "pending" else expected
    assert outcome(progress, stop, has_grok_target=True, crashed=True) == after_a_crash


def test_a_run_without_a_target_completes_at_its_horizon():
    progress = fold([0, 1, 1], target=None)
    assert outcome(progress, Stop(3, 0), has_grok_target=False, crashed=False) == "pending"
    assert outcome(progress, Stop(2, 0), has_grok_target=False, crashed=False) == "completed"
