"""The report's section on setting κ directly: only what exceeds an edit's control counts for κ."""

import math
from collections.abc import Mapping
from dataclasses import replace
from itertools import cycle

import numpy as np
import pandas as pd
from matplotlib.ticker import MaxNLocator

from groksweep.analysis.errors import DataError
from groksweep.analysis.inference.estimate import Estimate, mean, median_of
from groksweep.analysis.report.blocks.cells import Number, Percent
from groksweep.analysis.report.blocks.document import Paragraph, Picture, Section, Table
from groksweep.analysis.report.blocks.wording import NONE, ratio_of
from groksweep.analysis.report.estimate_tables import contrasts_table
from groksweep.analysis.report.figures.canvas import GREY, PALETTE, grid, legend, log_scale, picture
from groksweep.analysis.report.figures.dots import interval_row, name_rows, rows_height
from groksweep.analysis.report.timing import survival_of
from groksweep.analysis.report.verdicts import Subject
from groksweep.analysis.results import LOG_KAPPA, Results, with_log_kappa
from groksweep.analysis.survival.contrasts import TimeContrast, compare_times
from groksweep.analysis.words import listing
from groksweep.trainables.regularizers.intervention import WATCHED_EPOCHS

_EDIT = ("edit", "target_kappa", "at_random")
_LATER = (1, 5, WATCHED_EPOCHS)


def intervention_sections(results: Results) -> list[Section]:
    if not results.has_times:
        return []
    section = Section("Setting κ directly")
    edits = {arm: own for arm, own in results.settings.items() if own["method"] == "intervention"}
    untouched = next((arm for arm, own in edits.items() if own["edit"] == "none"), None)
    controls = {
        arm: control
        for arm, own in edits.items()
        for control, other in edits.items()
        if own["edit"] != "none" and not own["at_random"] and other == own | {"at_random": True}
    }
    alone = [arm for arm in edits if arm not in (untouched, *controls, *controls.values())]
    if alone:
        section.note([f"An edit needs its control, and a control its edit: {listing(alone)}."])
    if controls and not results.provisional and not results.timed.empty:
        _add_effects(section, results, controls)
    twins = {
        arm: control
        for arm, control in controls.items()
        if untouched and _before_the_edit(edits[arm]) == _before_the_edit(edits[untouched])
    }
    if apart := [arm for arm in controls if arm not in twins]:
        section.note(
            [
                "The jump in loss and the life of the imposed κ need the untouched arm, with the "
                f"edit's other settings: {listing(apart)}."
            ]
        )
    if untouched and twins:
        _add_aftermath(section, results, twins, untouched)
    if not section.blocks:
        section.blocks.append(Paragraph("No arm edits κ."))
    return [section]


def _before_the_edit(settings: Mapping[str, object]) -> dict[str, object]:
    return {name: value for name, value in settings.items() if name not in _EDIT}


def _add_effects(section: Section, results: Results, controls: Mapping[str, str]) -> None:
    try:
        found = compare_times(
            results.timed,
            control=results.control,
            tau=survival_of(results).tau,
            against=controls,
            looks=results.looks.for_side_questions,
        )
    except DataError as error:
        section.note([f"The edits are not compared with their controls. {error}"])
        return
    contrasts, subject = found.arms, Subject(event=results.words)
    section.numbers["intervention_effects"] = contrasts
    section.methods.append(
        "Each edit of κ is compared in the same way with its control, a random change of the same "
        "Frobenius size that keeps the Frobenius norm."
    )
    table = contrasts_table(found, results.words)
    caption = "A control moves every matrix as far as its edit does, in a random direction."
    section.blocks.append(
        replace(table, title="Each edit against its control", caption=f"{caption} {table.caption}")
    )
    section.note(found.warnings)
    section.blocks.append(effects_picture(results, controls, contrasts))
    if not results.is_a_first_look:
        section.findings.append("Each edit's control is a random edit of the same size.")
        section.findings += subject.findings(contrasts)


def _add_aftermath(
    section: Section, results: Results, controls: Mapping[str, str], untouched: str
) -> None:
    sound = results.runs.loc[results.runs["outcome"] != "crashed", ["run_id", "arm", "seed"]]
    histories = with_log_kappa(sound.merge(results.curves))
    arms = [arm for pair in controls.items() for arm in pair]
    start = {arm: int(results.settings[arm]["at_epoch"]) for arm in arms}

    def gap(arm: str, column: str) -> pd.DataFrame:
        found = gaps(histories, column, arm=arm, reference=untouched)
        return found.set_axis(found.index - start[arm])

    def at_edit(arm: str, column: str, epoch: int) -> float:
        rows = histories[(histories["arm"] == arm) & (histories["epoch"] == epoch)]
        return float(rows[column].median()) if len(rows) else math.nan

    kappas = {arm: gap(arm, LOG_KAPPA) for arm in arms}
    if not any(0 in own.index for own in kappas.values()):
        section.note(["No run has reached its edit, beside its untouched twin."])
        return
    jumps = {
        arm: {loss: _mean_at(gap(arm, loss), 0) for loss in ("train_loss", "val_loss")}
        for arm in arms
    }
    lives = {arm: half_lives(kappas[arm], end=WATCHED_EPOCHS) for arm in controls}
    section.numbers["intervention_aftermath"] = {
        "jumps": jumps,
        "half_lives": {arm: median_of(own) for arm, own in lives.items()},
    }
    epochs = {untouched: start[arms[0]]} | start
    section.blocks += [
        Table(
            "What each edit did at once",
            ("arm", "κ", "training accuracy", "jump in training loss", "in validation loss"),
            [
                (
                    arm,
                    at_edit(arm, "kappa", epoch),
                    Percent(at_edit(arm, "train_accuracy", epoch)),
                    *(jumps[arm].values() if arm in jumps else (None, None)),
                )
                for arm, epoch in epochs.items()
            ],
            "κ and accuracy are medians just after the edit. A jump is the mean difference from "
            "the untouched run of the same seed, which was the same run until then.",
        ),
        Table(
            "How long the imposed κ lasts",
            ("edit", "at once", *(f"after {n}" for n in _LATER), "half-life, epochs"),
            [
                (
                    arm,
                    *(_ratio_at(kappas[arm], epoch) for epoch in (0, *_LATER)),
                    Number(median_of(own), missing=f"over {WATCHED_EPOCHS}" if len(own) else NONE),
                )
                for arm, own in lives.items()
            ],
            "κ as a multiple of the untouched run's, so many epochs after the edit. The half-life "
            "is the median time until half of the gap in log κ has closed; κ is measured once an "
            "epoch, so 1 means at most one.",
        ),
        lasting_picture(controls, {a: own.loc[-3:WATCHED_EPOCHS] for a, own in kappas.items()}),
    ]


def _mean_at(gaps: pd.DataFrame, epoch: int) -> Estimate | None:
    return mean(gaps.loc[epoch].dropna().to_numpy()) if epoch in gaps.index else None


def _ratio_at(log_gaps: pd.DataFrame, epoch: int) -> Estimate | None:
    gap = _mean_at(log_gaps, epoch)
    return gap and ratio_of(gap)


def gaps(histories: pd.DataFrame, column: str, *, arm: str, reference: str) -> pd.DataFrame:
    """An arm's `column` minus the reference's: a row per epoch, and a column per shared seed.

    `histories` has `arm`, `seed`, `epoch` and `column`. Where either run has no value, it is NaN.
    """

    def wide(name: str) -> pd.DataFrame:
        rows = histories[histories["arm"] == name]
        return rows.pivot(index="epoch", columns="seed", values=column)

    difference = (wide(arm) - wide(reference)).replace([np.inf, -np.inf], np.nan)
    return difference.dropna(axis="columns", how="all").dropna(how="all")


def half_lives(gaps: pd.DataFrame, *, end: int) -> pd.Series:
    """By seed, the epochs until half of the gap at epoch 0 has closed; infinite if not by `end`.

    A seed has none if it has no gap then, or was not followed until its gap closed or `end`.
    """
    if 0 not in gaps.index:
        return pd.Series(dtype=float)
    followed = gaps.loc[0:end, gaps.loc[0].abs() > 0]
    has_closed = followed / followed.loc[0] <= 0.5
    lives = has_closed.idxmax().where(has_closed.any(), np.inf)
    was_followed = followed.reindex([end]).notna().all()
    return lives[has_closed.any() | was_followed].astype(float)


def effects_picture(
    results: Results, controls: Mapping[str, str], contrasts: Mapping[str, TimeContrast]
) -> Picture:
    figure, (plot,) = grid(1, 1, height=rows_height(len(contrasts)) + 0.3)
    grokked = results.timed[results.timed["event"] == 1]
    times = grokked.pivot(index="seed", columns="arm", values="time").reindex(columns=results.arms)
    colours = _colours(controls)
    for place, (arm, contrast) in enumerate(contrasts.items()):
        ratios = (times[arm] / times[controls[arm]]).dropna()
        plot.scatter(ratios, [place + 0.25] * len(ratios), 9, colours[arm], alpha=0.5, linewidths=0)
        if math.isfinite(contrast.time_ratio.value) and not contrast.bound:
            interval_row(plot, place, contrast.time_ratio, colours[arm])
    plot.axvline(1, color=GREY, linewidth=0.8)
    name_rows(plot, list(contrasts))
    low, high = plot.dataLim.intervalx
    plot.set(xlim=(min(low, 0.8) / 1.1, max(high, 1.25) * 1.1))
    plot.set_xlabel("time to grok, as a multiple of the control's")
    log_scale(plot, "x")
    return picture(
        figure,
        "intervention_effects",
        "The typical ratio with its 95% interval, as far as censoring allows them. Below it, a "
        "small dot is the ratio of a seed in which both runs grokked.",
    )


def lasting_picture(controls: Mapping[str, str], log_gaps: Mapping[str, pd.DataFrame]) -> Picture:
    """`log_gaps` are by arm, with a row for each epoch since the edit and a column per seed."""
    figure, (plot,) = grid(1, 1, height=2.9)
    colours = _colours(controls)
    for arm, control in controls.items():
        for name, style in ((arm, "-"), (control, ":")):
            plot.plot(10 ** log_gaps[name].mean(axis="columns"), style, color=colours[arm])
    plot.set(xlabel="epochs since the edit", ylabel="κ, as a multiple of the untouched run's")
    plot.xaxis.set_major_locator(MaxNLocator(integer=True))
    log_scale(plot, "y")
    legend(plot, colours, loc="center left", bbox_to_anchor=(1, 0.5))
    return picture(
        figure,
        "intervention_lasting",
        "The geometric mean over seeds. A solid line is an edit, and a dotted one its control.",
    )


def _colours(controls: Mapping[str, str]) -> dict[str, str]:
    return dict(zip(controls, cycle(PALETTE)))
