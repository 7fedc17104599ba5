"""What the driver, the store and the workers send to each other."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from groksweep.cluster.storage.study_folder import RunState
from groksweep.trainables.cache import cache_folder
from groksweep.trainables.credentials import HoldsSettings
from groksweep.trainables.own_code.folder_listing import Listing
from groksweep.trainables.record.checkpoint import Checkpoint
from groksweep.trainables.record.progress import Progress, Stop
from groksweep.trainables.record.study import ArmRecord, RunRecord


@dataclass(frozen=True)
class Recipe(HoldsSettings):
    """How an arm is trained. The store needs no torch, so it leaves the settings packed."""

    pickled_start: bytes
    """It starts a run of the arm, and takes what `Lineage.start` takes."""
    numerics_version: int
    cached_files: tuple[str, ...] = ()
    pack_key: str | None = None
    command_folder: Path | None = None
    """Where the command was given, if the arm has own code. Working folders show its files."""
    passwords: frozenset[str] = field(default=frozenset(), repr=False)
    """The settings' credentials. A worker that finds a dead one's output does not know them yet."""
    cache: Path = field(default_factory=cache_folder)
    """The driver's. On a cluster, the store has another environment."""


@dataclass(frozen=True, repr=False)  # Tune would put all of it into the trial's name
class Order:
    """A run to train. If a search has added it, its worker tells the store of it."""

    run: RunRecord
    arm: ArmRecord
    recipe: Recipe


@dataclass(frozen=True)
class Assignment:
    """The store's answer to a worker that begins a run."""

    attempt: str
    run: RunRecord
    recipe: Recipe
    checkpoint: Checkpoint | None
    stop: Stop
    """The run's own, with a pause at the next fork."""
    is_suspect: bool = False
    """Its last attempt is made alone, so that one run's fault cannot crash a whole pack."""
    listing: Listing | None = None


class Heartbeat(NamedTuple):
    run_id: str
    token: str
    progress: Progress


@dataclass
class News:
    """What has happened since the driver last asked."""

    changed: dict[str, RunState] = field(default_factory=dict)
    notices: list[str] = field(default_factory=list)
    running: dict[str, Progress] = field(default_factory=dict)
    followed_up: set[str] = field(default_factory=set)
    """The ids of the runs of which a follow-up has ended."""
    follow_up_tasks: int = 0
    """Running or waiting. The driver fills this in, and the next."""
    slots: int | None = None
    """How many runs the nodes that are up can train at once."""
    fatal: str | None = None
