"""The two ablations beside the paper's Tables 5 and 6."""

from collections.abc import Mapping

import numpy as np

from groksweep.analysis.report.blocks.cells import Number, Percent, Reference
from groksweep.analysis.report.blocks.document import Paragraph, Picture, Section, Table
from groksweep.analysis.report.blocks.wording import clause
from groksweep.analysis.report.estimate_tables import grokked_of
from groksweep.analysis.report.figures.canvas import GREY, arm_colours, grid, log_scale, picture
from groksweep.analysis.report.figures.dots import censored_legend, rows_height, strip
from groksweep.analysis.report.kappa import GROUPS
from groksweep.analysis.results import Results
from groksweep.analysis.survival.kaplan_meier import survival_by_arm
from groksweep.sweeps.papers.kappa import paper
from groksweep.sweeps.papers.kappa.comparison import kappa_factor


def lambda_sections(results: Results) -> list[Section]:
    if not results.has_times:
        return []
    strengths = {arm: settings.get("strength") for arm, settings in results.settings.items()}
    reported = {arm: paper.TABLE_6[s] for arm, s in strengths.items() if s in paper.TABLE_6}
    section = Section("Beside the paper's Table 6")
    section.blocks.append(_ablation_table("Table 6: the strength λ", results, reported))
    if (results.aged["strength"] > 0).any():
        section.blocks.append(_strength_picture(results))
    return [section]


def layers_sections(results: Results) -> list[Section]:
    if not results.has_times:
        return []
    section = Section("Beside the paper's Table 5")
    title = "Table 5: the layers that are penalized"
    section.blocks.append(_ablation_table(title, results, paper.TABLE_5))
    for arm, theirs in paper.MLP_OVER.items():
        factor = None if results.provisional else kappa_factor(results.aged, of="mlp", over=arm)
        if factor is not None:
            section.blocks.append(
                Paragraph(
                    f"In the paper, penalizing mlp leaves {theirs} times the κ of penalizing "
                    f"{arm}. Here, at epoch {results.age}, it leaves {clause(factor, ' times')}."
                )
            )
    section.blocks.append(_groups_picture(results))
    return [section]


def _ablation_table(
    title: str,
    results: Results,
    reported: Mapping[str, paper.Reported],
) -> Table:
    runs, aged = results.observed, results.aged
    survival, rounded = survival_by_arm(runs), survival_by_arm(paper.on_grid(runs))
    rows = []
    for name, arm in survival.arms.items():
        theirs, own = reported.get(name, paper.NOT_REPORTED), aged[aged["arm"] == name]
        on_grid, accuracy = rounded.arms[name].median, runs.loc[runs["arm"] == name, "val_accuracy"]
        rows.append(
            (
                name,
                Number(own["kappa"].median()),
                Number(own["kappa_arithmetic"].median()),
                theirs.kappa,
                grokked_of(runs[runs["arm"] == name]),
                Number(arm.shown_median, missing="not reached"),
                Number(on_grid.value if on_grid else None),
                theirs.epoch,
                Percent(accuracy.mean()),
                theirs.share,
            )
        )
    kappa = (f"median κ at {results.age}", "arithmetic", Reference(of="κ"))
    timing = ("grokked", "median epoch", "rounded up", Reference(of="epoch"))
    return Table(
        title,
        ("arm", *kappa, *timing, "final accuracy", Reference()),
        rows,
        "κ is the geometric mean over matrices, with the arithmetic mean beside it. The paper's "
        "epochs are multiples of 100, so ours are also shown rounded up. Accuracy is the mean over "
        "runs, on the validation set.",
    )


def _strength_picture(results: Results) -> Picture:
    aged = results.aged
    colours = arm_colours(results)
    figure, (kappas, times) = grid(2, 2, height=2.6, sharex=True)
    for plot, runs, column in ((kappas, aged, "kappa"), (times, results.observed, "time")):
        runs = runs[np.isfinite(runs[column])]
        penalized = runs[runs["strength"] > 0]
        for censored, rows in penalized.groupby((penalized["event"] == 0) & (column == "time")):
            edges = list(rows["arm"].map(colours))
            marker, faces = ("^", "none") if censored else ("o", edges)
            plot.scatter(rows["strength"], rows[column], 18, faces, marker=marker, edgecolors=edges)
        control = runs.loc[runs["arm"] == results.control, column]
        if len(control):
            plot.axhspan(
                control.min(), control.max(), color=GREY, alpha=0.18, linewidth=0, zorder=0
            )
        plot.set_xlabel("λ")
    theirs = paper.KAPPA_BY_STRENGTH
    kappas.plot(list(theirs), list(theirs.values()), "x", color="black", label="paper")
    kappas.legend(loc="lower right", bbox_to_anchor=(1, 1), borderaxespad=0)
    kappas.set_ylabel(f"κ at epoch {results.age}")
    times.set_ylabel("grok epoch")
    censored_legend(times, "^")
    for plot in (kappas, times):
        log_scale(plot, "x")
        log_scale(plot, "y")
    caption = f"Each dot is a run. The grey band spans the runs of {results.control}."
    return picture(figure, "strengths", caption)


def _groups_picture(results: Results) -> Picture:
    aged = results.aged
    arms, colours = results.arms, arm_colours(results)
    figure, axes = grid(4, 4, height=rows_height(len(arms)), sharex=True, sharey=True)
    for plot, group in zip(axes, GROUPS, strict=True):
        for place, arm in enumerate(arms):
            settings = results.settings[arm]
            if settings["method"] != "baseline" and group in settings["layers"]:
                plot.axhspan(
                    place - 0.5, place + 0.5, color=GREY, alpha=0.14, linewidth=0, zorder=0
                )
        strip(plot, aged, f"kappa_{group}", arms, colours)
        plot.set_title(group)
    log_scale(axes[0], "x")
    figure.supxlabel(f"κ of the group at epoch {results.age}", fontsize="medium")
    return picture(
        figure,
        "layer_groups",
        "κ by layer group, since a run's κ mixes penalized and free matrices. Each dot is a run; "
        "a shaded row is penalized in that group.",
    )
