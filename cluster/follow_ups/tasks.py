"""What a follow-up's Ray tasks compute. They get weights as bytes, and touch no folder."""

import pickle
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from groksweep.cluster.follow_ups.definition import FollowUp, Rows, reference_of, rows_of
from groksweep.cluster.follow_ups.snapshots import Snapshot, SnapshotMaker
from groksweep.cluster.storage.follow_up_folder import Measured
from groksweep.trainables.checkpoint import Summary
from groksweep.trainables.loop.snapshots import weights_at
from groksweep.trainables.numerics.allocator import keep_freed_memory
from groksweep.trainables.numerics.determinism import repeatable
from groksweep.trainables.numerics.random_streams import seed_global_generators, stream_seed

_CPU = torch.device("cpu")


@dataclass(frozen=True)
class Subject:
    """A follow-up, and the finished run that it measures."""

    pickled_parts: bytes
    """The follow-up, and its `SnapshotMaker`."""
    seed: int
    final: Summary

    def unpacked(self) -> tuple[FollowUp, Callable[[int, bytes], Snapshot]]:
        parts: tuple[FollowUp, SnapshotMaker] = pickle.loads(self.pickled_parts)
        follow_up, make = parts

        def snapshot(step: int, data: bytes) -> Snapshot:
            return make(self.seed, step, weights_at(step, data, self.final))

        return follow_up, snapshot


def build_reference(subject: Subject, weights: dict[int, bytes]) -> tuple[Any, Rows]:
    follow_up, snapshot = subject.unpacked()
    with repeatable(_CPU):
        seed_global_generators(stream_seed(subject.seed, "reference"))
        reference = reference_of(follow_up, snapshot(*weights.popitem()))
        return reference, follow_up._describe(reference)


def measure_snapshots(
    subject: Subject, reference: Any, weights: dict[int, bytes]
) -> list[Measured]:
    keep_freed_memory()
    follow_up, snapshot = subject.unpacked()
    measured = []
    with repeatable(_CPU):
        for step, data in weights.items():
            seed_global_generators(stream_seed(subject.seed, follow_up.name, step))
            rows = rows_of(follow_up, snapshot(step, data), reference)
            measured.append(Measured(step, rows, follow_up._metrics(rows)))
    return measured
