"""A study's results as the report takes them: two tables, and what describes them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from groksweep.analysis.errors import DataError
from groksweep.analysis.inference.estimate import Estimate, sample_median
from groksweep.analysis.report.blocks.cells import Count
from groksweep.analysis.report.blocks.document import Section
from groksweep.analysis.report.coherence_results import CoherenceResults
from groksweep.analysis.report.language_results import LanguageResults
from groksweep.analysis.report.search_results import SearchResults
from groksweep.analysis.survival.until_decided import Standing

HISTORY_COLUMNS = (
    "epoch",
    "train_loss",
    "train_accuracy",
    "val_accuracy",
    "val_loss",
    "weight_norm",
    "kappa",
    "kappa_arithmetic",
    "kappa_embed",
    "kappa_attn",
    "kappa_mlp",
    "kappa_unembed",
)
SAME_AGE = 100
LOG_KAPPA = "log₁₀ κ"
"""A column whose name appears in the estimators' sentences."""

Analysis = Callable[["StudyResults"], list[Section]]


@dataclass(frozen=True)
class Threshold:
    """An event's definition."""

    measure: str
    is_above: bool
    value: float
    held: int = 1

    def __str__(self) -> str:
        held = f" for {self.held} evaluations in a row" * (self.held > 1)
        return f"{self.measure} {'≥' if self.is_above else '≤'} {self.value:g}{held}"


class Watched(NamedTuple):
    awaited: Sequence[Threshold]
    """The first is the one that counts as grokking."""
    memorizing: Threshold | None


@dataclass(frozen=True)
class StudyResults:
    name: str
    description: str
    control: str
    analyses: Sequence[Analysis]
    """What the study adds to the standard sections."""
    design: dict[str, Any]
    """The full study's `arms`, `seeds` and `horizon`, and the `quick` and `changes` options."""
    versions: dict[str, str]
    settings: dict[str, dict[str, Any]]
    """By arm."""
    steps_per_epoch: dict[str, int]
    """By arm."""
    runs: pd.DataFrame
    """As in `runs.csv`."""
    histories: pd.DataFrame
    """A row per run and epoch, thinned. A row with κ is whole; others may lack any measure."""
    events: Mapping[str, Watched]
    """By arm."""
    event_names: Sequence[str] = ()
    """If the study names its events, which all arms then share."""
    has_kappa: bool = True
    mediator: str | None = None
    """A column of `histories` that takes κ's place."""
    cut_short: int = 0
    """How many runs stopped at another event, before the one that is reported on could be seen."""
    coherence: CoherenceResults | None = None
    """If the study has GCS switched on."""
    language: LanguageResults | None = None
    """If the study is of language models. Their horizons are in steps."""
    factors: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    """By arm: its place in a grid."""
    own_points: pd.DataFrame | None = None
    """What a user's own measures and follow-ups have logged."""
    own_problems: Sequence[str] = ()
    search: SearchResults | None = None
    is_loop: bool = False
    """Of a user's own. Its steps then stand in the columns for epochs."""
    never_logged: Sequence[str] = ()
    """Sentences on the runs that lack an event's measure."""
    forks: Mapping[str, tuple[str, int]] = field(default_factory=dict)
    """By arm: its parent, and its age at the fork."""
    corrections: Sequence[str] = ()
    """Sentences on arms that were removed, and on code that has changed."""
    invocations: Sequence[Mapping[str, Any]] = ()
    """Each time that the study was run: `at`, `command`, `copy`, `git_commit` and `git_dirty`."""
    code: Mapping[str, str] = field(default_factory=dict)
    """By each arm that runs code of the user's: a short digest of it."""
    standing: Standing | None = None
    """If seeds are added until each arm is decided."""
    finished_with: Sequence[int] = ()
    """The numbers of seeds with which it had finished, each time that more were added."""

    @property
    def most_seeds(self) -> int:
        return self.standing.looks[-1] if self.standing else int(self.runs["seed"].nunique())

    @property
    def arms(self) -> list[str]:
        return list(self.settings)

    @property
    def is_search(self) -> bool:
        """Then pruning has chosen which runs have a time, and no estimate may be made of them."""
        return self.search is not None and not self.search.is_confirmed_here

    @property
    def provisional(self) -> bool:
        return bool((self.runs["outcome"] == "pending").any())

    @property
    def is_a_first_look(self) -> bool:
        """With two seeds, intervals span orders of magnitude, and no verdict is possible."""
        return bool(self.runs["seed"].nunique() == 2 and len(self.arms) > 1)

    @property
    def one_seed(self) -> bool:
        """Then there are no medians and no intervals, only each arm's run."""
        return bool(self.runs["seed"].nunique() == 1)

    @property
    def epoch_name(self) -> str:
        """What to call the unit of the columns for epochs."""
        return "step" if self.is_loop else "epoch"

    @property
    def has_equal_epochs(self) -> bool:
        return len(set(self.steps_per_epoch.values())) == 1

    @property
    def time_unit(self) -> str:
        """Times are compared in steps where epochs differ in length."""
        return self.epoch_name if self.has_equal_epochs else "step"

    def control_of(self, arm: str) -> str:
        """A fork's is its parent."""
        return self.forks[arm][0] if arm in self.forks else self.control

    def method_of(self, arm: str) -> str:
        """As in `runs.csv`: a loop that has none goes by its function's name."""
        return str(self.settings[arm].get("method", self.settings[arm].get("train")))

    @property
    def has_times(self) -> bool:
        """Whether some run has a time to grok, censored or not, and some run a κ if it is due."""
        lacks_kappa = self.has_kappa and self.aged.empty
        return self.language is None and not (lacks_kappa or self.observed.empty)

    @property
    def has_events(self) -> bool:
        return bool(self.observed["event"].any())

    def has_logged(self, measure: str) -> bool:
        return measure in self.histories and bool(np.isfinite(self.histories[measure]).any())

    @property
    def allows_mediation(self) -> bool:
        """It needs finished runs, and an epoch that is the same age in all arms."""
        return self.has_times and not self.provisional and self.has_equal_epochs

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
        has_target = runs["arm"].map(lambda arm: bool(self.events[arm].awaited))
        # Where they stopped says much about their times, so no estimate can take them as censored.
        return runs[runs["time"].notna() & has_target & (not self.cut_short)]

    @cached_property
    def timed(self) -> pd.DataFrame:
        """`observed`, with `time` and `horizon` in `time_unit`."""
        return self.in_time_unit(self.observed)

    @property
    def fork_times(self) -> dict[str, tuple[str, int]]:
        """`forks`, in `time_unit`."""
        return {
            arm: (parent, age * (1 if self.has_equal_epochs else self.steps_per_epoch[arm]))
            for arm, (parent, age) in self.forks.items()
        }

    def in_time_unit(self, runs: pd.DataFrame) -> pd.DataFrame:
        scale = 1 if self.has_equal_epochs else runs["arm"].map(self.steps_per_epoch)
        return runs.assign(time=runs["time"] * scale, horizon=runs["horizon"] * scale)

    @property
    def _sound(self) -> pd.DataFrame:
        return self.runs[(self.runs["outcome"] != "crashed") & self.runs["diverged_at"].isna()]

    @cached_property
    def age(self) -> int:
        """The epoch at which κ is compared: 100, or the last that every sound run has reached."""
        rows = self.histories.dropna(subset="kappa")
        last = rows[rows["run_id"].isin(self._sound["run_id"])].groupby("run_id")["epoch"].max()
        return int(min([SAME_AGE, *last]))

    @cached_property
    def aged(self) -> pd.DataFrame:
        """The runs that have reached `age` and not crashed, with their measures at that epoch."""
        runs = self.runs[self.runs["outcome"] != "crashed"]
        return self.at_epoch(runs, self.age).dropna(subset="kappa")

    @cached_property
    def horizons(self) -> "pd.Series[int]":
        """Of each run, in `time_unit`."""
        is_as_stored = self.has_equal_epochs or self.language is not None
        return self.runs["horizon"] * (
            1 if is_as_stored else self.runs["arm"].map(self.steps_per_epoch)
        )

    @cached_property
    def same_age(self) -> tuple[int, pd.DataFrame]:
        """The age in `time_unit` at which κ is compared, and the runs with their κ at that age.

        In steps, κ is interpolated between the two epochs at which it was measured.
        """
        if self.has_equal_epochs:
            return self.age, self.aged
        runs = self._sound
        rows = self.histories.dropna(subset="kappa").merge(runs[["run_id", "arm"]])
        by_run = rows.assign(step=rows["epoch"] * rows["arm"].map(self.steps_per_epoch)).groupby(
            "run_id"
        )
        step = int(min([SAME_AGE * max(self.steps_per_epoch.values()), *by_run["step"].max()]))
        columns = [column for column in HISTORY_COLUMNS if column.startswith("kappa")]
        kappas = [
            [run_id, *(10 ** np.interp(step, own["step"], np.log10(own[c])) for c in columns)]
            for run_id, own in by_run
        ]
        at_step = pd.DataFrame(kappas, columns=["run_id", *columns]).astype(
            dict.fromkeys(columns, float)
        )
        return step, with_log_kappa(runs.drop(columns=columns, errors="ignore").merge(at_step))

    def at_epoch(self, runs: pd.DataFrame, epoch: int) -> pd.DataFrame:
        """Replace the measures in `runs` by those at `epoch`, and add `LOG_KAPPA`."""
        rows = self.histories[self.histories["epoch"] == epoch].drop(columns="epoch")
        kept = runs.drop(columns=rows.columns.drop("run_id"), errors="ignore")
        return with_log_kappa(kept.merge(rows, on="run_id", how="left"))


def runs_frame(rows: Sequence[Mapping[str, Any]]) -> pd.DataFrame:
    """Take the rows of `runs.csv`. A column stays numeric even if all its cells are empty."""
    frame = pd.DataFrame(rows)
    empty = frame.columns[frame.isna().all()].drop("weights_sha256", errors="ignore")
    return frame.astype(dict.fromkeys(empty, float))


def history_frame(
    histories: Iterable[tuple[str, Sequence[Mapping[str, float]]]],
    columns: Sequence[str] = HISTORY_COLUMNS,
) -> pd.DataFrame:
    """Take each run's id and its rows of history."""
    run_ids: list[str] = []
    values = [np.empty((0, len(columns)))]
    for run_id, rows in histories:
        run_ids += [run_id] * len(rows)
        values.append(np.array([[row.get(c, np.nan) for c in columns] for row in rows]))
    frame = pd.DataFrame(np.concatenate(values), columns=columns)
    return frame.assign(run_id=pd.Series(run_ids, dtype=object))


def points_frame(points: Iterable[tuple[str, str, float, str, float]]) -> pd.DataFrame:
    frame = pd.DataFrame(points, columns=["run_id", "arm", "step", "name", "value"])
    return frame.astype({"step": float, "value": float})


def with_log_kappa(runs: pd.DataFrame) -> pd.DataFrame:
    return runs.assign(**{LOG_KAPPA: np.log10(runs["kappa"])})


def grokked_of(runs: pd.DataFrame, by: float = np.inf) -> Count:
    """Count the `observed` runs that grokked `by` a time, apart from those that may yet do so."""
    grokked = (runs["event"] == 1) & (runs["time"] <= by)
    waiting = int(((runs["outcome"] == "pending") & ~grokked & (runs["time"] < by)).sum())
    return Count(int(grokked.sum()), len(runs) - waiting, f"{waiting} unfinished" * (waiting > 0))


def median_of(values: pd.Series) -> Estimate | None:
    """The median with its interval; None if there are no values, or most are infinite."""
    try:
        return sample_median(values)
    except DataError:
        return None
