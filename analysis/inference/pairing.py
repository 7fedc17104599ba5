"""Which runs of an arm meet which of the control: seed by seed, or as independent samples."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from groksweep.analysis.errors import Assumed, Caveat, LeftOut
from groksweep.analysis.inference.estimate import Floats
from groksweep.analysis.inference.permutation import PermutationTest, paired_test, unpaired_test
from groksweep.analysis.runs import has_seeds, name_runs, repeated_seeds, seed_keys, treated_arms
from groksweep.analysis.words import count, listing


@dataclass(frozen=True)
class Comparison:
    """The runs of an arm and of the control that one contrast uses."""

    treated: pd.DataFrame
    control: pd.DataFrame
    pairs: int

    def units(self, treated: Floats, control: Floats) -> tuple[Floats, Floats]:
        """Reduce values per run to independent units: when paired, one per seed, aligned."""
        if not self.pairs:
            return treated, control
        first = pd.Series(treated).groupby(seed_keys(self.treated).to_numpy()).mean()
        second = pd.Series(control).groupby(seed_keys(self.control).to_numpy()).mean()
        return first.to_numpy(), second[first.index].to_numpy()

    def test(self, values: Floats) -> PermutationTest:
        """Test `values`, the treated runs' followed by the control's."""
        first, second = self.units(values[: len(self.treated)], values[len(self.treated) :])
        rng = np.random.default_rng(0)
        return paired_test(first - second, rng) if self.pairs else unpaired_test(first, second, rng)

    @property
    def runs(self) -> pd.DataFrame:
        return pd.concat([self.treated, self.control])


def pair_arms(runs: pd.DataFrame, control: str, warnings: list[Caveat]) -> dict[str, Comparison]:
    """Pair each arm with the control if they share two seeds, and half of the smaller arm's."""
    arms = treated_arms(runs, control)
    by_arm = dict(iter(runs.groupby("arm")))
    reference = by_arm[control]
    comparisons = {arm: Comparison(by_arm[arm], reference, pairs=0) for arm in arms}
    if not has_seeds(runs):
        return comparisons
    unmatched: dict[str, str] = {}
    for arm in arms:
        sides = (by_arm[arm], reference)
        shared = set(sides[0]["seed"].dropna()) & set(sides[1]["seed"].dropna())
        if len(shared) >= max(2, min(side["seed"].nunique(dropna=False) for side in sides) / 2):
            first, second = (side[side["seed"].isin(shared)] for side in sides)
            comparisons[arm] = Comparison(first, second, len(shared))
            both = pd.concat(sides)
            if not (lone := both[~both["seed"].isin(shared)]).empty:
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
    if unpaired := [arm for arm in arms if not comparisons[arm].pairs]:
        warnings.append(
            Assumed(
                f"Too few seeds are shared with {control} to pair {listing(unpaired)}, so those "
                "runs are compared as independent samples."
            )
        )
    if not (repeats := repeated_seeds(runs)).empty:
        warnings.append(
            Assumed(
                f"A seed occurs more than once in an arm: {name_runs(repeats)}. Paired contrasts "
                "average such runs; everything else counts each of them."
            )
        )
    return comparisons
