"""A grid's default model: a power law in each number, and the interaction of every two factors."""

import math
from dataclasses import dataclass
from itertools import combinations, product
from typing import Any

import numpy as np
import pandas as pd

from groksweep.analysis.errors import DataError
from groksweep.analysis.factors.outcomes import Outcome, label, levels_of
from groksweep.analysis.factors.regression import MAX_TERMS, lack_of_fit, regress
from groksweep.analysis.inference.estimate import ALPHA, Estimate

LEVELS_FOR_A_LAW = 3
_MOST_BENDS = 3
_SLIGHT = math.log(1.1)  # a law that is nowhere off by more than this is good enough


@dataclass(frozen=True)
class Term:
    """A change of one factor."""

    factor: str
    words: str
    """Such as "doubling lr", or "width=128 in place of 64"."""
    ratio: float | None = None
    """By which the change multiplies the factor, if that has a power law."""


@dataclass(frozen=True)
class GridModel:
    """Each effect is what the change adds to `y`, on average over the other factors' levels."""

    effects: dict[Term, Estimate | None]
    interactions: dict[tuple[Term, Term], Estimate | None]
    withheld: dict[str, str]
    """By a term's words, why it has no estimate or no interval."""
    misfits: dict[str, float]
    """The factors whose power law does not fit, with the p of that."""
    left_out: list[str]
    """Levels, each with the reason."""
    never: float
    """The share of runs that never have the event, and that the effects are not about."""
    fitted: pd.Series
    """The `y` of each of the other runs."""


def has_law(factor: pd.Series) -> bool:
    if factor.dtype.kind != "f" or factor.min() < 0:
        return False
    return bool(factor[factor > 0].nunique() >= LEVELS_FOR_A_LAW)


def has_factors(factors: pd.DataFrame) -> bool:
    """The levels of a single factor are just arms, unless they can have a power law."""
    return factors.shape[1] > 1 or any(has_law(factors[name]) for name in factors)


def fit_grid(factors: pd.DataFrame, outcome: Outcome, control: str) -> GridModel:
    """`factors` has each arm's levels."""
    runs = outcome.modelled
    laws = [name for name in factors if has_law(factors[name])]
    factors, left_out = _within_reach(factors, laws, runs)
    runs = runs[runs["arm"].isin(factors.index)]
    columns: dict[Term, pd.Series] = {}
    for name, factor in factors.items():
        columns |= _law(factor) if name in laws else _contrasts(factor, factor.get(control))
    # Centred, so that an interaction leaves each effect as the average over the grid.
    main = {term: runs["arm"].map(column - column.mean()) for term, column in columns.items()}
    by_factor = [[term for term in main if term.factor == name] for name in factors]
    pairs = [pair for both in combinations(by_factor, 2) for pair in product(*both)]
    if len(main) + len(pairs) + 2 * _MOST_BENDS * len(laws) > MAX_TERMS:
        pairs = []
    design = pd.DataFrame(
        {term.words: column for term, column in main.items()}
        | {pair_words(pair): main[pair[0]] * main[pair[1]] for pair in pairs}
    )
    misfits, bends = {}, {name: _bends(factors[name], runs, main) for name in laws}
    slight = _SLIGHT if outcome.is_positive else _SLIGHT * runs["y"].std()
    for name, bend in bends.items():
        p, most = lack_of_fit(design.to_numpy(), bend.to_numpy(), runs)
        if p < ALPHA / len(laws) and most > slight:
            misfits[name] = p
    bent = pd.concat([design, *(bends[name] for name in misfits)], axis=1)
    model = regress(bent, runs, is_time=outcome.is_time)
    return GridModel(
        effects={term: model.terms[term.words] for term in main},
        interactions={pair: model.terms[pair_words(pair)] for pair in pairs},
        withheld={words: why for words, why in model.withheld.items() if words in design},
        misfits=misfits,
        left_out=left_out,
        never=model.never,
        fitted=pd.Series(model.fitted, runs.index),
    )


def _within_reach(
    factors: pd.DataFrame, laws: list[str], runs: pd.DataFrame
) -> tuple[pd.DataFrame, list[str]]:
    """Leave out the levels that no finite effect leads to."""
    known = factors.loc[runs["arm"][runs["side"] == 0].unique()]
    is_kept, left_out = pd.Series(True, factors.index), []
    for name, factor in factors.items():
        is_beyond = factor == 0 if name in laws else ~factor.isin(known[name])
        reason = "which a power law cannot have" if name in laws else "where every run is censored"
        left_out += [f"{name}={label(one)}, {reason}" for one in levels_of(factor[is_beyond])]
        is_kept &= ~is_beyond
    if not is_kept[known.index].any() or is_kept.sum() < 2:
        raise DataError(f"Too few cells remain without {'; '.join(left_out)}.")
    return factors[is_kept], left_out


def pair_words(pair: tuple[Term, Term]) -> str:
    return " × ".join(term.words for term in pair)


def _law(factor: pd.Series) -> dict[Term, pd.Series]:
    """A doubling, unless the levels span less than one."""
    name = str(factor.name)
    if factor.max() >= 2 * factor.min():
        return {Term(name, f"doubling {name}", 2): np.log2(factor)}
    return {Term(name, f"raising {name} by 10%", 1.1): np.log(factor) / math.log(1.1)}


def _contrasts(factor: pd.Series, reference: Any) -> dict[Term, pd.Series]:
    """Each level against the control's, or else the first."""
    name, levels = str(factor.name), levels_of(factor)
    reference = reference if reference in levels else levels[0]
    return {
        Term(name, f"{name}={label(level)} in place of {label(reference)}"): 1.0 * (factor == level)
        for level in levels
        if level != reference
    }


def _bends(factor: pd.Series, runs: pd.DataFrame, main: dict[Term, pd.Series]) -> pd.DataFrame:
    """Polynomials in the logarithm from the square on, at right angles to the power law.

    The square may differ with the other factors, as where an optimum moves.
    """
    log = np.log(factor.to_numpy())
    degree = min(factor.nunique() - 1, _MOST_BENDS + 1)
    powers = np.linalg.qr(np.vander(log - log.mean(), degree + 1, increasing=True)).Q
    bends = pd.DataFrame(powers[factor.index.get_indexer(runs["arm"]), 2:], runs.index)
    others = [term for term in main if term.factor != factor.name]
    moving = {term.words: bends[0] * main[term] for term in others[:_MOST_BENDS]}
    return bends.assign(**moving).add_prefix(f"bend of {factor.name}: ")
