"""`plan`'s power calculation, from the runs that a study has stored."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import takewhile

import numpy as np

from groksweep.analysis.errors import DataError
from groksweep.analysis.inference.design import Looks
from groksweep.analysis.inference.signs import MOST_SEEDS, POWER, seeds_for, seeds_needed
from groksweep.analysis.inference.verdicts import SAME_TIMING
from groksweep.analysis.results import Results
from groksweep.analysis.words import count, listing
from groksweep.cluster.storage.study_folder import StudyFolder, by_arm
from groksweep.sweeps.reporting.reading import FolderSource
from groksweep.trainables.errors import InputError
from groksweep.trainables.record.horizons import is_timed
from groksweep.trainables.record.study import StudyRecord

_FEWEST = 3


def seed_advice(folder: StudyFolder, record: StudyRecord, ratio: float | None) -> Iterator[str]:
    question = record.question
    if not (question or is_timed(record.any_arm)) or record.control not in record.arms:
        return
    comparisons = max(1, len(record.arms) - 1)
    yield (
        f"Seeds: a verdict takes at least {seeds_needed(comparisons)}, for "
        f"{count(comparisons, 'comparison')}, and then all must agree."
    )
    # Each arm's seeds up to its first that is unfinished, since quick runs finish first.
    arms = by_arm(folder.states(record)).values()
    pilot = [one for own in arms for one in takewhile(lambda state: state.outcome.finished, own)]
    spreads = {}
    if pilot:
        with suppress(InputError):  # the report says why the runs have no values
            spreads = _spreads(
                replace(FolderSource(folder, record, pilot).results(), looks=Looks())
            )
    if not spreads:
        done = "have a positive value" if question else "have had their event"
        yield f"Once {_FEWEST} runs of {record.control} {done}, this says how many a ratio needs."
        return
    ratio = ratio or (1 / (1 + (question.margin or 0)) if question else SAME_TIMING[0])
    of = f"the {question.in_words(record.unit)}" if question else "times"
    yield f"To see a ratio of {ratio:.3g} or {1 / ratio:.3g} in {of}, with {POWER:.0%} power:"
    for names, (spread, basis) in spreads.items():
        seeds = seeds_for(ratio, spread, comparisons) or f"over {MOST_SEEDS:,}"
        yield f"  {names}: {seeds}, from {basis}"
    if not record.until_decided:
        yield "With --until-decided, each arm stops as soon as it has enough."


def _spreads(pilot: Results) -> dict[str, tuple[float, str]]:
    """Of the seeds' log ratios, by the arms' names, with what each rests on."""
    question, spreads = pilot.record.question, {}
    with suppress(DataError):
        contrasts = pilot.contrasts_on(question) if question else pilot.time_contrasts
        for arm, one in contrasts.arms.items():
            if one.spread:
                spreads[arm] = one.spread, count(one.pairs, "paired seed")
    others = [arm for arm in pilot.arms if arm not in (pilot.control, *spreads)]
    runs = pilot.runs[pilot.runs["arm"] == pilot.control]
    values = runs["compared"] if question else runs["time"][runs["event"] == 1]
    values = values[np.isfinite(values)]
    is_usable = len(values) >= _FEWEST and (values > 0).all() and values.nunique() > 1
    if (others or not spreads) and is_usable:
        basis = f"{count(len(values), 'run')} of {pilot.control}, as if pairing gained nothing"
        spreads[listing(others) or "another arm"] = math.sqrt(2) * np.log(values).std(), basis
    return spreads
