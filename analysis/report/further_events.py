"""The report's section on the events of a study after its first."""

from groksweep.analysis.errors import DataError
from groksweep.analysis.inference.verdicts import TIMES
from groksweep.analysis.report.blocks.cells import Count, Number
from groksweep.analysis.report.blocks.document import Paragraph, Section, Table
from groksweep.analysis.report.blocks.wording import event_in_words, number
from groksweep.analysis.report.estimate_tables import restricted_mean
from groksweep.analysis.report.verdicts import Subject
from groksweep.analysis.results import Results
from groksweep.analysis.survival.contrasts import TimeContrast, compare_times
from groksweep.analysis.survival.kaplan_meier import survival_by_arm
from groksweep.analysis.words import EventWords
from groksweep.trainables.record.events import Event


def further_event_sections(results: Results) -> list[Section]:
    events = results.record.any_arm.events.awaited
    if not (further := list(zip(results.event_names[1:], events[1:], strict=False))):
        return []
    section = Section("Further events")
    if results.provisional or results.observed.empty:
        # Those that wait may have stopped at an earlier event, and would not be censored fairly.
        section.blocks.append(Paragraph("They are compared once every run has finished."))
    else:
        for name, event in further:
            _add(section, results, name, event)
    return [section]


def _add(section: Section, results: Results, name: str, event: Event) -> None:
    if (runs := results.observed.dropna(subset=f"{name}_time")).empty:
        return
    time = runs[f"{name}_time"]
    earliest = runs.get(f"{name}_earliest", time)
    runs = runs.assign(time=time, event=runs[f"{name}_event"], earliest_time=earliest)
    runs = results.in_time_unit(runs.drop(columns="before_fork", errors="ignore"))
    survival = survival_by_arm(runs, tau=float(runs["horizon"].min()))
    contrasts: dict[str, TimeContrast] = {}
    if len(survival.arms) > 1 and not results.one_seed:
        try:
            contrasts = compare_times(
                runs,
                control=results.control,
                tau=survival.tau,
                forks=results.fork_times,
                looks=results.looks.for_side_questions,
            ).arms
        except DataError as error:
            section.note([f"The arms are not compared on {name}. {error}"])
    subject = Subject(event=EventWords(name))
    rows = [
        (
            arm,
            Count(own.events, own.n),
            Number(own.shown_median, missing="not reached"),
            restricted_mean(own, survival.tau),
            *subject.cells(arm, contrasts, results.control),
        )
        for arm, own in survival.arms.items()
    ]
    section.numbers.setdefault("events", {})[name] = {"survival": survival, "contrasts": contrasts}
    section.blocks.append(
        Table(
            f"Time to {name}, in {results.time_unit}s",
            ("arm", "reached", "median", "restricted mean", *subject.header),
            rows,
            f"The event is {event_in_words(event)}. A run without it is censored at "
            f"τ = {number(survival.tau)}. The correction is for the arms within this event.",
        )
    )
    differing = (TIMES.lower, TIMES.higher)
    section.findings += subject.findings(
        {a: c for a, c in contrasts.items() if c.verdict in differing}
    )
