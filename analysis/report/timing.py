"""The report's sections on every run, on the time to each event, and on the curves."""

from contextlib import suppress
from typing import Any

from groksweep.analysis.errors import DataError
from groksweep.analysis.factors.asking import is_about_factors
from groksweep.analysis.inference.verdicts import TIMES
from groksweep.analysis.report.blocks.cells import Count, Number, Worded
from groksweep.analysis.report.blocks.document import Paragraph, Section, Table
from groksweep.analysis.report.blocks.wording import clause, event_in_words, number
from groksweep.analysis.report.estimate_tables import (
    contrasts_table,
    median_time,
    restricted_mean,
    summary_table,
    survival_table,
)
from groksweep.analysis.report.figures.curves import (
    history_picture,
    kaplan_meier_picture,
    shown_measures,
)
from groksweep.analysis.report.figures.dots import overview_picture
from groksweep.analysis.report.memorizing import (
    UNOBSERVED,
    definition,
    delay_table,
    falls,
    ordinary_learning,
)
from groksweep.analysis.report.seeds import add_seeds
from groksweep.analysis.report.verdicts import ONE_BY_ONE, Subject, decided
from groksweep.analysis.results import Results
from groksweep.analysis.survival.contrasts import TimeContrast, TimeContrasts, compare_times
from groksweep.analysis.survival.kaplan_meier import Survival, survival_by_arm
from groksweep.analysis.words import EventWords, count, listing
from groksweep.trainables.record.events import Event


def survival_of(results: Results) -> Survival:
    """τ is the shortest horizon; in a half-finished study, as far as every arm has come."""
    tau = None if results.provisional else float(results.timed["horizon"].min())
    return survival_by_arm(results.timed, tau=tau)


def timing_section(results: Results) -> Section:
    section = Section(f"Time to {results.words.noun}, in {results.time_unit}s")
    if results.cut_short:
        section.blocks.append(Paragraph("Some runs have not been trained far enough to tell."))
    elif not results.awaited:
        section.blocks.append(Paragraph("The study has no event to time. Give it `events`."))
    elif results.timed.empty and results.never_logged:
        section.blocks.append(Paragraph("No run has logged the event's measure."))
    elif results.timed.empty:
        section.blocks.append(Paragraph("No run with an event to time has a result yet."))
    else:
        survival = survival_of(results)
        section.numbers["survival"] = survival
        if results.one_seed:
            _add_single_runs(section, results)
        else:
            _add_estimates(section, results, survival)
        if not results.provisional:
            section.findings += falls(results)
        if (contrasts := section.numbers.get("time_contrasts")) and not results.record.question:
            add_seeds(section, results, contrasts.arms, TIMES)
        if not results.provisional:
            section.findings += ordinary_learning(results)
    return section


def curves_section(results: Results) -> Section:
    return Section("Curves", [history_picture(results, one) for one in shown_measures(results)])


def _add_estimates(section: Section, results: Results, survival: Survival) -> None:
    if not survival.events:
        _add_no_event(section, results, survival)
        return
    if results.provisional:
        section.summary = _provisional_table(survival, results.words)
        section.blocks.append(section.summary)
    else:
        section.blocks.append(survival_table(survival, results.words))
        section.note(survival.warnings)
    if not results.provisional or (results.has_verdicts and not results.record.question):
        _add_contrasts(section, results, survival)
    if not results.provisional:
        contrasts = None if results.is_a_first_look else section.numbers.get("time_contrasts")
        section.summary = summary_table(survival, contrasts, results.time_unit, results.words)
    section.blocks += [
        kaplan_meier_picture(results, survival, results.words.past),
        delay_table(results),
    ]


def _add_no_event(section: Section, results: Results, survival: Survival) -> None:
    if results.provisional:
        section.blocks.append(Paragraph(f"No run has {results.words.past} so far."))
        return
    sentence = (
        f"No run {results.words.past} by {results.time_unit} {number(survival.tau)}, so there is "
        "not enough evidence on timing. To train them further, run again with a larger "
        f"--{results.unit}s."
    )
    with suppress(DataError):
        section.numbers["time_contrasts"] = results.time_contrasts
    section.findings.append(sentence)
    section.blocks.append(Paragraph(sentence))
    if results.observed["memorized_epoch"].notna().any():
        section.blocks.append(delay_table(results))


def _add_single_runs(section: Section, results: Results) -> None:
    rows = [
        (
            run.arm,
            Number(run.time) if run.event else _not_by(run.time),
            Number(run.memorized_epoch),
            Number(run.grok_delay),
            {1: "yes", 0: "no"}.get(run.lost_grok, UNOBSERVED) if run.event else None,
        )
        for run in results.timed.itertuples()
    ]
    header = ("arm", results.words.age(results.time_unit), f"{results.unit} of memorizing", "delay")
    section.blocks.append(
        Table(
            f"Time to {results.words.noun} in each arm's one run",
            (*header, "fell below the threshold again"),
            rows,
            f"{definition(results)} One seed supports no interval and no test: add more with "
            "--seeds.",
        )
    )
    if not results.provisional and not is_about_factors(results):
        times = listing(f"{arm} {time}" for arm, time, *_ in rows)
        section.findings.append(
            f"The {results.words.age(results.time_unit)}, on one seed: {times}."
        )


def _not_by(horizon: float) -> Worded:
    return Worded(f"not by {number(horizon)}", None, {"not by": horizon})


def _add_contrasts(section: Section, results: Results, survival: Survival) -> None:
    words, age = results.words, results.words.age(results.time_unit)
    control, is_grid = survival.arms.get(results.control), is_about_factors(results)
    if control and not (results.is_a_first_look or results.provisional or is_grid):
        section.findings.append(
            f"In {results.control}, the median {age} is {clause(control.shown_median)}."
            if control.shown_median
            else f"In {results.control}, fewer than half of the runs {words.past}."
        )
    try:
        contrasts = results.time_contrasts
    except DataError as error:
        section.note([f"The arms are not compared. {error}"])
        return
    if not contrasts.arms:
        return
    section.numbers["time_contrasts"] = contrasts
    section.blocks.append(contrasts_table(contrasts, words))
    section.note(contrasts.warnings)
    if is_grid:
        section.findings += Subject(event=words).findings(decided(contrasts.arms))
    elif results.is_a_first_look:
        by_arm = results.timed.groupby("arm", sort=False)
        each = (f"{arm} {' and '.join(map(_time_of, own.itertuples()))}" for arm, own in by_arm)
        section.findings.append(f"The {age} of each run, as a first look: {listing(each)}.")
    else:
        section.findings += [*timing_findings(contrasts, survival, words), *_forks(results)]


def _time_of(run: Any) -> str:
    return number(run.time) if run.event else str(_not_by(run.time))


def _forks(results: Results) -> list[str]:
    seeds = results.timed["arm"].value_counts()
    each = [
        f"{arm} from {results.time_unit} {age:,}, on the {one.pairs} of {seeds[arm]} seeds that "
        f"had not {results.words.past} by then"
        for arm, (_, age) in results.fork_times.items()
        if (one := results.time_contrasts.arms.get(arm))
    ]
    if not each:
        return []
    return [f"A fork's time, and its parent's, count from the fork: {listing(each)}."]


def timing_findings(contrasts: TimeContrasts, survival: Survival, words: EventWords) -> list[str]:
    findings = Subject(event=words).findings(contrasts.arms)
    never = [name for name, arm in survival.arms.items() if arm.events == 0]
    if never and len(contrasts.arms) >= ONE_BY_ONE:
        highest = max(survival.arms[name].grok_rate.high or 1 for name in never)
        findings.insert(
            0,
            f"No run {words.past} in {count(len(never), 'arm')} (95% interval of each one's rate: "
            f"0 to at most {highest:.0%}): {listing(never)}.",
        )
    return findings


def _provisional_table(survival: Survival, words: EventWords) -> Table:
    rows = [(name, arm.n, arm.events, median_time(arm)) for name, arm in survival.arms.items()]
    return Table(
        f"Time to {words.noun} so far (provisional)",
        ("arm", "started", words.past, "median"),
        rows,
        f"A run that has started but not {words.past} is censored at its last checkpoint.",
    )


def further_event_sections(results: Results) -> list[Section]:
    """On the events of a study after its first."""
    events = results.record.any_arm.events.awaited
    if not (further := list(zip(results.event_names[1:], events[1:], strict=False))):
        return []
    section = Section("Further events")
    if results.provisional or results.observed.empty:
        # Those that wait may have stopped at an earlier event, and would not be censored fairly.
        section.blocks.append(Paragraph("They are compared once every run has finished."))
    else:
        for name, event in further:
            _add_event(section, results, name, event)
    return [section]


def _add_event(section: Section, results: Results, name: str, event: Event) -> None:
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
            median_time(own),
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
    differing = {
        arm: one for arm, one in contrasts.items() if one.verdict in (TIMES.lower, TIMES.higher)
    }
    section.findings += subject.findings(differing)


def overview_sections(results: Results) -> list[Section]:
    if results.record.question or not results.has_times:
        return []
    if not (results.has_kappa or results.has_events):
        return []
    aged = results.aged if results.has_kappa else results.runs.head(0)
    picture = overview_picture(
        results, results.timed, aged, f"{results.unit} {results.age}", results.words
    )
    return [Section("Every run", [picture])]
