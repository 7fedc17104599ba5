"""Try a user's own follow-up on initial weights, for its mistakes and for the files it reads."""

import json
from contextlib import suppress

import torch

from groksweep.cluster.follow_ups.definition import FollowUp, Rows, reference_of, rows_of
from groksweep.cluster.follow_ups.snapshots import Snapshot, initial_weights, snapshot_maker
from groksweep.trainables.config.run_settings import RunSettings
from groksweep.trainables.custom.code_copy import fresh_copy
from groksweep.trainables.custom.own_files import OwnFiles
from groksweep.trainables.custom.working_folder import in_a_working_folder
from groksweep.trainables.errors import InputError, located
from groksweep.trainables.numerics.determinism import repeatable
from groksweep.trainables.numerics.random_streams import seed_global_generators

_CPU = torch.device("cpu")


def rehearse_follow_up(follow_up: FollowUp, settings: RunSettings) -> None:
    alone = _last_rows(follow_up, settings, [0])
    if not settings.snapshots or _is_same(alone, _last_rows(follow_up, settings, [1, 0])):
        return
    if _is_same(alone, _last_rows(follow_up, settings, [0])):  # or else it is random anyway
        raise InputError(
            f"{located(follow_up.measure)} depends on the snapshots that it has measured before. "
            "They are shared out among processes, so return what each one has, and compare the "
            "rows in the table."
        )


def files_read_by(follow_up: FollowUp, settings: RunSettings) -> dict[str, str]:
    files = OwnFiles([follow_up])
    with suppress(Exception), files.noting():  # the rehearsal reports a mistake
        _last_rows(follow_up, settings, [0])
    return files.read


def _last_rows(follow_up: FollowUp, settings: RunSettings, steps: list[int]) -> Rows:
    """Each step's snapshot has the initial weights of another seed."""
    own = [follow_up, *settings.own_parts]
    follow_up, make = fresh_copy((follow_up, snapshot_maker(settings)), own)

    def snapshot(step: int) -> Snapshot:
        weights = initial_weights(settings, step)
        seed_global_generators(step)
        return make(0, step, weights)

    with in_a_working_folder(), repeatable(_CPU):
        reference = reference_of(follow_up, snapshot(0))
        return [rows_of(follow_up, snapshot(step), reference) for step in steps][-1]


def _is_same(one: Rows, other: Rows) -> bool:
    return json.dumps(one) == json.dumps(other)  # NaN too
