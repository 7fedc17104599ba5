"""A study's stored results, for a script or a notebook."""

import os
import warnings
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from groksweep.analysis.report.results import runs_frame
from groksweep.analysis.words import count
from groksweep.cluster.follow_ups.snapshots import Snapshot
from groksweep.cluster.follow_ups.stored import stored_architecture, stored_loop, stored_snapshot
from groksweep.cluster.storage.deciding import counted
from groksweep.cluster.storage.follow_up_tables import due_follow_ups, measured_rows
from groksweep.cluster.storage.job_folder import lasting
from groksweep.cluster.storage.study_folder import RunState, StudyFolder
from groksweep.cluster.storage.tables import history_of, runs_table, with_the_end
from groksweep.sweeps.design.catalog import find_study
from groksweep.sweeps.design.study import Study
from groksweep.sweeps.report.inputs import study_report
from groksweep.sweeps.report.other_event import times_of
from groksweep.trainables.config.run_settings import RunSettings
from groksweep.trainables.errors import InputError, unknown
from groksweep.trainables.events import Event, parsed
from groksweep.trainables.loop.snapshots import DamagedSnapshotError

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from groksweep.analysis.report.assembly import Report


class Results:
    """What the folder held when this was made. `load` and `run` return one.

    Attributes:
        path: the study's folder, which holds `report.html`.
        runs: one row per run, with the columns of `runs.csv`.
    """

    def __init__(self, folder: StudyFolder, own: Mapping[str, RunSettings]) -> None:
        self.path = folder.path
        self._folder, self._own = folder.live(), own
        self._record = counted(folder)
        self._states = folder.states(self._record)
        self.runs = runs_frame(runs_table(self._record, self._states))

    def __repr__(self) -> str:
        outcomes = ", ".join(
            f"{n} {name}" for name, n in self.runs["outcome"].value_counts().items()
        )
        return f"<Results in {self.path}: {outcomes}>"

    def _repr_html_(self) -> str:
        """A notebook shows the report's findings, its table and its curves."""
        from groksweep.analysis.report.page.render import glance

        report = self._report
        shown = [one for one in report.pictures if one.name.startswith(("val_", "of_"))]
        return glance(report.document(), next(iter(shown or report.pictures), None))

    def figures(self) -> dict[str, "Figure"]:
        """The report's figures by the names of their files, drawn anew for you to restyle."""
        figures = {one.name: one.figure for one in self._new_report().pictures if one.figure}
        for figure in figures.values():
            figure.set_layout_engine("constrained")
        return figures

    @cached_property
    def _report(self) -> "Report":
        return self._new_report()

    def _new_report(self) -> "Report":
        due = due_follow_ups(self._folder, self._record, self._states)
        return study_report(self._folder, self._record, self._states, due)

    def histories(self) -> pd.DataFrame:
        """One row per run and evaluation, with `run_id`, `arm`, `seed` and every measure."""
        frames = [
            pd.DataFrame(with_the_end(history_of(self._folder, state), state)).assign(
                run_id=state.run.run_id
            )
            for state in self._states
            if state.commit
        ]
        rows = pd.concat(frames) if frames else pd.DataFrame(columns=["run_id", "epoch", "step"])
        return self.runs[["run_id", "arm", "seed"]].merge(rows, on="run_id")

    def times(self, event: Event | str) -> pd.DataFrame:
        """`arm`, `seed`, `time` and `event` of each run, for any event on what was logged.

        The last two are NaN for a run that has stopped short of both the event and the horizon.
        """
        event = event if isinstance(event, Event) else parsed(str(event))
        found = times_of(self._folder, self._states, event)
        times = pd.DataFrame(found, columns=["time", "event"]).apply(pd.to_numeric)
        if unknowns := int(times["time"].isna().sum()):
            warnings.warn(
                f"{count(unknowns, 'run')} stopped before {event} could be seen. Leaving them out "
                "would flatter their arms: add the event to the study's, and run it again.",
                stacklevel=2,
            )
        return self.runs[["arm", "seed"]].join(times)

    def follow_up(self, name: str) -> pd.DataFrame:
        """The table of a follow-up, such as "gcs", for the runs of which it is complete."""
        if not self._record.follow_ups:
            raise InputError(f"{self._folder.name!r} has no follow-ups. Add some to its study.")
        if name not in self._record.follow_ups:
            raise unknown("follow-up", name, self._record.follow_ups)
        due = due_follow_ups(self._folder, self._record, self._states)
        complete = (folder for folder in due if folder.name == name and folder.is_complete())
        return pd.DataFrame([row for folder in complete for row in measured_rows(folder)])

    def snapshot(self, arm: str, seed: int, step: int | None = None) -> Snapshot:
        """A run's `model` with its `train` and `val` examples: at `step`, or else the latest."""
        state = self._state(arm, seed)
        last, schedule = state.progress.step, self._record.arms[arm].snapshots
        if step is not None and step != last and not (0 <= step < last and step in schedule):
            nearest = sorted(schedule.before(last), key=lambda kept: abs(kept - step))[:3]
            others = ", ".join(f"{kept:,}" for kept in sorted(nearest))
            others = f"{others} as its nearest, and " if others else "no snapshot_every, so only "
            raise InputError(
                f"{state.run.name} has no step {step}. It has {others}its last, {last:,}."
            )
        if state.commit and not state.commit.summary.weights_sha256:
            raise InputError(f"{state.run.name} has no weights: it gave run.steps no model.")
        stored, own = self._record.arms[arm], self._own.get(self._start_of(arm))
        settings = stored_loop(stored, own) if stored.is_loop else stored_architecture(stored, own)
        try:
            return stored_snapshot(self._folder, settings, state, last if step is None else step)
        except DamagedSnapshotError as error:
            raise InputError(f"{error} An export holds no weights.") from None

    def _start_of(self, arm: str) -> str:
        """A search's candidate has the classes of the arm that it was drawn for."""
        search = self._record.search or self._record.tuned_by
        return search.by_name[arm].arm if search and arm in search.by_name else arm

    def _state(self, arm: str, seed: int) -> RunState:
        if arm not in self._record.arms:
            raise unknown("arm", arm, self._record.arms)
        by_seed = {state.run.seed: state for state in self._states if state.run.arm == arm}
        if seed not in by_seed:
            raise unknown("seed", seed, by_seed)
        if by_seed[seed].commit is None:
            raise InputError(
                f"{by_seed[seed].run.name} has no checkpoint yet. Run the study first."
            )
        return by_seed[seed]


def load(
    study: Study | str | os.PathLike[str],
    *,
    dir: str | os.PathLike[str] = "results",
    name: str | None = None,
) -> Results:
    """Open stored results, finished or not, by their name, their study or its file.

    Results hold no code, so the models of a user's own `Model` or `Task` need the study.
    """
    if not isinstance(study, Study):
        if not (study := os.fspath(study)).endswith(".py"):
            return Results(StudyFolder.existing(lasting(Path(dir)), name or study), {})
        study = find_study(study)
    own = study.arm_settings()
    return Results(StudyFolder.existing(lasting(Path(dir)), name or study.name), own)
