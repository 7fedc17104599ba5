"""The report's section on the events of a study after its first."""

from groksweep.analysis.errors import DataError
from groksweep.analysis.report.blocks.cells import Cell, Count, Number, P
from groksweep.analysis.report.blocks.document import Paragraph, Section, Table
from groksweep.analysis.report.blocks.wording import cell, event_in_words, number
from groksweep.analysis.results import Results
from groksweep.analysis.survival.contrasts import TimeContrast, compare_times
from groksweep.analysis.survival.kaplan_meier import survival_by_arm
from groksweep.analysis.words import listing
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
    runs = results.in_time_unit(runs.assign(time=runs[f"{name}_time"], event=runs[f"{name}_event"]))
    survival = survival_by_arm(runs, tau=float(runs["horizon"].min()))
    contrasts: dict[str, TimeContrast] = {}
    if len(survival.arms) > 1 and not results.one_seed:
        try:
            contrasts = dict(
                compare_times(
                    runs, control=results.control, tau=survival.tau, forks=results.fork_times
                ).arms
            )
        except DataError as error:
            section.note([f"The arms are not compared on {name}. {error}"])

    def compared(arm: str) -> tuple[Cell, ...]:
        if (one := contrasts.get(arm)) is None:
            return None, None, None
        return one.time_ratio, P(one.permutation.holm_p), one.verdict

    against = results.control + (", or a fork's parent" if results.record.forks else "")
    rows = [
        (
            arm,
            Count(own.events, own.n),
            Number(own.median, missing="not reached"),
            own.rmst,
            *compared(arm),
        )
        for arm, own in survival.arms.items()
    ]
    section.numbers.setdefault("events", {})[name] = {"survival": survival, "contrasts": contrasts}
    section.blocks.append(
        Table(
            f"Time to {name}, in {results.time_unit}s",
            ("arm", "reached", "median", "restricted mean", "ratio", "permutation p", "verdict"),
            rows,
            f"The event is {event_in_words(event)}. A run without it is censored at "
            f"τ = {number(survival.tau)}. "
            f"The ratio is to {against}, and p has Holm's correction within this event.",
        )
    )
    for verdict in ("sooner", "later"):
        if arms := [
            f"{a} {cell(c.time_ratio)}" for a, c in contrasts.items() if c.verdict == verdict
        ]:
            section.findings.append(
                f"The event {name} comes {verdict} than in {against} (ratio of times and "
                f"its 95% interval): {listing(arms)}."
            )
