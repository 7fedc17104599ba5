import numpy as np
import pytest
from scipy.special import expit

from groksweep.analysis.errors import DataError
from groksweep.sweeps.papers.coherence.phases import (
    Phases,
    Point,
    find_phases,
    normalized,
    turning_points,
)

STEPS = np.r_[0:100, 100:10_001:10]
TRAIN = np.minimum(STEPS / 300, 1)
VAL = expit((STEPS - 6000) / 300)


def test_normalizing_maps_the_range_to_the_unit_interval():
    assert normalized([70, 60, 80]).tolist() == [0.5, 0, 1]
    assert normalized([3, 3]).tolist() == [0.5, 0.5]
    with pytest.raises(DataError, match="finite"):
        normalized([1, np.nan])


def test_phases_end_at_memorization_and_at_the_steepest_rise():
    assert find_phases(STEPS, TRAIN, VAL) == Phases(300, 6000, 7380)


@pytest.mark.parametrize("spike", [6800, 9000])
def test_recovering_from_a_loss_spike_is_not_the_transition(spike):
    spiked = np.where(abs(STEPS - spike) < 30, 0.05, VAL)
    assert find_phases(STEPS, TRAIN, spiked).transition == 6000


def test_a_rise_during_memorization_is_not_the_transition():
    assert find_phases(STEPS, TRAIN, 0.4 * TRAIN + 0.6 * VAL).transition == 6000


def test_a_run_has_only_the_phases_that_it_reached():
    assert find_phases(STEPS, TRAIN, VAL / 2) == Phases(300, None, None)
    assert find_phases(STEPS, TRAIN / 2, VAL / 2) == Phases(None, None, None)
    assert find_phases(STEPS, TRAIN, TRAIN) == Phases(300, None, 300)
    assert find_phases([], [], []) == Phases(None, None, None)


def test_the_five_turning_points_ignore_ripples_and_lesser_peaks():
    gcs = [80, 57, 58, 57.5, 64, 61, 74, 73, 73.5, 65, 77]
    found = turning_points(np.arange(11) * 200, gcs)
    assert list(found.values()) == [
        Point(0, 80),
        Point(200, 57),
        Point(1200, 74),
        Point(1800, 65),
        Point(2000, 77),
    ]


@pytest.mark.parametrize(
    ("gcs", "missing"),
    [
        ([80, 60, 70, 69.5, 78], ["peak", "second valley"]),
        ([80, 60, 78, 70, 65], ["second valley"]),
        ([60, 80, 79, 70, 65], ["first valley", "peak", "second valley"]),
        ([70], ["first valley", "peak", "second valley"]),
    ],
)
def test_a_turning_point_that_is_not_there_is_not_found(gcs, missing):
    found = turning_points(np.arange(len(gcs)), gcs)
    assert [name for name, point in found.items() if point is None] == missing
