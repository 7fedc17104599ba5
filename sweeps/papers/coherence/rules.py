"""The coherence paper's claims, each as a rule that one seed's runs meet or miss."""

from collections.abc import Callable, Iterable
from functools import partial
from itertools import pairwise

import numpy as np
import pandas as pd

from groksweep.analysis.report.blocks.wording import percent
from groksweep.sweeps.papers.coherence.claims import Reading, Rule
from groksweep.sweeps.papers.coherence.phases import find_valleys
from groksweep.sweeps.papers.coherence.runs import (
    FLOWS,
    SYMBOLS,
    ScoredRun,
    correlation,
    correlations,
    level,
)

_STATIC = 0.01
"""A curve whose range is below this share of N is static."""
_FLAT = 0.2
_CORRELATED = 0.9
_NOT_MEMORIZED = Reading(None, "did not memorize")
_NOT_GROKKED = Reading(None, "did not grok")
_TOO_COARSE = Reading(None, "too few snapshots in phase II")

Check = Callable[..., Reading]


def _rule(name: str, wording: str) -> Callable[[Check], Rule]:
    return partial(Rule, name, wording)


def _after_a_delay(check: Check) -> Check:
    """Most claims are about a run that memorized and then grokked, seen often enough between."""

    def guarded(run: ScoredRun) -> Reading:
        memorized, transition = run.phases.memorized, run.phases.transition
        if transition is None:
            return _NOT_GROKKED if run.phases.grokked is None else Reading(None, "no phase II")
        return check(run) if len(run.last.gcs.loc[memorized:transition]) >= 3 else _TOO_COARSE

    return guarded


def _once_grokked(check: Check) -> Check:
    return lambda run: _NOT_GROKKED if run.phases.grokked is None else check(run)


def _through(curve: pd.Series, step: int | None) -> pd.Series:
    """The curve up to its first snapshot at or after `step`."""
    return curve.iloc[: curve.index.searchsorted(step) + 1]


def _climb(run: ScoredRun, flow: str) -> pd.Series:
    """The flow's GCS above its lowest, from there to the end of phase II."""
    curve = _through(run.last.gcs[flow], run.phases.transition)
    return curve.loc[curve.idxmin() :] - curve.min()


def _levels(values: Iterable[float]) -> str:
    return " / ".join(map(level, values))


def _all_move(run: ScoredRun, moves: dict[str, float], verb: str) -> Reading:
    holds = all(move >= run.last.margin(flow) for flow, move in moves.items())
    return Reading(holds, f"{verb} {_levels(moves.values())}")


@_rule("Collapse in phase I", "every flow has fallen by the first snapshot from memorization on.")
def collapse(run: ScoredRun) -> Reading:
    if run.phases.memorized is None:
        return _NOT_MEMORIZED
    curves = {flow: _through(run.last.gcs[flow], run.phases.memorized) for flow in FLOWS}
    return _all_move(
        run, {f: curve.iloc[0] - curve.iloc[-1] for f, curve in curves.items()}, "fall"
    )


@_rule("Rise in phase II", "every flow rises from its lowest value by the end of phase II.")
@_after_a_delay
def rise(run: ScoredRun) -> Reading:
    return _all_move(run, {flow: _climb(run, flow).max() for flow in FLOWS}, "rise")


@_rule("High in phase III", "the overall and MLP flows end in the upper half of their ranges.")
@_after_a_delay
def settle(run: ScoredRun) -> Reading:
    layer = run.last
    shares = [
        (layer.final(flow) - layer.gcs[flow].min()) / (layer.span(flow) or 1)
        for flow in ("overall", "mlp")
    ]
    return Reading(bool(min(shares) > 0.5), "end at {:.0%} and {:.0%} of range".format(*shares))


@_rule(
    "Three phases",
    "every flow has fallen by memorization and rises from its lowest by the end of phase II, and "
    "the overall and MLP flows end in the upper half of their ranges.",
)
@_after_a_delay
def three_phases(run: ScoredRun) -> Reading:
    fell, rose, settled = (rule.check(run) for rule in (collapse, rise, settle))
    ending = "" if settled.holds else f"; {settled.numbers}"
    holds = fell.holds and rose.holds and settled.holds
    return Reading(holds, f"{fell.numbers}; {rose.numbers}{ending}")


def _attention_first(attention: int, mlp: int) -> Reading:
    holds = None if attention == mlp else bool(attention < mlp)
    return Reading(holds, f"attention at step {attention:,}, MLP at {mlp:,}")


@_rule(
    "Attention bottoms out first",
    "up to the end of phase II, the attention flow is lowest at an earlier snapshot than the MLP "
    "flow. The same snapshot cannot tell.",
)
@_after_a_delay
def attention_lowest_first(run: ScoredRun) -> Reading:
    return _attention_first(*(_climb(run, flow).index[0] for flow in ("attention", "mlp")))


def _attention_climbs_first(run: ScoredRun, height: Callable[[str, pd.Series], float]) -> Reading:
    """Which flow first gets as far above its low as `height` makes of its curve from there on."""
    steps = []
    for flow in ("attention", "mlp"):
        if (climb := _climb(run, flow)).max() < run.last.margin(flow):
            numbers = f"{FLOWS[flow]} rises only {level(climb.max())} in phase II"
            return Reading(flow == "mlp", numbers)
        later = run.last.gcs[flow].loc[climb.index[0] :]
        gain = later - later.iloc[0]
        steps.append((gain >= height(flow, gain)).idxmax())
    return _attention_first(*steps)


@_rule(
    "Attention starts to rise first",
    "in phase II, the attention flow has risen from its low at an earlier snapshot than the MLP "
    "flow (or that does not rise). The same snapshot cannot tell.",
)
@_after_a_delay
def attention_starts_first(run: ScoredRun) -> Reading:
    return _attention_climbs_first(run, lambda flow, _: run.last.margin(flow))


@_rule(
    "Attention is halfway first",
    "the attention flow rises in phase II, and is halfway from that low to its later high at an "
    "earlier snapshot than the MLP flow (or that does not rise). The same snapshot cannot tell.",
)
@_after_a_delay
def attention_halfway_first(run: ScoredRun) -> Reading:
    return _attention_climbs_first(run, lambda _, gain: gain.max() / 2)


@_rule("Attention dips again", "its GCS has a valley, a peak and a second valley.")
@_after_a_delay
def second_dip(run: ScoredRun) -> Reading:
    points = run.last.turning_points()
    if not (peak := points["peak"]) or not (valley := points["second valley"]):
        if len(run.last.gcs.loc[run.phases.transition :]) < 3:
            return Reading(None, "too few snapshots in phase III")
        return Reading(False, "no second valley")
    return Reading(True, f"{level(peak.value)} to {level(valley.value)} at step {valley.step:,}")


def _late_dip(flow: str, expected: bool, run: ScoredRun) -> Reading:
    curve, end = run.last.gcs[flow], run.phases.transition or 0
    if len(curve.loc[end:]) < 3:
        return Reading(None, "too few snapshots in phase III")
    valleys = curve.index[find_valleys(curve, run.last.prominence(flow))]
    if not len(again := valleys[1:]):
        return Reading(not expected, "no second valley")
    step = curve[again[again > end]].idxmin() if again[-1] > end else again[-1]
    dipped = bool(step > end)
    return Reading(dipped == expected, f"valley at step {step:,}; phase III from {end:,}")


def late_dip(flow: str, *, expected: bool = True) -> Rule:
    name = FLOWS[flow][0].upper() + FLOWS[flow][1:]
    return Rule(
        f"{name} {'dips' if expected else 'does not dip'} in phase III",
        f"its GCS has {'a' if expected else 'no'} valley, other than its first, after phase II.",
        _after_a_delay(partial(_late_dip, flow, expected)),
    )


@_rule(
    "Iso-dimensional phase II",
    "in the first half of phase II, the attention flow rises while the participation ratio moves "
    f"by at most {_FLAT:.0%} of its range.",
)
@_after_a_delay
def iso_dimensional(run: ScoredRun) -> Reading:
    start, end = run.phases.memorized, run.phases.transition
    assert start is not None
    assert end is not None
    layer, silent = run.last, slice(start, (start + end) // 2)
    if len(curve := layer.gcs["attention"].loc[silent]) < 3:
        return _TOO_COARSE
    gain = curve.iloc[-1] - curve.min()
    moved = np.ptp(layer.participation.loc[silent]) / (np.ptp(layer.participation) or 1)
    holds = bool(gain >= layer.margin("attention") and moved <= _FLAT)
    return Reading(holds, f"GCS rises {level(gain)}; ratio moves {moved:.0%} of range")


@_rule("No isotropic point", "σ₁/σ_d is at least 2 at every point of the reference geometry.")
def anisotropic(run: ScoredRun) -> Reading:
    points = run.last.isotropic_points
    return Reading(points == 0, f"{points} of {run.default.samples:,}")


def robust_to(size: str) -> Rule:
    def check(run: ScoredRun) -> Reading:
        if len(layers := run.varying(size)) < 2:
            return Reading(None, f"only one {SYMBOLS[size]} was scored")
        lowest = correlations(list(layers.values()), "attention").min()
        return Reading(
            None if np.isnan(lowest) else bool(lowest > _CORRELATED),
            f"lowest r {correlation(lowest)}, {SYMBOLS[size]} = {min(layers)} to {max(layers):,}",
        )

    return Rule(
        f"Robust to {SYMBOLS[size]}",
        f"all attention curves that differ only in {SYMBOLS[size]} have r > {_CORRELATED:.2f}.",
        check,
    )


@_rule(
    "Groks sooner",
    "the first arm reaches the grok threshold before the second. A run that did not grok counts as "
    "later if it trained for at least as long.",
)
def sooner(first: ScoredRun, second: ScoredRun) -> Reading:
    steps = [run.phases.grokked for run in (first, second)]
    ends = [run.last.gcs.index[-1] for run in (first, second)]
    numbers = " against ".join(
        f"over {end:,}" if step is None else f"{step:,}"
        for step, end in zip(steps, ends, strict=True)
    )
    one, other = (end + 0.5 if s is None else s for s, end in zip(steps, ends, strict=True))
    decided = one != other and steps[0 if one < other else 1] is not None
    return Reading(bool(one < other) if decided else None, f"step {numbers}")


@_rule("Last layer lower with depth", "its final attention GCS falls with every layer added.")
def lower_with_depth(*runs: ScoredRun) -> Reading:
    if len(runs) < 2:
        return Reading(None, "only one depth was run")
    if any(run.phases.grokked is None for run in runs):
        return Reading(None, "not every depth grokked")
    finals = [run.last.final("attention") for run in runs]
    return Reading(all(a > b for a, b in pairwise(finals)), ", ".join(map(level, finals)))


@_rule("Early layers end higher", "every earlier layer's final overall GCS is above the last's.")
@_once_grokked
def early_layers_higher(run: ScoredRun) -> Reading:
    finals = [layer.final("overall") for layer in run.layers]
    return Reading(min(finals[:-1]) > finals[-1], ", ".join(map(level, finals)))


@_rule(
    "Early layers static",
    f"in every earlier layer, the overall and MLP flows range over at most {_STATIC:.0%} of N.",
)
@_once_grokked
def early_layers_static(run: ScoredRun) -> Reading:
    widest = max(layer.span(flow) for layer in run.layers[:-1] for flow in ("overall", "mlp"))
    return Reading(widest <= _STATIC * run.default.samples, f"range up to {level(widest)}")


def attention_in_layer(number: int, *, moves: bool) -> Rule:
    @_once_grokked
    def check(run: ScoredRun) -> Reading:
        span = run.layers[number - 1].span("attention")
        return Reading((span > _STATIC * run.default.samples) == moves, f"range {level(span)}")

    return Rule(
        "Attention moves" if moves else "Attention static",
        f"its GCS ranges over {'more than' if moves else 'at most'} {_STATIC:.0%} of N.",
        check,
    )


@_rule("Cycles in the last layer", "each of its flows has at least two valleys.")
@_once_grokked
def cycles(run: ScoredRun) -> Reading:
    valleys = [len(find_valleys(run.last.gcs[flow], run.last.prominence(flow))) for flow in FLOWS]
    return Reading(min(valleys) >= 2, f"{' / '.join(map(str, valleys))} valleys")


@_rule("Memorizes without grokking", "only training accuracy reaches its threshold.")
def overfits(run: ScoredRun) -> Reading:
    if run.phases.memorized is None:
        return Reading(False, _NOT_MEMORIZED.numbers)
    best = percent(run.curves["val_accuracy"].max())
    return Reading(run.phases.grokked is None, f"validation accuracy up to {best}")


def _in_overfitting(check: Check) -> Check:
    return lambda run: check(run) if overfits.check(run).holds else Reading(None, "did not overfit")


@_rule("No dip in attention", "the overfitting run's attention GCS never falls below its start.")
@_in_overfitting
def no_attention_dip(run: ScoredRun) -> Reading:
    curve = run.last.gcs["attention"]
    fall = curve.iloc[0] - curve.min()
    return Reading(bool(fall < run.last.margin("attention")), f"falls {level(fall)}")


@_rule("No rise in the MLP", "the overfitting run's MLP GCS does not rise from its lowest value.")
@_in_overfitting
def no_mlp_rise(run: ScoredRun) -> Reading:
    curve = run.last.gcs["mlp"]
    gain = curve.loc[curve.idxmin() :].max() - curve.min()
    return Reading(bool(gain < run.last.margin("mlp")), f"rises {level(gain)}")
