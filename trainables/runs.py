"""Start a run, be it made of parts or a loop of the user's, and be it a fork or not."""

from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial

import torch

from groksweep.trainables.command.settings import CommandSettings
from groksweep.trainables.command.training import CommandRun
from groksweep.trainables.config.run_settings import RunSettings, run_id_of
from groksweep.trainables.config.settings import Settings
from groksweep.trainables.errors import CannotResumeError
from groksweep.trainables.loop.training import Run
from groksweep.trainables.own_code import working_folder
from groksweep.trainables.own_loop.settings import LoopSettings
from groksweep.trainables.own_loop.training import LoopRun
from groksweep.trainables.record.checkpoint import Checkpoint
from groksweep.trainables.record.progress import Stop

AnyRun = Run | LoopRun | CommandRun
"""All have `progress`, `trail`, `train_to` and `checkpoint`."""


@dataclass(frozen=True)
class Lineage:
    """The settings that train a run. Up to a fork's `age`, those are its parent's."""

    settings: RunSettings
    parent: "Lineage | None" = None
    age: int = 0

    @property
    def own_parts(self) -> list[object]:
        return [*self.settings.own_parts, *(self.parent.own_parts if self.parent else ())]

    def prepare(self, seeds: list[int]) -> tuple[str, ...]:
        if self.parent:
            self.parent.prepare(seeds)
        return self.settings.prepare(seeds)

    def run_id(self, arm: str, seed: int, horizon: int) -> str:
        own = self.settings.run_id(arm, seed, horizon)
        if self.parent is None:
            return own
        return run_id_of(
            {"own": own, "age": self.age, "parent": self.parent.run_id("", seed, horizon)}
        )

    def up_to(self, age: int) -> "Lineage":
        """Without the forks that come at this age or later."""
        return self.parent.up_to(age) if self.parent and age <= self.age else self

    def at(self, age: int) -> RunSettings:
        """Those that have made the state of this age."""
        return self.up_to(age).settings

    def next_fork(self, age: int) -> int | None:
        """A run has to stop there, and be started again from that checkpoint."""
        if self.parent is None or age >= self.age:
            return None
        return self.parent.next_fork(age) or self.age

    def start(
        self,
        seed: int,
        *,
        device: torch.device | str = "cpu",
        resume: Checkpoint | None = None,
        is_for_a_pack: bool = False,
    ) -> AnyRun:
        age = resume.summary.progress.age if resume else 0
        lineage = self.up_to(age + 1)  # the one that trains the next unit
        settings = lineage.settings
        parent = lineage.parent.settings if lineage.parent and age == lineage.age else None
        if isinstance(settings, CommandSettings):
            return CommandRun(settings, seed, device=device)
        if isinstance(settings, LoopSettings):
            assert isinstance(parent, LoopSettings | None)
            return LoopRun(settings, seed, device=device, resume=resume, parent=parent)
        assert isinstance(settings, Settings)
        assert isinstance(parent, Settings | None)
        return Run(
            settings, seed, device=device, resume=resume, parent=parent, is_for_a_pack=is_for_a_pack
        )


def lineages_of(
    settings: Mapping[str, RunSettings], forks: Mapping[str, tuple[str, int]]
) -> dict[str, Lineage]:
    """`forks` has each fork's parent and age."""

    def lineage(arm: str) -> Lineage:
        parent, age = forks.get(arm, (None, 0))
        return Lineage(settings[arm], None if parent is None else lineage(parent), age)

    return {arm: lineage(arm) for arm in settings}


def train_through(
    lineage: Lineage,
    seed: int,
    stop: Stop,
    device: torch.device | str,
    seconds: float,
    goes_on: Callable[[AnyRun], bool],
    checkpoint: Checkpoint | None = None,
) -> AnyRun:
    """Train a run in this process, across its forks. `goes_on` is asked at its end too."""
    files = checkpoint.files if checkpoint else {}
    is_a_trial = bool(lineage.own_parts) and not working_folder.is_the_users()
    while True:
        with working_folder.throwaway(files=files) if is_a_trial else nullcontext() as folder:
            run = lineage.start(seed, device=device, resume=checkpoint)
            pauses = lineage.next_fork(run.progress.age), stop.pause
            pause = min(filter(None, pauses), default=None)
            run.train_to(replace(stop, pause=pause), seconds, partial(goes_on, run))
            if not goes_on(run) or stop.reached(run.progress):
                return run
            checkpoint = run.checkpoint()[0]
            files = files | folder.collect()[1] if folder else {}
        if unsaved := checkpoint.summary.unsaved:
            raise CannotResumeError(f"a checkpoint lacks {unsaved}")
