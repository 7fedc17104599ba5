"""The report's sections on every run, on time to grok, and on the curves."""

from contextlib import suppress
from typing import Any

from groksweep.analysis.errors import DataError
from groksweep.analysis.factors.asking import is_about_factors
from groksweep.analysis.inference.verdicts import TIMES
from groksweep.analysis.report.blocks.cells import Number, Worded
from groksweep.analysis.report.blocks.document import Paragraph, Section, Table
from groksweep.analysis.report.blocks.wording import clause, number
from groksweep.analysis.report.estimate_tables import contrasts_table, survival_table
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
from groksweep.analysis.survival.contrasts import TimeContrasts
from groksweep.analysis.survival.kaplan_meier import Survival, survival_by_arm
from groksweep.analysis.words import EventWords, count, listing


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
        section.findings += [] if results.provisional else falls(results)
        if (contrasts := section.numbers.get("time_contrasts")) and not results.record.question:
            add_seeds(section, results, contrasts.arms, TIMES)
        section.findings += [] if results.provisional else ordinary_learning(results)
    return section


def curves_section(results: Results) -> Section:
    return Section("Curves", [history_picture(results, one) for one in shown_measures(results)])


def _add_estimates(section: Section, results: Results, survival: Survival) -> None:
    if not survival.events:
        _add_no_event(section, results, survival)
        return
    if results.provisional:
        section.blocks.append(provisional_table(survival, results.words))
    else:
        section.blocks.append(survival_table(survival, results.words))
        section.note(survival.warnings)
    if not results.provisional or (results.has_verdicts and not results.record.question):
        _add_contrasts(section, results, survival)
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
    return (
        [f"A fork's time, and its parent's, count from the fork: {listing(each)}."] if each else []
    )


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


def provisional_table(survival: Survival, words: EventWords) -> Table:
    rows = [
        (name, arm.n, arm.events, Number(arm.shown_median, missing="not reached"))
        for name, arm in survival.arms.items()
    ]
    return Table(
        f"Time to {words.noun} so far (provisional)",
        ("arm", "started", words.past, "median"),
        rows,
        f"A run that has started but not {words.past} is censored at its last checkpoint.",
    )


def overview_sections(results: Results) -> list[Section]:
    if (
        results.record.question
        or not results.has_times
        or not (results.has_kappa or results.has_events)
    ):
        return []
    aged = results.aged if results.has_kappa else results.runs.head(0)
    picture = overview_picture(
        results, results.timed, aged, f"{results.unit} {results.age}", results.words
    )
    return [Section("Every run", [picture])]
