"""Every analysis that a table of runs allows, under the table's own column names."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from groksweep.analysis.errors import Assumed, Caveat, DataError, Doubtful, NotGiven
from groksweep.analysis.factors.predictors import ranked
from groksweep.analysis.inference.design import Looks
from groksweep.analysis.mediation.baron_kenny import BaronKenny, baron_kenny
from groksweep.analysis.mediation.landmark import LandmarkMediation, landmark_mediation
from groksweep.analysis.runs import (
    censored_early,
    finished,
    has_seeds,
    in_steps,
    name_runs,
    require_columns,
    require_control,
)
from groksweep.analysis.serializing import plain
from groksweep.analysis.summary_json import (
    Json,
    arm_json,
    baron_kenny_json,
    contrast_json,
    cox_json,
)
from groksweep.analysis.survival.contrasts import TimeContrasts, compare_times
from groksweep.analysis.survival.cox import Cox, cox
from groksweep.analysis.survival.kaplan_meier import Survival, survival_by_arm
from groksweep.analysis.words import count

ROLES = ("time", "event", "arm", "method", "seed")
USUAL_CONTROLS = ("baseline", "control", "0")
ONLY_ARM = "all"
MANY_ARMS = 100
APART = " (column)"  # keeps a column that is called, say, "method" apart from that role

Part = TypeVar("Part", TimeContrasts, Cox, BaronKenny, LandmarkMediation)


@dataclass(frozen=True)
class TableAnalysis:
    """A part is None if it was not asked for or cannot be estimated; `warnings` then says why.

    `warnings` holds those of every part, each once. `cox_within_arms` is `cox` stratified by arm.
    """

    control: str | None
    survival: Survival
    contrasts: TimeContrasts | None
    cox: Cox | None
    cox_within_arms: Cox | None
    baron_kenny: BaronKenny | None
    landmark: LandmarkMediation | None
    warnings: tuple[Caveat, ...]
    runs: pd.DataFrame = field(compare=False, repr=False)
    """The runs that have an outcome, with each role under its own name."""
    predictors: dict[str, dict[str, float]] | None = None
    """By covariate, its row of `Results.predictors`."""

    def as_json(self) -> Json:
        """Return the object that `groksweep analyze --json` prints. It holds no NaN or infinity."""
        contrasts = self.contrasts.arms if self.contrasts else {}
        logrank = self.contrasts.logrank if self.contrasts else None
        return {
            "n": self.survival.n,
            "events": self.survival.events,
            "tau": self.survival.tau,
            "control": self.control,
            "arms": {name: arm_json(arm) for name, arm in self.survival.arms.items()},
            "contrasts": {name: contrast_json(contrast) for name, contrast in contrasts.items()},
            "logrank": plain(logrank),
            "cox": cox_json(self.cox),
            "cox_within_arms": cox_json(self.cox_within_arms),
            "predictors": plain(self.predictors),
            "mediation": {
                "baron_kenny": baron_kenny_json(self.baron_kenny),
                "landmark": plain(self.landmark),
            },
            "warnings": list(map(str, self.warnings)),
        }


def analyze_table(
    table: pd.DataFrame,
    *,
    time: str,
    event: str,
    arm: str | None = None,
    control: str | None = None,
    method: str | None = None,
    seed: str | None = None,
    mediator: str | None = None,
    landmark: float | None = None,
    covariates: Sequence[str] = (),
    log10: Sequence[str] = (),
    tau: float | None = None,
    of_study: pd.DataFrame | None = None,
) -> TableAnalysis:
    """Analyze `table`, whose index holds the row numbers by which warnings name runs.

    The Cox model has `covariates`, else the mediator, else the arm. The columns in `log10` are
    replaced by their logarithms first. `landmark` says when the mediator was measured. `of_study`
    has the further columns of a study's own runs.csv.
    """
    if control is not None and arm is None:
        raise DataError("A control is one of the arms, so name the arm column too, with --arm.")
    if landmark is not None and mediator is None:
        raise DataError("A landmark says when the mediator was measured. Name it with --mediator.")
    warnings: list[Caveat] = []
    roles = dict(zip(ROLES, (time, event, arm, method, seed), strict=True))
    measured = list(dict.fromkeys([*covariates, *filter(None, [mediator])]))
    runs, names = _canonical(table, roles, measured, log10, warnings)
    _check_arms(runs, arm, warnings)
    design: dict[str, Any] = {}
    if of_study is not None:
        by_study_arms = arm is not None and arm.casefold() == "arm"
        runs, design = _as_its_study(runs, of_study, by_study_arms, landmark, warnings)
    survival = survival_by_arm(runs, tau=tau)
    warnings += survival.warnings
    runs = finished(runs, ["arm"], warnings)
    if arm is not None:
        control = _choose_control(runs, control, warnings)
        order = list(dict.fromkeys([control, *survival.arms]))
        runs[names[arm]] = pd.Categorical(runs["arm"], categories=order)

    def attempt(title: str, analysis: Callable[[], Part]) -> Part | None:
        try:
            part = analysis()
        except DataError as error:
            warnings.append(NotGiven(f"{title} is not given. {error}"))
            return None
        warnings.extend(part.warnings)
        return part

    contrasts = pooled = within_arms = by_regression = at_landmark = None
    if control is not None:
        compare = partial(compare_times, runs, control=control, tau=survival.tau, **design)
        contrasts = attempt("The comparison of arms", compare)
    columns = covariates or measured or ([arm] if arm else [])
    if terms := [names[name] for name in columns]:
        fit = partial(_cox, runs, terms)
        pooled = attempt("The Cox model", fit)
        if pooled and len(survival.arms) > 1 and terms != [names[str(arm)]]:
            within_arms = attempt("The Cox model within arms", partial(fit, strata="arm"))
    predictors = None
    measures = runs[[names[name] for name in covariates]].select_dtypes("number")
    if len(survival.arms) > 1 and not measures.empty:
        try:
            measures = measures.rename(columns=lambda name: name.removesuffix(APART))
            predictors = ranked(runs, measures).to_dict("index")
        except DataError as error:
            warnings.append(NotGiven(f"The covariates are not ranked within arms. {error}"))
    if mediator is not None and control is None:
        warnings.append(
            NotGiven("Mediation is not given. It compares arms, so name them with --arm.")
        )
    elif mediator is not None and control is not None:
        paths: dict[str, Any] = {"runs": runs, "mediator": names[mediator], "control": control}
        by_regression = attempt("Baron–Kenny mediation", partial(baron_kenny, **paths))
        if landmark is not None:
            paths |= {"landmark": landmark}
            paths["tau"] = tau or _followed_to(runs, survival.tau, landmark, warnings)
            at_landmark = attempt("Mediation at the landmark", partial(landmark_mediation, **paths))
    unique = tuple(dict.fromkeys(warnings))
    parts = contrasts, pooled, within_arms, by_regression, at_landmark
    return TableAnalysis(control, survival, *parts, unique, runs, predictors)


def _canonical(
    table: pd.DataFrame,
    roles: dict[str, str | None],
    measured: list[str],
    log10: Sequence[str],
    warnings: list[Caveat],
) -> tuple[pd.DataFrame, dict[str, str]]:
    """Return the table with each role under its own name, and what the other columns are called."""
    given = {role: column for role, column in roles.items() if column is not None}
    require_columns(table, [*given.values(), *measured, *log10])
    table = table.rename_axis(index="row")
    runs = pd.DataFrame({role: table[column] for role, column in given.items()})
    if "arm" not in given:
        runs["arm"] = ONLY_ARM
    names = {}
    for column in [*measured, *filter(None, [roles["arm"]])]:
        clashes = column in ROLES and (given.get(column) != column or column in log10)
        names[column] = column + APART if clashes else column
        runs[names[column]] = table[column]
    for column in dict.fromkeys(log10):
        if column not in measured or not pd.api.types.is_numeric_dtype(table[column]):
            raise DataError(f"--log10 takes the mediator or a numeric covariate, not {column!r}.")
        values = table[column]
        if (undefined := values <= 0).any():
            warnings.append(
                Assumed(
                    f"{column} is 0 or negative in {name_runs(table[undefined])}. That has no "
                    "logarithm, so it counts as missing."
                )
            )
        runs[names[column]] = np.log10(values.where(~undefined))
    return runs, names


def _as_its_study(
    runs: pd.DataFrame,
    of_study: pd.DataFrame,
    by_study_arms: bool,
    landmark: float | None,
    warnings: list[Caveat],
) -> tuple[pd.DataFrame, dict[str, Any]]:
    """Return the runs as the report has them, and the keywords that compare them so."""
    is_own_event = (of_study["time"] == runs["time"]) | runs["time"].isna()
    if not is_own_event.all():
        of_study = of_study.drop(columns=["earliest_time", "before_fork"], errors="ignore")
    if not by_study_arms:
        of_study = of_study.drop(columns=["fork_of", "looks", "same_as"], errors="ignore")
    runs = runs.join(of_study.drop(columns=runs.columns, errors="ignore"))
    if of_study["steps_per_epoch"].nunique() > 1:
        if landmark is not None:
            raise DataError(
                "The arms' epochs differ in length, so no epoch is the same age in all. Leave out "
                "--landmark, or analyze arms whose epochs are equally long."
            )
        runs = in_steps(runs, of_study["steps_per_epoch"])
        warnings.append(Assumed("The arms' epochs differ in length, so times and τ count steps."))
    design: dict[str, Any] = {}
    if "fork_of" in of_study:
        forks = runs[of_study["fork_of"].notna()].itertuples()
        design["forks"] = {run.arm: (run.fork_of, run.fork_age) for run in forks}
    if "looks" in of_study:
        looks = Looks.parsed(str(of_study["looks"].iloc[0]))
        is_own_question = is_own_event.all() and "compared" not in of_study
        design["looks"] = looks if is_own_question else looks.for_side_questions
    return runs, design


def _check_arms(runs: pd.DataFrame, column: str | None, warnings: list[Caveat]) -> None:
    # An empty arm is often the one without a treatment, which must not vanish from the comparison.
    if not (armless := runs[runs["arm"].isna() & runs["time"].notna()]).empty:
        raise DataError(
            f"Column {column!r} is empty in {name_runs(armless)}. Write every run's arm, such as "
            "'none' for a run without a treatment, or delete the row."
        )
    sizes = runs["arm"].value_counts()
    if len(sizes) <= MANY_ARMS:
        return
    if sizes.median() < 2:
        raise DataError(
            f"{column} has {len(sizes)} different values, most of them in a single row, so it does "
            "not look like an arm. Name a column that groups the runs, or pass a measurement "
            "with --covariates."
        )
    warnings.append(
        Doubtful(
            f"{column} has {len(sizes)} different values. Each is taken as an arm, which leaves "
            "little power after correcting for so many comparisons."
        )
    )


def _choose_control(runs: pd.DataFrame, control: str | None, warnings: list[Caveat]) -> str:
    if control is not None:
        require_control(runs, control)
        return control
    arms: list[str] = list(runs["arm"].unique())
    usual = (arm for name in USUAL_CONTROLS for arm in arms if arm.casefold() == name)
    control = next(usual, arms[0])
    if len(arms) > 1:
        warnings.append(
            Assumed(f"Took {control!r} as the control arm. Choose another with --control.")
        )
    return control


def _cox(runs: pd.DataFrame, terms: list[str], strata: str | None = None) -> Cox:
    model = cox(runs, covariates=terms, strata=strata, cluster="seed" if has_seeds(runs) else None)
    return replace(model, terms={name.replace(APART, ""): t for name, t in model.terms.items()})


def _followed_to(runs: pd.DataFrame, tau: float, landmark: float, warnings: list[Caveat]) -> float:
    """Lower a default τ to the time up to which every run's outcome is known, if that helps."""
    early = censored_early(runs, tau)
    if early.empty or early["time"].min() <= landmark:
        return tau
    shortest = float(early["time"].min())
    warnings.append(
        Assumed(
            f"Mediation at the landmark uses τ = {shortest:g}, because {count(len(early), 'run')} "
            f"stopped before {tau:g} without grokking."
        )
    )
    return shortest
