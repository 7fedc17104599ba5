"""Find the mistakes in a user's own parts before Ray starts, and name their lines."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from cluster.driver import Sweep
from cluster.follow_ups.definition import FollowUp, Snapshot, rows_of
from sweeps.terminal import tell
from trainables.definition import is_built_in
from trainables.errors import InputError
from trainables.learner import Learner
from trainables.numerics import repeatable
from trainables.rehearsal import rehearse
from trainables.settings import Settings
from trainables.user_code import described, users_place

_CPU = torch.device("cpu")


@contextmanager
def with_their_lines() -> Iterator[None]:
    """Turn an error that passed through the user's code into a plain message."""
    try:
        yield
    except Exception as error:
        if users_place(error) is None:
            raise
        raise InputError(described(error)) from None


def rehearse_what_is_missing(sweep: Sweep) -> None:
    follow_ups = [one for one in sweep.follow_ups.values() if not is_built_in(type(one))]
    if not follow_ups and not any(settings.own_parts for settings in sweep.settings.values()):
        return
    record, states = sweep.planned
    untrained = {state.run.arm for state in states if not state.outcome.finished}
    _rehearse_parts(sweep, untrained)
    if untrained or sweep.missing_follow_ups(record, states):
        _rehearse_follow_ups(follow_ups, next(iter(sweep.settings.values())))


def _rehearse_parts(sweep: Sweep, arms: set[str]) -> None:
    """Try one arm of each combination of the user's classes and functions."""
    has_gpu = sweep.machines.device != "cpu" and torch.cuda.is_available()
    # Code that is written for a cluster's GPUs may fail on a driver that has none.
    is_like_workers = has_gpu or sweep.machines.device == "cpu" or sweep.machines.address is None
    tried = []
    for arm, settings in sweep.settings.items():
        kinds = [getattr(part, "__name__", type(part)) for part in settings.own_parts]
        if not kinds or arm not in arms or (kinds, type(settings.model)) in tried:
            continue
        tried.append((kinds, type(settings.model)))
        try:
            resumes = rehearse(settings, torch.device("cuda" if has_gpu else "cpu"))
        except Exception as error:
            problem = f"{described(error)}\nThat was in a check of the arm {arm!r}."
            if is_like_workers:
                raise InputError(problem) from None
            tell(f"Warning: {problem}")
        else:
            if not resumes:
                tell(
                    f"Warning: the arm {arm!r} does not resume to the bit. Its code keeps "
                    "something that checkpoints cannot see. Keep it in context.state, in a buffer "
                    "of the module, or in the optimizer's state."
                )


def _rehearse_follow_ups(follow_ups: list[FollowUp], settings: Settings) -> None:
    for follow_up in follow_ups:
        try:
            with repeatable(_CPU):
                snapshot = _untrained(settings)
                rows_of(follow_up, snapshot, follow_up.reference(snapshot))
        except Exception as error:
            raise InputError(
                f"{described(error)}\nThat was in a check of {follow_up.name} on initial weights."
            ) from None


def _untrained(settings: Settings) -> Snapshot:
    return Snapshot(settings.task, settings.model, 0, 0, Learner(settings, 0, _CPU).weights)
