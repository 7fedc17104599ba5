"""The runs' histories, thinned for the report's figures."""

import math
from collections.abc import Callable, Iterator

import pandas as pd

from groksweep.cluster.storage.record import StudyRecord
from groksweep.cluster.storage.study_folder import RunState, StudyFolder, by_arm
from groksweep.cluster.storage.tables import histories, with_the_end
from groksweep.cluster.storage.thinning import AGES, Thinning
from groksweep.trainables.progress import Row


def thinned_histories(
    folder: StudyFolder,
    record: StudyRecord,
    states: list[RunState],
    is_wanted: Callable[[str], bool],
) -> Iterator[tuple[str, list[Row]]]:
    """Yield each run's id, and what remains of the wanted measures in its history.

    A run also keeps the points that its arm's median keeps. So the median over the points that all
    the runs have is exact, and has its own extremes and its end.
    """
    for name, own in by_arm(states).items():
        arm, by_id = record.arms[name], {state.run.run_id: state for state in own}
        kept: dict[str, dict[float, Row]] = {}
        whole: dict[str, pd.DataFrame] = {}
        has_thinned = False
        for run_id, rows in histories(folder, own):
            if arm.is_loop:  # the report counts in epochs
                rows = [row | {"epoch": row["step"]} for row in with_the_end(rows, by_id[run_id])]
            # Anchors go by κ.
            names = {*AGES, "kappa", *filter(is_wanted, set().union(*rows))}
            rows = [{key: row[key] for key in row if key in names} for row in rows]
            thinned = Thinning.of(arm, by_id[run_id].progress).kept(rows, has_ended=True)
            has_thinned |= thinned != rows
            kept[run_id] = {row["step"]: row for row in thinned}
            whole[run_id] = pd.DataFrame(rows).set_index("step", drop=False)
        if has_thinned and len(whole) > 1:
            of_median = Thinning.of(arm).kept(_medians(list(whole.values())), has_ended=True)
            for run_id, frame in whole.items():
                at_steps = frame.loc[[row["step"] for row in of_median]].to_dict("records")
                for wanted, row in zip(of_median, at_steps, strict=True):
                    kept[run_id].setdefault(row["step"], {}).update({k: row[k] for k in wanted})
        for run_id, by_step in kept.items():
            yield run_id, [by_step[step] for step in sorted(by_step)]


def _medians(runs: list[pd.DataFrame]) -> list[Row]:
    """Of each measure, at the steps at which all runs have it."""
    by_step = pd.concat(runs).groupby(level=0)
    medians = by_step.median().where(by_step.count() == len(runs)).dropna(subset="step")
    return [
        {name: value for name, value in row.items() if not math.isnan(value)}
        for row in medians.to_dict("records")
    ]
