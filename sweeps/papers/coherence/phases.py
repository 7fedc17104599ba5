"""The landmarks of a run's curves: its three phases, and the turning points of its GCS."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.signal import find_peaks

from groksweep.analysis.errors import DataError
from groksweep.trainables.record.events import MEMORIZED_ACCURACY

PROMINENCE = 0.1
"""An extremum counts if it stands out by this share of its curve's range."""
WINDOW = 0.05
"""Slopes of accuracy are taken over this share of the time from memorization to grokking."""
TURNING_POINTS = ("start", "first valley", "peak", "second valley", "end")


@dataclass(frozen=True)
class Phases:
    """The steps at which a run's phases end. Each is None if the run never got there."""

    memorized: int | None
    """The end of phase I: training accuracy first reaches `MEMORIZED_ACCURACY`."""
    transition: int | None
    """The end of phase II: the steepest rise of validation accuracy. None also if the run grokked
    no later than it memorized."""
    grokked: int | None
    """Validation accuracy first reaches the threshold."""


@dataclass(frozen=True)
class Point:
    step: int
    value: float


def normalized(values: ArrayLike) -> NDArray[np.float64]:
    """Map a curve's minimum to 0 and its maximum to 1. A constant curve becomes 0.5."""
    curve = _finite(values)
    span = np.ptp(curve)
    return (curve - curve.min()) / span if span else np.full_like(curve, 0.5)


def find_phases(
    steps: ArrayLike, train_accuracy: ArrayLike, val_accuracy: ArrayLike, threshold: float = 0.99
) -> Phases:
    """Find where the phases end. `steps` rise, not necessarily evenly.

    The slope is that of the best validation accuracy so far, between memorization and grokking:
    the recovery from a loss spike is often steeper than grokking itself.
    """
    time, train, val = (np.asarray(x, dtype=float) for x in (steps, train_accuracy, val_accuracy))
    memorized, grokked = (
        int(time[reached][0]) if reached.any() else None
        for reached in (train >= MEMORIZED_ACCURACY, val >= threshold)
    )
    if memorized is None or grokked is None or grokked <= memorized:
        return Phases(memorized, None, grokked)
    between = (time >= memorized) & (time <= grokked) & np.isfinite(val)
    time, best = time[between], np.maximum.accumulate(val[between])
    half = WINDOW * (grokked - memorized) / 2
    rise = np.interp(time + half, time, best) - np.interp(time - half, time, best)
    later = time > memorized
    return Phases(memorized, int(time[later][rise[later].argmax()]), grokked)


def find_valleys(values: ArrayLike, prominence: float) -> NDArray[np.intp]:
    """Return the places of a curve's prominent valleys. Its ends are none."""
    return np.asarray(find_peaks(-normalized(values), prominence=prominence)[0])


def turning_points(
    steps: ArrayLike, gcs: ArrayLike, prominence: float = PROMINENCE
) -> dict[str, Point | None]:
    """Find the `TURNING_POINTS` of an attention flow's GCS; None stands for "not found".

    The peak is the most prominent maximum that follows a valley. The first and second valley are
    the lowest before and after it. Without a peak, the lowest valley counts as the first.
    """
    time, curve = np.asarray(steps), _finite(gcs)
    valleys = find_valleys(curve, prominence)
    peaks, properties = find_peaks(normalized(curve), prominence=prominence)
    candidates = peaks > (valleys[0] if len(valleys) else len(curve))
    peak = None
    if candidates.any():
        peak = int(peaks[candidates][properties["prominences"][candidates].argmax()])
    split = len(curve) if peak is None else peak
    first, second = (
        int(side[curve[side].argmin()]) if len(side) else None
        for side in (valleys[valleys < split], valleys[valleys > split])
    )
    places = (0, first, peak, second, len(curve) - 1)
    return {
        name: None if place is None else Point(int(time[place]), float(curve[place]))
        for name, place in zip(TURNING_POINTS, places, strict=True)
    }


def _finite(values: ArrayLike) -> NDArray[np.float64]:
    curve = np.asarray(values, dtype=np.float64)
    if curve.ndim != 1 or not len(curve) or not np.isfinite(curve).all():
        raise DataError("A curve must be a non-empty sequence of finite numbers.")
    return curve
