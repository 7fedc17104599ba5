"""A run's results, each declared once for `runs.csv`, MLflow and the report."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from groksweep.cluster.storage.study_folder import RunState
from groksweep.trainables.record.checkpoint import Summary
from groksweep.trainables.record.progress import LANDMARK_EPOCH, SAME_AGE_EPOCH, Outcome
from groksweep.trainables.record.study import ArmRecord, StudyRecord


class RunFacts:
    """What the columns are read from. A value that does not exist is None."""

    def __init__(self, record: StudyRecord, state: RunState) -> None:
        self.run, self.progress, self.outcome = state.run, state.progress, state.outcome
        self.arm: ArmRecord = record.arms[state.run.arm]
        is_timed = self.arm.events.awaited or not record.compare
        self.time = state.time if is_timed and self._was_watched(0) else None
        is_final = state.commit is not None and state.outcome.finished
        self.final: Summary | None = state.commit.summary if state.commit and is_final else None

    def kappa(self, name: str) -> float | None:
        return self.final.kappa.get(name) if self.final else None

    @property
    def grok_delay(self) -> int | None:
        grokked, memorized = self.progress.grok_epoch, self.progress.memorized_epoch
        return grokked - memorized if grokked and memorized else None

    @property
    def lost_grok(self) -> int | None:
        """None unless the run was evaluated after it had grokked."""
        progress = self.progress
        if progress.grok_epoch is None:
            return None
        own = progress.sightings[0]
        was_lost = own.was_lost
        # The last evaluation may lie after the history's last row.
        is_evaluated = own.event.measure == "val_accuracy" and self.arm.kind.is_quickly_evaluated
        if is_evaluated and progress.age != own.confirmed_at:
            was_lost = was_lost or not own.event.holds(progress.val_accuracy or 0)
        return None if was_lost is None else int(was_lost)

    def time_of(self, place: int) -> int | None:
        """Of the event at this place among the study's, or else the horizon."""
        if not (self.time and self._was_watched(place)):
            return None
        return self.progress.sightings[place].age or self.run.stop.horizon

    def has_seen(self, place: int) -> int | None:
        return self.time_of(place) and int(self.progress.sightings[place].age is not None)

    def _was_watched(self, place: int) -> bool:
        """A run that never logged an event's measure says nothing of its time."""
        return all(one.is_measured for one in self.progress.sightings[place : place + 1])

    @property
    def was_decided_before_its_fork(self) -> int | None:
        """By its event, or by diverging. Its time is then its parent's."""
        if self.arm.fork is None or not self.outcome.finished:
            return None
        age = self.progress.grok_epoch or self.progress.diverged_at
        return int(age is not None and age <= self.arm.fork.age)

    @property
    def final_perplexity(self) -> float | None:
        return self.progress.perplexity if self.outcome is Outcome.COMPLETED else None

    @property
    def best(self) -> tuple[float, int | None] | tuple[None, None]:
        """The lowest perplexity, and its step."""
        progress, final = self.progress, self.final_perplexity
        if progress.best_perplexity is None or not self.outcome.finished:
            return None, None
        if final and final < progress.best_perplexity:  # the horizon lies between two rows
            return final, progress.step
        return progress.best_perplexity, progress.best_step

    @property
    def degradation(self) -> float | None:
        final, best = self.final_perplexity, self.best[0]
        return final / best if final and best else None


_Read = Callable[[RunFacts], Any]


@dataclass(frozen=True)
class Column:
    name: str
    value: _Read
    true_at: _Read | None = None
    """The age at which MLflow shows a finished run's value. Without it, MLflow does not."""
    metric: str | None = None
    """Its name in MLflow, where a curve has the column's."""


def _time(run: RunFacts) -> int | None:
    return run.time


def _age(run: RunFacts) -> int:
    return run.progress.age


def _kappa(name: str) -> Column:
    return Column(name, lambda run: run.kappa(name))


_OF_EVERY_KIND = (
    Column("run_id", lambda run: run.run.run_id),
    Column("arm", lambda run: run.run.arm),
    Column("method", lambda run: run.arm.method),
    Column("strength", lambda run: run.arm.settings.get("strength")),
    Column("seed", lambda run: run.run.seed),
    Column("outcome", lambda run: run.outcome.value),
    Column("time", _time, true_at=_time),
    Column("event", lambda run: run.time and int(run.outcome is Outcome.GROKKED), true_at=_time),
    Column("time_steps", lambda run: run.time and run.time * run.arm.steps_per_unit),
    Column("horizon", lambda run: run.run.stop.horizon),
    Column("epochs_trained", lambda run: run.progress.epoch),
    Column("grok_epoch", lambda run: run.progress.grok_epoch, true_at=_time),
    Column(
        "memorized_epoch",
        lambda run: run.progress.memorized_epoch,
        true_at=lambda run: run.progress.memorized_epoch,
    ),
    Column("grok_delay", lambda run: run.grok_delay),
    Column("lost_grok", lambda run: run.lost_grok),
    Column("diverged_at", lambda run: run.progress.diverged_at),
    Column("val_accuracy", lambda run: run.progress.val_accuracy),
    Column("kappa", lambda run: run.kappa("kappa"), true_at=_age, metric="final_kappa"),
    Column("kappa_at_100", lambda run: run.progress.kappa_at_100, true_at=lambda _: SAME_AGE_EPOCH),
    Column(
        "kappa_landmark", lambda run: run.progress.kappa_landmark, true_at=lambda _: LANDMARK_EPOCH
    ),
    *(_kappa(f"kappa_{of}") for of in ("arithmetic", "embed", "attn", "mlp", "unembed", "dropped")),
    Column("weights_sha256", lambda run: (run.final and run.final.weights_sha256) or None),
)
_OF_SOME_KINDS = (
    Column("steps_trained", lambda run: run.progress.step),
    Column("best_perplexity", lambda run: run.best[0], true_at=_age),
    Column("best_step", lambda run: run.best[1], true_at=_age),
    Column("final_perplexity", lambda run: run.final_perplexity, true_at=_age),
    Column("degradation", lambda run: run.degradation, true_at=_age),
)
_OF_FORKS = (
    Column("fork_of", lambda run: run.arm.fork and run.arm.fork.arm),
    Column("fork_age", lambda run: run.arm.fork and run.arm.fork.age),
    Column("before_fork", lambda run: run.was_decided_before_its_fork),
)


def columns_of(record: StudyRecord) -> list[Column]:
    columns = [*_OF_EVERY_KIND, *(one for one in _OF_SOME_KINDS if one.name in record.kind.results)]
    columns += _OF_FORKS if record.forks else ()
    for place, name in enumerate(record.any_arm.named_events):
        time = partial(RunFacts.time_of, place=place)
        seen = partial(RunFacts.has_seen, place=place)
        columns += [Column(f"{name}_time", time, time), Column(f"{name}_event", seen, time)]
    return columns
