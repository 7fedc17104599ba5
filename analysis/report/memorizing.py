"""Delayed generalization against ordinary learning: whether runs memorized before they grokked."""

import pandas as pd

from groksweep.analysis.inference.estimate import Estimate, median_of
from groksweep.analysis.report.blocks.cells import Cell, Count, Number, Worded
from groksweep.analysis.report.blocks.document import Table
from groksweep.analysis.report.blocks.wording import event_in_words, number
from groksweep.analysis.results import Results
from groksweep.analysis.survival.kaplan_meier import survival_by_arm
from groksweep.analysis.words import listing
from groksweep.trainables.record.events import MEMORIZED, Event

UNOBSERVED = "not observed"
_SHORT = 1.25
"""In ordinary learning too, the training set is usually a little ahead."""


def definition(results: Results) -> str:
    if not (event := _memorizing(results)):
        return "Name an event `memorized` to say what memorizing is."
    memorizing = event_in_words(event)
    event_name = "grokking" if results.words.is_grokking else results.words.noun
    return f"Memorizing is {memorizing}. The delay is in {results.unit}s from then to {event_name}."


def delay_table(results: Results) -> Table:
    def memorizing(runs: pd.DataFrame) -> tuple[Cell, ...]:
        if not _memorizing(results):
            return None, None, None
        median = Number(_median_memorizing(runs), missing="not reached")
        return median, _delay(runs), _memorized_first(runs)

    by_arm = results.observed.groupby("arm", sort=False)
    return Table(
        "Memorizing, and keeping what was learned",
        (
            "arm",
            f"median {results.unit} of memorizing",
            "median delay",
            "memorized first",
            "fell below the threshold again",
        ),
        [(arm, *memorizing(runs), _losses(runs)) for arm, runs in by_arm],
        f"{definition(results)} It describes only the runs that did both. A run that "
        f"{results.words.past} without having memorized first shows ordinary learning, not delayed "
        "generalization. A fall is counted among the runs that trained on after their event; "
        "epochs_after_grok makes all do so.",
    )


def falls(results: Results) -> list[str]:
    """A finding on the runs that had their event, and did not keep it."""
    by_arm = results.observed.groupby("arm", sort=False)
    fell = [f"{_losses(runs)} in {arm}" for arm, runs in by_arm if runs["lost_grok"].any()]
    opening = f"Some runs {results.words.past} and then fell back, at least for a while"
    return [f"{opening}: {listing(fell)}."] if fell else []


def ordinary_learning(results: Results) -> list[str]:
    """Findings on the arms whose runs count as grokked, but show no delayed generalization."""
    if not _memorizing(results):
        return []
    never, hardly = [], []
    for arm, runs in results.observed.groupby("arm", sort=False):
        first = _memorized_first(runs)
        ratios = (runs["grok_epoch"] / runs["memorized_epoch"]).dropna()
        if first and first.count < first.of:
            never.append(f"{first.of - first.count} of {first.of} in {arm}")
        elif not ratios.empty and ratios.median() < _SHORT:
            hardly.append(f"{number(ratios.median())} in {arm}")
    findings = []
    if never:
        findings.append(
            "Some runs never memorized first, which is ordinary learning and not delayed "
            f"generalization: {listing(never)}."
        )
    if hardly:
        findings.append(
            "There is hardly a delay after memorizing. The median ratio of the two times is under "
            f"{_SHORT}: {listing(hardly)}."
        )
    return findings


def _memorizing(results: Results) -> Event | None:
    event = results.record.any_arm.events.memorizing
    is_known = event and (MEMORIZED in results.event_names or results.has_logged(event.measure))
    return event if is_known else None


def _memorized_first(runs: pd.DataFrame) -> Count | None:
    grokked = runs[runs["event"] == 1]
    return Count(int((grokked["grok_delay"] > 0).sum()), len(grokked)) if len(grokked) else None


def _median_memorizing(runs: pd.DataFrame) -> Estimate | None:
    epochs = runs["memorized_epoch"]
    stopped = epochs.isna() & runs["diverged_at"].isna() & (runs["epochs_trained"] < epochs.max())
    if not stopped.any():
        # A run that never memorized ranks after all that did, so the median is not flattered.
        return median_of(epochs.fillna(float("inf")))
    # A run that stopped before others memorized is censored there.
    times = epochs.fillna(runs["epochs_trained"].where(stopped, runs["horizon"].max()))
    (arm,) = survival_by_arm(runs.assign(time=times, event=epochs.notna() * 1.0)).arms.values()
    return arm.median


def _delay(runs: pd.DataFrame) -> Cell:
    if (delays := runs["grok_delay"].dropna()).empty:
        return None
    median, both = delays.median(), Count(len(delays), len(runs))
    return Worded(f"{number(median)} ({both})", median, {"runs": both.count, "of": both.of})


def _losses(runs: pd.DataFrame) -> Cell:
    grokked, watched = int(runs["event"].sum()), runs["lost_grok"].dropna()
    if watched.empty:
        return Number(None, missing=UNOBSERVED) if grokked else None
    unwatched = grokked - len(watched)
    return Count(
        int(watched.sum()), len(watched), f"{unwatched} {UNOBSERVED}" if unwatched > 0 else ""
    )
