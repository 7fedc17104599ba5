"""Numbers as a reader wants them: three digits, with their interval."""

import math
from collections.abc import Callable

from groksweep.analysis.inference.estimate import Estimate
from groksweep.trainables.record.events import Above, Event

NONE = "–"
Format = Callable[[float], str]


def number(value: float | None) -> str:
    if value is None or math.isnan(value):
        return NONE
    if math.isinf(value):
        return "∞" if value > 0 else "−∞"
    if 100 <= abs(value) < 1e6:
        return f"{value:,.0f}".replace("-", "−")
    return f"{value + 0.0:.3g}".replace("e+0", "e").replace("e+", "e").replace("-", "−")


def percent(share: float) -> str:
    """Round to a whole percent, but never to 0% or 100% from a value that is neither."""
    text = f"{share:.0%}"
    if text in ("-0%", "0%", "100%") and share not in (0, 1):
        text = f"{share:.2%}"
    return text.replace("-", "−")


def p_value(p: float | None) -> str:
    if p is None:
        return NONE
    return "< 0.001" if p < 0.001 else f"{p:.3f}" if p < 0.1 else f"{p:.2f}"


def p_clause(p: float | None) -> str:
    text = p_value(p)
    return f"p {text}" if text.startswith("<") else f"p = {text}"


def cell(estimate: Estimate | None, write: Format = number) -> str:
    """Write "value [low, high]" for a table."""
    if estimate is None:
        return NONE
    value, (low, high) = write(estimate.value), _limits(estimate, write)
    if low and high:
        return f"{value} [{low}, {high}]"
    return f"{value} [≥ {low}]" if low else f"{value} [≤ {high}]" if high else value


def clause(estimate: Estimate, unit: str = "", write: Format = number) -> str:
    """Write "value unit (95% interval low to high)" for a sentence."""
    low, high = _limits(estimate, write)
    if low and high:
        interval = f"95% interval {low} to {high}"
    elif low:
        interval = f"95% interval from {low}, with no upper limit"
    else:
        interval = f"95% interval up to {high}" if high else "the data give no interval"
    return f"{write(estimate.value)}{unit} ({interval})"


def ratio_of(log10_difference: Estimate) -> Estimate:
    low, high = (
        None if limit is None or abs(limit) > 300 else 10**limit
        for limit in (log10_difference.low, log10_difference.high)
    )
    return Estimate(10**log10_difference.value, low, high, log10_difference.p)


def _limits(estimate: Estimate, write: Format) -> list[str | None]:
    limits = (estimate.low, estimate.high)
    return [None if limit is None or math.isinf(limit) else write(limit) for limit in limits]


def event_in_words(event: Event) -> str:
    held = f" for {event.held} evaluations in a row" if event.held > 1 else ""
    return f"{event.measure} {'≥' if isinstance(event, Above) else '≤'} {event.threshold:g}{held}"
