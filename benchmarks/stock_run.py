"""A run of the comparison in plain PyTorch: the same steps, evaluations, κ and checkpoints."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from benchmarks.stock_model import StockTransformer
from groksweep.trainables.config.settings import Settings
from groksweep.trainables.numerics.random_streams import generator
from groksweep.trainables.record.kinds import CLASSIFICATION

_EVALUATION_BATCH = 1024  # on a CPU, faster than a whole split at once


class StockRun:
    def __init__(
        self, settings: Settings, seed: int, device: str = "cpu", build: type = StockTransformer
    ) -> None:
        self.settings, self.seed, self.epoch = settings, seed, 0
        self.train, self.val = (
            part.to(torch.device(device)) for part in settings.task.data_of(seed)
        )
        initial = settings.model.initial_weights(settings.task.vocabulary, seed)
        self.model: nn.Module = build(settings.model, initial).to(device)
        self.forward = self.model
        self.optimizer = torch.optim.AdamW(
            [parameter for parameter in self.model.parameters() if parameter.requires_grad],
            settings.lr,
            settings.betas,
            weight_decay=settings.weight_decay,
            fused=True,
        )

    def step(self, inputs: Tensor, targets: Tensor) -> Tensor:
        regularizer = self.settings.regularizer
        loss = F.cross_entropy(self.forward(inputs), targets)
        if penalty := PENALTIES.get(regularizer.method):
            loss = loss + regularizer.strength * sum(map(penalty, self.model.matrices()))
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()
        if project := PROJECTIONS.get(regularizer.method):
            with torch.no_grad():
                for matrix in self.model.matrices():
                    matrix.copy_(project(matrix))
        return loss.detach()

    def train_one_epoch(self) -> dict[str, float]:
        self.take_steps()
        return self.measure()

    def take_steps(self) -> None:
        self.epoch += 1
        order = torch.randperm(self.train.size, generator=generator(self.seed, "order", self.epoch))
        self.model.train()
        for rows in order.to(self.train.inputs.device).split(self.settings.batch_size):
            self.step(*self.train.take(rows))

    @torch.no_grad()
    def scores(self, name: str, examples: tuple[Tensor, Tensor]) -> dict[str, float]:
        self.model.eval()
        inputs, targets = examples
        batches = inputs.split(_EVALUATION_BATCH) if inputs.is_cpu else [inputs]
        logits = torch.cat([self.model(batch) for batch in batches])
        accuracy = (logits.argmax(dim=-1) == targets).float().mean()
        loss = F.cross_entropy(logits, targets)
        return {f"{name}_loss": float(loss), f"{name}_accuracy": float(accuracy)}

    @torch.no_grad()
    def measure(self) -> dict[str, float]:
        row = {"weight_norm": float(nn.utils.get_total_norm(self.model.parameters()))}
        row |= self.scores("train", self.train) | self.scores("val", self.val)
        if CLASSIFICATION.has_kappa(self.epoch):
            kappas = [torch.linalg.cond(matrix.double()) for matrix in self.model.matrices()]
            row["kappa"] = float(torch.stack(kappas).log().mean().exp())
        return row

    def save(self, file: object) -> None:
        state = {"model": self.model.state_dict(), "optimizer": self.optimizer.state_dict()}
        torch.save(state | {"epoch": self.epoch}, file)


def _gram(matrix: Tensor) -> Tensor:
    return matrix.T @ matrix if len(matrix) >= matrix.size(1) else matrix @ matrix.T


def _deviation(matrix: Tensor) -> Tensor:
    return _gram(matrix) - torch.eye(min(matrix.shape), device=matrix.device)


def _bounded(matrix: Tensor) -> Tensor:
    left, sigma, right = torch.linalg.svd(matrix, full_matrices=False)
    return left * sigma.clamp(max=1.5) @ right


PENALTIES = {
    "linear_srip": lambda matrix: _deviation(matrix).square().sum(),
    "srip": lambda matrix: torch.linalg.eigvalsh(_deviation(matrix)).abs().max(),
    "nuclear_norm": lambda matrix: torch.linalg.svdvals(matrix).sum(),
}
PROJECTIONS = {
    "spectral_norm": lambda matrix: matrix / torch.linalg.eigvalsh(_gram(matrix))[-1].sqrt(),
    "svb": _bounded,
}
