import math

from hypothesis import given, settings
from hypothesis import strategies as st

from groksweep.cluster.storage.thinning import Thinning
from groksweep.trainables.events import Above
from groksweep.trainables.kinds import KINDS


def rows_of(**curves):
    rows = (dict(zip(curves, values, strict=True)) for values in zip(*curves.values(), strict=True))
    return [{"epoch": age, "step": age, **row} for age, row in enumerate(rows)]


def curve(rows, name):
    return {row["step"]: row[name] for row in rows if name in row}


def test_a_smooth_curve_keeps_round_ages_and_its_end():
    rows = rows_of(loss=range(1234), flat=[1] * 1234)
    by_epoch = Thinning(KINDS["epoch"]).kept(rows, has_ended=True)
    assert [row["epoch"] for row in by_epoch] == [
        *range(101),
        *range(110, 1001, 10),
        1100,
        1200,
        1233,
    ]
    by_step = Thinning(KINDS["step"]).kept(rows, has_ended=False)
    assert [row["step"] for row in by_step] == [*range(1000), *range(1000, 1231, 10)]


def test_every_collapse_and_event_in_one_stretch_is_kept():
    accuracy = [0.5] * 1005 + [1.0] * 196
    collapses = {1020: 0.3, 1041: 0.1, 1077: 0.45}
    for epoch, value in {1011: 0.98, **collapses}.items():
        accuracy[epoch] = value
    loss = [1.0] * 1150 + [math.inf] + [1.0] * 50
    thinning = Thinning(KINDS["epoch"], awaited=[Above("val_accuracy", 0.99)], events=[1005])
    kept = thinning.kept(rows_of(val_accuracy=accuracy, loss=loss), has_ended=True)
    assert curve(kept, "val_accuracy").items() >= {1005: 1.0, 1011: 0.98, **collapses}.items()
    assert [epoch for epoch in curve(kept, "loss") if epoch > 1000] == [1005, 1100, 1150, 1200]
    assert len(kept) < 205


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.randoms(use_true_random=True), st.integers(1, 1500), st.sampled_from(["epoch", "step"]))
def test_any_window_between_anchors_keeps_its_extremes_and_growth_only_adds(chance, size, unit):
    values = [chance.gauss(0, 1) ** 3 for _ in range(size)]
    rows, thinning = rows_of(own=values), Thinning(KINDS[unit])
    kept = curve(thinning.kept(rows, has_ended=True), "own")
    assert kept.items() <= dict(enumerate(values)).items()
    assert size - 1 in kept
    for start in range(0, size, 100):
        shown = [value for age, value in kept.items() if start <= age <= start + 100]
        whole = values[start : start + 101]
        assert (min(shown), max(shown)) == (min(whole), max(whole))
    so_far = curve(thinning.kept(rows[: chance.randint(1, size)], has_ended=False), "own")
    assert so_far == {age: value for age, value in kept.items() if age <= max(so_far)}
