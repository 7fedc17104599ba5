"""An arm's seeds as PyTorch's manual batches them: `torch.func.vmap`, under a graph on a GPU."""

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from benchmarks.stock_run import PENALTIES, PROJECTIONS, StockRun
from groksweep.trainables.config.settings import Settings
from groksweep.trainables.numerics.random_streams import generator
from groksweep.trainables.packs.cuda_graph import Replayed
from groksweep.trainables.packs.streams import Lane
from groksweep.trainables.record.kinds import CLASSIFICATION


class StockVmap:
    """Calling it trains an epoch. A step with a decomposition waits, and so stays eager."""

    def __init__(self, settings: Settings, seeds: int, device: str) -> None:
        runs = [StockRun(settings, seed, device) for seed in range(seeds)]
        self.settings, self.epoch, self.device = settings, 0, torch.device(device)
        self.model = runs[0].model
        self.weights, _ = torch.func.stack_module_state([run.model for run in runs])
        self.train, self.val = (
            [torch.stack(part) for part in zip(*splits, strict=True)]
            for splits in ([run.train for run in runs], [run.val for run in runs])
        )
        self.optimizer = torch.optim.AdamW(
            self.weights.values(),
            settings.lr,
            settings.betas,
            weight_decay=settings.weight_decay,
            fused=True,
            capturable=self.device.type == "cuda",
        )
        self._lane = Lane(self.device)
        self._steps: dict[int, tuple[Tensor, Replayed[None]]] = {}

    def __call__(self) -> dict[str, list[float]]:
        self.epoch += 1
        seeds, size = self.train[1].shape
        sources = (generator(seed, "order", self.epoch) for seed in range(seeds))
        order = torch.stack([torch.randperm(size, generator=source) for source in sources])
        with self._lane.current(), sdpa_kernel(SDPBackend.MATH):  # the others have no vmap rule
            for rows in order.to(self.device).split(self.settings.batch_size, dim=1):
                if (count := rows.size(1)) not in self._steps:
                    self._steps[count] = self._replayed(rows.clone())
                self._steps[count][0].copy_(rows)
                self._steps[count][1]()
            return self._measure()

    def _replayed(self, rows: Tensor) -> tuple[Tensor, Replayed[None]]:
        return rows, Replayed(lambda: self._step(rows), self.device, lambda text: None)

    def _logits(self, inputs: Tensor) -> Tensor:
        def of_one(weights: dict[str, Tensor], own: Tensor) -> Tensor:
            return torch.func.functional_call(self.model, weights, (own,))

        return torch.vmap(of_one)(self.weights, inputs)

    def _matrices(self) -> list[Tensor]:
        found = []
        for name, weight in self.weights.items():
            if weight.dim() == 3 and name != "position":
                found += weight.chunk(3 if "in_proj" in name else 1, dim=1)
        return found

    def _step(self, rows: Tensor) -> None:
        runs, regularizer = torch.arange(len(rows), device=self.device), self.settings.regularizer
        inputs, targets = (part[runs[:, None], rows] for part in self.train)
        loss = torch.vmap(F.cross_entropy)(self._logits(inputs), targets)
        if penalty := PENALTIES.get(regularizer.method):
            loss = loss + regularizer.strength * sum(map(torch.vmap(penalty), self._matrices()))
        self.optimizer.zero_grad()
        loss.sum().backward()
        self.optimizer.step()
        if project := PROJECTIONS.get(regularizer.method):
            with torch.no_grad():
                for matrix in self._matrices():
                    matrix.copy_(torch.vmap(project)(matrix))

    @torch.no_grad()
    def _measure(self) -> dict[str, list[float]]:
        flat = torch.cat([weight.flatten(1) for weight in self.weights.values()], dim=1)
        row = {"weight_norm": flat.norm(dim=1)}
        for name, (inputs, targets) in (("train", self.train), ("val", self.val)):
            logits = self._logits(inputs)
            row[f"{name}_loss"] = torch.vmap(F.cross_entropy)(logits, targets)
            row[f"{name}_accuracy"] = (logits.argmax(dim=-1) == targets).float().mean(dim=1)
        if CLASSIFICATION.has_kappa(self.epoch):
            kappas = [torch.linalg.cond(matrix.double()) for matrix in self._matrices()]
            row["kappa"] = torch.stack(kappas).log().mean(dim=0).exp()
        return {name: values.tolist() for name, values in row.items()}
