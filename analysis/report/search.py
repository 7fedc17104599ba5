"""The report's section on a search: what was tried, what won, and what pruning saved."""

import math
from collections.abc import Mapping
from typing import Any

from groksweep.analysis.errors import DataError
from groksweep.analysis.inference.estimate import geometric_mean, median_of
from groksweep.analysis.report.blocks.cells import Cell, Count, Number, Worded
from groksweep.analysis.report.blocks.document import Section, Table
from groksweep.analysis.report.blocks.wording import number, percent
from groksweep.analysis.report.estimate_tables import grokked_of, restricted_mean
from groksweep.analysis.report.figures.search import by_arm, progress_picture, space_picture
from groksweep.analysis.report.verdicts import ONE_BY_ONE
from groksweep.analysis.results import Results
from groksweep.analysis.serializing import csv_bytes
from groksweep.analysis.survival.kaplan_meier import survival_by_arm
from groksweep.analysis.words import count, listing
from groksweep.trainables.errors import InputError
from groksweep.trainables.record.search import (
    RANDOM_TRIALS,
    Candidate,
    Dimension,
    SearchRecord,
)

_EDGE = 0.03
"""A winner within this share of a range's end may have been held back by it."""


def search_sections(results: Results) -> list[Section]:
    if (search := results.search) is None:
        return []
    winners = [winner for arm in search.spaces if (winner := search.winner(arm))]
    trained = sum(one.epochs for one in search.candidates)
    spared = sum(one.spared_epochs for one in search.candidates)
    section, measure = Section("The search"), _measure(results, search)
    section.blocks += [
        _budget_table(search, results.unit),
        _winners_table(results, search, winners),
    ]
    section.note(_notes(results, search, winners))
    section.blocks += [progress_picture(search, measure), space_picture(search)]
    section.findings += [_winner_finding(search, winner) for winner in winners[:ONE_BY_ONE]]
    section.findings.append(_pruning_finding(results, search, trained, spared))
    section.numbers["search"] = {
        "objective": search.objective,
        "winners": {winner.arm: winner.name for winner in winners},
        "epochs": trained,
        "spared_epochs_at_most": spared,
        "candidates": _listed(search),
    }
    return [section]


def candidates_csv(search: SearchRecord) -> bytes:
    rows = _listed(search)
    for row in rows:
        row |= {f"setting.{k}" if k in row else k: v for k, v in row.pop("settings").items()}
    columns = list(dict.fromkeys(column for row in rows for column in row))
    cells = ([_text(row.get(column)) for column in columns] for row in rows)
    return csv_bytes([columns, *cells])


def search_methods(results: Results) -> str:
    if (search := results.search) is None:
        return ""
    end = f"{results.unit} {search.horizon:,}"
    budgets = map(str, sorted({len(own) for own in by_arm(search).values()}))
    measure, words = _measure(results, search), results.words
    objective = {
        "time": f"the mean time to {words.noun}, restricted to {search.horizon:,} {results.unit}s",
        "kappa": f"{measure}, provided that every run {words.past} by {end}",
    }.get(search.objective, f"the {measure}")
    aim = "minimized" if search.sign > 0 else "maximized"
    text = (
        f"The search had {' or '.join(budgets)} candidates per arm, the first being the arm's own "
        f"settings, on {count(len(search.seeds), 'seed')} each. Optuna draws at random until "
        f"{RANDOM_TRIALS} are known, and then by TPE. It {aim} {objective}. "
        "A pruned candidate has no value."
    )
    return text if results.is_search else f"{text} The winners were then trained on other seeds."


def _measure(results: Results, search: SearchRecord) -> str:
    if search.question:
        return f"median {search.question.in_words(results.unit)}"
    if search.objective == "time":
        return f"mean {results.unit}s to {results.words.noun}"
    return f"κ at {results.unit} {search.kappa_epoch}"


def _listed(search: SearchRecord) -> list[dict[str, Any]]:
    return [
        {
            "candidate": one.name,
            "arm": one.arm,
            "state": one.state,
            "objective": one.objective,
            "grokked": one.grokked,
            "pruned_at": one.pause if one.state == "pruned" else None,
            "epochs_trained": one.epochs,
            "settings": one.values,
        }
        for one in search.candidates
    ]


def _budget_table(search: SearchRecord, unit: str) -> Table:
    def written(name: str, dimension: Dimension) -> str:
        if dimension.choices:
            return f"{name} {' or '.join(map(str, map(_text, dimension.choices)))}"
        span = f"{name} {dimension.low:g} to {dimension.high:g}"
        return f"{span} (log)" if dimension.log else span

    rows = [
        (
            arm,
            len(own),
            *(sum(one.state == state for one in own) for state in ("complete", "pruned")),
            Number(sum(one.epochs for one in own)),
            ", ".join(written(*item) for item in search.spaces[arm].items()) or None,
        )
        for arm, own in by_arm(search).items()
    ]
    return Table(
        "What was searched",
        ("arm", "candidates", "complete", "pruned", f"{unit}s trained", "space"),
        rows,
        f"A candidate is {count(len(search.seeds), 'run')} of up to {search.horizon:,} {unit}s. "
        "A pruned one has no result, and its runs are not censored. tables/candidates.csv lists "
        "them all.",
    )


def _winners_table(results: Results, search: SearchRecord, winners: list[Candidate]) -> Table:
    # The winners have fresh seeds in the study that confirms them, and not in the search's own.
    confirmations: dict[str, Mapping[str, Cell]] = {}
    if not results.is_search:
        confirmations["on fresh seeds"] = _on_fresh_seeds(results, search)
        if not search.question:
            confirmations[f"{results.words.past} there"] = _tallies(results)
    rows = [
        (
            winner.name,
            _objective(search, search.of(winner.arm)[0]),
            _objective(search, winner),
            *(column.get(winner.name) for column in confirmations.values()),
            _written(winner.values) or None,
        )
        for winner in winners
    ]
    return Table(
        f"The winners, by {_measure(results, search)}"
        + (f", restricted to {search.horizon:,}" if search.objective == "time" else ""),
        ("winner", "#0, in the search", "winner, in the search", *confirmations, "its settings"),
        rows,
        "A name gives the arm that a candidate started from, not its settings; #0 is that arm "
        "untuned. The best of many tries on few seeds flatters itself. Quote only what the winners "
        "do on fresh seeds" + (", where brackets hold 95% intervals." if confirmations else "."),
    )


def _objective(search: SearchRecord, one: Candidate) -> Cell:
    """A mean time with censored runs in it is only a bound."""
    if search.objective != "time" or one.objective is None or one.grokked == len(search.seeds):
        return one.objective
    text = f"{'at least' if one.grokked else 'over'} {number(one.objective)}"
    return Worded(text, one.objective, {"note": "at least"})


def _on_fresh_seeds(results: Results, search: SearchRecord) -> dict[str, Cell]:
    if results.provisional:
        return {}
    try:
        if search.question:
            values = results.values(search.question).groupby("arm")["value"]
            return {str(arm): median_of(own) for arm, own in values}
        if search.objective == "kappa":
            runs = results.at_epoch(results.observed, search.kappa_epoch)
            return {str(arm): geometric_mean(own["kappa"]) for arm, own in runs.groupby("arm")}
        tau = min(search.horizon, results.observed["horizon"].min())
        arms = survival_by_arm(results.observed, tau=tau).arms
        return {arm: restricted_mean(one, tau) for arm, one in arms.items()}
    except (DataError, InputError):
        return {}


def _tallies(results: Results) -> dict[str, Count]:
    if results.provisional:
        return {}
    return {str(arm): grokked_of(own) for arm, own in results.observed.groupby("arm")}


def _winner_finding(search: SearchRecord, winner: Candidate) -> str:
    if not winner.values:
        return f"{winner.arm} has no setting in the search space, and stays as it is."
    if winner.number == 0:
        return f"The search found nothing better than the settings that {winner.arm} has."
    tried = len(search.of(winner.arm))
    return f"The best of {tried} candidates is {winner.name}: {_written(winner.values)}."


def _pruning_finding(results: Results, search: SearchRecord, trained: int, spared: int) -> str:
    candidates, unit = search.candidates, results.unit
    if not (pruned := sum(one.state == "pruned" for one in candidates)):
        return f"The search trained {count(trained, unit)}, and pruned no candidate."
    return (
        f"The search trained {count(trained, unit)}. Pruning {pruned} of its {len(candidates)} "
        f"candidates saved up to {spared:,} more, or {percent(spared / (trained + spared))} of the "
        f"training: that many if their stopped runs would never have {results.words.past}."
    )


def _notes(results: Results, search: SearchRecord, winners: list[Candidate]) -> list[str]:
    notes = []
    for state, verb in (("open", "Not judged yet"), ("crashed", "Crashed, and so could not win")):
        if names := [one.name for one in search.candidates if one.state == state]:
            notes.append(f"{verb}: {listing(names)}.")
    if len({len(own) for own in by_arm(search).values()}) > 1:
        notes.append("The arms had unequal numbers of candidates, which favours those with more.")
    if without := [arm for arm in by_arm(search) if search.winner(arm) is None]:
        notes.append(f"No candidate qualifies as the winner of {listing(without)}.")
    if idle := [winner.arm for winner in winners if winner.grokked == 0]:
        notes.append(
            f"No candidate {results.words.past} in {listing(idle)}, so the search had nothing "
            "to go by."
        )
    edges = [
        f"{name} of {winner.name}"
        for winner in winners
        for name, value in winner.values.items()
        if winner.number and _is_at_an_edge(search.spaces[winner.arm][name], value)
    ]
    if edges:
        notes.append(f"At an end of its range, so a wider one may do better: {listing(edges)}.")
    return notes


def _is_at_an_edge(dimension: Dimension, value: Any) -> bool:
    if dimension.choices or dimension.low == dimension.high:
        return False
    scale = math.log if dimension.log else float
    low, high = scale(dimension.low), scale(dimension.high)
    return not _EDGE < (scale(value) - low) / (high - low) < 1 - _EDGE


def _written(settings: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}={_text(value)}" for name, value in settings.items())


def _text(value: Any) -> Any:
    return "+".join(map(str, value)) if isinstance(value, list) else value
