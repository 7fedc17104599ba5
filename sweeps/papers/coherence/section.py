"""The report's section on the Geometric Coherence Score, for any study that has it."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from groksweep.analysis.errors import Caveat, DataError
from groksweep.analysis.inference.estimate import mean
from groksweep.analysis.report.blocks.cells import Cell, Number, P, Value, Worded
from groksweep.analysis.report.blocks.document import Paragraph, Section, Table
from groksweep.analysis.report.blocks.wording import clause
from groksweep.analysis.results import Results
from groksweep.analysis.survival.contrasts import compare_column
from groksweep.analysis.words import count, listing
from groksweep.sweeps.papers.coherence.figures import (
    arms_picture,
    attention_picture,
    dynamics_picture,
    layers_picture,
)
from groksweep.sweeps.papers.coherence.phases import TURNING_POINTS, WINDOW
from groksweep.sweeps.papers.coherence.robustness import add_robustness
from groksweep.sweeps.papers.coherence.runs import (
    FLOWS,
    MOVE_RULE,
    NEARLY_FLAT,
    Layer,
    ScoredRun,
    anisotropy,
    by_arm,
    level,
    median_level,
    median_step,
    score_names,
    scored_runs,
)
from groksweep.trainables.errors import InputError

_SOUND_ACCURACY = 0.9
_FEW_SNAPSHOTS = 10


def coherence_sections(results: Results) -> list[Section]:
    return [coherence_section(results, scored_runs(results))] if score_names(results) else []


def coherence_section(results: Results, runs: Sequence[ScoredRun]) -> Section:
    section = Section("Geometric Coherence Score (GCS)")
    problems = results.source.problems(score_names(results))
    if not runs:
        section.blocks.append(Paragraph("No run has its GCS yet. A run is scored once it ends."))
        section.note(problems)
        return section

    first, arms = runs[0], by_arm(runs)
    section.blocks.append(
        Paragraph(
            "GCS says how alike a part of the network transforms the tangent directions of "
            f"neighbouring inputs, from 0 to N − 1. Here {first.default}. Each run's snapshots are "
            "scored on the geometry of its own final model. The identity map's score is what that "
            "geometry gives with no network, and a random map has an independent Jacobian at every "
            "point."
        )
    )
    section.note([*problems, *_cautions(results, runs)])
    if len(runs) > 1:
        section.blocks.append(arms_picture(runs))
    section.blocks.append(dynamics_picture([own[0] for own in arms.values()]))
    for depth in sorted({len(run.layers) for run in runs} - {1}):
        section.blocks.append(layers_picture(next(r for r in runs if len(r.layers) == depth)))
    section.blocks += [_phases_table(arms), _turning_table(arms), _levels_table(arms)]
    if len(runs) > len(arms) and not results.provisional:
        _add_differences(section, runs, results.control)
    section.blocks.append(_geometry_table(arms))
    section.note(_geometry_warnings(runs))
    if maps := attention_picture(first, partial(_attention, results, first)):
        section.blocks.append(maps)
    else:
        section.note([f"There are no attention maps: the snapshots of {first.name} are not here."])
    add_robustness(section, runs, results.name)
    section.findings.append(_finding(arms[first.arm], results.provisional))
    section.findings.append("GCS says how alike the network transforms neighbouring inputs.")
    section.numbers["gcs"] = first.default._asdict() | {"runs": [_numbers(run) for run in runs]}
    return section


def _attention(results: Results, run: ScoredRun, step: int) -> np.ndarray | None:
    """Return the heads' attention maps, or None if the snapshot is not there, as in an export."""
    from groksweep.sweeps.papers.coherence.gcs.follow_up import attention_to_a  # it imports torch

    try:
        return attention_to_a(results.snapshot(run.arm, run.seed, step))
    except InputError:
        return None


def _cautions(results: Results, runs: Sequence[ScoredRun]) -> Iterator[str]:
    if len(runs) == len(by_arm(runs)):
        yield (
            "One seed supports no interval, and the level of GCS varies much by seed. Compare "
            "differences along a curve, or add seeds with --seeds."
        )
    else:
        yield (
            "The level of GCS varies much by seed, so compare differences. Tables hold medians "
            "over an arm's runs unless they say otherwise."
        )
    if len(runs) < len(results.runs):
        yield f"{len(runs)} of {len(results.runs)} runs are scored. The others are left out here."
    if unripe := [f"{run.arm} seed {run.seed}" for run in runs if run.phases.grokked is None]:
        yield f"Scored on the geometry of a final model that had not grokked: {listing(unripe)}."
    if spiking := [f"{run.arm} seed {run.seed}" for run in runs if _ends_in_a_spike(run)]:
        yield (
            f"The final model of {listing(spiking)} had grokked, but is in a spike of the loss, "
            "which makes it a poor reference. Extend the study by a few --steps."
        )
    if (fewest := min(len(run.last.gcs) for run in runs)) < _FEW_SNAPSHOTS:
        yield (
            f"A run has as few as {count(fewest, 'snapshot')}, and a dip can pass between two of "
            "them unseen. Lower snapshot_every to see more."
        )


def _ends_in_a_spike(run: ScoredRun) -> bool:
    return run.phases.grokked is not None and run.curves["val_accuracy"].iloc[-1] < _SOUND_ACCURACY


def _phases_table(arms: dict[str, list[ScoredRun]]) -> Table:
    landmarks = ("memorized", "transition", "grokked")
    return Table(
        "Phases, in steps",
        ("arm", "runs", "phase I ends", "phase II ends", "grokked"),
        [
            (arm, len(own), *(median_step(own, landmark) for landmark in landmarks))
            for arm, own in arms.items()
        ],
        "Phase I ends at 99% training accuracy. Phase II ends where validation accuracy rises "
        f"fastest between then and grokking, over a window of {WINDOW:.0%} of that time; a run "
        "that does not grok after memorizing has none.",
    )


def _turning_table(arms: dict[str, list[ScoredRun]]) -> Table:
    def written(own: Sequence[ScoredRun], name: str) -> Value:
        found = [point for run in own if (point := run.last.turning_points()[name])]
        if not found:
            return Number(None, missing="not found")
        step = np.median([point.step for point in found])
        share = f" ({len(found)} of {len(own)})" if len(found) < len(own) else ""
        gcs = float(np.median([point.value for point in found]))
        parts = {"step": float(step), "runs": len(found)}
        return Worded(f"{level(gcs)} at {step:,.0f}{share}", gcs, parts)

    return Table(
        "Turning points of the last layer's attention GCS",
        ("arm", *TURNING_POINTS),
        [(arm, *(written(own, name) for name in TURNING_POINTS)) for arm, own in arms.items()],
        f"GCS at a step. {MOVE_RULE} The peak is the most prominent one after a valley, and the "
        "valleys are the lowest on either side of it.",
    )


def _by_layer(arms: dict[str, list[ScoredRun]]) -> Iterator[tuple[str, Sequence[Layer]]]:
    for arm, own in arms.items():
        for layers in zip(*(run.layers for run in own), strict=True):
            yield f"{arm}, layer {layers[0].number}" if len(own[0].layers) > 1 else arm, layers


def _levels_table(arms: dict[str, list[ScoredRun]]) -> Table:
    rows: list[Sequence[Cell]] = [
        (
            name,
            *(median_level(layer.final(flow) for layer in layers) for flow in FLOWS),
            *(median_level(layer.span(flow) for layer in layers) for flow in FLOWS),
            median_level(layer.identity for layer in layers),
            median_level(layer.random for layer in layers),
        )
        for name, layers in _by_layer(arms)
    ]
    columns = [f"{measure} {flow}" for measure in ("final", "range") for flow in FLOWS.values()]
    return Table(
        "Final GCS, and its range over training",
        ("arm", *columns, "identity map", "random map"),
        rows,
    )


_DIFFERENCES: dict[str, Callable[[Layer], float]] = {
    "start − lowest": lambda layer: layer.gcs["overall"].iloc[0] - layer.gcs["overall"].min(),
    "final − lowest": lambda layer: layer.final("overall") - layer.gcs["overall"].min(),
    "final − identity": lambda layer: layer.final("overall") - layer.identity,
}


def _differences(runs: Sequence[ScoredRun]) -> pd.DataFrame:
    return pd.DataFrame(
        {"arm": run.arm, "seed": run.seed} | {k: f(run.last) for k, f in _DIFFERENCES.items()}
        for run in runs
    )


def _add_differences(section: Section, runs: Sequence[ScoredRun], control: str) -> None:
    frame, contrasts = _differences(runs), None
    notes: list[str | Caveat] = []
    if frame["arm"].nunique() > 1:
        try:
            contrasts = compare_column(frame, column="final − identity", control=control)
            notes += contrasts.warnings
        except DataError as error:
            notes.append(f"The arms are not compared. {error}")
    rows = []
    for arm, own in frame.groupby("arm", sort=False):
        row: list[Cell] = [
            str(arm),
            *(Number(mean(own[name].to_numpy()), level) for name in _DIFFERENCES),
        ]
        if contrasts and (contrast := contrasts.arms.get(arm)):
            row += [Number(contrast.difference, level), P(contrast.p)]
        elif contrasts:
            row += [None, None]
        rows.append(row)
    section.numbers["gcs_contrasts"] = contrasts
    section.blocks.append(
        Table(
            "Differences within a run, in the last layer's overall GCS",
            ("arm", *_DIFFERENCES, *((f"less {control}'s", "corrected p") if contrasts else ())),
            rows,
            "Means over seeds, with 95% intervals. The first two cannot be negative, so noise "
            "alone makes them positive."
            + (
                " The last two compare “final − identity”, paired by seed and with a sign "
                "test. Runs that stop after grokking are compared at different ages."
                if contrasts
                else ""
            ),
        )
    )
    section.note(notes)


def _geometry_table(arms: dict[str, list[ScoredRun]]) -> Table:
    return Table(
        "Anisotropy of the reference geometry",
        ("arm", "σ₁/σ_d", "most isotropic points in a run"),
        [
            (name, anisotropy(layers), max(layer.isotropic_points for layer in layers))
            for name, layers in _by_layer(arms)
        ],
        "The mean ± the standard deviation over the N points. A point is isotropic if σ₁/σ_d < 2.",
    )


def _geometry_warnings(runs: Sequence[ScoredRun]) -> Iterator[str]:
    layers = {
        f"{run.arm} seed {run.seed} layer {layer.number}": layer
        for run in runs
        for layer in run.layers
    }
    if flat := [name for name, layer in layers.items() if layer.anisotropy_mean >= NEARLY_FLAT]:
        yield (
            f"The geometry is nearly rank-deficient (mean σ₁/σ_d of {NEARLY_FLAT} or more) in "
            f"{listing(flat)}. Its last directions hold almost none of the spread, yet weigh as "
            "much in GCS as the first, so read those scores with care."
        )
    if even := [name for name, layer in layers.items() if layer.isotropic_points]:
        yield (
            f"Some points are isotropic in {listing(even)}. GCS pairs directions by their order, "
            "which means little at such points."
        )


def _finding(runs: Sequence[ScoredRun], provisional: bool) -> str:
    if len(runs) > 1 and not provisional:
        fall, rise, excess = (mean(_differences(runs)[name].to_numpy()) for name in _DIFFERENCES)
        return (
            f"In {runs[0].arm}, the last layer's overall GCS falls by {level(fall.value)} and then "
            f"rises by {level(rise.value)}, on average over {len(runs)} seeds. Its final value "
            f"less the identity map's is {clause(excess, write=level)}."
        )
    layer = runs[0].last
    curve = layer.gcs["overall"]
    return (
        f"In {runs[0].name}, the last layer's overall GCS starts at {level(curve.iloc[0])}, is "
        f"lowest at step {curve.idxmin():,} ({level(curve.min())}) and ends at "
        f"{level(curve.iloc[-1])}. On the same geometry the identity map scores "
        f"{level(layer.identity)}, and a random map {level(layer.random)}."
    )


def _numbers(run: ScoredRun) -> dict[str, Any]:
    layers = [
        {
            "layer": layer.number,
            "final": {flow: layer.final(flow) for flow in FLOWS},
            "range": {flow: layer.span(flow) for flow in FLOWS},
            "identity": layer.identity,
            "random": layer.random,
            "anisotropy": layer.anisotropy_mean,
        }
        for layer in run.layers
    ]
    names = {"run_id": run.run_id, "arm": run.arm, "seed": run.seed}
    return names | {
        "phases": run.phases,
        "turning_points": run.last.turning_points(),
        "layers": layers,
    }
