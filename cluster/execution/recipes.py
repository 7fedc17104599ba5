"""Serialize settings together with the user's code in them, which workers cannot import."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from groksweep.cluster.execution.messages import Recipe
from groksweep.cluster.follow_ups.definition import FollowUp
from groksweep.cluster.follow_ups.snapshots import snapshot_maker
from groksweep.cluster.machines.printed import caught
from groksweep.trainables.config.run_settings import RunSettings
from groksweep.trainables.credentials import secrets_in
from groksweep.trainables.own_code.code_copy import pickled
from groksweep.trainables.packs.fusion_modes import pack_key
from groksweep.trainables.packs.trial import fusion_mode_of
from groksweep.trainables.parts.part import is_built_in
from groksweep.trainables.proof import Proof
from groksweep.trainables.record.checkpoint import Checkpoint
from groksweep.trainables.runs import AnyRun, Lineage


@dataclass(frozen=True)
class Packed:
    """A follow-up with what makes one arm's snapshots, ready to be sent."""

    pickled_parts: bytes
    snapshot_bytes: int
    command_folder: Path | None


def packed(name: str, follow_up: FollowUp, settings: RunSettings) -> Packed:
    parts = [follow_up, *settings.own_parts]
    return Packed(
        pickled((follow_up, snapshot_maker(settings)), parts, f"The follow-up {name}"),
        settings.snapshot_bytes,
        None if is_built_in(follow_up) and not settings.own_parts else Path.cwd(),
    )


def recipe_of(
    arm: str, lineage: Lineage, seeds: Iterable[int] = (), *, may_pack: bool = True
) -> Recipe:
    """The key only groups runs. A worker tries their mode again, on its own device."""
    cached_files = lineage.prepare(list(seeds))
    return Recipe(
        pickled(partial(_start, lineage), lineage.own_parts, f"The code of arm {arm!r}"),
        lineage.settings.numerics_version,
        cached_files,
        pack_key(lineage.settings, fusion_mode_of(lineage.settings)) if may_pack else None,
        Path.cwd() if lineage.own_parts else None,
        frozenset(secrets_in(lineage)),
    )


def _start(
    lineage: Lineage,
    seed: int,
    *,
    device: str = "cpu",
    resume: Checkpoint | None = None,
    is_for_a_pack: bool = False,
) -> AnyRun:
    if resume and resume.evidence:
        with caught(lambda printed: None):  # the run's log has those lines already
            Proof(lineage, seed, resume.evidence.horizon, device).of_a_resume(resume)
    return lineage.start(seed, device=device, resume=resume, is_for_a_pack=is_for_a_pack)
