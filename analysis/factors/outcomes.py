"""What is analyzed of each run, and where the run lies in its grid."""

from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from groksweep.trainables.errors import InputError, unknown
from groksweep.trainables.record.events import Event
from groksweep.trainables.record.questions import Question, as_question

if TYPE_CHECKING:
    from groksweep.analysis.results import Results

Of = Question | Event | str | Callable[[pd.DataFrame], Any] | None
"""A question, an event to time, a column of `runs`, or a function of a run's history."""


@dataclass(frozen=True)
class Outcome:
    name: str
    runs: pd.DataFrame
    """Those with a `value`, by their place in `Results.runs`, with `arm` and `seed`. `side` is 1
    where the true value lies above that, as a censored time does, and −1 where it lies below."""
    age: str = ""
    """Of a time, its name with its unit, such as "grok epoch"."""

    @property
    def is_time(self) -> bool:
        return bool(self.age)

    @property
    def title(self) -> str:
        return self.age or self.name

    @property
    def is_class(self) -> bool:
        return self.runs["value"].dtype.kind not in "iuf"

    @property
    def is_mostly_censored(self) -> bool:
        return bool((self.runs["side"] != 0).mean() > 0.5)

    @property
    def medians(self) -> pd.Series:
        """By arm. One is infinite if it falls on a run that is censored, or has diverged."""
        side = self.runs["side"]
        values = self.runs["value"].astype(float).mask(side != 0, side * np.inf)
        return values.groupby(self.runs["arm"], sort=False).median()

    @property
    def is_positive(self) -> bool:
        """If so, effects are ratios."""
        return bool((self.runs["value"] > 0).all())

    @property
    def modelled(self) -> pd.DataFrame:
        """`runs` with `y`: the value's logarithm, if all have one."""
        if self.is_class:
            raise InputError(f"Effects need a number for each run, and {self.name} gives classes.")
        values = self.runs["value"].astype(float)
        return self.runs.assign(y=np.log(values) if self.is_positive else values)


def outcome_of(results: "Results", of: Of = None) -> Outcome:
    """By default it is the study's own question, or else the time to its event."""
    of = (results.record.question or "time") if of is None else of
    if isinstance(of, Event):
        times = results.times(of).assign(horizon=results.runs["horizon"])
        if times["time"].isna().any():
            raise InputError(f"Some runs have no time to {of}. Add it to the study's events.")
        return _times(results, results.in_time_unit(times), f"{results.time_unit} of {of}")
    if of == "time":
        return _times(results, results.timed, results.words.age(results.time_unit))
    if callable(of):
        name, values = getattr(of, "__name__", "value").strip("<>"), per_run(results, of)
    elif isinstance(of, str) and "(" not in of:
        if of not in results.runs:
            problem = unknown("column", of, results.runs.columns)
            raise InputError(f"{problem} For a measure, write Final({of!r}).")
        name, values = of, results.runs[of]
    else:
        question = as_question(of)
        name, values = question.in_words(results.unit), results.values(question)["value"]
    runs = results.runs[["arm", "seed"]].assign(value=values, side=0).dropna().infer_objects()
    if runs["value"].dtype.kind == "f":
        # A diverged run lies beyond all the others.
        finite = runs["value"][np.isfinite(runs["value"])]
        runs["side"] = np.sign(runs["value"]) * np.isinf(runs["value"])
        runs["value"] = runs["value"].clip(finite.min(), finite.max())
    return Outcome(name, runs)


def _times(results: "Results", runs: pd.DataFrame, age: str) -> Outcome:
    """A fork's time counts from the fork."""
    starts = {arm: age for arm, (_, age) in results.fork_times.items()}
    time = runs["time"] - runs["arm"].map(starts).fillna(0)
    runs = runs[["arm", "seed"]].assign(value=time, side=1 - runs["event"])
    return Outcome("time", runs[time > 0], age)


def per_run(results: "Results", function: Callable[[pd.DataFrame], Any]) -> pd.Series:
    """Call `function` with the history of each finished run. The others get NaN."""
    runs = results.runs[~results.runs["outcome"].isin(["pending", "crashed", "pruned"])]
    found = {}
    for place, run in runs.iterrows():
        history = pd.DataFrame(results.source.history(run["run_id"]))
        found[place] = value = function(history.assign(arm=run["arm"], seed=run["seed"]))
        if not (value is None or np.isscalar(value)):
            raise InputError(f"The function must give a run a name or a number, not {value!r:.60}.")
    return pd.Series(found).reindex(results.runs.index)


def factors_of(results: "Results") -> pd.DataFrame:
    """The grid's arms, with a column for each factor that varies: numbers, or else text.

    Of several grids it is the largest. Without one, the table is empty.
    """
    places = {name: arm.factors for name, arm in results.record.arms.items() if arm.factors}
    kinds = Counter(frozenset(own) for own in places.values())
    largest = max(kinds, key=kinds.__getitem__, default=None)
    cells = {arm: own for arm, own in places.items() if own.keys() == largest}
    table = pd.DataFrame(list(cells.values()), index=list(cells))
    for name in (name for name in table if not name.startswith("seed_of_")):  # seeds are labels
        with suppress(ValueError):
            numbers = table[name].astype(float)
            if np.isfinite(numbers).all() and numbers.nunique() == table[name].nunique():
                table[name] = numbers
    return table.loc[:, table.nunique() > 1]


def with_factors(results: "Results") -> pd.DataFrame:
    """`runs`, in which a factor takes the place of any column of its name."""
    factors = factors_of(results)
    own = {name: results.runs["arm"].map(factors[name]) for name in factors}
    # Outside the grid, an arm keeps its own setting.
    settings = {name: results.runs.get(f"setting.{name}", results.runs.get(name)) for name in own}
    is_cell = results.runs["arm"].isin(factors.index)
    return results.runs.assign(**{name: own[name].where(is_cell, settings[name]) for name in own})


def levels_of(factor: pd.Series) -> list[Any]:
    """Numbers ascend, and other levels stay as they were given."""
    levels = list(factor.dropna().unique())
    return sorted(levels) if factor.dtype.kind in "iuf" else levels


def label(level: object) -> str:
    return f"{level:.12g}" if isinstance(level, float) else str(level)
