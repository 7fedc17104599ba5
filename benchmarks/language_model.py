"""Tokens a second and peak memory of a training step at the paper's size, against transformers.

Both sides take the same random tokens, on one core in float32 or on a GPU in bfloat16, each in a
process of its own. Run it with: python -m benchmarks.language_model
"""

import multiprocessing
import resource
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field

import torch
from torch import Tensor

from benchmarks.options import parser_for
from benchmarks.stock_language_model import stock_model
from groksweep.trainables.config.settings import Settings
from groksweep.trainables.loop.learner import Learner
from groksweep.trainables.models.language_model import LanguageModel
from groksweep.trainables.numerics.allocator import keep_freed_memory
from groksweep.trainables.numerics.determinism import repeatable
from groksweep.trainables.parts.interfaces import Examples
from groksweep.trainables.tasks.corpus import GPT2_VOCABULARY, Corpus


@dataclass(frozen=True)
class Sizes:
    model: LanguageModel = field(default_factory=LanguageModel)
    batch: int = 32
    context: int = 256
    steps: int = 2

    @property
    def settings(self) -> Settings:
        rates = {"lr": 3e-4, "weight_decay": 0.1}
        return Settings(task=Corpus(), model=self.model, grok_accuracy=None, **rates)


TINY = Sizes(LanguageModel(depth=1, width=16, heads=2, mlp_width=16), batch=1, context=8, steps=1)

Step = Callable[[Tensor], float]


def our_step(settings: Settings, device: torch.device) -> Step:
    learner = Learner(settings, 0, device)
    return lambda tokens: float(learner.step(Examples(tokens, tokens.roll(-1, 1)), settings.lr))


def stock_step(settings: Settings, device: torch.device) -> Step:
    model = stock_model(settings.model, GPT2_VOCABULARY).to(device)
    optimizer = torch.optim.AdamW(
        model.parameters(), lr=settings.lr, weight_decay=settings.weight_decay, fused=True
    )

    def step(tokens: Tensor) -> float:
        with torch.autocast(device.type, torch.bfloat16, enabled=device.type == "cuda"):
            loss = model(input_ids=tokens, labels=tokens).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss.item()

    return step


def measure(
    make_step: Callable[[Settings, torch.device], Step], device: torch.device, sizes: Sizes
) -> tuple[float, float]:
    """Return tokens a second, and peak bytes: of the process on a CPU, of tensors on a GPU."""
    keep_freed_memory()
    on_gpu = device.type == "cuda"
    # With one thread, the process's own clock is not disturbed by other programs.
    clock = time.perf_counter if on_gpu else time.process_time
    if on_gpu:
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
    held = torch.cuda.memory_allocated() if on_gpu else 0
    with repeatable(torch.device("cpu")):
        step = make_step(sizes.settings, device)
        tokens = torch.randint(GPT2_VOCABULARY, (sizes.batch, sizes.context), device=device)
        step(tokens if on_gpu else tokens[:1])
        started = clock()
        for _ in range(sizes.steps):
            step(tokens)
        speed = sizes.steps * tokens.numel() / (clock() - started)
    if on_gpu:
        return speed, torch.cuda.max_memory_allocated() - held
    unit = 1 if sys.platform == "darwin" else 1024
    return speed, unit * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--device", type=torch.device, default="cpu")
    parser.add_argument("--batch", type=int, default=32, help="at 32, transformers needs 7 GB")
    parser.add_argument("--steps", type=int, default=2)
    options = parser.parse_args()

    sizes, measured = TINY if options.tiny else Sizes(batch=options.batch, steps=options.steps), []
    print(f"{sizes.settings.parameter_count:,} parameters, {sizes.batch} × {sizes.context} tokens")
    for name, make_step in (("groksweep", our_step), ("transformers", stock_step)):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            job = process.submit(measure, make_step, options.device, sizes)
            speed, peak = job.result()
        print(f"{name:<14}{speed:>10,.0f} tokens/s{peak / 1e9:>8.2f} GB", flush=True)
        measured.append((speed, peak))
    (speed, peak), (stock_speed, stock_peak) = measured
    print(f"{speed / stock_speed:.2f}× the speed, in {peak / stock_peak:.2f}× the memory")


if __name__ == "__main__":
    main()
