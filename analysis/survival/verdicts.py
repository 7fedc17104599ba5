"""What can be said of an arm's timing, from the ratio of its mean time to its control's."""

import math
from typing import Final, Literal

import numpy as np
from numpy.typing import NDArray

from groksweep.analysis.inference.estimate import ALPHA, Estimate, Floats, exponentiate, mean

SAME_TIMING = (0.8, 1.25)
UNDECIDED: Final = "not enough evidence"

Direction = Literal["sooner", "later"]
Verdict = Literal["sooner", "later", "same timing", "not enough evidence"]
"""A report gives the verdicts in this order."""


def log_ratios(own: Floats, theirs: Floats) -> Floats:
    """Give each seed's log ratio by the delta method: a run moves its arm's mean by its share."""
    shares: Floats = own / own.mean() - theirs / theirs.mean()
    return shares + math.log(own.mean() / theirs.mean())


def paired_ratio(own: Floats, theirs: Floats, error: float = ALPHA) -> Estimate | None:
    if own.mean() <= 0 or theirs.mean() <= 0:
        return None
    return exponentiate(mean(log_ratios(own, theirs), scale=1.0, error=error))


def is_informative(grokked: NDArray[np.bool_]) -> bool:
    """Say whether most runs grokked. Arms that sit at τ have a ratio near 1, whenever they grok."""
    return len(grokked) >= 3 and bool(grokked.mean() > 0.5)


def leaning_of(ratio: Estimate | None) -> Direction | None:
    """The side of 1 on which its interval lies."""
    return _side(ratio) if ratio is not None and ratio.excludes(1) else None


def verdict_on(ratio: Estimate | None, *, p: float, equivalence: Estimate | None) -> Verdict:
    """`p` is corrected, and `equivalence` is the ratio's interval, if that may show sameness."""
    if equivalence is not None and equivalence.lies_within(*SAME_TIMING):
        return "same timing"
    # If every seed gives one ratio, there is no interval, and no doubt of its side.
    if p <= ALPHA and ratio is not None and (ratio.low is None or ratio.excludes(1)):
        return _side(ratio)
    return UNDECIDED


def _side(ratio: Estimate) -> Direction:
    return "sooner" if ratio.value < 1 else "later"
