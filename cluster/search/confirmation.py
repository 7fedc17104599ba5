"""The ordinary study in which a search's winners meet seeds that it never saw."""

from collections.abc import Collection, Mapping
from dataclasses import replace

from groksweep.cluster.search.arms import arm_record, run_record, settings_of
from groksweep.cluster.storage.record import StudyRecord
from groksweep.cluster.storage.search_record import SearchRecord
from groksweep.trainables.config.run_settings import RunSettings


def confirmation(
    asked: StudyRecord,
    starts: Mapping[str, RunSettings],
    search: SearchRecord,
    earlier: Collection[str] = (),
) -> tuple[StudyRecord, dict[str, RunSettings]]:
    """The winners of the arms in `starts`, beside the control's starting point.

    Several arms' winners are compared with the control's, and a lone one with where it started.
    `earlier` names the candidates that the study already has, which are finished and extended too.
    """
    # The search may also have arms that were begun and then left out, which cannot be the control.
    present = [one for one in search.candidates if one.arm in starts or one.name in earlier]
    eligible, arms = replace(search, candidates=present), {one.arm for one in present}
    control_arm = asked.control if asked.control in arms else present[0].arm
    start = eligible.of(control_arm)[0]
    control = (eligible.winner(control_arm) if len(arms) > 1 else None) or start
    winners = filter(None, map(search.winner, starts))
    kept = filter(None, map(search.by_name.get, earlier))
    chosen = {one.name: one for one in (control, *winners, start, *kept) if one.arm in starts}
    settings = {name: settings_of(candidate, starts) for name, candidate in chosen.items()}
    record = replace(
        asked,
        description=f"The winners of a search over {asked.study}, on seeds that it never saw.",
        control=control.name,
        analyses=[],
        design=asked.design | {"arms": len(chosen)},
        arms={name: arm_record(asked.arms[c.arm], settings[name]) for name, c in chosen.items()},
        runs=[
            run_record(name, settings[name], run.seed, run.stop)
            for name, candidate in chosen.items()
            for run in asked.runs
            if run.arm == candidate.arm
        ],
        tuned_by=search,
    )
    return record, settings
