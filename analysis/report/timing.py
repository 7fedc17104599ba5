"""The report's sections on every run, on time to grok, and on the curves."""

from collections.abc import Mapping
from contextlib import suppress
from typing import get_args

from groksweep.analysis.errors import DataError
from groksweep.analysis.report.blocks.cells import Number, Worded
from groksweep.analysis.report.blocks.document import Paragraph, Section, Table
from groksweep.analysis.report.blocks.wording import cell, clause, number, p_clause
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
    ordinary_learning,
)
from groksweep.analysis.report.seeds import add_decisions, add_power, as_decided
from groksweep.analysis.results import Results
from groksweep.analysis.survival.contrasts import TimeContrast, TimeContrasts, compare_times
from groksweep.analysis.survival.kaplan_meier import ArmSurvival, Survival, survival_by_arm
from groksweep.analysis.survival.verdicts import Verdict
from groksweep.analysis.words import count, listing

ONE_BY_ONE = 7
"""With more arms than this, the findings group them."""


def survival_of(results: Results) -> Survival:
    """τ is the shortest horizon; in a half-finished study, as far as every arm has come."""
    tau = None if results.provisional else float(results.timed["horizon"].min())
    return survival_by_arm(results.timed, tau=tau)


def timing_section(results: Results) -> Section:
    section = Section(f"Time to grok, in {results.time_unit}s")
    if results.cut_short:
        section.blocks.append(Paragraph("Some runs have not been trained far enough to tell."))
    elif not results.awaited:
        section.blocks.append(Paragraph("The study has no event to time. Give it `events`."))
    elif results.timed.empty and results.never_logged:
        section.blocks.append(Paragraph("No run has logged the event's measure."))
    elif results.timed.empty:
        section.blocks.append(Paragraph("No run with a grok target has a result yet."))
    else:
        survival = survival_of(results)
        section.numbers["survival"] = survival
        if results.one_seed:
            _add_single_runs(section, results)
        else:
            _add_estimates(section, results, survival)
        section.findings += [] if results.provisional else ordinary_learning(results)
    return section


def curves_section(results: Results) -> Section:
    return Section("Curves", [history_picture(results, one) for one in shown_measures(results)])


def _add_estimates(section: Section, results: Results, survival: Survival) -> None:
    if not survival.events:
        _add_no_event(section, results, survival)
        return
    if results.provisional:
        section.blocks.append(provisional_table(survival))
    else:
        section.blocks.append(survival_table(survival))
        section.note(survival.warnings)
        _add_contrasts(section, results, survival)
    add_decisions(section, results)
    section.blocks += [kaplan_meier_picture(results, survival), delay_table(results)]


def _add_no_event(section: Section, results: Results, survival: Survival) -> None:
    if results.provisional:
        section.blocks.append(Paragraph("No run has grokked so far."))
        return
    sentence = (
        f"No run grokked by {results.time_unit} {number(survival.tau)}, so there is not enough "
        f"evidence on timing. A larger --{results.unit}s goes on."
    )
    with suppress(DataError):
        section.numbers["time_contrasts"] = as_decided(
            _compared(results, survival), results.standing
        )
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
    header = ("arm", f"grok {results.time_unit}", f"{results.unit} of memorizing", "delay")
    section.blocks.append(
        Table(
            "Time to grok in each arm's one run",
            (*header, "fell below the threshold again"),
            rows,
            f"{definition(results)} One seed supports no interval and no test: add more with "
            "--seeds.",
        )
    )
    if not results.provisional:
        times = listing(f"{arm} {time}" for arm, time, *_ in rows)
        section.findings.append(f"Grok {results.time_unit}, on one seed: {times}.")


def _not_by(horizon: float) -> Worded:
    return Worded(f"not by {number(horizon)}", None, {"not by": horizon})


def _compared(results: Results, survival: Survival) -> TimeContrasts:
    control, forks = results.control, results.fork_times
    return compare_times(results.timed, control=control, tau=survival.tau, forks=forks)


def _add_contrasts(section: Section, results: Results, survival: Survival) -> None:
    if not results.is_a_first_look and (control := survival.arms.get(results.control)):
        median = control.median
        section.findings.append(
            f"In {results.control}, the median grok {results.time_unit} is "
            f"{clause(median) if median else 'not reached'}."
        )
    try:
        contrasts = _compared(results, survival)
    except DataError as error:
        section.note([f"The arms are not compared. {error}"])
        return
    if not (contrasts := as_decided(contrasts, results.standing)).arms:
        return
    section.numbers["time_contrasts"] = contrasts
    section.blocks.append(contrasts_table(contrasts))
    section.note(contrasts.warnings)
    if results.is_a_first_look:
        times = (f"{name} {number(arm.rmst.value)}" for name, arm in survival.arms.items())
        section.findings.append(
            f"Mean grok {results.time_unit}, as a first look, with censored runs at the horizon: "
            f"{listing(times)}."
        )
    else:
        forks = {arm: f"{results.time_unit} {at:,}" for arm, (_, at) in results.fork_times.items()}
        section.findings += timing_findings(contrasts, survival, forks)
    add_power(section, results, contrasts)


def timing_findings(
    contrasts: TimeContrasts, survival: Survival, forks: Mapping[str, str]
) -> list[str]:
    """`forks` says when each of those arms left its parent."""
    if len(contrasts.arms) >= ONE_BY_ONE:
        return _grouped_findings(contrasts, survival)
    return [
        _arm_finding(arm, contrast, survival.arms[arm], forks.get(arm))
        for arm, contrast in contrasts.arms.items()
    ]


def _arm_finding(arm: str, contrast: TimeContrast, own: ArmSurvival, fork: str | None) -> str:
    control = contrast.against
    verdict = {
        "sooner": f"{arm} groks sooner than {control}",
        "later": f"{arm} groks later than {control}",
        "same timing": f"{arm} has the same timing as {control}",
        "not enough evidence": f"{arm}: not enough evidence on its timing against {control}",
    }[contrast.verdict]
    censored = (
        f" {own.n - own.events} of its {own.n} runs did not grok." if own.events < own.n else ""
    )
    if fork:
        censored += (
            f" Compared are the {contrast.pairs} of {own.n} seeds that had not grokked by its "
            f"fork, at {fork}."
        )
    if contrast.time_ratio is None:
        return f"{verdict}.{censored}"
    return (
        f"{verdict}. It takes {clause(contrast.time_ratio, ' times as long')}; corrected "
        f"{p_clause(contrast.permutation.holm_p)}.{censored}"
    )


def _grouped_findings(contrasts: TimeContrasts, survival: Survival) -> list[str]:
    findings = []
    if never := [name for name, arm in survival.arms.items() if arm.events == 0]:
        highest = max(survival.arms[name].grok_rate.high or 1 for name in never)
        findings.append(
            f"No run grokked in {count(len(never), 'arm')} (95% interval of each one's grok rate: "
            f"0 to at most {highest:.0%}): {listing(never)}."
        )
    groups: dict[str, list[str]] = {}
    undecided = 0
    # Only the first findings are in view, and a verdict matters more than a leaning.
    order = get_args(Verdict)
    ranked = sorted(contrasts.arms.items(), key=lambda item: order.index(item[1].verdict))
    for name, contrast in ranked:
        if name in never:
            continue
        if contrast.verdict == "not enough evidence" and contrast.leaning is None:
            undecided += 1
            continue
        claim = {
            "same timing": "The same timing as",
            "not enough evidence": f"Not enough evidence after correction, but leaning "
            f"{contrast.leaning} than",
        }.get(contrast.verdict, f"Grokking {contrast.verdict} than")
        groups.setdefault(f"{claim} {contrast.against}", []).append(
            f"{name} {cell(contrast.time_ratio)}"
        )
    findings += [
        f"{claim} (ratio of times and its 95% interval): {listing(arms)}."
        for claim, arms in groups.items()
    ]
    if undecided:
        findings.append(f"On the timing of {count(undecided, 'arm')} there is not enough evidence.")
    return findings


def provisional_table(survival: Survival) -> Table:
    rows = [
        (name, arm.n, arm.events, Number(arm.median, missing="not reached"))
        for name, arm in survival.arms.items()
    ]
    return Table(
        "Time to grok so far (provisional)",
        ("arm", "started", "grokked", "median"),
        rows,
        "A run that has started but not grokked is censored at its last checkpoint.",
    )


def overview_sections(results: Results) -> list[Section]:
    if not results.has_times or not (results.has_kappa or results.has_events):
        return []
    aged = results.aged if results.has_kappa else results.runs.head(0)
    picture = overview_picture(results, results.timed, aged, f"{results.unit} {results.age}")
    return [Section("Every run", [picture])]
