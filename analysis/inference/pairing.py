"""Which runs of an arm meet which of another: seed by seed, or as independent samples.

A table has each run's number in the columns `least`, `recorded` and `most`. Its `same_as` names
the first run with the same history and weights, where there is one.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from groksweep.analysis.errors import Assumed, Caveat, LeftOut
from groksweep.analysis.inference.design import Looks
from groksweep.analysis.inference.estimate import Floats
from groksweep.analysis.inference.verdicts import Pairs, Scale, Standing, Values, standing_of
from groksweep.analysis.runs import grokked_by, has_seeds, name_runs, repeated_seeds, seed_keys
from groksweep.analysis.words import count, listing

MOST_UNPAIRED = 500
"""Of a larger arm, so many evenly ranked runs stand for all, since every run meets every other."""


@dataclass(frozen=True)
class Comparison:
    """The runs that one contrast uses. If they are paired, each has its seed's `place`."""

    against: str
    treated: pd.DataFrame
    control: pd.DataFrame
    is_paired: bool
    finished: int = 0
    """In so many of the first seeds, both arms have a run."""

    @property
    def runs(self) -> pd.DataFrame:
        return pd.concat([self.treated, self.control])

    def units(self, treated: Floats, control: Floats) -> tuple[Floats, Floats]:
        """Reduce values per run to independent units: when paired, each seed's median, aligned."""
        if not self.is_paired:
            return treated, control
        first, second = (
            pd.Series(values).groupby(runs["place"].to_numpy()).median().to_numpy()
            for values, runs in ((treated, self.treated), (control, self.control))
        )
        return first, second

    def only(self, places: Collection[float]) -> "Comparison":
        own, theirs = (one[one["place"].isin(places)] for one in (self.treated, self.control))
        return replace(self, treated=own, control=theirs)

    def pairs(self) -> Pairs:
        sides = [
            self.units(self.treated[name].to_numpy(float), self.control[name].to_numpy(float))
            for name in Values._fields
        ]
        own, theirs = (Values(*side) for side in zip(*sides, strict=True))
        if self.is_paired:
            runs = list(zip(*map(_identities, (self.treated, self.control)), strict=True))
            copies = next((n for n, pair in enumerate(runs) if pair != runs[0]), len(runs))
            places = np.unique(self.treated["place"])
            twins = bool(runs) and all(first == second for first, second in runs)
            return Pairs(self.against, own, theirs, places, 1, self.finished, copies, twins)
        first, second = _evenly_ranked(own), _evenly_ranked(theirs)
        rows, columns = (grid.ravel() for grid in np.meshgrid(first, second))
        weight = 1 / max(len(first), len(second))
        return Pairs(self.against, own.at(rows), theirs.at(columns), weight=weight)


def _identities(runs: pd.DataFrame) -> list[str]:
    """By seed. Nothing is known of those of a table that no study wrote."""
    if "same_as" not in runs or "run_id" not in runs:
        return []
    runs = runs.drop_duplicates("place").sort_values("place")
    return list(runs["same_as"].where(runs["same_as"].notna(), runs["run_id"]))


def _evenly_ranked(values: Values) -> np.ndarray:
    order = np.lexsort((values.most, values.recorded))
    size = min(len(order), MOST_UNPAIRED)
    return order.take((2 * np.arange(size) + 1) * len(order) // (2 * size))


def with_exact_values(runs: pd.DataFrame, values: pd.Series) -> pd.DataFrame:
    return runs.assign(**dict.fromkeys(Values._fields, values))


def with_times(runs: pd.DataFrame, tau: float) -> pd.DataFrame:
    """An event came at some time from `earliest_time` on, and a censored one after the run's."""
    has_event = grokked_by(runs, tau)
    recorded = runs["time"].astype(float).clip(upper=tau)
    earliest = runs.get("earliest_time", recorded).astype(float).fillna(recorded)
    least = earliest.where(has_event, np.nextafter(recorded, np.inf))
    return runs.assign(least=least, recorded=recorded, most=recorded.where(has_event, np.inf))


def pair_arms(
    runs: pd.DataFrame, against: Mapping[str, str], looks: Looks, warnings: list[Caveat]
) -> dict[str, Comparison]:
    """Pair two arms if they share their seeds, or else two, and half of the smaller arm's."""
    if not (has_seeds(runs) or looks.most):
        return {
            arm: Comparison(other, runs[runs["arm"] == arm], runs[runs["arm"] == other], False)
            for arm, other in against.items()
        }
    if "place" not in runs:
        ranks = seed_keys(runs).where(runs["seed"].notna()).rank(method="dense")
        runs = runs.assign(place=ranks - 1)
    by_arm = dict(iter(runs.groupby("arm")))
    comparisons, unmatched = {}, {}
    for arm, other in against.items():
        own, theirs = (by_arm.get(name, runs.head(0)) for name in (arm, other))
        seeds, their_seeds = set(own["place"].dropna()), set(theirs["place"].dropna())
        shared = seeds & their_seeds
        fewest = min(side["seed"].nunique(dropna=False) for side in (own, theirs))
        is_paired = bool(looks.most) or len(shared) >= max(2, fewest / 2)
        is_paired |= len(shared) == len(own) == len(theirs)
        finished = next(place for place in range(len(shared) + 1) if place not in shared)
        whole = Comparison(other, own, theirs, is_paired, finished)
        comparisons[arm] = _without_copies(whole.only(shared)) if is_paired else whole
        lone = whole.runs[~whole.runs["place"].isin(shared)]
        if is_paired and not lone.empty and not looks.most:
            unmatched[arm] = f"{arm} (without {name_runs(lone)})"
    if unmatched:
        warnings.append(
            LeftOut(
                "A paired contrast leaves out the runs whose seed is missing from the other arm. "
                f"That affects {count(len(unmatched), 'contrast')}: "
                f"{listing(unmatched.values())}.",
                tuple(unmatched),
            )
        )
    if unpaired := [arm for arm, one in comparisons.items() if not one.is_paired]:
        warnings.append(
            Assumed(
                f"Too few seeds are shared to pair {listing(unpaired)}, so those runs are "
                "compared as independent samples."
            )
        )
    if not (repeats := repeated_seeds(runs)).empty:
        warnings.append(
            Assumed(
                f"A seed occurs more than once in an arm: {name_runs(repeats)}. Paired contrasts "
                "take the median of such runs; everything else counts each of them."
            )
        )
    return comparisons


def _without_copies(comparison: Comparison) -> Comparison:
    """Seeds that end with an earlier seed's weights count once. Histories alone may coincide."""
    own, theirs = map(_identities, (comparison.treated, comparison.control))
    weights = comparison.runs.get("weights_sha256")
    if not own or weights is None or weights.isna().any():
        return comparison
    places = pd.Series(np.unique(comparison.treated["place"]))
    distinct = places[~pd.DataFrame({0: own, 1: theirs}).duplicated()]
    return comparison.only(distinct) if len(distinct) > 1 else comparison  # see `Pairs.copies`


def since_forks(
    comparisons: Mapping[str, Comparison], ages: Mapping[str, float]
) -> dict[str, Comparison]:
    """Count a fork's times, and its parent's, from its age, on the seeds that were open then.

    Both have the same history until then, so choosing seeds by it favours neither.
    """
    found = dict(comparisons)
    for arm in ages.keys() & found.keys():
        one, age = found[arm], ages[arm]
        if one.is_paired:
            runs = one.runs
            is_over = runs["time"] <= age
            is_over |= (runs["arm"] == arm) & (runs.get("before_fork", 0) == 1)
            one = one.only(runs["place"][~runs["place"].isin(runs["place"][is_over])])
        own, theirs = (
            side.assign(**{name: (side[name] - age).clip(lower=1) for name in Values._fields})
            for side in (one.treated, one.control)
        )
        found[arm] = replace(one, treated=own, control=theirs)
    return found


def judged(comparisons: Mapping[str, Comparison], scale: Scale, looks: Looks) -> Standing:
    """Without `looks`, all seeds are one look."""
    pairs = {arm: one.pairs() for arm, one in comparisons.items()}
    places = (
        one.places[-1] for one in pairs.values() if one.places is not None and one.places.size
    )
    single = Looks(fixed=(int(max(places, default=0)) + 1,))
    return standing_of(pairs, scale, looks if looks.are_several else single)
