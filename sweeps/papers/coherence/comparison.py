"""The coherence studies beside the paper's figures, tables and claims."""

from collections.abc import Callable, Sequence

from groksweep.analysis.report.blocks.cells import Cell, Number, Reference, Worded
from groksweep.analysis.report.blocks.document import Section, Table
from groksweep.analysis.report.build import Analysis
from groksweep.analysis.report.timing import overview_sections
from groksweep.analysis.results import Results
from groksweep.sweeps.papers.coherence import paper, rules
from groksweep.sweeps.papers.coherence.claims import add_verdicts, judge
from groksweep.sweeps.papers.coherence.phases import TURNING_POINTS
from groksweep.sweeps.papers.coherence.runs import (
    FLOWS,
    Layer,
    ScoredRun,
    anisotropy,
    by_arm,
    by_setting,
    level,
    median_level,
    median_step,
    score_names,
    scored_runs,
)
from groksweep.sweeps.papers.coherence.section import coherence_section, coherence_sections

_ACTIVATIONS = {"relu": "ReLU", "gelu": "GeLU", "silu": "SiLU"}
_OPERATIONS = {"add": "a + b", "subtract": "a − b", "multiply": "a × b", "divide": "a ÷ b"}
_SYMMETRIC = ("add", "multiply")
_LEADS = (rules.attention_starts_first, rules.attention_halfway_first)
_MEDIANS = "Ours are medians where there are several seeds."

Runs = Sequence[ScoredRun]


def _after_the_scores(beside: Callable[[Runs], Section]) -> Analysis:
    """Let the general section on GCS lead the report, with the comparison after it."""

    def sections(results: Results) -> list[Section]:
        if not score_names(results):
            return []
        runs = scored_runs(results)
        scores = coherence_section(results, runs)
        scores.replaces = (overview_sections, coherence_sections)
        return [scores, beside(runs)] if runs else [scores]

    return sections


def _phases_section(runs: Runs) -> Section:
    own = by_arm(runs)[runs[0].arm]
    section = _opened("Beside the paper's three phases", own, depth=1)
    points = [run.last.turning_points() for run in own]
    rows: list[Sequence[Cell]] = [
        ("phase I ends at step", median_step(own, "memorized"), Number(paper.MEMORIZED, ",")),
        ("phase II ends at step", median_step(own, "transition"), Number(paper.TRANSITION, ",")),
    ]
    for name, reported in zip(TURNING_POINTS, paper.TURNING_POINTS, strict=True):
        values = [point.value for found in points if (point := found[name])]
        ours = median_level(values) if values else Number(None, missing="not found")
        rows.append((f"attention GCS: {name}", ours, Number(reported, level)))
    caption = f"{_MEDIANS} The paper does not name the activation of these runs."
    section.blocks.append(
        Table("The paper's Figure 2 and appendix G", ("measure", "here", "paper"), rows, caption)
    )
    claims = (
        (rules.collapse, "all flows fall"),
        (rules.rise, "all flows rise"),
        (rules.settle, "stable and high"),
        (rules.attention_lowest_first, "before the MLP"),
        (rules.attention_starts_first, "it starts earliest"),
        (rules.attention_halfway_first, "the MLP follows"),
        (rules.second_dip, "{2} to {3}".format(*paper.TURNING_POINTS)),
        (rules.late_dip("attention"), f"after step {paper.TRANSITION:,}"),
        (rules.iso_dimensional, "GCS rises; ratio flat"),
        (rules.anisotropic, "0 of 200"),
        (rules.robust_to("dims"), "r > 0.90, d = 2 to 14"),
        (rules.robust_to("samples"), "alike, N = 100 to 1,850"),
    )
    verdicts = [judge(rule, reported, own) for rule, reported in claims]
    add_verdicts(section, "paper_coherence", "the three phases", verdicts)
    return section


def _activations_section(runs: Runs) -> Section:
    section = _opened("Beside the paper's activations", runs)
    arms = {name: by_setting(runs, "activation", value) for value, name in _ACTIVATIONS.items()}
    verdicts = [
        judge(rule, reported, own, about=name)
        for rule, reported in (
            (rules.three_phases, "yes"),
            *((lead, "yes") for lead in _LEADS),
            (rules.anisotropic, "0 of 200"),
        )
        for name, own in arms.items()
    ]
    verdicts += [
        judge(rules.sooner, reported, arms[first], arms[second], about=f"{first} than {second}")
        for first, second, reported in (
            ("ReLU", "GeLU", "ReLU fastest"),
            ("ReLU", "SiLU", "ReLU fastest"),
            ("GeLU", "SiLU", "SiLU slowest"),
        )
    ]
    add_verdicts(section, "paper_activations", "activations", verdicts)
    return section


def _operations_section(runs: Runs) -> Section:
    section = _opened("Beside the paper's operations", runs)
    arms = {name: by_setting(runs, "operation", value) for value, name in _OPERATIONS.items()}
    verdicts = [
        judge(rule, "yes", own, about=name)
        for rule in (rules.three_phases, *_LEADS, rules.late_dip("attention"))
        for name, own in arms.items()
    ]
    for value, name in _OPERATIONS.items():
        dips = value not in _SYMMETRIC
        reported = "double descent" if dips else "monotonic"
        verdicts.append(
            judge(rules.late_dip("mlp", expected=dips), reported, arms[name], about=name)
        )
    add_verdicts(section, "paper_operations", "operations", verdicts)
    return section


def _depth_section(runs: Runs) -> Section:
    section = _opened("Beside the paper's deeper models", runs, activation=paper.ACTIVATION)
    arms = {depth: by_setting(runs, "depth", depth) for depth in paper.GROKKED_BY_DEPTH}
    present = {depth: own for depth, own in arms.items() if own}
    rows = [
        (depth, median_step(own, "transition"), Number(paper.GROKKED_BY_DEPTH[depth], ","))
        for depth, own in present.items()
    ]
    header = ("layers", "phase II ends at step", Reference())
    section.blocks.append(Table("The grokking transition by depth", header, rows))
    compared = present or arms
    finals = ", ".join(level(paper.TABLE_1[depth, depth][1]) for depth in compared)
    depths = f"depth {', '.join(map(str, compared))}"
    verdicts = [
        judge(rules.three_phases, "yes", arms[1], about="depth 1"),
        judge(rules.lower_with_depth, finals, *compared.values(), about=depths),
    ]
    for depth in (2, 3):
        own, early, about = arms[depth], range(1, depth), f"depth {depth}"
        overall = ", ".join(level(paper.TABLE_1[depth, layer][0]) for layer in (*early, depth))
        widest = max(x for layer in early for x in paper.TABLE_2[depth, layer][::2])
        verdicts += [
            judge(rules.early_layers_higher, overall, own, about=about),
            judge(rules.early_layers_static, f"range up to {widest}", own, about=about),
            judge(rules.cycles, "in every flow", own, about=about),
        ]
    verdicts += [
        judge(
            rules.attention_in_layer(layer, moves=moves),
            f"range {paper.TABLE_2[depth, layer][1]}",
            arms[depth],
            about=f"layer {layer} of {depth}",
        )
        for depth, layer, moves in ((2, 1, True), (3, 1, False), (3, 2, True))
    ]
    add_verdicts(section, "paper_depth", "depth", verdicts)
    return section


def _overfit_section(runs: Runs) -> Section:
    overfit = by_setting(runs, "activation", "selu")
    fractions = {run.settings["train_fraction"] for run in runs}
    if not overfit and len(fractions) > 1:
        overfit = by_setting(runs, "train_fraction", min(fractions))
    grokking = next((own for own in by_arm(runs).values() if own != overfit), [])
    section = _opened("Beside the paper's overfitting control", grokking or overfit)
    verdicts = [
        judge(rules.overfits, "yes", overfit),
        judge(rules.no_attention_dip, "stays high", overfit),
        judge(rules.no_mlp_rise, "flat and low", overfit),
        judge(rules.three_phases, "yes", grokking, about="with enough data"),
    ]
    add_verdicts(section, "paper_overfit", "overfitting", verdicts)
    return section


def _opened(title: str, runs: Runs, **setup: object) -> Section:
    """Say where the runs depart from the paper's size or from `setup`, and add its tables."""
    section, run = Section(title), runs[0]
    steps = run.last.gcs.index[-1]
    differences = [
        f"{name} is {run.settings[name]}, not {value}"
        for name, value in (paper.SETUP | setup).items()
        if run.settings.get(name, value) != value
    ]
    if steps != paper.STEPS:
        differences.append(f"it has {steps:,} steps, not {paper.STEPS:,}")
    if run.default != paper.SIZES:
        differences.append(f"it is scored with {run.default}")
    if differences:
        section.cautions.append(
            f"This is not the paper's set-up ({'; '.join(differences)}). So its claims are not "
            "tested: what is seen or missed here may differ there, as steps and levels do."
        )
    additions = [run for run in runs if run.settings["operation"] == "add"]
    _add_levels(section, [r for r in additions if r.settings["activation"] == paper.ACTIVATION])
    _add_anisotropy(section, [run for run in additions if len(run.layers) == 1])
    return section


def _add_levels(section: Section, runs: Runs) -> None:
    """The paper's Tables 1 and 2."""
    if not (arms := [own for d in paper.GROKKED_BY_DEPTH if (own := by_setting(runs, "depth", d))]):
        return
    header: list[str | Reference] = ["layer"]
    for flow in FLOWS.values():
        header += [flow, Reference()]
    caption = (
        f"{_MEDIANS} Only GeLU runs are compared. The paper's deeper models use GeLU, and it names "
        "no other activation for the one layer in these tables."
    )
    for title, measure, reported in (
        ("Table 1: final GCS", Layer.final, paper.TABLE_1),
        ("Table 2: range of GCS over training", Layer.span, paper.TABLE_2),
    ):
        rows = []
        for own in arms:
            for layers in zip(*(run.layers for run in own), strict=True):
                depth, number = len(own[0].layers), layers[0].number
                row: list[Cell] = [f"{number} of {depth}"]
                for flow, theirs in zip(FLOWS, reported[depth, number], strict=True):
                    row += [median_level(measure(x, flow) for x in layers), Number(theirs, level)]
                rows.append(row)
        section.blocks.append(Table(title, header, rows, caption))


def _add_anisotropy(section: Section, runs: Runs) -> None:
    rows = []
    for activation, (centre, spread) in paper.TABLE_3.items():
        if layers := [run.last for run in by_setting(runs, "activation", activation)]:
            theirs = Worded(f"{centre} ± {spread}", centre, {"sd": spread})
            rows.append((_ACTIVATIONS[activation], anisotropy(layers), theirs))
    if rows:
        header = ("activation", "σ₁/σ_d", Reference())
        caption = f"The mean ± the standard deviation over the points. {_MEDIANS}"
        section.blocks.append(Table("Table 3: anisotropy by activation", header, rows, caption))


phases_sections = _after_the_scores(_phases_section)
activations_sections = _after_the_scores(_activations_section)
operations_sections = _after_the_scores(_operations_section)
depth_sections = _after_the_scores(_depth_section)
overfit_sections = _after_the_scores(_overfit_section)
