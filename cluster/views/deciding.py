"""What verdicts are made of, and which of its runs a study that goes on until decided uses.

Workers train ahead of the looks, so the folder may hold more. No table or report shows those.
"""

from dataclasses import dataclass, field, fields, replace
from itertools import takewhile
from typing import TYPE_CHECKING, Any, NoReturn

from groksweep.analysis.inference.design import FIRST_LOOK, Looks, comparisons_of
from groksweep.cluster.storage.study_folder import RunState, StudyFolder, by_arm
from groksweep.cluster.views.tables import runs_table, what_verdicts_need
from groksweep.cluster.views.values import values_of
from groksweep.trainables.errors import InputError
from groksweep.trainables.record.horizons import is_timed
from groksweep.trainables.record.progress import Outcome
from groksweep.trainables.record.study import RunRecord, StudyRecord

if TYPE_CHECKING:
    from groksweep.analysis.inference.verdicts import Standing


@dataclass(frozen=True)
class CountedRecord(StudyRecord):
    """With only the runs that count so far."""

    standing: "Standing" = field(kw_only=True)
    looks: Looks = field(kw_only=True)

    def as_json(self) -> NoReturn:
        raise TypeError("Stored, this would lose the runs that it leaves out.")


def counted(folder: StudyFolder, record: StudyRecord | None = None) -> StudyRecord:
    """The study as every view of it is to show it."""
    record = record or folder.read()
    if isinstance(record, CountedRecord) or not comparisons(record):
        return record
    return counted_by(standing(folder, record, folder.states(record)), record)


def counted_by(found: "Standing", record: StudyRecord) -> CountedRecord:
    values: dict[str, Any] = {one.name: getattr(record, one.name) for one in fields(StudyRecord)}
    whole = CountedRecord(**values, standing=found, looks=Looks.of(record))
    return replace(whole, runs=needed(found, record))


def needed(found: "Standing", record: StudyRecord, *, ahead: int = 0) -> list[RunRecord]:
    """By the looks up to the next, or so many further on."""
    places = {seed: place for place, seed in enumerate(record.seeds)}
    seeds = {arm: found.seeds_of(arm, ahead=ahead) for arm in record.arms}
    return [run for run in record.runs if places[run.seed] < seeds[run.arm]]


def possibly_needed(folder: StudyFolder, record: StudyRecord) -> list[RunRecord]:
    if not comparisons(record):
        return record.runs
    found = standing(folder, record, folder.states(record))
    return needed(found, record, ahead=len(found.looks))


def comparisons(record: StudyRecord) -> dict[str, str]:
    """By each arm that is to be decided: the control, or a fork's parent."""
    if not record.until_decided or record.control not in record.arms:
        return {}
    parents = {arm: parent for arm, (parent, _) in record.forks.items()}
    return comparisons_of(record.arms, record.control, parents)


def check_answerable(record: StudyRecord) -> None:
    horizon = min(run.stop.horizon for run in record.runs)
    if record.question and record.question.last_age(horizon) > horizon:
        raise InputError(
            f"{record.question} lies beyond the horizon, {record.unit} {horizon:,}. Ask about an "
            f"earlier {record.unit}, or raise --{record.unit}s."
        )


def check_decidable(record: StudyRecord) -> None:
    from groksweep.analysis.inference.signs import seeds_needed

    if not (record.question or all(map(is_timed, record.arms.values()))):
        raise InputError(
            "--until-decided needs a question to decide. Give every arm an event to time, or give "
            'the study a number to compare, as in compare=Final("val_loss").'
        )
    if not (compared := comparisons(record)):
        raise InputError(
            f"--until-decided compares arms with the control, {record.control!r}. Ask for that "
            "and at least one other."
        )
    if len(record.seeds) < (fewest := max(FIRST_LOOK, seeds_needed(len(compared)))):
        raise InputError(
            f"With --until-decided, the seeds are the most that an arm may use, and "
            f"{len(record.seeds)} are too few: the first look takes {fewest}. Try --seeds 40."
        )


def looks_of(record: StudyRecord) -> Looks:
    return record.looks if isinstance(record, CountedRecord) else Looks.of(record)


def full_table(
    folder: StudyFolder, record: StudyRecord, states: list[RunState]
) -> list[dict[str, Any]]:
    """The rows of `runs.csv`. They hold all that a verdict goes by, so `analyze` finds the same."""
    columns = what_verdicts_need(folder, record, states)
    if record.question and not record.search:
        values = values_of(folder, record, states, record.question)
        columns["compared"] = [one.value for one in values]
    if (looks := looks_of(record)).are_several:
        columns["looks"] = [str(looks)] * len(states)
    rows = runs_table(record, states)
    for name, cells in columns.items():
        for row, cell in zip(rows, cells, strict=True):
            if name in row:
                row[f"setting.{name}"] = row.pop(name)
            row[name] = cell
    return rows


def standing(folder: StudyFolder, record: StudyRecord, states: list[RunState]) -> "Standing":
    from groksweep.analysis.inference import pairing  # only now: it imports pandas and SciPy
    from groksweep.analysis.inference.verdicts import TIMES, scale_of
    from groksweep.analysis.results import in_time_unit, runs_frame

    runs, looks = runs_frame(full_table(folder, record, states)), looks_of(record)
    places = {seed: place for place, seed in enumerate(record.seeds)}
    runs, ages = runs.assign(place=runs["seed"].map(places)), {}
    if question := record.question:
        scale, runs = scale_of(question), pairing.with_exact_values(runs, runs["compared"])
    else:
        scale, runs = TIMES, in_time_unit(record, runs)
        runs = pairing.with_times(runs, runs["horizon"].min())
        ages = dict(runs.groupby("arm")["fork_age"].max().dropna()) if record.forks else {}
    paired = pairing.pair_arms(runs.dropna(subset="recorded"), comparisons(record), looks, [])
    found = pairing.judged(pairing.since_forks(paired, ages), scale, looks)
    if not record.keeps_finished:
        return found
    arms = by_arm(states).items()
    kept = {arm: len(list(takewhile(lambda one: one.outcome.finished, own))) for arm, own in arms}
    return replace(found, kept=kept)


def with_its_looks(folder: StudyFolder, stored: StudyRecord, record: StudyRecord) -> StudyRecord:
    """Carry over from `stored`, to its extension, how it was looked at before."""
    earlier = stored.finished_with
    is_another_look = set(record.seeds) > set(stored.seeds) or (
        record.until_decided > stored.until_decided
    )
    if is_another_look and stored.runs and len(stored.arms) > 1:
        so_far = counted(folder, stored)
        outcomes = {state.outcome for state in folder.states(so_far)}
        waits = isinstance(so_far, CountedRecord) and so_far.standing.next_look
        if Outcome.PENDING not in outcomes and not waits and len(stored.seeds) not in earlier:
            earlier = sorted([*earlier, len(stored.seeds)])
    least = stored.least_seeds if stored.until_decided else max(earlier, default=0)
    least = least if record.until_decided else 0
    return replace(
        record, keeps_finished=stored.keeps_finished, finished_with=earlier, least_seeds=least
    )
