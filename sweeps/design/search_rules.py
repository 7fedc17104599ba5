"""Turn a study's `Search` into the rules that are stored, and refuse what cannot be searched."""

import math
from collections.abc import Mapping
from itertools import islice
from typing import Any

from groksweep.cluster.search.arms import problem_with
from groksweep.cluster.search.sampling import draws
from groksweep.sweeps.design.search import Range, Search, Values
from groksweep.sweeps.design.study import MAX_ARM_NAME, Study
from groksweep.trainables.config.names import as_stored
from groksweep.trainables.config.run_settings import RunSettings
from groksweep.trainables.errors import InputError, unknown
from groksweep.trainables.own_loop.keywords import is_plain
from groksweep.trainables.parts.fields import unwrapped
from groksweep.trainables.record.horizons import rounded_up
from groksweep.trainables.record.questions import Question
from groksweep.trainables.record.search import Dimension, SearchRecord, Space
from groksweep.trainables.record.study import MAX_RUNS, StudyRecord

FIRST_SEED = 1_000_000
MAX_CHOICES = 1_000

_PAUSES = (10, 15, 20, 25, 30, 40, 50, 60, 80)
"""And ten times these, and so on."""
_SCHEDULE = ("schedule", "warmup_fraction")
_TRIES = 50


def search_rules(
    study: Study, search: Search, asked: StudyRecord, starts: Mapping[str, RunSettings]
) -> SearchRecord:
    """`asked` and `starts` are the study with the options applied."""
    flats = {arm: settings.flat() for arm, settings in study.arm_settings().items()}
    _check_names(search, flats)
    for arm, settings in starts.items():
        if asked.arms[arm].fork:
            raise InputError(
                f"{arm!r} is a fork, which a search cannot vary. Leave it out with --arms."
            )
        if not (settings.events.awaited or asked.question):
            raise InputError(
                f"A search needs runs that can grok, and {arm!r} has no grok_accuracy or event."
            )
        if len(f"{arm}#{search.trials - 1}") > MAX_ARM_NAME:
            raise InputError(f"{arm!r} leaves no room for a candidate's number. Shorten the name.")
    if (runs := len(starts) * search.trials * search.seeds) > MAX_RUNS:
        raise InputError(
            f"The search could have {runs:,} runs, and the limit is {MAX_RUNS:,}. Use fewer "
            "--trials, or split the arms with --arms and --name."
        )
    seeds = list(range(FIRST_SEED, FIRST_SEED + search.seeds))
    if used := set(seeds).intersection(run.seed for run in asked.runs):
        raise InputError(
            f"The search uses the seed {min(used)}, so it cannot confirm the winners. Give the "
            f"study seeds below {FIRST_SEED:,}."
        )
    shared = [name for name in search.space if all(name in flat for flat in flats.values())]
    spaces = {arm: _space(search, shared, arm, start) for arm, start in starts.items()}
    if not any(spaces.values()):
        raise _empty(next(iter(spaces)))
    _refuse_to_erase_differences(spaces, starts)
    horizon = min(run.stop.horizon for run in asked.runs)
    # A schedule that is tuned toward one horizon is another schedule toward another.
    is_scheduled = any(settings.depends_on_horizon for settings in starts.values())
    if not is_scheduled and all(space.keys().isdisjoint(_SCHEDULE) for space in spaces.values()):
        horizon = min(horizon, max(_horizon_for(search, start) for start in starts.values()))
    age = min(horizon, asked.runs[0].stop.min_epochs) if search.objective == "kappa" else 0
    kappa_epoch = next(filter(asked.kind.has_kappa, range(age, -1, -1)))
    if search.objective == "kappa" and not kappa_epoch:
        raise InputError("κ is compared at min_epochs, which is 0. Use --set min_epochs=100.")
    objective = "kappa" if search.objective == "kappa" else "time"
    if question := asked.question:
        _check_question(question, search, asked, horizon)
        objective, kappa_epoch = str(question), question.last_age(horizon)
    usual = (epoch * 10**power for power in range(6) for epoch in _PAUSES)
    pauses = usual if search.prune_at is None and not question else search.prune_at or ()
    return SearchRecord(
        spaces=spaces,
        objective=objective,
        seeds=seeds,
        horizon=horizon,
        kappa_epoch=kappa_epoch,
        prune_at=sorted({epoch for epoch in pauses if epoch < horizon}),
        trials=search.trials,
        at_once=search.at_once,
    )


def _horizon_for(search: Search, start: RunSettings) -> int:
    """The search's horizon, rounded up to an evaluation if there is an event to wait for."""
    return rounded_up(
        search.horizon.age(start), start.evaluate_every if start.events.awaited else 1
    )


def _check_question(question: Question, search: Search, asked: StudyRecord, horizon: int) -> None:
    if question.measure.partition("/")[0] in asked.follow_ups:
        raise InputError(
            f"A search computes no follow-ups, so it cannot aim at {question}. Log that number as "
            "a measure, or name another --objective."
        )
    if question.last_age(horizon) > horizon:
        raise InputError(f"{question} lies beyond the search's horizon, {horizon:,}. Raise that.")
    if search.prune_at:
        raise InputError(
            f"An early value does not bound {question}, so no candidate is pruned. Leave out "
            "prune_at, or give the search a shorter horizon."
        )


def _check_names(search: Search, flats: Mapping[str, Mapping[str, Any]]) -> None:
    """Against all of the study's arms, or --arms could make a setting look misspelt."""
    known = dict.fromkeys(name for flat in flats.values() for name in flat)
    for name in search.space:
        if name not in known:
            raise InputError(f"In the search space: {unknown('setting', name, known)}")
    for arm, space in search.by_arm.items():
        if arm not in flats:
            raise InputError(f"In the search's by_arm: {unknown('arm', arm, flats)}")
        for name in space:
            if name not in flats[arm]:
                problem = unknown("setting", name, flats[arm])
                raise InputError(f"In the search space of {arm!r}: {problem}")


def _refuse_to_erase_differences(
    spaces: Mapping[str, Space], starts: Mapping[str, RunSettings]
) -> None:
    alike: dict[str, str] = {}
    for arm, space in spaces.items():
        flat = starts[arm].flat()
        other = alike.setdefault(repr((space, [v for k, v in flat.items() if k not in space])), arm)
        if names := [name for name in space if flat[name] != starts[other].flat()[name]]:
            raise InputError(
                f"The arms {other!r} and {arm!r} differ only in {', '.join(names)}, and searching "
                "that would make them one arm. Take it out of the space, or choose with --arms."
            )


def _space(search: Search, shared: list[str], arm: str, start: RunSettings) -> Space:
    declared, own = {**search.space, **search.by_arm.get(arm, {})}, start.flat()
    # What all arms have is drawn first, and so from the same random numbers.
    names = sorted(declared, key=lambda name: name not in shared)
    try:
        space = {name: _dimension(name, declared[name], start) for name in names if name in own}
        for name, dimension in space.items():
            for value in dimension.choices or (dimension.low, dimension.high):
                _require_usable(start, space, name, value)
        _require_a_candidate(start, space)
    except InputError as error:
        raise InputError(f"The search space of {arm!r} is impossible: {error}") from None
    varies = (len(one.choices) > 1 if one.choices else one.low < one.high for one in space.values())
    if space and not any(varies):
        raise _empty(arm)
    return space


def _empty(arm: str) -> InputError:
    return InputError(
        f"The search space of {arm!r} is empty: it varies no setting that this arm has. Add one, "
        "or choose the arms to search with --arms."
    )


def _dimension(name: str, values: Values, start: RunSettings) -> Dimension:
    if reason := start.why_not_tunable(name):
        raise InputError(f"{name} is no setting to tune: {reason}. Make arms that differ in it.")
    if not isinstance(values, Range):
        if len(values) > MAX_CHOICES:
            raise InputError(f"{name} has over {MAX_CHOICES:,} choices. Use a Range.")
        values = list(map(unwrapped, values))
        if not all(map(is_plain, values)):
            raise InputError(
                f"The choices for {name} must be numbers or text. Make arms of others."
            )
        choices = [_as_the_arm_has_it(start, name, value) for value in values]
        return Dimension([one for place, one in enumerate(choices) if one not in choices[:place]])
    now = start.flat()[name]
    if now is not None and type(now) not in (int, float):
        raise InputError(f"{name} is no number, so it has no Range. Give a [list] of choices.")
    fraction = values.low + min(1, values.high - values.low) / math.pi
    # A loop's `weight_decay=0` takes fractions, and so does its `width=64`, which fails on them.
    is_for_fractions = now is None or values.high <= 1 or not values.low.is_integer()
    if isinstance(now, float) or (is_for_fractions and not problem_with(start, {name: fraction})):
        return Dimension(None, values.low, values.high, values.log)
    low, high = math.ceil(values.low), math.floor(values.high)
    if low > high:
        raise InputError(f"{name} is a whole number, and {values} holds none.")
    return Dimension(None, low, high, values.log, is_whole=True)


def _as_the_arm_has_it(start: RunSettings, name: str, value: Any) -> Any:
    """So that 1, 1.0 and "1" are one choice. A value that needs others to change stays as it is."""
    if problem_with(start, {name: value}):
        return as_stored(name, value)
    return start.changed({name: value}).flat()[name]


def _require_usable(start: RunSettings, space: Space, name: str, value: Any) -> None:
    """A width may need another number of heads, so the other settings get a few tries."""
    problem = problem_with(start, {name: value})
    others = islice(draws(space, known=(), number=0), _TRIES)
    if problem and all(problem_with(start, values | {name: value}) for values in others):
        raise InputError(problem)


def _require_a_candidate(start: RunSettings, space: Space) -> None:
    """Values that each fit the starting point may still never fit together."""
    problems = (problem_with(start, values) for values in draws(space, known=(), number=1))
    if (first := next(problems)) and all(problems):
        raise InputError(f"none of its combinations can be built. In one of them: {first}")
