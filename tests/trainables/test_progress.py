import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from groksweep.trainables.errors import InputError
from groksweep.trainables.record.events import Above, Below, Events, parsed
from groksweep.trainables.record.progress import Progress, Stop, outcome


def fold(val, train=None, diverges=False, target=0.99):
    progress = Progress.of("epoch", Events.of({}, target))
    for epoch, (v, t) in enumerate(zip(val, train or val, strict=True)):
        loss = math.nan if diverges and epoch == len(val) - 1 else 1.0
        row = {"epoch": epoch, "val_accuracy": v, "train_accuracy": t, "val_loss": loss, "kappa": 2}
        progress = progress.after(row)
    return progress


@given(st.lists(st.sampled_from([0.0, 0.5, 0.9899, 0.99, 1.0]), min_size=1, max_size=12))
def test_grok_epoch_is_the_first_after_training_began_to_reach_the_threshold(val):
    reached = [epoch for epoch, accuracy in enumerate(val) if epoch and accuracy >= 0.99]
    progress = fold(val)
    assert progress.grok_epoch == (reached[0] if reached else None)
    assert bool(progress.sightings[0].was_lost) == bool(reached and min(val[reached[0] :]) < 0.99)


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
    assert outcome(progress, stop, crashed=False) == expected
    after_a_crash = "crashed" if expected == "pending" else expected
    assert outcome(progress, stop, crashed=True) == after_a_crash


def test_a_run_without_a_target_completes_at_its_horizon():
    progress = fold([0, 1, 1], target=None)
    assert outcome(progress, Stop(3, 0), crashed=False) == "pending"
    assert outcome(progress, Stop(2, 0), crashed=False) == "completed"


@given(st.lists(st.sampled_from([0.0, 1.0, 2.0, math.nan, None]), max_size=12), st.integers(1, 3))
def test_a_held_event_is_the_start_of_the_first_long_enough_streak(values, held):
    rows = [{"epoch": at} | ({} if v is None else {"m": v}) for at, v in enumerate(values)]
    looks = [row for row in rows[1:] if "m" in row]
    windows = [looks[start : start + held] for start in range(len(looks) - held + 1)]
    for event, holds in (
        (Above("m", 1, held), lambda v: v >= 1),
        (Below("m", 1, held), lambda v: v <= 1),
    ):
        first = next((w[0]["epoch"] for w in windows if all(holds(row["m"]) for row in w)), None)
        assert Progress.of("epoch", Events((event,)), rows).grok_epoch == first
        assert parsed(str(event)) == event


def test_a_run_goes_on_until_it_has_had_every_event():
    rows = [{"epoch": epoch, "m": epoch} for epoch in range(9)]
    events, stop = Events((Above("m", 2), Above("m", 5, held=2))), Stop(50, min_epochs=0)
    ended = [stop.ends(Progress.of("epoch", events, rows[: n + 1])) for n in range(9)]
    assert ended.index(True) == 6


@pytest.mark.parametrize("text", ["val_accuracy>0.9", "val_accuracy>=90", ">=1", "m<=nan", "m"])
def test_what_is_no_event_is_refused(text):
    with pytest.raises(InputError):
        parsed(text)
