"""What can be said of an arm's timing, from the ratio of its mean time to its control's."""

import math
from typing import Final, Literal

from groksweep.analysis.inference.estimate import Estimate, Floats, exponentiate, mean

SAME_TIMING = (0.8, 1.25)
UNDECIDED: Final = "not enough evidence"

Direction = Literal["sooner", "later"]
Verdict = Literal["sooner", "later", "same timing", "not enough evidence"]


def log_ratios(own: Floats, theirs: Floats) -> Floats:
    """By seed. The delta method: a run moves the log of its arm's mean by its share of that."""
    shares: Floats = own / own.mean() - theirs / theirs.mean()
    return shares + math.log(own.mean() / theirs.mean())


def paired_ratio(own: Floats, theirs: Floats, error: float) -> Estimate | None:
    if own.mean() <= 0 or theirs.mean() <= 0:
        return None
    return exponentiate(mean(log_ratios(own, theirs), scale=1.0, error=error))


def direction_of(ratio: Estimate | None) -> Verdict:
    """Once a test has rejected. If every seed gives one ratio, there is no interval or doubt."""
    if ratio is None or not (ratio.low is None or ratio.excludes(1)):
        return UNDECIDED
    return "sooner" if ratio.value < 1 else "later"
