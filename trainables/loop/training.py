"""One run: steps, rows of history and snapshots as they fall due, and checkpoints between them."""

import math
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import replace

import safetensors.torch
import torch
from torch import Tensor

from groksweep.trainables.config.settings import Settings
from groksweep.trainables.loop.learner import Learner
from groksweep.trainables.loop.snapshots import serialized, snapshot_of, weights_sha256
from groksweep.trainables.numerics.determinism import conditions, repeatable, usable
from groksweep.trainables.numerics.random_streams import generator
from groksweep.trainables.optimizers.own_optimizer import Pair
from groksweep.trainables.own_code import working_folder
from groksweep.trainables.parts.interfaces import Examples, Weights
from groksweep.trainables.record.checkpoint import Checkpoint, Summary, Trail
from groksweep.trainables.record.progress import Progress, Row, Stop

_OBJECTIVES = "objectives"


class Run:
    """Knows nothing of folders, Ray or MLflow: it hands out checkpoints, and starts from one."""

    def __init__(
        self,
        settings: Settings,
        seed: int,
        *,
        device: torch.device | str = "cpu",
        resume: Checkpoint | None = None,
        parent: Settings | None = None,
        is_for_a_pack: bool = False,
    ) -> None:
        """With a `parent`, the checkpoint is one that those settings have made.

        A pack measures the initial weights of all its runs at once.
        """
        self.settings = settings
        self.seed = seed
        self.device = usable(device)
        self.progress = Progress.of(settings.kind.unit, settings.events)
        self.trail = Trail()
        self.pack_width: int | None = None
        """Of the pack that trained it last."""
        self.resumed_width: int | None = None
        """Of the pack that made the checkpoint it resumed from, or 0 if it was alone."""
        self.lacks_first_row = resume is None
        self.objectives: list[Tensor] = []
        """Of each step since the last row of history."""
        self._has_ended = False
        self._snapshots = settings.snapshots
        self._batches: tuple[int, tuple[Tensor, ...]] = (-1, ())
        self._kappa: tuple[int, dict[str, float]] = (-1, {})
        with self._repeatable():
            self.train, self.val = (part.to(self.device) for part in settings.data_of(seed))
            self.learner = Learner(settings, seed, self.device)
            self._edits_of_examples = self._count_edits()
            if resume is None:
                self._keep_snapshot_if_due()
                if not is_for_a_pack:
                    self.record()
            else:
                saved = safetensors.torch.load(resume.tensors)
                if parent is not None:
                    self.learner.take_over(Learner(parent, seed, self.device), saved)
                else:
                    self.learner.load(saved)
                    self.resumed_width = int(resume.summary.conditions.get("pack_width", 0))
                self.learner.files.resume(resume.summary.files)
                if folder := working_folder.current():
                    folder.restore()
                self.objectives = list(saved.get(_OBJECTIVES, ()))
                # Format 1 counted only epochs.
                self.progress = replace(resume.summary.progress, step=self.learner.steps)

    def train_to(self, stop: Stop, seconds: float, goes_on: Callable[[], bool]) -> None:
        """Train to `stop`, and ask every `seconds` whether to go on. Checkpoints are taken then."""
        self.advance(stop, seconds)
        while not stop.reached(self.progress) and goes_on():
            self.advance(stop, seconds)

    def advance(self, stop: Stop, seconds: float = math.inf) -> None:
        """Train whole units of age until `stop` is reached, or `seconds` have passed."""
        deadline = time.monotonic() + seconds
        with self._repeatable():
            if self.lacks_first_row:
                self.record()
            while not stop.reached(self.progress):
                end = self.progress.step + self.settings.steps_per_unit
                for step in range(self.learner.steps, end):
                    self.step(self._batch_at(step), stop)
                self.end_unit()
                if self.row_is_due(self.progress.age, stop, self.objectives[-1]):
                    self.record()
                self._has_ended = stop.reached(self.progress)
                if time.monotonic() >= deadline:
                    return

    def checkpoint(self) -> tuple[Checkpoint, Trail]:
        """Return the present state, and the rows and snapshots since the last call."""
        with self._repeatable():
            if self.lacks_first_row:
                self.record()
            progress, learner = self.progress, self.learner
            state, unsaved = learner.state()
            if self.has_edited_examples:
                unsaved = "examples that were changed in place"
            if self.objectives:
                state[_OBJECTIVES] = self._stacked_objectives()
            tensors, sha256 = serialized(state), weights_sha256(learner.weights)
            # It may end between two rows. A user's module may notice an evaluation, though.
            is_harmless = self.settings.kind.is_quickly_evaluated and learner.network.module is None
            if self.objectives and (is_harmless or self._has_ended):
                scores = learner.scores("val", self.val)
                progress = replace(
                    progress,
                    val_accuracy=scores.get("val_accuracy"),
                    perplexity=learner.derived(scores, self.val).get("val_perplexity"),
                )
            in_pack = {"pack_width": str(self.pack_width)} if self.pack_width else {}
            summary = Summary(
                progress=progress,
                kappa=self._present_kappa(),
                weights_sha256=sha256,
                numerics_version=self.settings.numerics_version,
                conditions=conditions(self.device) | in_pack,
                unsaved=unsaved,
                files=learner.files.read,
                split=self.settings.split_digest(self.seed),
            )
        trail, self.trail = self.trail, Trail()
        return Checkpoint(summary, tensors), trail

    # What follows is the bookkeeping that a pack shares with `advance`.

    @property
    def has_edited_examples(self) -> bool:
        return self._count_edits() != self._edits_of_examples

    @property
    def is_within_unit(self) -> bool:
        return self.learner.steps > self.progress.step

    @property
    def batch_sizes(self) -> list[int]:
        """Of an epoch."""
        size, steps = self.settings.batch_size, self.settings.steps_per_epoch
        if self.settings.task._has_fresh_batches:
            return [size] * steps
        return [min(size, self.train.size - step * size) for step in range(steps)]

    def rates_of_epoch(self, stop: Stop) -> list[float]:
        steps, per_epoch = self.learner.steps, self.settings.steps_per_epoch
        horizon = stop.horizon * per_epoch
        return [self.settings.lr_at(step, horizon) for step in range(steps, steps + per_epoch)]

    def epoch_order(self) -> Tensor:
        """Of the training examples in the epoch of the next step."""
        epoch = self.learner.steps // self.settings.steps_per_epoch + 1
        draws = generator(self.learner.seeds.batches, "order", epoch)
        return torch.randperm(self.train.size, generator=draws)

    def examples_of_epoch(self) -> Tensor | Examples:
        """Their order, or fresh ones."""
        if not self.settings.task._has_fresh_batches:
            return self.epoch_order()
        sizes = enumerate(self.batch_sizes)
        return Examples.joined([self.learner.fresh_batch(size, ahead) for ahead, size in sizes])

    def step(self, batch: Examples, stop: Stop, passed: Pair | None = None) -> None:
        lr = self.settings.lr_at(self.learner.steps, stop.horizon * self.settings.steps_per_unit)
        self.objectives.append(self.learner.step(batch, lr, passed))
        self._keep_snapshot_if_due()

    def snapshot_is_due(self, step: int) -> bool:
        return step in self._snapshots

    def keep_snapshot(self, step: int, weights: Weights) -> None:
        self.trail.snapshots[step] = snapshot_of(weights)

    def end_unit(self) -> None:
        steps = self.learner.steps
        epoch = steps // self.settings.steps_per_epoch
        self.progress = replace(self.progress, epoch=epoch, step=steps)

    def row_is_due(self, age: int, stop: Stop, last_objective: Tensor | None) -> bool:
        if self.settings.kind.is_always_evaluated(age):
            return True
        if self.settings.depends_on_horizon and age == stop.horizon:
            return True
        # Divergence is looked for only now and then: reading a value makes a GPU wait.
        has_diverged = (
            age % 20 == 0 and last_objective is not None and not last_objective.isfinite()
        )
        return has_diverged or age % self.settings.evaluate_every == 0

    def kappa_is_due(self, age: int) -> bool:
        settings = self.settings
        is_due = settings.kind.has_kappa(age) or settings.regularizer._watches_kappa(age)
        return is_due and settings.has_kappa

    def record(self, scores: Row | None = None, kappa: Row | None = None) -> None:
        """Add a row of history. It measures what is due, unless a pack has done so."""
        learner = self.learner
        row: Row = {"epoch": self.progress.epoch, "step": learner.steps}
        if self.objectives:
            row["objective"] = float(self._stacked_objectives().mean())
        # Untrained weights score alike on any sample, and a whole corpus can take minutes.
        val = self.val if learner.steps else self.settings.task.monitored(self.val)
        row |= scores or self._scores(val)
        row |= learner.own_measures(self.train, self.val) | learner.derived(row, val)
        if self.kappa_is_due(self.progress.age):
            self._kappa = learner.steps, kappa or self._present_kappa()
            row |= self._kappa[1]
        self.objectives, self.lacks_first_row = [], False
        self.trail.rows.append(row)
        self.progress = self.progress.after(row)

    def _scores(self, val: Examples) -> Row:
        train, learner = self.settings.task.monitored(self.train), self.learner
        row = learner.scores("train", train) | learner.scores("val", val)
        return row | {"weight_norm": float(learner.judged_parameters.double().norm())}

    def _batch_at(self, step: int) -> Examples:
        if self.settings.task._has_fresh_batches:
            return self.learner.fresh_batch(self.settings.batch_size)
        epoch, place = divmod(step, self.settings.steps_per_epoch)
        if self._batches[0] != epoch:
            order = self.epoch_order().to(self.device)
            self._batches = epoch, order.split(self.settings.batch_size)
        return self.train.take(self._batches[1][place])

    def _count_edits(self) -> list[int]:
        return [tensor._version for tensor in (*self.train, *self.val)]

    def _present_kappa(self) -> dict[str, float]:
        step, kappa = self._kappa
        if step == self.learner.steps or not self.settings.has_kappa:
            return kappa
        return self.learner.network.kappa(self.learner.weights)

    def _keep_snapshot_if_due(self) -> None:
        if self.snapshot_is_due(self.learner.steps):
            self.keep_snapshot(self.learner.steps, self.learner.weights)

    def _stacked_objectives(self) -> Tensor:
        return torch.stack([objective.cpu() for objective in self.objectives])

    def _repeatable(self) -> AbstractContextManager[None]:
        return repeatable(self.device, self.settings.threads)
