"""A study's results, as a notebook, a user's section and every section of ours get them."""

import warnings
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
import pandas as pd

from groksweep.analysis.factors.outcomes import Of, per_run
from groksweep.analysis.inference.verdicts import Contrast, scale_of
from groksweep.analysis.runs import in_steps
from groksweep.analysis.study_design import StudyDesign, time_scales
from groksweep.analysis.words import count
from groksweep.trainables.errors import InputError, unknown
from groksweep.trainables.record.checkpoint import Summary
from groksweep.trainables.record.events import Event, parsed
from groksweep.trainables.record.progress import SAME_AGE_EPOCH, Row
from groksweep.trainables.record.questions import Question, as_question
from groksweep.trainables.record.study import StudyRecord, Verification

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from groksweep.analysis.report.assembly import Report
    from groksweep.analysis.survival.contrasts import ColumnContrasts, TimeContrasts
    from groksweep.cluster.follow_ups.snapshots import Snapshot

KAPPAS = ("kappa", "kappa_arithmetic", "kappa_embed", "kappa_attn", "kappa_mlp", "kappa_unembed")
USUAL_MEASURES = (
    "train_loss",
    "train_accuracy",
    "val_accuracy",
    "val_loss",
    "weight_norm",
    *KAPPAS,
)
LOG_KAPPA = "log₁₀ κ"
"""A column whose name appears in the estimators' sentences."""

Point = tuple[str, str, float, str, float]
"""A run's id, its arm, a step, and the name and the value of what was measured there."""


class Source(Protocol):
    """What is too large to hold, and is read when asked for. `FolderSource` reads a folder."""

    def history(self, run_id: str) -> Iterable[Row]: ...
    def thinned(
        self, run_ids: Collection[str], is_wanted: Callable[[str], bool]
    ) -> Iterator[tuple[str, list[Row]]]: ...
    def times(self, event: Event) -> Sequence[tuple[int | None, int | None]]: ...
    def values(self, question: Question) -> Sequence[tuple[float, float]]: ...
    def follow_up(self, name: str) -> pd.DataFrame: ...
    def references(self, name: str) -> pd.DataFrame: ...
    def problems(self, names: Collection[str] | None = None) -> list[str]: ...
    def own_points(self) -> Iterable[Point]: ...
    def follow_up_points(self, names: Collection[str]) -> Iterable[Point]: ...
    def snapshot(self, arm: str, seed: int, step: int | None) -> "Snapshot": ...
    def report(self) -> "Report": ...


@dataclass(kw_only=True, eq=False)
class Results(StudyDesign):
    """What the folder held when this was made. `load` and `run` return one.

    Attributes:
        path: the study's folder, which holds `report.html`.
        runs: one row per run, with the columns of `runs.csv`.
    """

    name: str
    path: Path
    source: Source
    summaries: Mapping[str, Summary]  # by run id, of each run's latest checkpoint
    has_kappa: bool
    corrections: Sequence[str] = ()  # sentences on removed arms, and on code that has changed
    never_logged: Sequence[str] = ()  # sentences on the runs that lack an event's measure
    verifications: Sequence[Verification] = ()  # of the runs that were trained again
    cut_short: int = 0  # how many runs stopped at another event, before this one could be seen

    def __repr__(self) -> str:
        outcomes = self.runs["outcome"].value_counts().items()
        return f"<Results in {self.path}: {', '.join(f'{n} {name}' for name, n in outcomes)}>"

    def _repr_html_(self) -> str:
        return self._glance

    @cached_property
    def _glance(self) -> str:
        return self.source.report().glance()

    def figures(self) -> dict[str, "Figure"]:
        """The report's figures by the names of their files, drawn anew for you to restyle."""
        figures = {one.name: one.figure for one in self.source.report().pictures if one.figure}
        for figure in figures.values():
            figure.set_layout_engine("constrained")
        return figures

    def histories(self) -> pd.DataFrame:
        """One row per run and evaluation, with `run_id`, `arm`, `seed` and every measure."""
        frames = [
            pd.DataFrame(self.source.history(run_id)).assign(run_id=run_id)
            for run_id in self.summaries
        ]
        rows = pd.concat(frames) if frames else pd.DataFrame(columns=["run_id", "epoch", "step"])
        return self.runs[["run_id", "arm", "seed"]].merge(rows, on="run_id")

    def times(self, event: Event | str) -> pd.DataFrame:
        """`arm`, `seed`, `time` and `event` of each run, for any event on what was logged.

        The last two are NaN for a run that has stopped short of both the event and the horizon.
        """
        event = event if isinstance(event, Event) else parsed(str(event))
        found = self.source.times(event)
        times = pd.DataFrame(found, columns=["time", "event"]).apply(pd.to_numeric)
        if unknowns := int(times["time"].isna().sum()):
            warnings.warn(
                f"{count(unknowns, 'run')} stopped before {event} could be seen. Leaving them out "
                "would flatter their arms: add the event to the study's, and run it again.",
                stacklevel=2,
            )
        return self.runs[["arm", "seed"]].join(times)

    def verdicts(self, question: Question | str | None = None) -> pd.DataFrame:
        """A row per comparison: `arm`, `against`, `verdict`, `effect`, `low`, `high` and `p`.

        By default they are on the study's own question. `effect` is the typical ratio, or the
        typical difference where values are not positive. What the data leave open is infinite, or
        0 below a ratio. `p` allows for the other arms, and for seeds that were added. An arm that
        waits for its next look has no row.
        """
        if self.is_search:
            raise InputError(f"{self.name!r} is a search. Ask the study that confirms its winners.")
        if not self.has_verdicts or (self.provisional and question):
            raise InputError(f"{self.name!r} has unfinished runs. Run it to its end for verdicts.")
        asked = question or self.record.question
        if not (asked or self.awaited):
            raise InputError(
                f'{self.name!r} times no event. Ask, as in verdicts(Final("val_loss")).'
            )
        contrasts: Mapping[str, Contrast] = {}
        if len(self.arms) > 1:
            compared = self.contrasts_on(as_question(asked)) if asked else self.time_contrasts
            contrasts = compared.arms
        rows = []
        for arm, one in contrasts.items():
            effect = one.effect.value, one.effect.low, one.effect.high
            rows.append((arm, one.against, one.verdict, *effect, one.p))
        columns = ["arm", "against", "verdict", "effect", "low", "high", "p"]
        return pd.DataFrame(rows, columns=columns)

    def values(self, question: Question | str) -> pd.DataFrame:
        """`arm`, `seed` and `value` of each run for a question, such as `Final("val_loss")`.

        All runs are taken at the same age, and `step` is the last that was looked at. A diverged
        run has the worst value, which is infinite. An unfinished run has NaN.
        """
        found = self.source.values(as_question(question))
        return self.runs[["arm", "seed"]].join(pd.DataFrame(found, columns=["value", "step"]))

    def effects(self, formula: str, *, of: Of = None) -> pd.DataFrame:
        """A row per term of a formula such as "log(lr) * width": `estimate`, `low`, `high` and `p`.

        They are on the logarithm of the time, or of the study's own question. `of` is another
        question, an event, "time", a column of `runs`, or a function of a run's history. Values
        that are not all positive are taken as they are.
        """
        from groksweep.analysis.factors import asking

        return asking.effects(self, formula, of)

    def threshold(self, factor: str, /, **levels: Any) -> "pd.Series[float]":
        """`value`, `low` and `high` of the level at which half of the runs grok by the horizon.

        Keywords fix the levels of other factors. A limit beyond the grid's levels is infinite.
        """
        from groksweep.analysis.factors import asking

        return asking.threshold(self, factor, levels)

    def predictors(self, at: int) -> pd.DataFrame:
        """A row per measure at that age, best first, with its rank `correlation` with the time.

        Only runs of the same arm are compared, and `p` allows for the number of measures.
        """
        from groksweep.analysis.factors import asking

        return asking.predictors(self, at)

    def classify(self, function: Callable[[pd.DataFrame], Any]) -> "pd.Series[Any]":
        """What `function` makes of each finished run's history, in the order of `runs`."""
        return per_run(self, function)

    def follow_up(self, name: str) -> pd.DataFrame:
        """The table of a follow-up, such as "gcs", for the runs of which it is complete."""
        if not self.record.follow_ups:
            raise InputError(f"{self.name!r} has no follow-ups. Add some to its study.")
        if name not in self.record.follow_ups:
            raise unknown("follow-up", name, self.record.follow_ups)
        return self.source.follow_up(name)

    def snapshot(self, arm: str, seed: int, step: int | None = None) -> "Snapshot":
        """A run's `model` with its `train` and `val` examples: at `step`, or else the latest."""
        return self.source.snapshot(arm, seed, step)

    # The rest is for our own sections, and is not in the manual. First, the times to the event.

    @cached_property
    def observed(self) -> pd.DataFrame:
        """The runs that say something about time to grok, with `time` in epochs.

        Runs that grok finish first, so leaving out the unfinished would flatter every arm: a
        started run is censored at its last commit, unless it has grokked by then.
        """
        runs = self.runs.copy()
        started = (runs["outcome"] == "pending") & (runs["epochs_trained"] > 0)
        runs.loc[started, "time"] = runs["grok_epoch"].fillna(runs["epochs_trained"])[started]
        runs.loc[started, "event"] = runs["grok_epoch"].notna().astype(float)[started]
        has_target = runs["arm"].map(lambda arm: bool(self.record.arms[arm].events.awaited))
        if self.cut_short:
            # Where those runs stopped says much about their times, so they are not fairly censored.
            return runs.head(0)
        return runs[runs["time"].notna() & has_target]

    @cached_property
    def timed(self) -> pd.DataFrame:
        """`observed`, with `time` and `horizon` in `time_unit`."""
        return self.in_time_unit(self.observed)

    def in_time_unit(self, runs: pd.DataFrame) -> pd.DataFrame:
        return in_time_unit(self.record, runs)

    @cached_property
    def time_contrasts(self) -> "TimeContrasts":
        from groksweep.analysis.survival.contrasts import compare_times  # lifelines is slow to load

        tau, forks = float(self.horizons[self.timed.index].min()), self.fork_times
        looks = self.looks.for_side_questions if self.record.question else self.looks
        runs = self.timed[self.timed["outcome"] != "pending"]
        return compare_times(runs, control=self.control, tau=tau, forks=forks, looks=looks)

    def contrasts_on(self, question: Question) -> "ColumnContrasts":
        from groksweep.analysis.survival.contrasts import compare_column

        runs = self.runs.assign(value=self.values(question)["value"])
        is_positive = bool((runs["value"][np.isfinite(runs["value"])] > 0).all())
        return compare_column(
            runs[~runs["outcome"].isin(["crashed", "pending"])],
            column="value",
            control=self.control,
            parents=self.parents,
            scale=scale_of(question, is_ratio=is_positive),
            looks=self.looks if question == self.record.question else self.looks.for_side_questions,
        )

    @property
    def has_times(self) -> bool:
        """Whether some run has a time to grok, censored or not, and some run a κ if it is due."""
        return not (self.observed.empty or (self.has_kappa and self.aged.empty))

    @property
    def has_events(self) -> bool:
        return bool(self.observed["event"].any())

    @property
    def allows_mediation(self) -> bool:
        """A mediation needs finished runs, and an epoch that is the same age in all arms."""
        return self.has_times and not self.provisional and self.has_equal_epochs

    # Measures over time.

    def curves_of(
        self, measures: Iterable[str], run_ids: Collection[str] | None = None
    ) -> pd.DataFrame:
        """A row per run and age, thinned. A row with κ is whole; others may lack any measure."""
        columns = list(dict.fromkeys(measures))
        chosen = self.summaries.keys() if run_ids is None else run_ids
        owners: list[str] = []
        values = [np.empty((0, len(columns)))]
        for run_id, rows in self.source.thinned(chosen, columns.__contains__):
            owners += [run_id] * len(rows)
            values.append(np.array([[row.get(c, np.nan) for c in columns] for row in rows]))
        frame = pd.DataFrame(np.concatenate(values), columns=columns)
        return frame.assign(run_id=pd.Series(owners, dtype=object))

    @cached_property
    def curves(self) -> pd.DataFrame:
        """`curves_of` the usual measures, the events' and the mediator, by `epoch`."""
        timed = self.asked_measures
        twins = [name.replace("val_", "train_", 1) for name in timed]
        mediator = filter(None, [self.record.mediator])
        return self.curves_of(["epoch", *USUAL_MEASURES, *timed, *twins, *mediator])

    def has_logged(self, measure: str) -> bool:
        return measure in self.curves and bool(np.isfinite(self.curves[measure]).any())

    @cached_property
    def own_points(self) -> pd.DataFrame:
        """What a user's own measures and follow-ups have logged, with a row for each value."""
        columns = ["run_id", "arm", "step", "name", "value"]
        frame = pd.DataFrame(self.source.own_points(), columns=columns)
        return frame.astype({"step": float, "value": float})

    @property
    def sound(self) -> pd.DataFrame:
        """The runs that have neither crashed nor diverged."""
        return self.runs[(self.runs["outcome"] != "crashed") & self.runs["diverged_at"].isna()]

    @cached_property
    def age(self) -> int:
        """The epoch at which κ is compared: 100, or the last that every sound run has reached."""
        rows = self.curves.dropna(subset="kappa")
        last = rows[rows["run_id"].isin(self.sound["run_id"])].groupby("run_id")["epoch"].max()
        return int(min([SAME_AGE_EPOCH, *last]))

    @cached_property
    def aged(self) -> pd.DataFrame:
        """The runs that have reached `age` and not crashed, with their measures at that epoch."""
        runs = self.runs[self.runs["outcome"] != "crashed"]
        return self.at_epoch(runs, self.age).dropna(subset="kappa")

    def at_epoch(self, runs: pd.DataFrame, epoch: int) -> pd.DataFrame:
        """Replace the measures in `runs` by those at `epoch`, and add `LOG_KAPPA`."""
        rows = self.curves[self.curves["epoch"] == epoch].drop(columns="epoch")
        kept = runs.drop(columns=rows.columns.drop("run_id"), errors="ignore")
        return with_log_kappa(kept.merge(rows, on="run_id", how="left"))


def runs_frame(rows: Sequence[Mapping[str, Any]]) -> pd.DataFrame:
    """Take the rows of `runs.csv`. A column stays numeric even if all its cells are empty."""
    frame = pd.DataFrame(rows)
    empty = frame.columns[frame.isna().all()].drop("weights_sha256", errors="ignore")
    return frame.astype(dict.fromkeys(empty, float))


def in_time_unit(record: StudyRecord, runs: pd.DataFrame) -> pd.DataFrame:
    return in_steps(runs, runs["arm"].map(time_scales(record)))


def with_log_kappa(runs: pd.DataFrame) -> pd.DataFrame:
    return runs.assign(**{LOG_KAPPA: np.log10(runs["kappa"])})
