"""Tokens a second and peak memory of a training step at the paper's size, against transformers.

Both sides take the same random tokens, on one core in float32 or on a GPU in bfloat16, each in a
process of its own. Run it with: python -m benchmarks.language_model
"""

import argparse
import multiprocessing
import resource
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor

import torch
from torch import Tensor

from benchmarks.stock_language_model import stock_model
from groksweep.trainables.config.settings import Settings
from groksweep.trainables.loop.learner import Learner
from groksweep.trainables.models.language_model import LanguageModel
from groksweep.trainables.numerics.allocator import keep_freed_memory
from groksweep.trainables.numerics.determinism import repeatable
from groksweep.trainables.parts.interfaces import Examples
from groksweep.trainables.tasks.corpus import GPT2_VOCABULARY, Corpus

SETTINGS = Settings(
    task=Corpus(), model=LanguageModel(), lr=3e-4, weight_decay=0.1, grok_accuracy=None
)
CONTEXT = 256

Step = Callable[[Tensor], float]


def our_step(device: torch.device) -> Step:
    learner = Learner(SETTINGS, 0, device)
    return lambda tokens: float(learner.step(Examples(tokens, tokens.roll(-1, 1)), SETTINGS.lr))


def stock_step(device: torch.device) -> Step:
    model = stock_model(SETTINGS.model, GPT2_VOCABULARY).to(device)
    optimizer = torch.optim.AdamW(
        model.parameters(), lr=SETTINGS.lr, weight_decay=SETTINGS.weight_decay, fused=True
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
    make_step: Callable[[torch.device], Step], device: torch.device, batch: int, steps: int
) -> tuple[float, float]:
    """Return tokens a second, and peak bytes: of the process on a CPU, of tensors on a GPU."""
    keep_freed_memory()
    on_gpu = device.type == "cuda"
    # With one thread, the process's own clock is not disturbed by other programs.
    clock = time.perf_counter if on_gpu else time.process_time
    with repeatable(torch.device("cpu")):
        step = make_step(device)
        tokens = torch.randint(GPT2_VOCABULARY, (batch, CONTEXT), device=device)
        step(tokens if on_gpu else tokens[:1])
        started = clock()
        for _ in range(steps):
            step(tokens)
        speed = steps * tokens.numel() / (clock() - started)
    if on_gpu:
        return speed, torch.cuda.max_memory_allocated()
    unit = 1 if sys.platform == "darwin" else 1024
    return speed, unit * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", type=torch.device, default="cpu")
    parser.add_argument("--batch", type=int, default=32, help="at 32, transformers needs 7 GB")
    parser.add_argument("--steps", type=int, default=2)
    options = parser.parse_args()

    measured = []
    print(f"{SETTINGS.parameter_count:,} parameters, batch {options.batch} × {CONTEXT} tokens")
    for name, make_step in (("groksweep", our_step), ("transformers", stock_step)):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            job = process.submit(measure, make_step, options.device, options.batch, options.steps)
            speed, peak = job.result()
        print(f"{name:<14}{speed:>10,.0f} tokens/s{peak / 1e9:>8.2f} GB", flush=True)
        measured.append((speed, peak))
    (speed, peak), (stock_speed, stock_peak) = measured
    print(f"{speed / stock_speed:.2f}× the speed, in {peak / stock_peak:.2f}× the memory")


if __name__ == "__main__":
    main()
