"""Ask Optuna for the next candidate, and tell it of those that have been judged."""

import json
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import optuna
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.trial import FrozenTrial, TrialState

from groksweep.trainables.numerics.random_streams import stream_seed
from groksweep.trainables.record.search import RANDOM_TRIALS, Candidate, Dimension, Space

_TPE_DRAWS = 5
_DRAWS = 200
_DIGITS = 3

_STATES = {
    "complete": TrialState.COMPLETE,
    "pruned": TrialState.PRUNED,
    "crashed": TrialState.FAIL,
}

optuna.logging.set_verbosity(optuna.logging.ERROR)


def proposal(
    space: Space,
    known: Sequence[Candidate],
    number: int,
    is_wanted: Callable[[dict[str, Any]], bool],
) -> dict[str, Any] | None:
    """The first wanted draw, a function of `known` and `number`. None: the space is spent."""
    return next(filter(is_wanted, draws(space, known, number)), None)


def draws(space: Space, known: Sequence[Candidate], number: int) -> Iterator[dict[str, Any]]:
    """Every arm has the same random numbers, so none is luckier in the settings that they share."""
    trials = [as_trial(space, candidate) for candidate in _ranked(known)]
    # A starting point outside the space says nothing about any point in it.
    trials = [trial for trial in trials if trial.params.keys() == space.keys()]
    distributions = {name: _distribution(dimension) for name, dimension in space.items()}
    for draw in range(_DRAWS):
        seed = stream_seed(number, "search", draw) % 2**32
        sampler = optuna.samplers.TPESampler(n_startup_trials=RANDOM_TRIALS, seed=seed)
        study = optuna.create_study(sampler=sampler)
        study.add_trials(trials if draw < _TPE_DRAWS else [])
        params = study.ask(distributions).params
        yield {name: _value(space[name], params[name]) for name in space}


def _ranked(known: Sequence[Candidate]) -> list[Candidate]:
    """Give each a rank as its value, which is all that TPE uses of one.

    Most candidates have no result. To Optuna they would tie, and it would favour the earliest.
    """

    def standing(candidate: Candidate) -> tuple[float, float]:
        if candidate.objective is not None and candidate.grokked != 0:
            return candidate.objective, 0
        return math.inf, -candidate.closeness

    judged = [candidate for candidate in known if candidate.state != "crashed"]
    order = sorted(map(standing, judged))
    return [replace(c, state="complete", objective=order.index(standing(c))) for c in judged]


def as_trial(space: Space, candidate: Candidate, sign: int = 1) -> FrozenTrial:
    """A pruned candidate has no value. One that is complete and has none ranks last."""
    params = _params(space, candidate.values)
    value = sign * math.inf if candidate.objective is None else candidate.objective
    pruned = {"pruned_at": candidate.pause} if candidate.state == "pruned" else {}
    return optuna.trial.create_trial(
        state=_STATES[candidate.state],
        value=value if candidate.state == "complete" else None,
        params=params,
        distributions={name: _distribution(space[name]) for name in params},
        user_attrs={"arm": candidate.name, "settings": candidate.values, **pruned},
    )


def _distribution(dimension: Dimension) -> BaseDistribution:
    if dimension.choices is not None:
        return CategoricalDistribution([_label(choice) for choice in dimension.choices])
    if dimension.is_whole:
        return IntDistribution(int(dimension.low), int(dimension.high), log=dimension.log)
    return FloatDistribution(dimension.low, dimension.high, log=dimension.log)


def _params(space: Space, values: Mapping[str, Any]) -> dict[str, Any]:
    def holds(dimension: Dimension, value: Any) -> bool:
        if dimension.choices is not None:
            return value in dimension.choices
        return value is not None and dimension.low <= value <= dimension.high

    return {name: _label(values[name]) for name in space if holds(space[name], values[name])}


def _value(dimension: Dimension, param: Any) -> Any:
    if dimension.choices is not None:
        return next(choice for choice in dimension.choices if _label(choice) == param)
    if dimension.is_whole:
        return param
    # Few enough digits to copy into a paper, and more where the range is narrow, as 0.99 to 0.999.
    scale = max(abs(dimension.low), abs(dimension.high)) / (dimension.high - dimension.low)
    rounded = float(f"{param:.{_DIGITS + max(0, int(math.log10(scale)))}g}")
    return min(max(rounded, dimension.low), dimension.high)


def _label(value: Any) -> Any:
    """Optuna's choices cannot be lists."""
    return json.dumps(value) if isinstance(value, list) else value
