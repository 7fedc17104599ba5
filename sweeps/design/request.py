"""Turn a study and the command line's options into the list of runs that is asked for."""

import platform
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pkgutil import resolve_name
from typing import Any

import numpy as np

from groksweep.cluster.follow_ups.definition import FollowUp
from groksweep.cluster.follow_ups.stored import record_of
from groksweep.cluster.machines.version import installed_version
from groksweep.cluster.planning.arm_code import arm_record
from groksweep.cluster.storage.study_folder import DamagedStudyError, StudyFolder
from groksweep.cluster.views.deciding import check_answerable, check_decidable
from groksweep.sweeps.corpus.preparation import SOURCES, hashed_base, prepared
from groksweep.sweeps.design import analyses
from groksweep.sweeps.design.forks import fork_ages, impossible
from groksweep.sweeps.design.horizon import horizons, inherited
from groksweep.sweeps.design.options import Options
from groksweep.sweeps.design.study import Study, refuse_too_many
from groksweep.sweeps.papers import FOLLOW_UPS
from groksweep.trainables.config.names import name_of
from groksweep.trainables.config.run_settings import RunSettings
from groksweep.trainables.config.settings import Settings
from groksweep.trainables.credentials import hidden, note_secrets
from groksweep.trainables.errors import InputError, unknown
from groksweep.trainables.parts.fields import convert
from groksweep.trainables.parts.part import is_built_in, snake_case
from groksweep.trainables.record.progress import Stop
from groksweep.trainables.record.study import ArmRecord, ForkRecord, RunRecord, StudyRecord
from groksweep.trainables.runs import Lineage, lineages_of

_STOP_SETTINGS = ("min_epochs", "epochs_after_grok")
_LIBRARIES = ("groksweep", "torch", "numpy", "ray", "mlflow", "lifelines", "statsmodels", "scipy")


@dataclass(frozen=True)
class Request:
    name: str
    """Of the results folder."""
    record: StudyRecord
    settings: dict[str, RunSettings]
    """By arm."""
    follow_ups: dict[str, FollowUp]
    """By name."""
    keeps_up_follow_ups: bool
    lineages: dict[str, Lineage]
    """By arm."""


def results_name(study: Study, name: str | None, *, quick: bool) -> str:
    if name is not None:
        return name
    return f"{study.name}-quick" if quick else study.name


def make_request(study: Study, options: Options, folder: StudyFolder | None = None) -> Request:
    """Limits that the options leave open are at least those of the study's `folder`."""
    stored = None if folder is None else _trained(folder, may_be_damaged=options.replace)
    usual = study.quick.horizon if options.quick and study.quick.horizon else study.horizon
    left_open = [key for key in _STOP_SETTINGS if key not in options.changes]
    if options.quick:
        study, options = _with_quick_preset(study, options)
    changes = dict(options.changes)
    note_secrets(changes)
    start = study.base_settings
    keywords = start.flat() if study.train else ()  # a loop's own `min_epochs` stays a setting
    of_study = {k: changes.pop(k) for k in _STOP_SETTINGS if k in changes and k not in keywords}
    study = replace(study, **of_study)
    limits = {key: getattr(study, key) for key in _STOP_SETTINGS}
    if stored:
        for key in left_open:
            limits[key] = max(limits[key], *(getattr(run.stop, key) for run in stored.runs))

    by_name = {arm.name: arm for arm in study.arms}
    options = replace(options, arms=hidden(list(options.arms or ())))
    for name in options.arms or ():
        if name not in by_name:
            raise unknown("arm", name, by_name)
    chosen = study.with_parents(options.arms or by_name)
    # A folder keeps its rule: without it, the seeds that were not needed would all be due.
    goes_on = stored is not None and stored.until_decided
    until_decided = options.until_decided or goes_on or (study.until_decided and not options.quick)
    most = options.seeds or len(study.seeds)
    refuse_too_many(len(chosen), most)
    seeds = _first_seeds(study.seeds, most)
    if stored and until_decided:  # every arm may use every seed
        seeds = list(dict.fromkeys([*seeds, *stored.seeds]))

    settings = study.arm_settings(options.arms)
    switches = _take_switches(changes, study, settings)
    _check_changes(changes, settings)
    settings = _changed(settings, changes)
    settings = {name: _watching(name, arm, study, stored) for name, arm in settings.items()}

    follow_ups = _applicable(_switched(study.follow_ups, switches), settings)
    given, settings = settings, prepared(settings)
    base = hashed_base(_shared_base(start, changes, given), given, settings)
    first = next(iter(settings.values()))
    changes |= {key: first.flat()[key] for key in SOURCES if key in changes and key in first.flat()}

    arms = {name: arm_record(arm, by_name[name].factors) for name, arm in settings.items()}
    forks = fork_ages({arm.name: arm.fork for arm in chosen if arm.fork}, settings)
    for name, (parent, age) in forks.items():
        arms[name] = replace(arms[name], fork=ForkRecord(parent, age, arms[parent]))
    if stored and options.horizon is None:
        by_arm = inherited(usual, study.horizon, arms, stored)
    else:
        by_arm = horizons(options.horizon or usual, (stored.arms if stored else {}) | arms)
    settings = {name: one.to_horizon(by_arm[name]) for name, one in settings.items()}
    first, lineages = next(iter(settings.values())), lineages_of(settings, forks)
    runs = []
    for name, arm in lineages.items():
        if arm.age >= (horizon := by_arm[name]):
            unit = arms[name].unit
            reason = f"{unit} {arm.age:,} is not before the horizon, {horizon:,}. Raise --{unit}s."
            raise impossible(name, forks[name][0], reason)
        stop = _with_question(Stop(horizon, **limits), study, arms[name])
        runs += [RunRecord(arm.run_id(name, seed, horizon), name, seed, stop) for seed in seeds]
    record = StudyRecord(
        study=study.name,
        description=hidden(study.description),
        control=study.control_arm,
        analyses=list(analyses.by_name(study.analyses)),
        design={
            "quick": options.quick,
            "arms": len(study.arms),
            "seeds": len(study.seeds),
            "horizon": min(map(study.horizon.age, settings.values())),
            "changes": as_texts(changes),
        },
        versions=_versions(),
        base=base,
        arms=arms,
        runs=runs,
        follow_ups={name: record_of(one, first) for name, one in follow_ups.items()},
        mediator=study.mediator,
        compare=str(study.compare) if study.compare else None,
        until_decided=until_decided,
    )
    check_answerable(record)
    if until_decided and not goes_on:
        check_decidable(record)
    keeps_up = all(switches.get(name, True) for name in FOLLOW_UPS)
    folder_name = results_name(study, options.name, quick=options.quick)
    return Request(folder_name, record, settings, follow_ups, keeps_up, lineages)


def _with_question(stop: Stop, study: Study, arm: ArmRecord) -> Stop:
    if not study.compare:
        return stop
    needed = study.compare.last_age(stop.horizon)
    if arm.events.awaited:  # an event must not stop the run too young
        stop = replace(stop, min_epochs=max(stop.min_epochs, needed))
    return replace(stop, compared=study.compare.measure, compared_at=min(needed, stop.horizon))


def as_texts(changes: Mapping[str, Any]) -> dict[str, str]:
    """Changes as one would type them, but without credentials."""

    def text(value: Any) -> str:
        is_flat = isinstance(value, list | tuple) and all(map(np.isscalar, value))
        return ",".join(map(str, value)) if is_flat else str(name_of(value))

    return {key: hidden(text(value), key) for key, value in changes.items()}


def _trained(folder: StudyFolder, *, may_be_damaged: bool) -> StudyRecord | None:
    """The stored record, once a run has a checkpoint. Until then, everything may still change."""
    if not folder.exists():
        return None
    try:
        record = folder.read()
    except DamagedStudyError:
        if may_be_damaged:
            return None
        raise
    return record if any(folder.state(record, run).commit for run in record.runs) else None


def _with_quick_preset(study: Study, options: Options) -> tuple[Study, Options]:
    """Options that were given win over the preset."""
    quick = study.quick
    follow_ups = study.follow_ups if quick.follow_ups is None else quick.follow_ups
    study = replace(study, base=quick.base or study.base, follow_ups=follow_ups)
    seeds, arms = options.seeds or min(quick.seeds, len(study.seeds)), options.arms or quick.arms
    return study, replace(options, seeds=seeds, arms=arms, set={**quick.changes, **options.changes})


def _take_switches(
    changes: dict[str, Any], study: Study, arms: Mapping[str, RunSettings]
) -> dict[str, bool]:
    """Take out the changes that name a follow-up's class, in snake case, and no setting."""
    names = changes.keys() & {*FOLLOW_UPS, *(snake_case(type(one)) for one in study.follow_ups)}
    free = [name for name in names if not any(name in arm.flat() for arm in arms.values())]
    return {name: convert(name, changes.pop(name), bool) for name in free}


def _switched(follow_ups: Sequence[FollowUp], switches: Mapping[str, bool]) -> list[FollowUp]:
    """True adds a built-in follow-up with its defaults, and false leaves out all of a class."""
    added = [resolve_name(path)() for name, path in FOLLOW_UPS.items() if switches.get(name)]
    return [one for one in (*follow_ups, *added) if switches.get(snake_case(type(one)), True)]


def _applicable(
    follow_ups: Sequence[FollowUp], arms: Mapping[str, RunSettings]
) -> dict[str, FollowUp]:
    """Check them. Any but the first is left out if it asks for more than an arm has."""
    for follow_up in follow_ups:
        for arm, settings in arms.items():
            follow_up._check(settings)
            if is_built_in(follow_up) and follow_up._needs_snapshots and not settings.snapshots:
                raise InputError(
                    f"{follow_up.name} is measured on snapshots, and the arm {arm!r} keeps none. "
                    "Say how many steps apart they are, as in --set snapshot_every=50."
                )
    return {
        one.name: one
        for place, one in enumerate(follow_ups)
        if not (place and any(map(one._is_beyond, arms.values())))
    }


def _first_seeds(seeds: Sequence[int], count: int) -> list[int]:
    """Beyond the study's own seeds, count on from the largest."""
    more = range(max(seeds) + 1, max(seeds) + 1 + count - len(seeds))
    return [*seeds[:count], *more]


def _check_changes(changes: Mapping[str, Any], arms: Mapping[str, RunSettings]) -> None:
    flats = [arm.flat() for arm in arms.values()]
    if _has_new_regularizer(changes, arms):
        if len({repr(arm.regularizer) for arm in arms.values() if isinstance(arm, Settings)}) > 1:
            raise _would_erase("their regularizer")
        flats += [arm.changed({"method": changes["method"]}).flat() for arm in arms.values()]
    for key in changes:
        if not any(key in flat for flat in flats) and not any(a.takes(key) for a in arms.values()):
            known = dict.fromkeys(name for flat in flats for name in flat)
            raise unknown("setting", key, [*known, *_STOP_SETTINGS, *FOLLOW_UPS])
        if len({repr(flat[key]) for flat in flats[: len(arms)] if key in flat}) > 1:
            raise _would_erase(key)


def _has_new_regularizer(changes: Mapping[str, Any], arms: Mapping[str, RunSettings]) -> bool:
    return "method" in changes and all(isinstance(arm, Settings) for arm in arms.values())


def _would_erase(difference: str) -> InputError:
    return InputError(
        f"The arms differ in {difference}, and setting it in all of them would erase that "
        "difference. Choose the arms to change with --arms, or edit the study's file."
    )


def _watching(
    arm: str, settings: RunSettings, study: Study, stored: StudyRecord | None
) -> RunSettings:
    try:
        return settings.watching(study.events, has_kappa=study.has_kappa(stored))
    except InputError as error:
        raise InputError(f"In the arm {arm!r}: {error}") from None


def _changed(arms: dict[str, RunSettings], changes: Mapping[str, Any]) -> dict[str, RunSettings]:
    """Apply to each arm those of the changes that it has a setting for."""
    if _has_new_regularizer(changes, arms):
        arms = {name: arm.changed({"method": changes["method"]}) for name, arm in arms.items()}
    return {
        name: arm.changed({key: value for key, value in changes.items() if arm.takes(key)})
        for name, arm in arms.items()
    }


def _shared_base(
    base: RunSettings, changes: Mapping[str, Any], arms: Mapping[str, RunSettings]
) -> dict[str, Any]:
    """The base with the changes in it, stored so that an arm added later cannot differ in them."""
    flat = base.flat()
    any_arm = next(iter(arms.values())).flat()
    return flat | {key: any_arm[key] for key in changes if key in flat and key in any_arm}


def _versions() -> dict[str, str]:
    libraries = {name: installed_version(name) for name in _LIBRARIES}
    return {"python": platform.python_version(), **libraries}
