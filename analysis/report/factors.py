"""The report on a grid: what each factor does, where the runs grok, and the cells one by one."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from groksweep.analysis.errors import DataError
from groksweep.analysis.factors.asking import is_about_factors, stuck_runs
from groksweep.analysis.factors.model import GridModel, Term, fit_grid, has_factors, pair_words
from groksweep.analysis.factors.outcomes import Outcome, factors_of, label, levels_of, outcome_of
from groksweep.analysis.factors.threshold import half_way
from groksweep.analysis.inference.estimate import ALPHA, Estimate, exponentiate
from groksweep.analysis.report.blocks.cells import Cell, Count, Number, P
from groksweep.analysis.report.blocks.document import Picture, Section, Table
from groksweep.analysis.report.blocks.wording import cell, number, p_clause
from groksweep.analysis.report.estimate_tables import grokked_of
from groksweep.analysis.report.figures.canvas import picture
from groksweep.analysis.report.figures.dots import levels_picture
from groksweep.analysis.report.kappa import at_same_age
from groksweep.analysis.report.phase_diagram import Heat, heat_figure, median_heat
from groksweep.analysis.results import Results
from groksweep.analysis.words import count, listing

_MOST_ACROSS = 6


def levels_in_words(results: Results) -> str:
    """For the paragraph on methods."""
    factors = factors_of(results)
    each = (f"{name} ({', '.join(map(label, levels_of(factors[name])))})" for name in factors)
    return f"The grid varies {' × '.join(each)}." if factors.shape[1] else ""


def factor_sections(results: Results) -> list[Section]:
    factors = factors_of(results)
    if not has_factors(factors):
        return []
    outcome = outcome_of(results)
    runs = outcome.runs[outcome.runs["arm"].isin(factors.index)]
    if runs.empty:
        return []
    grid = _Grid(results, factors, replace(outcome, runs=runs))
    section = Section("Factors")
    if factors.shape[1] == 2:
        section.blocks.append(_diagram(grid))
    if not results.provisional:
        if outcome.is_time and 0 < (runs["side"] == 0).mean() < 1:
            _add_where(section, grid)
        if (runs["side"] == 0).any():
            _add_effects(section, grid)
    section.blocks.append(_cells_table(grid))
    if results.standing:
        section.note(["The seeds depended on the verdicts. These intervals take them as fixed."])
    section.summary = _pivot(grid) if is_about_factors(results) else None
    return [section]


@dataclass(frozen=True)
class _Grid:
    results: Results
    factors: pd.DataFrame
    outcome: Outcome

    @cached_property
    def runs(self) -> pd.DataFrame:
        return self.outcome.runs.assign(event=1 * (self.outcome.runs["side"] == 0))

    def level(self, factor: str) -> pd.Series:
        return self.runs["arm"].map(self.factors[factor])

    @cached_property
    def tallies(self) -> dict[str, Count]:
        timed = self.results.timed.loc[self.runs.index]
        return {str(arm): grokked_of(own) for arm, own in timed.groupby("arm", sort=False)}

    @cached_property
    def horizon(self) -> str:
        results = self.results
        for unit, ends in (results.unit, results.runs["horizon"]), ("step", results.horizons):
            if ends.nunique() == 1:
                return f"{unit} {ends.max():,}"
        return "the horizon"

    @cached_property
    def heats(self) -> list[Heat]:
        results, heats = self.results, [median_heat(self.outcome)]
        if not self.outcome.is_time:
            return heats
        shares = {arm: one.count / one.of for arm, one in self.tallies.items() if one.of}
        labels = pd.Series(self.tallies).map(lambda one: str(one).replace(" (", "\n("))
        title = f"{results.words.past} by {self.horizon}"
        heats.insert(0, Heat(title, pd.Series(shares, dtype=float), labels, "Greens", True))
        if results.has_kappa:
            age, aged = at_same_age(results)
            kappas = aged.groupby("arm")["kappa"].median()
            heats.append(
                Heat(f"κ at {results.time_unit} {age:,}", kappas, kappas.map(number), "Blues")
            )
        return heats


def _diagram(grid: _Grid) -> Picture:
    caption = "Each cell has the median over its seeds."
    if grid.outcome.is_time:
        caption += " The median time is not reached where half of the runs or more are censored."
    return picture(heat_figure(grid.factors, grid.heats), "phase_diagram", caption)


def _cells_table(grid: _Grid) -> Table:
    def content(heat: Heat, arm: str) -> Cell:
        missing = str(heat.labels.get(arm, "–")).replace("\n", " ")
        return grid.tallies[arm] if heat.is_share else Number(heat.values.get(arm), missing=missing)

    rows = [
        (*map(label, grid.factors.loc[arm]), *(content(heat, arm) for heat in grid.heats))
        for arm in grid.runs["arm"].unique()
    ]
    return Table("Cell by cell", (*grid.factors, *(heat.title for heat in grid.heats)), rows)


def _pivot(grid: _Grid) -> Table:
    """The first screen's table, which is the diagram itself where that fits."""
    cells = _cells_table(grid)
    across, up = grid.factors.columns[0], grid.factors.columns[-1]
    if grid.factors.shape[1] != 2 or grid.factors[across].nunique() > _MOST_ACROSS:
        return cells
    # After the two factors come the tally and the median time, or else the median value.
    shown = slice(2, 4 if grid.outcome.is_time else 3)
    texts = {
        tuple(row[:2]): ": ".join(row[shown]).removesuffix(": not reached")
        for row in cells.shown()[1:]
    }
    columns = list(map(label, levels_of(grid.factors[across])))
    rows = [
        (level, *(texts.get((column, level)) for column in columns))
        for level in map(label, reversed(levels_of(grid.factors[up])))
    ]
    header = (up, f"{across}={columns[0]}", *columns[1:])
    title = ": ".join(cells.shown()[0][shown])
    return Table(title[0].upper() + title[1:], header, rows)


def _add_where(section: Section, grid: _Grid) -> None:
    """Follow the factor that matters most, at each level of the others."""
    factors, verb = grid.factors, grid.results.words.infinitive
    spreads = {name: grid.runs["event"].groupby(grid.level(name)).mean().var() for name in factors}
    along = max(factors, key=lambda name: (factors[name].dtype.kind == "f", spreads[name]))
    others = {
        arm: " ".join(f"{name}={label(level)}" for name, level in levels.items())
        for arm, levels in factors.drop(columns=along).iterrows()
    }
    runs = grid.runs.assign(level=grid.level(along))
    slices = {str(name): own for name, own in runs.groupby(runs["arm"].map(others), sort=False)}
    is_numeric = runs["level"].dtype.kind == "f"
    points = _add_thresholds(section, slices, along, verb) if is_numeric else {}
    told = {name: cell(one) for name, one in points.items() if _has_a_limit(one)}
    most = int((runs.groupby("arm")["event"].mean() > 0.5).sum())
    if len(slices) > _MOST_ACROSS or not most:
        cells = count(len(factors), "cell")
        section.findings.append(f"Most runs {verb} by {grid.horizon} in {most} of {cells}.")
    elif len(slices) > 1 or not told:
        where = {name: _stretches(own, levels_of(factors[along])) for name, own in slices.items()}
        section.findings.append(f"Most runs {verb} by {grid.horizon} {_at(along, where)}.")
    if 0 < len(told) <= _MOST_ACROSS:
        section.findings.append(f"Half of the runs {verb} by {grid.horizon} {_at(along, told)}.")


def _add_thresholds(
    section: Section, slices: dict[str, pd.DataFrame], along: str, verb: str
) -> dict[str, Estimate]:
    points, rows = {}, list[tuple[Cell, ...]]()
    for name, runs in slices.items():
        try:
            points[name] = half_way(runs)
            rows.append((name or "all", points[name], ""))
        except DataError as error:
            rows.append((name or "all", None, str(error)))
    caption = "A limit is left out where the data allow a point beyond the grid's levels."
    header = ("cells", along, "why there is none")
    section.blocks.append(Table(f"Where half of the runs {verb}", header, rows, caption))
    section.numbers["thresholds"] = {along: points}
    if points:
        section.methods.append(
            f"The level at which half of the runs {verb} is that of a logistic curve that may be "
            "skewed. Its interval is the profile likelihood's, widened for shared seeds."
        )
    return points


def _has_a_limit(point: Estimate) -> bool:
    return point.low != -math.inf or point.high != math.inf


def _at(factor: str, levels: dict[str, str]) -> str:
    """Say which `levels` go with which cells. Cells that have the same are named together."""
    cells: dict[str, list[str]] = {}
    for name, text in levels.items():
        cells.setdefault(text, []).append(name)
    return "; ".join(
        (f"at {factor} {text}" if text else f"at no {factor}")
        + (f" with {' or '.join(names)}" if any(names) else "")
        for text, names in cells.items()
    )


def _stretches(runs: pd.DataFrame, levels: list[float | str]) -> str:
    """Name the levels at which most runs grok: "0.3 to 0.5 or 0.9"."""
    is_most = runs.groupby("level")["event"].mean().reindex(levels) > 0.5
    is_number = isinstance(levels[0], float)
    breaks = (~is_most).cumsum() if is_number else is_most.cumsum()
    return " or ".join(
        " to ".join(dict.fromkeys(map(label, own.index[[0, -1]])))
        for _, own in is_most[is_most].groupby(breaks)
    )


def _add_effects(section: Section, grid: _Grid) -> None:
    outcome, results = grid.outcome, grid.results
    is_log = outcome.is_positive
    middle = outcome.medians
    if grid.factors.shape[1] > 1 and np.isfinite(middle).any():
        section.findings.append(_extreme(grid, middle[np.isfinite(middle)]))
    try:
        model = fit_grid(grid.factors, outcome, results.control)
    except DataError as error:
        section.findings.append(f"The factors' effects are not estimated. {error}")
        return
    section.findings += _findings(model, grid)
    section.blocks.append(levels_picture(grid.factors, outcome, model))
    terms = {term.words: one for term, one in model.effects.items()}
    terms |= {pair_words(pair): one for pair, one in model.interactions.items()}
    shown = {words: _in_units(one, outcome) if one else None for words, one in terms.items()}
    section.blocks.append(
        Table(
            "The factors' effects",
            ("change", f"{'multiplies' if is_log else 'adds to'} the {outcome.name}", "p"),
            [(words, one, P(one.p if one else None)) for words, one in shown.items()],
            "Each is the average over the other factors' levels. An interaction, with ×, is how "
            "far one change alters the effect of the other. No p is corrected for their number.",
        )
    )
    section.note(f"There is no interval for {n}, since {why}." for n, why in model.withheld.items())
    section.note(
        f"A power law does not fit {name}, whose row is only its average slope."
        for name in model.misfits
    )
    section.note([stuck_runs(model.never)] if model.never else [])
    section.numbers["factors"] = {"of": outcome.name, "effects": shown, "misfits": model.misfits}
    section.methods.append(
        f"The factors' effects on the {'logarithm of the ' if is_log else ''}{outcome.name} are "
        "from a normal regression that allows for censored runs, with intervals by the jackknife "
        "over seeds. A power law is tested against a polynomial in the factor's logarithm."
        + (" A share of the runs is taken never to have the event." if model.never else "")
    )


def _extreme(grid: _Grid, middle: pd.Series) -> str:
    if grid.outcome.is_time:
        return (
            f"The median run is soonest with {middle.idxmin()}, at {grid.results.time_unit} "
            f"{number(middle.min())}."
        )
    return (
        f"The median {grid.outcome.name} goes from {number(middle.min())} with {middle.idxmin()} "
        f"to {number(middle.max())} with {middle.idxmax()}."
    )


def _in_units(estimate: Estimate, outcome: Outcome) -> Estimate:
    return exponentiate(estimate) if outcome.is_positive else estimate


def _findings(model: GridModel, grid: _Grid) -> list[str]:
    is_thin = grid.outcome.is_mostly_censored
    estimates = (*model.effects.values(), *model.interactions.values())
    if is_thin and not model.misfits and not any(one and one.excludes(0) for one in estimates):
        return ["Most runs are censored, and too few remain to say how large the effects are."]
    findings = list(_sentences(model, grid))
    if is_thin and len(model.misfits) < grid.factors.shape[1]:
        findings.append("Most runs are censored, so these effects rest largely on the model.")
    if model.never:
        findings.append(stuck_runs(model.never))
    if model.left_out:
        findings.append(f"The effects leave out {'; and '.join(model.left_out)}.")
    return findings


def _sentences(model: GridModel, grid: _Grid) -> Iterator[str]:
    outcome = grid.outcome

    def does(what: str, estimate: Estimate) -> str:
        amount = cell(_in_units(estimate, outcome))
        return (
            f"multiplies {what} by {amount}" if outcome.is_positive else f"adds {amount} to {what}"
        )

    for factor in dict.fromkeys(term.factor for term in model.effects):
        terms = {t: one for t, one in model.effects.items() if t.factor == factor and one}
        if factor in model.misfits:
            law = "A power law" if outcome.is_positive else "A line in the logarithm"
            yield (
                f"{law} does not fit {factor} ({p_clause(model.misfits[factor])}), so no one "
                f"number gives its effect. {_by_level(grid, factor)}"
            )
        elif not terms:
            yield f"Too many runs are censored to give the effect of {factor}."
        else:
            text = listing(
                f"{term.words} {does(f'the {outcome.name}', one)}{_exponent(term, one, outcome)}"
                for term, one in terms.items()
            )
            first = next(iter(terms))
            text = f"{text[0].upper()}{text[1:]}." if first.ratio else f"Taking {text}."
            why = model.withheld.get(first.words)
            yield f"{text} There is no interval, since {why}." if why else text
    tested = {pair: one for pair, one in model.interactions.items() if one and one.p is not None}
    clear = {pair: one for pair, one in tested.items() if (one.p or 0) * len(tested) < ALPHA}
    for (first, second), one in list(clear.items())[:3]:
        yield (
            f"The factors interact{', on average' if model.misfits else ''}: {second.words} "
            f"{does(f'the effect of {first.words}', one)}."
        )
    if tested and not clear and not model.misfits:
        yield "There is not enough evidence that the factors interact."


def _by_level(grid: _Grid, factor: str) -> str:
    outcome = grid.outcome
    pooled = replace(outcome, runs=outcome.runs.assign(arm=grid.level(factor)))
    beyond = "not reached" if outcome.is_time else "that of a diverged run"
    each = (
        f"{number(median) if math.isfinite(median) else beyond} at {label(level)}"
        for level, median in pooled.medians.sort_index().items()
    )
    return f"The median {outcome.title} is {listing(each)}."


def _exponent(term: Term, effect: Estimate, outcome: Outcome) -> str:
    if term.ratio is None or not outcome.is_positive:
        return ""
    scale = math.log(term.ratio)
    low, high = (None if one is None else one / scale for one in (effect.low, effect.high))
    return f", which is an exponent of {cell(Estimate(effect.value / scale, low, high))}"
