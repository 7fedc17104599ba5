"""Several studies as one, whose arms are compared with the first study's control."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from groksweep.analysis.errors import DataError
from groksweep.analysis.report.blocks.document import Section, Table
from groksweep.analysis.report.results import StudyResults
from groksweep.analysis.words import listing


def merged(studies: Sequence[StudyResults]) -> StudyResults:
    first, names = studies[0], [study.name for study in studies]
    _check(studies)

    def by_arm(field: str) -> dict[str, Any]:
        return {_of(s, arm): value for s in studies for arm, value in getattr(s, field).items()}

    def rows(field: str) -> pd.DataFrame:
        frames = [_renamed(study, getattr(study, field)) for study in studies]
        return pd.concat([one for one in frames if len(one)] or frames[:1], ignore_index=True)

    joined: dict[str, Any] = {
        **{field: by_arm(field) for field in ("settings", "steps_per_epoch", "events")},
        **{field: rows(field) for field in ("runs", "histories", "own_points")},
        **dict.fromkeys(("mediator", "coherence", "search", "standing")),
        **dict.fromkeys(("own_problems", "never_logged", "finished_with"), ()),
    }
    return replace(
        first,
        **joined,
        name=" and ".join(names),
        description=f"The arms of {listing(names)}, side by side.",
        control=_of(first, first.control),
        analyses=[lambda _: [_differences(studies)]],
        design={"quick": False, "arms": 0, "seeds": 0, "horizon": 0, "changes": {}},
        forks={
            _of(study, arm): (_of(study, parent), age)
            for study in studies
            for arm, (parent, age) in study.forks.items()
        },
        has_kappa=all(study.has_kappa for study in studies),
        event_names=first.event_names[:1],
        corrections=[f"In {study.name}: {text}" for study in studies for text in _cautions(study)],
        invocations=[one for study in studies for one in study.invocations],
        factors={},
    )


def _check(studies: Sequence[StudyResults]) -> None:
    for study in studies:
        if study.language or study.is_search:
            raise DataError(
                f"{study.name!r} has no times to compare. groksweep.plot draws any studies."
            )
    events = {
        s.name: {str(e) for own in s.events.values() for e in own.awaited[:1]} for s in studies
    }
    if len({frozenset(own) for own in events.values()}) > 1:
        timed = "; ".join(
            f"{name} times {listing(own) or 'nothing'}" for name, own in events.items()
        )
        raise DataError(f"The studies time different events: {timed}. Give them the same `events`.")
    if len({study.is_loop for study in studies}) > 1:
        raise DataError(
            "A loop of your own counts steps, and the other study epochs. groksweep.plot draws "
            'both, with x="step".'
        )


def _of(study: StudyResults, arm: str) -> str:
    return f"{study.name}/{arm}"


def _renamed(study: StudyResults, rows: pd.DataFrame) -> pd.DataFrame:
    """Two studies may hold a run of the same id."""
    return rows.assign(**{c: f"{study.name}/" + rows[c] for c in ("arm", "run_id") if c in rows})


def _cautions(study: StudyResults) -> Iterator[str]:
    yield from (*study.corrections, *study.never_logged)
    if study.standing or study.finished_with:
        yield "The number of seeds depended on earlier results. The tests here take it as fixed."


def _differences(studies: Sequence[StudyResults]) -> Section:
    """Among the arms that all of them have, if there are any."""
    common = [arm for arm in studies[0].arms if all(arm in study.arms for study in studies)]
    values = [_values(study, common or study.arms) for study in studies]
    rows = [
        (key, *(own.get(key, "–") for own in values))
        for key in dict.fromkeys(key for own in values for key in own)
        if len({own.get(key) for own in values}) > 1
    ]
    section = Section("How the studies differ")
    among = "The studies' arms of the same name" if common else "The studies"
    clauses = (f"{key} ({' against '.join(own)})" for key, *own in rows)
    section.findings.append(
        f"{among} differ in {listing(clauses)}." if rows else f"{among} have the same settings."
    )
    if len(horizons := {int(study.horizons.min()) for study in studies}) > 1:
        section.cautions.append(
            f"The horizons differ, so all times are cut at the shortest, {min(horizons):,}. "
            "That pulls the ratios toward 1."
        )
    if rows:
        header = ("setting", *(study.name for study in studies))
        section.blocks.append(Table("Settings that differ", header, rows))
    return section


def _values(study: StudyResults, arms: Sequence[str]) -> Mapping[str, str]:
    horizons = study.runs.groupby("arm")["horizon"].min()
    own = [
        study.settings[arm] | {"horizon": horizons[arm], "own code": study.code.get(arm) or None}
        for arm in arms
    ]
    found = {}
    for key in dict.fromkeys(key for settings in own for key in settings):
        texts = ["–" if one.get(key) is None else str(one[key]) for one in own]
        if set(texts) != {"–"}:
            found[key] = texts[0] if len(set(texts)) == 1 else " / ".join(texts)
    return found
