"""The report's section on κ, compared at the same age."""

import numpy as np
import pandas as pd

from groksweep.analysis.errors import Caveat, DataError, Doubtful, NotGiven
from groksweep.analysis.factors.asking import is_about_factors
from groksweep.analysis.inference.estimate import median_of
from groksweep.analysis.inference.verdicts import UNDECIDED
from groksweep.analysis.report.blocks.cells import Cell, P
from groksweep.analysis.report.blocks.document import Paragraph, Section, Table
from groksweep.analysis.report.blocks.wording import cell, ratio_of
from groksweep.analysis.report.figures.curves import history_picture
from groksweep.analysis.results import KAPPAS, LOG_KAPPA, Results, with_log_kappa
from groksweep.analysis.runs import leave_out, name_runs
from groksweep.analysis.study_design import time_scales
from groksweep.analysis.survival.contrasts import ColumnContrasts, compare_column
from groksweep.analysis.words import count, listing
from groksweep.trainables.record.progress import SAME_AGE_EPOCH

_NAMED = 3
GROUPS = ("embed", "attn", "mlp", "unembed")
_MEDIANS = "medians by layer group. A median κ gets a 95% interval from six runs up."


def at_same_age(results: Results) -> tuple[int, pd.DataFrame]:
    """The age in `time_unit` at which κ is compared, and the runs with their κ at that age.

    In steps, κ is interpolated between the two epochs at which it was measured.
    """
    if results.has_equal_epochs:
        return results.age, results.aged
    runs, scales = results.sound, time_scales(results.record)
    rows = results.curves.dropna(subset="kappa").merge(runs[["run_id", "arm"]])
    rows["step"] = rows["epoch"] * rows["arm"].map(scales)
    by_run = rows.groupby("run_id")
    step = int(min([SAME_AGE_EPOCH * max(scales.values()), *by_run["step"].max()]))
    kappas = {
        run_id: [10 ** np.interp(step, own["step"], np.log10(own[name])) for name in KAPPAS]
        for run_id, own in by_run
    }
    at_step = pd.DataFrame.from_dict(kappas, "index", dtype=float, columns=KAPPAS)
    kept = runs.drop(columns=list(KAPPAS), errors="ignore")
    return step, with_log_kappa(kept.merge(at_step, left_on="run_id", right_index=True))


def kappa_section(results: Results) -> Section:
    section = Section("Condition number κ")
    when, runs = at_same_age(results)
    age = f"{results.time_unit} {when:,}"
    if runs.empty:
        section.blocks.append(Paragraph("No run has a κ to compare: all are waiting or diverged."))
        return section

    notes: list[Caveat] = []
    diverged = results.runs[results.runs["diverged_at"].notna()]
    leave_out(diverged, ~diverged["run_id"].isin(runs["run_id"]), "that had diverged", notes)
    contrasts = _contrasts(results, runs, when, notes)
    medians = {arm: median_of(rows["kappa"]) for arm, rows in runs.groupby("arm", sort=False)}
    section.numbers |= {
        "kappa": {results.time_unit: when, "medians": medians},
        "kappa_contrasts": contrasts,
    }
    section.blocks.append(_kappa_table(runs, age, contrasts, one_seed=results.one_seed))
    if not (collapsed := results.runs[results.runs["kappa_dropped"] > 0]).empty:
        notes.append(
            Doubtful(
                f"{count(len(collapsed), 'run')} ended with singular values below 1e-12, which κ "
                "leaves out. Those matrices have collapsed, whatever their κ says: "
                f"{name_runs(collapsed)}."
            )
        )
    section.note(notes)
    if np.isfinite(results.curves["kappa"]).any():
        section.blocks.append(history_picture(results, "kappa"))
    if is_about_factors(results):
        contrasts = None  # the first screen is then not about the control
    if contrasts and results.is_a_first_look:
        kappas = (f"{arm} {cell(median)}" for arm, median in medians.items())
        section.findings.append(f"Median κ at {age}, as a first look: {listing(kappas)}.")
    elif contrasts:
        section.findings += _findings(contrasts, age)
    if not collapsed.empty:
        warning = (
            f"Matrices have collapsed in {listing(collapsed['arm'].unique())}. κ leaves out their "
            "vanished singular values, so there even κ = 1 does not mean well conditioned."
        )
        section.findings = [f"{one} {warning}" for one in section.findings] or [warning]
    return section


def _contrasts(
    results: Results, runs: pd.DataFrame, when: int, notes: list[Caveat]
) -> ColumnContrasts | None:
    unforked = [arm for arm, (_, time) in results.fork_times.items() if time >= when]
    if unforked:
        age = f"{results.time_unit} {when:,}"
        notes.append(NotGiven(f"At {age}, these are still their parents: {listing(unforked)}."))
    if results.provisional or results.one_seed or len(results.arms) - len(unforked) < 2:
        return None
    parents = {arm: parent for arm, parent in results.parents.items() if arm not in unforked}
    needless = set(unforked) - {results.control, *parents.values()}
    try:
        contrasts = compare_column(
            runs[~runs["arm"].isin(needless)],
            column=LOG_KAPPA,
            control=results.control,
            parents=parents,
            looks=results.looks.for_side_questions,
        )
    except DataError as error:
        notes.append(NotGiven(f"The arms are not compared. {error}"))
        return None
    notes += contrasts.warnings
    return contrasts


def _kappa_table(
    runs: pd.DataFrame, age: str, contrasts: ColumnContrasts | None, *, one_seed: bool
) -> Table:
    def compared(arm: str) -> tuple[Cell, ...]:
        if contrasts is None:
            return ()
        if (contrast := contrasts.arms.get(arm)) is None:
            return None, None
        return ratio_of(contrast.effect), P(contrast.p)

    rows = [
        (
            arm,
            median_of(rows["kappa"]),
            *compared(arm),
            *(rows[f"kappa_{group}"].dropna().median() for group in GROUPS),
        )
        for arm, rows in runs.groupby("arm", sort=False)
    ]
    header = ["arm", "κ" if one_seed else "median κ"]
    caption = "A run's κ is the geometric mean over its matrices; the last four columns are "
    caption += "by layer group." if one_seed else _MEDIANS
    if contrasts:
        header += [f"ratio to {contrasts.control}", "corrected p"]
        caption += " The ratio is the median of the seeds' ratios."
        for arm, one in contrasts.arms.items():
            if one.against != contrasts.control:
                caption += f" That of {arm} is to its parent, {one.against}."
    return Table(f"κ at {age}", [*header, *GROUPS], rows, caption)


def _findings(contrasts: ColumnContrasts, age: str) -> list[str]:
    """One sentence, with the extremes of each group if there are many arms."""
    groups: dict[str, list[str]] = {}
    for arm, one in sorted(contrasts.arms.items(), key=lambda item: item[1].effect.value):
        ratio, verdict = ratio_of(one.effect), one.verdict
        if verdict == UNDECIDED:
            verdict = f"perhaps {one.leaning}" if one.leaning else "not shown to differ"
        parent = f" of {one.against}'s" if one.against != contrasts.control else ""
        groups.setdefault(verdict, []).append(f"{arm} ({cell(ratio)}{parent})")
    clauses = (
        f"{verdict} in {listing(arms)}"
        if len(arms) <= _NAMED
        else f"{verdict} in {len(arms)} arms, from {arms[0]} to {arms[-1]}"
        for verdict, arms in groups.items()
    )
    return [
        f"κ at {age} is {'; '.join(clauses)}. These are typical multiples of "
        f"{contrasts.control}'s, with any 95% intervals."
    ]
