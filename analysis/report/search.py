"""The report's section on a search: what was tried, what won, and what pruning saved."""

import math
from collections.abc import Mapping
from typing import Any

import pandas as pd

from groksweep.analysis.csv_text import csv_bytes
from groksweep.analysis.errors import DataError
from groksweep.analysis.inference.estimate import Estimate, geometric_mean
from groksweep.analysis.report.blocks.cells import Count, Number
from groksweep.analysis.report.blocks.document import Section, Table
from groksweep.analysis.report.blocks.wording import percent
from groksweep.analysis.report.figures.search import progress_picture, space_picture
from groksweep.analysis.report.results import StudyResults
from groksweep.analysis.report.search_results import SearchResults
from groksweep.analysis.report.timing import ONE_BY_ONE
from groksweep.analysis.survival.kaplan_meier import survival_by_arm
from groksweep.analysis.words import count, listing

_EDGE = 0.03
"""A winner within this share of a range's end may have been held back by it."""


def search_sections(results: StudyResults) -> list[Section]:
    if (search := results.search) is None:
        return []
    candidates, section = search.candidates, Section("The search")
    winners = candidates[candidates["is_winner"]]
    section.blocks += [_budget_table(search), _winners_table(results, search, winners)]
    section.note(_notes(search, winners))
    section.blocks += [progress_picture(search), space_picture(search)]
    section.findings += [_winner_finding(search, row) for row in winners.itertuples()][:ONE_BY_ONE]
    section.findings.append(_pruning_finding(candidates, search.unit))
    section.numbers["search"] = {
        "objective": search.objective,
        "winners": {row.arm: row.name for row in winners.itertuples()},
        "epochs": candidates["epochs"].sum(),
        "spared_epochs_at_most": candidates["spared_epochs"].sum(),
        "candidates": _listed(search),
    }
    return [section]


def candidates_csv(search: SearchResults) -> bytes:
    rows = _listed(search)
    for row in rows:
        row |= {f"setting.{k}" if k in row else k: v for k, v in row.pop("settings").items()}
    columns = list(dict.fromkeys(column for row in rows for column in row))
    cells = ([_text(row.get(column)) for column in columns] for row in rows)
    return csv_bytes([columns, *cells])


def search_methods(search: SearchResults) -> str:
    end = f"{search.unit} {search.horizon:,}"
    budgets = dict.fromkeys(str(n) for n in sorted(map(len, search.by_arm().values())))
    objective = (
        f"the mean time to grok, restricted to {search.horizon:,} {search.unit}s"
        if search.objective == "time"
        else f"{search.measure}, provided that every run grokked by {end}"
    )
    return (
        f"The search had {' or '.join(budgets)} candidates per arm, the first being the arm's own "
        f"settings, on {count(search.seeds, 'seed')} each. Optuna draws at random until "
        f"{search.random_trials} are known, and then by TPE. It minimized {objective}. "
        "A pruned candidate has no value."
        + " The winners were then trained on other seeds."
        * search.is_confirmed_here
    )


def _listed(search: SearchResults) -> list[dict[str, Any]]:
    return [
        {
            "candidate": row.name,
            "arm": row.arm,
            "state": row.state,
            "objective": None if math.isnan(row.objective) else row.objective,
            "grokked": None if math.isnan(row.grokked) else int(row.grokked),
            "pruned_at": int(row.pause) if row.state == "pruned" else None,
            "epochs_trained": row.epochs,
            "settings": row.settings,
        }
        for row in search.candidates.itertuples()
    ]


def _budget_table(search: SearchResults) -> Table:
    def written(name: str, dimension: Mapping[str, Any]) -> str:
        if dimension["choices"]:
            return f"{name} {' or '.join(map(str, map(_text, dimension['choices'])))}"
        return f"{name} {dimension['low']:g} to {dimension['high']:g}{' (log)' * dimension['log']}"

    rows = [
        (
            arm,
            len(own),
            *((own["state"] == state).sum() for state in ("complete", "pruned")),
            Number(own["epochs"].sum()),
            ", ".join(written(*item) for item in search.spaces[arm].items()) or None,
        )
        for arm, own in search.by_arm().items()
    ]
    return Table(
        "What was searched",
        ("arm", "candidates", "complete", "pruned", f"{search.unit}s trained", "space"),
        rows,
        f"A candidate is {count(search.seeds, 'run')} of up to {search.horizon:,} {search.unit}s. "
        "A pruned one has no result, and its runs are not censored. tables/candidates.csv lists "
        "them all.",
    )


def _winners_table(results: StudyResults, search: SearchResults, winners: pd.DataFrame) -> Table:
    starts = search.candidates[search.candidates["number"] == 0].set_index("arm")["objective"]
    fresh = _on_fresh_seeds(results, search) if search.is_confirmed_here else None
    rows = [
        (
            row.name,
            starts[row.arm],
            row.objective,
            *(() if fresh is None else (fresh.get(row.name), _grokked(results, row.name))),
            _written(row.settings) or None,
        )
        for row in winners.itertuples()
    ]
    confirmed = () if fresh is None else ("on fresh seeds", "grokked there")
    return Table(
        f"The winners, by {search.measure}"
        + f", restricted to {search.horizon:,}" * (search.objective == "time"),
        ("winner", "#0, in the search", "winner, in the search", *confirmed, "its settings"),
        rows,
        "A name gives the arm that a candidate started from, not its settings; #0 is that arm "
        "untuned. The best of many tries on few seeds flatters itself. Quote only what the winners "
        "do on fresh seeds" + (", where brackets hold 95% intervals." if confirmed else "."),
    )


def _on_fresh_seeds(results: StudyResults, search: SearchResults) -> dict[str, Estimate]:
    if results.provisional:
        return {}
    try:
        if search.objective == "kappa":
            runs = results.at_epoch(results.observed, search.kappa_epoch)
            return {str(arm): geometric_mean(own["kappa"]) for arm, own in runs.groupby("arm")}
        tau = min(search.horizon, results.observed["horizon"].min())
        return {a: one.rmst for a, one in survival_by_arm(results.observed, tau=tau).arms.items()}
    except DataError:
        return {}


def _grokked(results: StudyResults, arm: str) -> Count | None:
    events = results.observed.loc[results.observed["arm"] == arm, "event"]
    return None if events.empty or results.provisional else Count(int(events.sum()), len(events))


def _winner_finding(search: SearchResults, winner: Any) -> str:
    if not winner.settings:
        return f"{winner.arm} has no setting in the search space, and stays as it is."
    if winner.number == 0:
        return f"The search found nothing better than the settings that {winner.arm} has."
    tried = len(search.by_arm()[winner.arm])
    return f"The best of {tried} candidates is {winner.name}: {_written(winner.settings)}."


def _pruning_finding(candidates: pd.DataFrame, unit: str) -> str:
    pruned = int((candidates["state"] == "pruned").sum())
    trained, spared = int(candidates["epochs"].sum()), int(candidates["spared_epochs"].sum())
    if not pruned:
        return f"The search trained {count(trained, unit)}, and pruned no candidate."
    return (
        f"The search trained {count(trained, unit)}. Pruning {pruned} of its {len(candidates)} "
        f"candidates saved up to {spared:,} more, or {percent(spared / (trained + spared))} of the "
        "training: that many if their stopped runs would never have grokked."
    )


def _notes(search: SearchResults, winners: pd.DataFrame) -> list[str]:
    candidates, notes = search.candidates, []
    for state, verb in (("open", "Not judged yet"), ("crashed", "Crashed, and so could not win")):
        if len(names := candidates.loc[candidates["state"] == state, "name"]):
            notes.append(f"{verb}: {listing(names)}.")
    if len({len(own) for own in search.by_arm().values()}) > 1:
        notes.append("The arms had unequal numbers of candidates, which favours those with more.")
    if without := [arm for arm in search.by_arm() if arm not in set(winners["arm"])]:
        notes.append(f"No candidate qualifies as the winner of {listing(without)}.")
    if len(idle := winners.loc[winners["grokked"] == 0, "arm"]):
        notes.append(
            f"No candidate grokked in {listing(idle)}, so the search had nothing to go by."
        )
    edges = [
        f"{name} of {row.name}"
        for row in winners.itertuples()
        for name, value in row.settings.items()
        if row.number and _is_at_an_edge(search.spaces[row.arm][name], value)
    ]
    if edges:
        notes.append(f"At an end of its range, so a wider one may do better: {listing(edges)}.")
    return notes


def _is_at_an_edge(dimension: Mapping[str, Any], value: Any) -> bool:
    if dimension["choices"] or dimension["low"] == dimension["high"]:
        return False
    scale = math.log if dimension["log"] else float
    low, high = scale(dimension["low"]), scale(dimension["high"])
    return not _EDGE < (scale(value) - low) / (high - low) < 1 - _EDGE


def _written(settings: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}={_text(value)}" for name, value in settings.items())


def _text(value: Any) -> Any:
    return "+".join(map(str, value)) if isinstance(value, list) else value
