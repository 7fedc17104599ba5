"""What `Study.analyses` lists: functions from results to sections, ours by name or a user's own."""

import inspect
from collections.abc import Callable, Iterable
from pkgutil import resolve_name
from typing import Any

from groksweep.sweeps import papers
from groksweep.trainables.errors import InputError, located, unknown

Function = Callable[..., Any]

BUILT_IN = {
    "mediation": "groksweep.analysis.report.mediation:mediation_sections",
    **papers.ANALYSES,
}


def built_in(name: str) -> Function:
    function: Function = resolve_name(BUILT_IN[name])
    return function


def plug_ins() -> list[Function]:
    return list(map(resolve_name, papers.PLUG_INS))


def by_name(analyses: Iterable[str | Function]) -> dict[str, Function | None]:
    """Check them, and give each the name under which it is stored. Ours have no function here."""
    named: dict[str, Function | None] = {}
    for place, analysis in enumerate(analyses, start=1):
        if isinstance(analysis, str):
            if analysis not in BUILT_IN:
                error = unknown("analysis", analysis, BUILT_IN)
                raise InputError(f"{error} List a function of your own without quotes.")
            named[analysis] = None
        else:
            _require_one_parameter(analysis)
            name = f"{getattr(analysis, '__name__', type(analysis).__name__)}()"
            named[f"{name}, number {place}" if name in named else name] = analysis
    return named


def own_functions(analyses: Iterable[str | Function]) -> dict[str, Function]:
    return {name: own for name, own in by_name(analyses).items() if own is not None}


def _require_one_parameter(function: Function) -> None:
    """Refuse a wrong signature now, and not once the study has trained for hours."""
    if not callable(function):
        raise InputError(
            f"analyses holds {function!r:.60}, but takes names, and functions that return a "
            "Section. List the function itself, without calling it."
        )
    try:
        inspect.signature(function).bind("results")
    except TypeError:
        raise InputError(f"{located(function)} must take (results).") from None
