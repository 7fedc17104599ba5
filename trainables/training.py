"""One run: steps, rows of history and snapshots as they fall due, and checkpoints between them."""

import math
import time
from dataclasses import replace

import safetensors.torch
import torch
from torch import Tensor

from trainables.checkpoint import Checkpoint, Summary, Trail
from trainables.draws import generator
from trainables.errors import MachineError
from trainables.kappa import kappa_is_due
from trainables.learner import Learner
from trainables.numerics import conditions, repeatable
from trainables.parts import Examples
from trainables.progress import SAME_AGE_EPOCH, Progress, Row, Stop
from trainables.settings import Settings
from trainables.snapshots import serialized, snapshot_of, weights_sha256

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
    ) -> None:
        self.settings = settings
        self.seed = seed
        self.device = torch.device(device)
        if self.device.type == "cuda" and not torch.cuda.is_available():
            raise MachineError(
                f"the run was given a GPU, but torch {torch.__version__} finds none there. Install "
                "a CUDA build of torch and its driver, or use --device cpu."
            )
        self.progress = Progress(unit=settings.task.unit)
        self.trail = Trail()
        self._objectives: list[Tensor] = []
        """Of each step since the last row of history."""
        self._has_ended = False
        self._order: tuple[int, tuple[Tensor, ...]] = (0, ())
        with repeatable(self.device):
            self._train, self._val = (part.to(self.device) for part in settings.task.split(seed))
            self.learner = Learner(settings, seed, self.device)
            if resume is None:
                self._keep_snapshot_if_due()
                self._record({})
            else:
                saved = safetensors.torch.load(resume.tensors)
                self.learner.load(saved)
                if _OBJECTIVES in saved:
                    self._objectives = list(saved[_OBJECTIVES].to(self.device))
                self.progress = resume.summary.progress

    def advance(self, stop: Stop, seconds: float = math.inf) -> None:
        """Train whole units of age until `stop` is reached, or `seconds` have passed."""
        deadline = time.monotonic() + seconds
        with repeatable(self.device):
            while not stop.reached(self.progress):
                self._train_one_unit(stop)
                if self._row_is_due(stop) or self._loss_has_diverged():
                    objectives, self._objectives = self._objectives, []
                    self._record({"objective": float(torch.stack(objectives).mean())})
                self._has_ended = stop.reached(self.progress)
                if time.monotonic() >= deadline:
                    return

    def checkpoint(self) -> tuple[Checkpoint, Trail]:
        """Return the present state, and the rows and snapshots since the last call."""
        progress, state = self.progress, self.learner.state()
        with repeatable(self.device):
            if self._objectives:
                state[_OBJECTIVES] = torch.stack(self._objectives)
                if progress.unit == "epoch" or self._has_ended:  # it may end between two rows
                    loss, accuracy = self.learner.evaluate(self._val)
                    perplexity = self.settings.task.derived({"val_loss": loss}).get(
                        "val_perplexity"
                    )
                    progress = replace(progress, val_accuracy=accuracy, perplexity=perplexity)
            summary = Summary(
                progress=progress,
                kappa=self.settings.model.kappa(self.learner.weights),
                weights_sha256=weights_sha256(self.learner.weights),
                numerics_version=self.settings.model.numerics_version,
                conditions=conditions(self.device),
            )
            tensors = serialized(state)
        trail, self.trail = self.trail, Trail()
        return Checkpoint(summary, tensors), trail

    def _train_one_unit(self, stop: Stop) -> None:
        settings, learner = self.settings, self.learner
        for _ in range(settings.steps_per_unit):
            lr = settings.lr_at(learner.steps, stop.horizon * settings.steps_per_unit)
            self._objectives.append(learner.step(self._batch(learner.steps), lr))
            self._keep_snapshot_if_due()
        epoch = learner.steps // settings.steps_per_epoch
        self.progress = replace(self.progress, epoch=epoch, step=learner.steps)

    def _batch(self, step: int) -> Examples:
        completed, place = divmod(step, self.settings.steps_per_epoch)
        if self._order[0] != completed + 1:
            draws = generator(self.seed, "order", completed + 1)
            order = torch.randperm(self._train.size, generator=draws).to(self.device)
            self._order = completed + 1, order.split(self.settings.batch_size)
        return self._train.take(self._order[1][place])

    def _row_is_due(self, stop: Stop) -> bool:
        age = self.progress.age
        if self.progress.unit == "epoch" and (age <= SAME_AGE_EPOCH or kappa_is_due(age)):
            return True
        ends_for_good = self.settings.depends_on_horizon and age == stop.horizon
        return ends_for_good or age % self.settings.evaluate_every == 0

    def _loss_has_diverged(self) -> bool:
        # Read back only now and then: it makes a GPU wait.
        return self.progress.age % 20 == 0 and not self._objectives[-1].isfinite()

    def _record(self, measures: Row) -> None:
        task, learner, progress = self.settings.task, self.learner, self.progress
        row: Row = {"epoch": progress.epoch, "step": learner.steps, **measures}
        row["train_loss"], row["train_accuracy"] = learner.evaluate(task.monitored(self._train))
        # Untrained weights score alike on any sample, and a whole corpus can take minutes.
        val = self._val if learner.steps else task.monitored(self._val)
        row["val_loss"], row["val_accuracy"] = learner.evaluate(val)
        row["weight_norm"] = float(learner.parameters.double().norm())
        row |= task.derived(row)
        if progress.unit == "step" or kappa_is_due(progress.epoch):
            row |= self.settings.model.kappa(learner.weights)
        self.trail.rows.append(row)
        self.progress = progress.after(row, self.settings.grok_accuracy)

    def _keep_snapshot_if_due(self) -> None:
        every, step = self.settings.snapshot_every, self.learner.steps
        if every is not None and step % every == 0:
            self.trail.snapshots[step] = snapshot_of(self.learner.weights)
