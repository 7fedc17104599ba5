import math
from itertools import pairwise
from unittest.mock import patch

from hypothesis import given, settings
from hypothesis import strategies as st

from groksweep.cluster.views import thinning as module
from groksweep.cluster.views.thinning import MOST_BETWEEN, Thinning
from groksweep.trainables.record.events import Above
from groksweep.trainables.record.kinds import KINDS, LOOP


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


def stretch_of(values):
    """From one anchor of a loop's history up to the next."""
    return [{"step": 1_000_000 + step, "own": value} for step, value in enumerate(values)]


@settings(max_examples=150, derandomize=True, deadline=None)
@given(
    pieces=st.lists(
        st.tuples(st.lists(st.floats() | st.floats(-1, 1), min_size=1), st.integers(1, 60)),
        min_size=1,
        max_size=5,
    ),
    held_rows=st.sampled_from([3, 7, 50, 1024]),
)
def test_a_stretch_of_any_values_keeps_few_points_and_all_that_matter(pieces, held_rows):
    values = [value for pattern, times in pieces for value in pattern * times]
    event = Above("own", 0.5, held=2)
    with patch.object(module, "_HELD_ROWS", held_rows):
        rows = Thinning(LOOP, awaited=[event]).kept(stretch_of(values), has_ended=True)
    kept = [row["step"] - 1_000_000 for row in rows]
    assert len(kept) <= MOST_BETWEEN + 2
    assert all(row["own"] is values[place] for row, place in zip(rows, kept, strict=True))

    if finite := list(filter(math.isfinite, values)):
        assert {min(finite), max(finite)} <= {row["own"] for row in rows}
    gaps = [place for place, value in enumerate(values) if not math.isfinite(value)]
    turns = list(enumerate(pairwise(map(event.holds, values)), start=1))
    falls = [place for place, turn in turns if turn == (True, False)]
    rises = [place for place, turn in turns if turn == (False, True)]
    assert {0, len(values) - 1, *gaps[:1], *falls[:1], *rises[-1:]} <= set(kept)


def test_an_oscillation_keeps_its_outline_all_along_a_long_stretch():
    rows = Thinning(LOOP).kept(stretch_of(step % 7 for step in range(100_000)), has_ended=True)
    for start in range(1_000_000, 1_100_000, 25_000):
        assert {0, 6} <= {row["own"] for row in rows if start <= row["step"] < start + 25_000}


def test_a_few_spikes_in_a_long_stretch_are_all_kept():
    spikes = {1023: 9, 1024: 9.5, 30_000: 7, 30_500: 8, 99_000: 10}
    values = [spikes.get(step, 1 + step % 3 / 10) for step in range(100_000)]
    kept = curve(Thinning(LOOP).kept(stretch_of(values), has_ended=True), "own")
    assert {1_001_024, 1_030_000, 1_030_500, 1_099_000} <= kept.keys()


def test_the_longest_loop_has_551_anchors():
    ages = sorted({0, *range(1, 2000), *range(2000, LOOP.longest_horizon + 1, 50)})
    rows = Thinning(LOOP).kept(({"step": age} for age in ages), has_ended=True)
    assert len(rows) == 551
