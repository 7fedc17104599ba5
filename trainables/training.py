"""One run: epochs of steps, a row of history after each, and checkpoints between them."""

import math
import time

import safetensors.torch
import torch

from trainables.checkpoint import Checkpoint, Summary
from trainables.draws import generator
from trainables.kappa import kappa_is_due, measure_kappa
from trainables.learner import Learner
from trainables.numerics import NUMERICS_VERSION, conditions, repeatable
from trainables.progress import Progress, Row, Stop
from trainables.settings import Settings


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
        self.progress = Progress()
        self._rows: list[Row] = []
        with repeatable(self.device):
            self._train, self._val = (part.to(self.device) for part in settings.task.split(seed))
            self.learner = Learner(settings, seed, self.device)
            if resume is None:
                self._record(epoch=0, measures={})
            else:
                self.learner.load(safetensors.torch.load(resume.tensors))
                self.progress = resume.summary.progress

    def advance(self, stop: Stop, seconds: float = math.inf) -> None:
        """Train whole epochs until `stop` is reached, or `seconds` have passed."""
        deadline = time.monotonic() + seconds
        with repeatable(self.device):
            while not stop.reached(self.progress):
                epoch = self.progress.epoch + 1
                self._record(epoch, {"objective": self._train_epoch(epoch)})
                if time.monotonic() >= deadline:
                    return

    def checkpoint(self) -> tuple[Checkpoint, list[Row]]:
        """Return the present state, and the rows of history since the last call."""
        with repeatable(self.device):
            summary = Summary(
                progress=self.progress,
                kappa=self._kappa(),
                weights_sha256=self.learner.weights_sha256(),
                numerics_version=NUMERICS_VERSION,
                conditions=conditions(self.device),
            )
            tensors = {
                name: tensor.detach().to("cpu", copy=True).contiguous()
                for name, tensor in self.learner.state().items()
            }
        rows, self._rows = self._rows, []
        return Checkpoint(summary, safetensors.torch.save(tensors)), rows

    def _train_epoch(self, epoch: int) -> float:
        """Return the mean objective over the epoch's steps."""
        draws = generator(self.seed, "order", epoch)
        order = torch.randperm(len(self._train.answers), generator=draws).to(self.device)
        try:
            objectives = [
                self.learner.step(self._train.take(rows))
                for rows in order.split(self.settings.batch_size)
            ]
        except torch.linalg.LinAlgError:  # type: ignore[attr-defined]
            # A user's hook that decomposes a diverged matrix has found a result, not a fault.
            if self.learner.parameters.square().sum().isfinite():
                raise
            return math.nan
        return float(torch.stack(objectives).mean())

    def _record(self, epoch: int, measures: Row) -> None:
        row: Row = {"epoch": epoch, "step": self.learner.steps, **measures}
        row["train_loss"], row["train_accuracy"] = self.learner.evaluate(self._train)
        row["val_loss"], row["val_accuracy"] = self.learner.evaluate(self._val)
        row["weight_norm"] = float(self.learner.parameters.double().norm())
        if kappa_is_due(epoch):
            row |= self._kappa()
        self._rows.append(row)
        self.progress = self.progress.after(row, self.settings.grok_accuracy)

    def _kappa(self) -> dict[str, float]:
        return measure_kappa(self.learner.weights, self.settings.model.matrices())
