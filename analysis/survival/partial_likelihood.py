"""Cox's partial likelihood with Efron's ties.

lifelines gives neither the score and information of a part of the runs, which the jackknife needs,
nor R's exact test of proportional hazards. Both follow from the sums kept here.
"""

import numpy as np
from numpy.typing import NDArray

from groksweep.analysis.inference.estimate import Floats, Integers


class Stratum:
    """The runs that share a baseline hazard: `rows` of the table, n in all, with d events."""

    def __init__(self, rows: Integers, time: Floats, event: NDArray[np.bool_], x: Floats) -> None:
        rows = rows[np.argsort(time[rows], kind="stable")]
        self.time, self.event = time[rows], event[rows]
        self.x = x[rows] - x[rows].mean(axis=0)
        _, self.starts, self.step = np.unique(self.time, return_index=True, return_inverse=True)
        self.event_step = self.step[self.event]
        self.tied = np.bincount(self.event_step)[self.event_step, None]
        # Efron: by the k-th of m tied events, k/m of each of them has left the risk set.
        rank = np.arange(len(self.event_step)) - np.searchsorted(self.event_step, self.event_step)
        self.departed = rank[:, None] / self.tied

    @property
    def comparable_pairs(self) -> int:
        """Count the pairs of runs in which one is known to have grokked before the other."""
        at_risk = len(self.time) - self.starts[self.event_step]
        return int((at_risk - self.tied[:, 0]).sum())

    def sum_by_step(self, per_event: Floats) -> Floats:
        """Sum (d, k) values over the events at each distinct time."""
        sums = np.zeros((len(self.starts), per_event.shape[1]))
        np.add.at(sums, self.event_step, per_event)
        return sums

    def sum_at_risk(self, per_run: Floats) -> Floats:
        """Sum (n, k) values over each event's risk set, giving (d, k)."""
        later = np.add.reduceat(per_run, self.starts)[::-1].cumsum(axis=0)[::-1]
        tied = self.sum_by_step(per_run[self.event])
        sums: Floats = later[self.event_step] - self.departed * tied[self.event_step]
        return sums

    def sum_while_at_risk(self, per_event: Floats) -> Floats:
        """Sum (d, k) values over the events at which each run was at risk, giving (n, k)."""
        so_far = self.sum_by_step(per_event).cumsum(axis=0)[self.step]
        missed = self.sum_by_step(self.departed * per_event)[self.step]
        sums: Floats = so_far - self.event[:, None] * missed
        return sums


class Likelihood:
    """One stratum's partial likelihood at the coefficients `beta`."""

    def __init__(self, stratum: Stratum, beta: Floats) -> None:
        self.stratum = stratum
        predictor = (stratum.x @ beta)[:, None]
        predictor -= predictor.max()
        self.risk = np.exp(predictor)
        self.total_risk = stratum.sum_at_risk(self.risk)
        self.expected_x = stratum.sum_at_risk(self.risk * stratum.x) / self.total_risk
        self.log = float((predictor[stratum.event] - np.log(self.total_risk)).sum())

    def score(self, weight: Floats | float = 1.0) -> Floats:
        """Return the gradient, with each event's term multiplied by `weight` (d, 1)."""
        terms = weight * (self.stratum.x[self.stratum.event] - self.expected_x)
        gradient: Floats = terms.sum(axis=0)
        return gradient

    def information(self, weight: Floats | float = 1.0) -> Floats:
        """Return minus the Hessian, with each event's term multiplied by `weight` (d, 1)."""
        x = self.stratum.x
        exposure = self.risk * self.stratum.sum_while_at_risk(weight / self.total_risk)
        matrix: Floats = x.T @ (exposure * x) - self.expected_x.T @ (weight * self.expected_x)
        return matrix


def evaluate(strata: list[Stratum], beta: Floats) -> list[Likelihood]:
    """Evaluate every stratum at `beta`."""
    return [Likelihood(stratum, beta) for stratum in strata]


def score(parts: list[Likelihood]) -> Floats:
    """Add up the strata's gradients."""
    return np.asarray(sum(part.score() for part in parts))


def information(parts: list[Likelihood]) -> Floats:
    """Add up the strata's information."""
    return np.asarray(sum(part.information() for part in parts))


def maximize(strata: list[Stratum]) -> tuple[Floats, NDArray[np.bool_]]:
    """Return the coefficients, and which of them are on their way to infinity.

    Under separation the likelihood levels off while Newton's steps stay long, which tells it apart
    from convergence. The columns of x must be on a scale of about 1.
    """
    beta = np.zeros(strata[0].x.shape[1])
    parts = evaluate(strata, beta)
    for _ in range(50):
        gradient = score(parts)
        newton = np.linalg.pinv(information(parts), hermitian=True) @ gradient
        if gradient @ newton < 1e-9:
            break
        log = sum(part.log for part in parts)
        for halvings in range(20):
            # A step that is too long underflows the risks; it then fails the comparison.
            with np.errstate(all="ignore"):
                trial = evaluate(strata, beta + newton / 2**halvings)
            usable = all(part.total_risk.min() > 1e-200 for part in trial)
            if usable and sum(part.log for part in trial) >= log:
                beta, parts = beta + newton / 2**halvings, trial
                break
        else:
            break
    diverging = np.abs(newton) > 1e-3 * np.maximum(np.abs(beta), 1)
    return (beta if diverging.any() else beta + newton), diverging
