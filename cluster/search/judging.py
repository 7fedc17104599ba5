"""Judge a candidate whose runs have come to rest: complete it, prune it, or let it go on."""

import math
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean, median

from groksweep.cluster.storage.search_record import Candidate, SearchRecord
from groksweep.cluster.storage.study_folder import RunState
from groksweep.trainables.progress import Row

_FEWEST_FOR_A_MEDIAN = 2


def judged(
    search: SearchRecord,
    candidate: Candidate,
    states: Sequence[RunState],
    histories: Sequence[Sequence[Row]],
) -> Candidate:
    """Only what the runs had done by the pause counts, should they have gone further."""
    epoch = candidate.pause or search.horizon
    going = [state for state in states if _last_epoch(state) > epoch]
    candidate = replace(
        candidate,
        epochs=sum(min(_last_epoch(state), epoch) for state in states),
        val_accuracy=fmean(_last_measured("val_accuracy", histories, epoch)),
    )
    if not going:
        return _completed(search, candidate, states, histories)
    if not _is_hopeless(search, candidate, states, histories, epoch):
        return replace(candidate, pause=next_pause(search, candidate))
    ends = (state.run.stop.last_age(_grok_epoch(state, epoch)) for state in going)
    return replace(candidate, state="pruned", spared_epochs=sum(end - epoch for end in ends))


def next_pause(search: SearchRecord, candidate: Candidate) -> int | None:
    """The next epoch of `prune_at` at which a rival could have the candidate pruned."""
    best = min(_objectives(search, candidate), default=math.inf)
    earliest = best if search.objective == "time" or math.isinf(best) else 0
    later = (epoch for epoch in search.prune_at if epoch > (candidate.pause or 0))
    return next((epoch for epoch in later if epoch >= earliest), None)


def _completed(
    search: SearchRecord,
    candidate: Candidate,
    states: Sequence[RunState],
    histories: Sequence[Sequence[Row]],
) -> Candidate:
    grokked = sum(state.progress.grok_epoch is not None for state in states)
    candidate = replace(candidate, state="complete", pause=None, grokked=grokked)
    if search.objective == "time":
        return replace(candidate, objective=_restricted_mean(states, search.horizon))
    *kappas, kappa = (_kappa(search, histories, e) for e in (*search.prune_at, search.horizon))
    # A run that groks and then diverges never comes to the age at which κ is compared.
    is_sound = grokked == len(states) and all(s.progress.diverged_at is None for s in states)
    is_eligible = is_sound and all(map(math.isfinite, (*kappas, kappa)))
    return replace(candidate, objective=kappa, kappas=kappas) if is_eligible else candidate


def _is_hopeless(
    search: SearchRecord,
    candidate: Candidate,
    states: Sequence[RunState],
    histories: Sequence[Sequence[Row]],
    epoch: int,
) -> bool:
    best = min(_objectives(search, candidate), default=math.inf)
    if search.objective == "time":
        # The mean can only grow from here, so this never prunes a candidate that would win.
        return _restricted_mean(states, epoch) >= best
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


def _restricted_mean(states: Sequence[RunState], epoch: int) -> float:
    """The RMST as far as it is known at `epoch`. A run that has diverged will never grok."""
    return fmean(
        _grok_epoch(state, epoch)
        or (state.run.stop.horizon if _last_epoch(state) <= epoch else epoch)
        for state in states
    )


def _kappa(search: SearchRecord, histories: Sequence[Sequence[Row]], epoch: int) -> float:
    """The geometric mean over the runs."""
    kappas = _last_measured("kappa", histories, min(epoch, search.kappa_epoch))
    return math.exp(fmean(map(math.log, kappas)))


def _last_measured(name: str, histories: Sequence[Sequence[Row]], by: int) -> list[float]:
    return [
        next(row[name] for row in reversed(rows) if name in row and row["epoch"] <= by)
        for rows in histories
    ]


def _grok_epoch(state: RunState, by: int) -> int | None:
    grok_epoch = state.progress.grok_epoch
    return grok_epoch if grok_epoch is not None and grok_epoch <= by else None


def _last_epoch(state: RunState) -> int:
    """Where the run has ended, or else will at the latest."""
    if state.progress.diverged_at is not None:
        return state.progress.diverged_at
    return state.run.stop.last_age(state.progress.grok_epoch)
