"""`plan`'s power calculation, from the runs that a study has stored."""

import math
from collections.abc import Iterator
from itertools import takewhile

import pandas as pd

from groksweep.analysis.errors import DataError
from groksweep.analysis.inference.permutation import MOST_SEEDS, POWER, seeds_for, seeds_needed
from groksweep.analysis.survival.contrasts import compare_times
from groksweep.analysis.words import count, listing
from groksweep.cluster.storage.columns import RunFacts
from groksweep.cluster.storage.deciding import time_scales
from groksweep.cluster.storage.study_folder import RunState, by_arm
from groksweep.trainables.record.horizons import is_timed
from groksweep.trainables.record.study import StudyRecord

_FEWEST = 3


def seed_advice(record: StudyRecord, states: list[RunState], ratio: float) -> Iterator[str]:
    if not is_timed(record.any_arm) or record.control not in record.arms:
        return
    comparisons = max(1, len(record.arms) - 1)
    spreads = _spreads(record, _pilot(record, states))
    if not spreads:
        yield (
            f"Seeds: fewer than {seeds_needed(comparisons)} can confirm no difference. Once "
            f"{_FEWEST} runs of {record.control} have grokked, this says how many a ratio needs."
        )
        return
    yield f"Seeds, to see a time ratio of {ratio:.3g} or {1 / ratio:.3g} with {POWER:.0%} power:"
    for arms, (spread, basis) in spreads.items():
        seeds = seeds_for(ratio, spread, comparisons) or f"over {MOST_SEEDS:,}"
        yield f"  {arms}: {seeds}, from {basis}"
    if not record.until_decided:
        yield "With --until-decided, each arm stops as soon as it has enough."


def _pilot(record: StudyRecord, states: list[RunState]) -> pd.DataFrame:
    """Each arm's seeds up to its first that is unfinished, since quick runs finish first."""
    scales = time_scales(record)
    rows = [
        {"arm": arm, "seed": one.run.seed, "time": time * scales[arm]}
        | {"event": int(one.progress.grok_epoch is not None)}
        | {"fork_age": record.arms[arm].fork_age, "diverged_at": one.progress.diverged_at}
        for arm, own in by_arm(states).items()
        for one in takewhile(lambda state: state.outcome.finished, own)
        if (time := RunFacts(record, one).time)
    ]
    columns = ["arm", "seed", "time", "event", "fork_age", "diverged_at"]
    return pd.DataFrame(rows, columns=columns).astype({"diverged_at": float})


def _spreads(record: StudyRecord, runs: pd.DataFrame) -> dict[str, tuple[float, str]]:
    """By the arms' names, with what each rests on."""
    scales = time_scales(record)
    forks = {arm: (parent, age * scales[arm]) for arm, (parent, age) in record.forks.items()}
    try:
        contrasts = compare_times(runs, control=record.control, forks=forks).arms
    except DataError:
        contrasts = {}
    spreads = {
        arm: (one.spread, count(one.pairs, "paired seed"))
        for arm, one in contrasts.items()
        if one.spread
    }
    others = [arm for arm in record.arms if arm not in (record.control, *spreads)]
    control = runs[runs["arm"] == record.control]
    if (others or not spreads) and control["event"].sum() >= _FEWEST and control["time"].std():
        spread = math.sqrt(2) * control["time"].std() / control["time"].mean()
        basis = f"{count(len(control), 'run')} of {record.control}, as if pairing gained nothing"
        spreads[listing(others) or "another arm"] = spread, basis
    return spreads
