"""A stored study as it would stand if another event were its own. Nothing is trained or written."""

from dataclasses import replace

from groksweep.cluster.storage.deciding import CountedRecord
from groksweep.cluster.storage.record import StudyRecord
from groksweep.cluster.storage.study_folder import RunState, StudyFolder
from groksweep.cluster.storage.tables import history_of
from groksweep.trainables.errors import InputError, unknown
from groksweep.trainables.events import Event, Events
from groksweep.trainables.progress import Outcome, Progress

NAME = "asked"


def with_event(record: StudyRecord, event: Event) -> StudyRecord:
    """A run is then finished once it has had the event, or has come to the horizon."""
    arms = {
        name: replace(
            arm, named_events={NAME: str(event)}, settings=arm.settings | {"grok_accuracy": None}
        )
        for name, arm in record.arms.items()
    }
    runs = [
        replace(run, stop=replace(run.stop, min_epochs=0, epochs_after_grok=0))
        for run in record.runs
    ]
    if isinstance(record, CountedRecord):  # its verdicts are on the study's own event
        record = replace(
            record, standing=replace(record.standing, against={}, decisions={}, next_look=None)
        )
    return replace(record, arms=arms, runs=runs)


def times_of(
    folder: StudyFolder, states: list[RunState], event: Event
) -> list[tuple[int, int] | tuple[None, None]]:
    """Each run's time and whether it had the event. Neither, if its history cannot tell.

    A run that stopped short of the horizon is not censored there: it stopped because it had
    another event, which says much about this one.
    """
    seen, logged = {}, set[str]()
    for state in (state for state in states if state.commit):
        progress = Progress.of(state.progress.unit, Events((event,)))
        for row in history_of(folder, state):
            progress = progress.after(row)
            logged.update(row)
        (seen[state.run.run_id],) = progress.sightings
    if seen and event.measure not in logged:
        problem = unknown("measure", event.measure, sorted(logged - {"epoch", "step"}))
        raise InputError(f"The event is on a measure that was never logged. {problem}")

    def time_of(state: RunState) -> tuple[int, int] | tuple[None, None]:
        progress, horizon = state.progress, state.run.stop.horizon
        sighting = seen.get(state.run.run_id)
        if state.outcome is Outcome.PRUNED or not (sighting and sighting.is_measured):
            return None, None
        if sighting.age:
            return sighting.age, 1
        is_over = progress.age >= horizon or progress.diverged_at is not None
        return (horizon, 0) if is_over else (None, None)

    return list(map(time_of, states))
