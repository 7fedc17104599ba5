"""Serialize settings together with the user's code in them, which workers cannot import."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial

from groksweep.cluster.execution.store import Recipe
from groksweep.trainables.config.settings import Settings
from groksweep.trainables.custom.code_copy import pickled
from groksweep.trainables.loop.training import Run
from groksweep.trainables.packs.fused import pack_key


@dataclass(frozen=True)
class Packed:
    """A follow-up with one arm's task and model, ready to be sent."""

    pickled_parts: bytes
    snapshot_bytes: int


def recipe_of(arm: str, settings: Settings, seeds: Iterable[int] = ()) -> Recipe:
    settings.task._prepare(seeds)
    return Recipe(
        pickled(partial(Run, settings), settings.own_parts, f"The code of arm {arm!r}"),
        settings.numerics_version,
        settings.task.cached_files(),
        pack_key(settings),
    )
