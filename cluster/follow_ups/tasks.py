"""What a follow-up's Ray tasks compute. They get weights as bytes, and touch no run's folder."""

import pickle
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch

from groksweep.cluster.follow_ups.definition import FollowUp, Rows, reference_of, rows_of
from groksweep.cluster.follow_ups.snapshots import Snapshot, SnapshotMaker
from groksweep.cluster.machines.child_process import ending_children
from groksweep.cluster.storage.follow_up_folder import Measured
from groksweep.trainables.loop.snapshots import weights_at
from groksweep.trainables.numerics.allocator import keep_freed_memory
from groksweep.trainables.numerics.determinism import repeatable
from groksweep.trainables.numerics.random_streams import seed_global_generators, stream_seed
from groksweep.trainables.own_code.folder_mirror import Source
from groksweep.trainables.own_code.working_folder import throwaway
from groksweep.trainables.record.checkpoint import Summary

_CPU = torch.device("cpu")


@dataclass(frozen=True)
class Subject:
    """A follow-up, and the finished run that it measures."""

    pickled_parts: bytes
    """The follow-up, and its `SnapshotMaker`."""
    seed: int
    final: Summary
    command_folder: Path | None
    """Which its working folder shows, if any of the code is the user's."""
    ask_the_store: Callable[..., Any]

    @contextmanager
    def surroundings(self) -> Iterator[None]:
        with ExitStack() as stack:
            if self.command_folder:
                listing = self.ask_the_store("listing", self.command_folder)
                stack.enter_context(
                    throwaway(Source(listing, partial(self.ask_the_store, "listed_file")))
                )
                stack.enter_context(ending_children())
            stack.enter_context(repeatable(_CPU))
            yield

    def unpacked(self) -> tuple[FollowUp, Callable[[int, bytes], Snapshot]]:
        parts: tuple[FollowUp, SnapshotMaker] = pickle.loads(self.pickled_parts)
        follow_up, make = parts

        def snapshot(step: int, data: bytes) -> Snapshot:
            return make(self.seed, step, weights_at(step, data, self.final))

        return follow_up, snapshot


def build_reference(subject: Subject, weights: dict[int, bytes]) -> tuple[Any, Rows]:
    with subject.surroundings():
        follow_up, snapshot = subject.unpacked()
        seed_global_generators(stream_seed(subject.seed, "reference"))
        reference = reference_of(follow_up, snapshot(*weights.popitem()))
        return reference, follow_up._describe(reference)


def measure_snapshots(
    subject: Subject, reference: Any, weights: dict[int, bytes]
) -> list[Measured]:
    keep_freed_memory()
    measured = []
    with subject.surroundings():
        follow_up, snapshot = subject.unpacked()
        for step, data in weights.items():
            seed_global_generators(stream_seed(subject.seed, follow_up.name, step))
            rows = rows_of(follow_up, snapshot(step, data), reference)
            measured.append(Measured(step, rows, follow_up._metrics(rows)))
    return measured
