"""How much faster a training step is than the same model on `nn.TransformerEncoderLayer`.

Both sides run in this process, on one thread, in float32, from the same weights and on the same
batch. They take turns, so that a change in the machine's speed affects both.

    python -m benchmarks.step
"""

import time
from collections.abc import Callable
from statistics import median

import torch
import torch.nn.functional as F

from benchmarks.stock_model import StockTransformer
from trainables.allocator import keep_freed_memory
from trainables.learner import Learner
from trainables.settings import Settings

CASES = {
    "p = 97, batch 512": Settings(),
    "p = 113, full batch": Settings().changed(
        {"p": 113, "train_fraction": 0.3, "batch_size": 3830}
    ),
}
ROUNDS = 15


def milliseconds(step: Callable[[], object], repeats: int = 4) -> float:
    started = time.perf_counter()
    for _ in range(repeats):
        step()
    return 1000 * (time.perf_counter() - started) / repeats


def compare(name: str, settings: Settings) -> None:
    learner = Learner(settings, seed=0, device=torch.device("cpu"))
    batch = settings.task.split(0)[0].take(slice(settings.batch_size))
    stock = StockTransformer(settings.model, learner.weights)
    optimizer = torch.optim.AdamW(
        stock.parameters(), settings.lr, settings.betas, weight_decay=settings.weight_decay
    )

    def stock_step() -> torch.Tensor:
        optimizer.zero_grad()
        loss = F.cross_entropy(stock(batch.inputs), batch.targets)
        loss.backward()
        optimizer.step()
        return loss.detach()

    for _ in range(3):  # warms both up, and shows that they do the same work
        torch.testing.assert_close(
            learner.step(batch, settings.lr), stock_step(), rtol=1e-4, atol=0
        )
    rounds = [
        (milliseconds(stock_step), milliseconds(lambda: learner.step(batch, settings.lr)))
        for _ in range(ROUNDS)
    ]
    ratios = [theirs / ours for theirs, ours in rounds]
    theirs, ours = map(median, zip(*rounds, strict=True))
    print(
        f"{name}: stock {theirs:.1f} ms, groksweep {ours:.1f} ms, "
        f"{median(ratios):.2f}× (rounds {min(ratios):.2f} to {max(ratios):.2f})"
    )


if __name__ == "__main__":
    torch.set_num_threads(1)
    keep_freed_memory()
    for case in CASES.items():
        compare(*case)
