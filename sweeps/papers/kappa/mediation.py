"""The paper's own mediation analysis on our runs, beside its Tables 2 and 4 and Figures 1 and 2."""

import numpy as np
import pandas as pd
from matplotlib.ticker import PercentFormatter

from groksweep.analysis.errors import DataError
from groksweep.analysis.inference.estimate import Estimate, geometric_mean
from groksweep.analysis.mediation.baron_kenny import BaronKenny, baron_kenny
from groksweep.analysis.report.blocks.cells import Cell, Number, P, Reference, Worded
from groksweep.analysis.report.blocks.document import Paragraph, Picture, Section, Table
from groksweep.analysis.report.blocks.wording import cell, clause, number, percent
from groksweep.analysis.report.estimate_tables import baron_kenny_rows
from groksweep.analysis.report.figures.canvas import GREY, grid, log_scale, method_colours, picture
from groksweep.analysis.report.figures.dots import interval_row, name_rows, rows_height
from groksweep.analysis.report.figures.mediation import kappa_against_time_picture, path_picture
from groksweep.analysis.results import LOG_KAPPA, Results, with_log_kappa
from groksweep.analysis.survival.cox import cox
from groksweep.analysis.survival.kaplan_meier import survival_by_arm
from groksweep.sweeps.papers.kappa import paper


def mediation_sections(results: Results) -> list[Section]:
    if not results.allows_mediation:
        return []
    section = Section("The paper's analysis, on these runs")
    if not results.has_events:
        section.blocks.append(Paragraph("No run grokked, so there is nothing to repeat it on."))
        return [section]
    runs = with_log_kappa(results.observed)
    section.blocks.append(
        Paragraph(
            "The paper takes κ at the end of each run, which is after grokking, and pools all arms "
            "and seeds. Its analysis is repeated here for comparison only. Times are capped at the "
            f"horizon, here {number(runs['horizon'].min())} epochs. The paper does not state its "
            "own, so effects in epochs may be on different scales."
        )
    )
    section.findings.append(
        "The paper's total effect comes from the 44% of its runs that never grok, which it counts "
        "at the horizon. Our mediation leaves out arms that never grok, so its share is of another "
        "effect than the paper's."
    )
    for add in (_add_cox, _add_baron_kenny, _add_methods):
        try:
            add(section, results, runs)
        except DataError as error:
            section.note([f"One of the paper's analyses cannot be repeated. {error}"])
    return [section]


def _add_cox(section: Section, results: Results, runs: pd.DataFrame) -> None:
    model = cox(runs, covariates=[LOG_KAPPA])
    ratio, censored = model.terms[LOG_KAPPA].hazard_ratio, model.n - model.events
    ours: tuple[Cell, ...] = (
        ratio,
        P(ratio.p if ratio else None),
        Number(model.concordance),
        *(
            Worded(f"{n} ({percent(n / model.n)})", n, {"share": n / model.n})
            for n in (model.events, censored)
        ),
    )
    rows = [
        (name, own, theirs) for own, (name, theirs) in zip(ours, paper.TABLE_2.items(), strict=True)
    ]
    section.numbers["paper_cox"] = model
    section.blocks.append(
        Table("Table 2: pooled Cox model on final κ", ("", "here", "paper"), rows)
    )
    section.note(model.warnings)


def _add_baron_kenny(section: Section, results: Results, runs: pd.DataFrame) -> None:
    horizon = float(runs["horizon"].min())
    paths = baron_kenny(runs, mediator=LOG_KAPPA, control=results.control, horizon=horizon)
    rows = [
        (path, *own, *theirs)
        for (path, own), theirs in zip(baron_kenny_rows(paths).items(), paper.TABLE_4, strict=True)
    ]
    section.numbers["paper_baron_kenny"] = paths
    section.findings.append(
        f"The paper's estimator, which is biased, puts the indirect effect at "
        f"{clause(paths.indirect, ' epochs')} on these runs."
    )
    section.blocks.append(
        Table(
            "Table 4: Baron–Kenny mediation (biased)",
            ("path", "here", "p", "paper", "its p"),
            rows,
            "Treated is any arm but the control, and the mediator is final log₁₀ κ. The paper's "
            "column is not consistent with itself: 0.30 × 50.7 is 15.2, and not 118.",
        )
    )
    section.note(paths.warnings)
    caption = (
        f"The paper's Figure 1a. A straight line of capped time on final log₁₀ κ has R² = "
        f"{paths.r_squared:.2f} here, and {paper.R_SQUARED} in the paper."
    )
    section.blocks += [
        kappa_against_time_picture(results, "paper_figure_1a", caption, {"final κ": runs}),
        _paths_picture(paths),
    ]


def _paths_picture(paths: BaronKenny) -> Picture:
    return path_picture(
        "paper_figure_1b",
        "The paper's Figure 1b: Baron–Kenny paths, which are biased for time to grok.",
        nodes=("regularized\nor not", "final log₁₀ κ", "capped\ngrok epoch"),
        a=f"a = {cell(paths.a)}\npaper: {paper.A}",
        b=f"b = {cell(paths.b)}\npaper: {paper.B}",
        direct=f"c′ = {cell(paths.c_prime)}\npaper: {paper.DIRECT}",
        indirect=f"ab = {cell(paths.indirect)}\npaper: {paper.INDIRECT}",
    )


def _add_methods(section: Section, results: Results, runs: pd.DataFrame) -> None:
    survival = survival_by_arm(runs.assign(arm=runs["method"]), tau=float(runs["horizon"].min()))
    # A method's interval would treat its strengths as draws from one distribution.
    rates = {method: arm.grok_rate.value for method, arm in survival.arms.items()}
    finite = runs[np.isfinite(runs["kappa"])]
    kappas = {m: geometric_mean(rows["kappa"]).value for m, rows in finite.groupby("method")}
    rows = []
    for method, arm in survival.arms.items():
        reported = paper.FIGURE_2.get(method, paper.NOT_REPORTED)
        text = f"{percent(rates[method])} ({arm.events} of {arm.n})"
        grokked = Worded(text, rates[method], {"grokked": arm.events, "of": arm.n})
        rows.append((method, kappas.get(method), reported.kappa, grokked, reported.share))
    left_out = len(runs) - len(finite)
    section.blocks.append(
        Table(
            "Figure 2 in numbers",
            ("method", "final κ (geometric mean)", Reference(), "grok rate", Reference()),
            rows,
            "Over all of a method's strengths. The paper does not give its strengths."
            + (f" κ leaves out {left_out} runs in which it is not finite." if left_out > 0 else ""),
        )
    )
    section.blocks.append(_methods_picture(results, finite, kappas, rates))


def _methods_picture(
    results: Results, runs: pd.DataFrame, kappas: dict[str, float], rates: dict[str, float]
) -> Picture:
    colours = method_colours(results)
    figure, (left, right) = grid(2, 2, height=rows_height(len(rates)), sharey=True)
    for place, method in enumerate(rates):
        colour, own = colours.get(method, "black"), runs[runs["method"] == method]
        left.plot(own["kappa"], [place] * len(own), "|", color=GREY, markersize=6, alpha=0.6)
        if method in kappas:
            interval_row(left, place, Estimate(kappas[method]), colour)
        right.barh(place, rates[method], 0.6, color=colour)
    for plot in (left, right):
        name_rows(plot, list(rates))
    left.set_xlabel("final κ")
    if kappas:
        log_scale(left, "x")
    right.set(xlabel="grok rate", xlim=(0, 1))
    right.xaxis.set_major_formatter(PercentFormatter(1))
    caption = "The paper's Figure 2: each method's final κ (a tick per run) and its grok rate."
    return picture(figure, "paper_figure_2", caption)
