"""Judge a candidate whose runs have come to rest: complete it, prune it, or let it go on."""

import math
import sys
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import takewhile
from statistics import fmean, median

from groksweep.cluster.storage.study_folder import RunState
from groksweep.trainables.record.progress import Progress, Row
from groksweep.trainables.record.questions import Question
from groksweep.trainables.record.search import Candidate, SearchRecord

_FEWEST_FOR_A_MEDIAN = 2


def judged(
    search: SearchRecord,
    candidate: Candidate,
    states: Sequence[RunState],
    histories: Sequence[Iterable[Row]],
) -> Candidate:
    """Only what the runs had done by the pause counts, should they have gone further."""
    epoch, events = candidate.pause or search.horizon, states[0].progress.events
    runs = [
        (state.run.stop, _until(epoch, state.progress, rows))
        for state, rows in zip(states, histories, strict=True)
    ]
    ends = [
        one.age if one.has_returned or one.diverged_at is not None else stop.last_age(one)
        for stop, one in runs
    ]
    aim = events.awaited[0]
    closeness = fmean(
        aim.margin(value) - aim.margin(0) for value in _last_measured(aim.measure, histories, epoch)
    )
    candidate = replace(
        candidate,
        epochs=sum(min(end, epoch) for end in ends),
        closeness=closeness if math.isfinite(closeness) else -sys.float_info.max,
    )
    # The mean can only grow from here. A run that has diverged will never grok.
    mean_time = fmean(
        progress.grok_epoch
        or (stop.horizon if end <= epoch else progress.sightings[0].since or epoch)
        for (stop, progress), end in zip(runs, ends, strict=True)
    )
    if max(ends) <= epoch:
        return _completed(
            search, candidate, [progress for _, progress in runs], histories, mean_time
        )
    if not _is_hopeless(search, candidate, histories, epoch, mean_time):
        return replace(candidate, pause=next_pause(search, candidate))
    return replace(
        candidate, state="pruned", spared_epochs=sum(max(0, end - epoch) for end in ends)
    )


def scored(
    question: Question, candidate: Candidate, states: Sequence[RunState], values: Sequence[float]
) -> Candidate:
    """Complete a candidate that aims at a question. If most runs diverged, it has no result."""
    middle = median(question.worst if math.isnan(value) else value for value in values)
    return replace(
        candidate,
        state="complete",
        objective=middle if math.isfinite(middle) else None,
        epochs=sum(state.progress.age for state in states),
    )


def next_pause(search: SearchRecord, candidate: Candidate) -> int | None:
    """The next epoch of `prune_at` at which a rival could have the candidate pruned."""
    best = min(_objectives(search, candidate), default=math.inf)
    earliest = best if search.objective == "time" or math.isinf(best) else 0
    later = (epoch for epoch in search.prune_at if epoch > (candidate.pause or 0))
    return next((epoch for epoch in later if epoch >= earliest), None)


def _until(epoch: int, progress: Progress, rows: Iterable[Row]) -> Progress:
    then = Progress.of(progress.unit, progress.events, _rows_until(epoch, rows))
    return replace(then, has_returned=progress.has_returned and progress.age <= epoch)


def _rows_until(epoch: int, rows: Iterable[Row]) -> Iterable[Row]:
    return takewhile(lambda row: row["epoch" if "epoch" in row else "step"] <= epoch, rows)


def _completed(
    search: SearchRecord,
    candidate: Candidate,
    runs: Sequence[Progress],
    histories: Sequence[Iterable[Row]],
    mean_time: float,
) -> Candidate:
    grokked = sum(run.grok_epoch is not None for run in runs)
    candidate = replace(candidate, state="complete", pause=None, grokked=grokked)
    if search.objective == "time":
        return replace(candidate, objective=mean_time)
    *kappas, kappa = (_kappa(search, histories, e) for e in (*search.prune_at, search.horizon))
    # A run that groks and then diverges never comes to the age at which κ is compared.
    is_sound = grokked == len(runs) and all(run.diverged_at is None for run in runs)
    is_eligible = is_sound and all(map(math.isfinite, (*kappas, kappa)))
    return replace(candidate, objective=kappa, kappas=kappas) if is_eligible else candidate


def _is_hopeless(
    search: SearchRecord,
    candidate: Candidate,
    histories: Sequence[Iterable[Row]],
    epoch: int,
    mean_time: float,
) -> bool:
    best = min(_objectives(search, candidate), default=math.inf)
    if search.objective == "time":
        return mean_time >= best  # which never prunes a candidate that would win
    if not math.isfinite(kappa := _kappa(search, histories, epoch)):
        return True
    if epoch >= search.kappa_epoch:
        return kappa >= best
    known = search.known_to(candidate.arm, candidate.number)
    rivals = [rival.kappas[search.prune_at.index(epoch)] for rival in known if rival.kappas]
    return len(rivals) >= _FEWEST_FOR_A_MEDIAN and kappa > median(rivals)


def _objectives(search: SearchRecord, candidate: Candidate) -> list[float]:
    known = search.known_to(candidate.arm, candidate.number)
    return [rival.objective for rival in known if rival.objective is not None]


def _kappa(search: SearchRecord, histories: Sequence[Iterable[Row]], epoch: int) -> float:
    """The geometric mean over the runs."""
    kappas = _last_measured("kappa", histories, min(epoch, search.kappa_epoch))
    return math.exp(fmean(map(math.log, kappas)))


def _last_measured(name: str, histories: Sequence[Iterable[Row]], by: int) -> list[float]:
    last = [math.nan] * len(histories)
    for run, rows in enumerate(histories):
        for row in _rows_until(by, rows):
            last[run] = row.get(name, last[run])
    return last
