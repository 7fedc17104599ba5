"""`groksweep tune`: search each arm's settings, then confirm the winners in an ordinary study."""

from dataclasses import replace
from functools import partial

from groksweep.analysis.words import count
from groksweep.cluster.driver import Sweep
from groksweep.cluster.execution.claim import reserved
from groksweep.cluster.planning.correction import CorrectionFlags
from groksweep.cluster.planning.extension import refusal
from groksweep.cluster.planning.inputs import Inputs, StoredRun
from groksweep.cluster.search.arms import confirmation, joined, refuse_other_rules, settings_of
from groksweep.cluster.storage.differences import Differences
from groksweep.cluster.storage.study_folder import FolderReading, StudyFolder, by_arm
from groksweep.sweeps.commands.dry_run import dry_run
from groksweep.sweeps.commands.run import make_sweep, provenance_of, run_sweep
from groksweep.sweeps.design.catalog import find_study
from groksweep.sweeps.design.horizon import Epochs, Steps
from groksweep.sweeps.design.options import Options
from groksweep.sweeps.design.request import results_name
from groksweep.sweeps.design.search import EXAMPLE, USUAL_HORIZON, Search
from groksweep.sweeps.design.search_rules import search_rules
from groksweep.sweeps.design.study import Study
from groksweep.sweeps.reporting.writing import current_report
from groksweep.sweeps.terminal.output import tell
from groksweep.sweeps.terminal.study_progress import Display
from groksweep.trainables.errors import InputError, unknown
from groksweep.trainables.record.questions import as_question
from groksweep.trainables.record.search import SearchRecord
from groksweep.trainables.runs import Lineage

QUICK_TRIALS = 3
QUICK_SEEDS = 2


def tune_study(study: str, trials: int | None, objective: str | None, options: Options) -> int:
    """`options` are those of `run`, and describe the confirmation."""
    if options.replace or options.accept_code_changes:
        raise InputError(
            "A search's candidates depend on each other, so it cannot be corrected. Begin another "
            "with `groksweep tune` and a new --name."
        )
    if options.until_decided:
        raise InputError(
            "A search confirms its winners on a fixed number of seeds. For --until-decided, write "
            "their settings into a study, and use `groksweep run`."
        )
    found = replace(find_study(study), until_decided=False)
    is_like_ours = not (found.train or found.command or found.compare)
    if not is_like_ours and found.search and found.search.horizon is USUAL_HORIZON:
        found = replace(found, search=replace(found.search, horizon=found.horizon))
    search = _search_of(found, trials, objective, quick=options.quick)
    found = _aimed_at(search.objective, found)
    name = results_name(found, options.name, quick=options.quick)
    untuned = make_sweep(found, replace(options, name=options.name or f"{name}-tuned"))
    untuned = replace(
        untuned,
        asked=replace(untuned.asked, design=untuned.asked.design | {"search": _design(found)}),
        flags=CorrectionFlags(),
        provenance=provenance_of("tune", found, options),
    )
    rules = search_rules(found, _as_confirmed(search, untuned), untuned.asked, untuned.settings)
    starts = {arm: start.as_searched() for arm, start in untuned.settings.items()}
    aim = dict(list(untuned.asked.any_arm.named_events.items())[:1])
    searching = Sweep(
        FolderReading(untuned.folder.results, f"{name}-search"),
        replace(
            untuned.asked,
            description=f"A search over {found.name}. Its winners are in {untuned.folder.name}.",
            analyses=[],
            arms={name: replace(arm, named_events=aim) for name, arm in untuned.asked.arms.items()},
            search=rules,
        ),
        starts,
        {},
        untuned.machines,
        untuned.tracking_uri,
    )
    _check_confirmation(untuned, rules)
    with reserved(searching.folder) as folder:
        searching = replace(searching, folder=folder)
        _check_candidates(searching)
        report = partial(current_report, folder, rebuild=False)
        searched = searching.run(Display(), report).record.search
    assert searched is not None
    return _confirm(untuned, searching.folder, searched)


def _search_of(study: Study, trials: int | None, objective: str | None, *, quick: bool) -> Search:
    if (search := study.search) is None:
        raise InputError(
            f"The study {study.name!r} declares no search space. Import Search and Range from "
            f"groksweep, and give its Study one, as in search={EXAMPLE}. Of the built-in "
            "studies, comparison has one."
        )
    if quick:
        seeds = min(search.seeds, QUICK_SEEDS)
        search = replace(search, trials=min(search.trials, QUICK_TRIALS), seeds=seeds)
    return replace(search, trials=trials or search.trials, objective=objective or search.objective)


def _aimed_at(objective: str, study: Study) -> Study:
    """The event or the question that is aimed at becomes the study's own."""
    if "(" in objective:
        return replace(study, compare=as_question(objective))
    choices = ["time", *(["kappa"] if study.kappa is not False else []), *study.events]
    if objective not in choices:
        raise unknown("objective", objective, [*choices, "Final(MEASURE)"])
    if objective == "time":  # the default, which stands for the study's own question
        return study
    events = {objective: study.events[objective]} if objective != "kappa" else {}
    return replace(study, events={**events, **study.events}, compare=None)


def _design(study: Study) -> dict[str, int]:
    """The full search's size, which options may reduce."""
    search = study.search
    assert search is not None
    horizon = min(map(search.horizon.age, study.arm_settings().values()))
    return {
        "arms": len(study.arms),
        "trials": search.trials,
        "seeds": search.seeds,
        "horizon": horizon,
    }


def _as_confirmed(search: Search, untuned: Sweep) -> Search:
    """Once there is a confirmation, more --epochs extend it, and leave the search as it was."""
    earlier = untuned.folder.read() if untuned.folder.exists() else None
    if earlier is None or earlier.tuned_by is None:
        return search
    before, now = (one.design.get("search", {}).get("horizon") for one in (earlier, untuned.asked))
    age = earlier.tuned_by.horizon
    horizon = Steps(age) if earlier.unit == "step" else Epochs(age)
    return replace(search, horizon=horizon) if before == now else search


def _check_confirmation(untuned: Sweep, rules: SearchRecord) -> None:
    """Refuse now, and not once the search has taken its hours."""
    if (folder := untuned.folder).exists():
        if (earlier := folder.read().tuned_by) is None:
            raise InputError(
                f"{folder.path} holds results that no search has led to. Choose another --name."
            )
        refuse_other_rules(folder, earlier, rules, untuned.settings)
    dry_run(untuned)


def _check_candidates(searching: Sweep) -> None:
    """Replay each arm's first and last, or candidates of other data could compete."""
    folder, starts = searching.folder, searching.settings
    record = joined(folder, searching.asked, starts)
    assert record.search is not None
    runs = {
        name: [
            StoredRun(record.arms[name], state.run, folder.run_folder(state.run), state.commit)
            for state in states
            if state.commit
        ]
        for name, states in by_arm(folder.states(record)).items()
    }
    begun = ([one for one in record.search.of(arm) if runs.get(one.name)] for arm in starts)
    ends = (one for own in begun for one in (*own[:1], *own[-1:]))
    lineages = {one.name: Lineage(settings_of(one, starts)) for one in ends}
    changes = {}
    with Inputs(lineages, searching.machines) as inputs:
        for name in lineages:
            inputs.keep(name, found := inputs.check(name, runs[name]))
            if found.changes:
                changes[name] = Differences([], found.changes)
    if changes:
        raise refusal(folder, searching.asked, changes)
    for warning in inputs.warnings:
        tell(warning)


def _confirm(untuned: Sweep, folder: StudyFolder, search: SearchRecord) -> int:
    candidates = [one for arm in untuned.settings for one in search.of(arm)]
    if unjudged := [one for one in candidates if one.state == "open"]:
        tell(f"{count(len(unjudged), 'candidate')} did not finish. The same command goes on.")
        return 1
    if spent := [
        a for a in untuned.settings if search.spaces[a] and len(search.of(a)) < search.trials
    ]:
        tell(f"The space has no further candidate for {', '.join(spent)}.")
    if without := [arm for arm in untuned.settings if search.winner(arm) is None]:
        reason = "grokked in every run" if search.objective == "kappa" else "has a result"
        tell(f"No winner for {', '.join(without)}: no candidate {reason}. Try more --trials.")
    status = int(bool(without))
    if len(without) < len(untuned.settings):
        with reserved(untuned.folder) as tuned:
            earlier = tuned.read().arms if tuned.exists() else ()
            record, settings = confirmation(untuned.asked, untuned.settings, search, earlier)
            tell(f"Confirming on fresh seeds: {', '.join(settings)}.")
            status |= run_sweep(replace(untuned, folder=tuned, asked=record, settings=settings))
    print(f"Search:  {folder.path / 'report.html'}")
    if crashed := [one.name for one in candidates if one.state == "crashed"]:
        tell(
            f"{count(len(crashed), 'candidate')} crashed, such as {crashed[0]}, and could not win. "
            f"`groksweep status {folder.name}` says why. The same command tries them again."
        )
    return 1 if crashed else status
