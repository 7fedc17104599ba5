"""The comparison's 100 runs on one GPU: fused packs, one run at a time, and several processes.

It needs torch, NumPy and safetensors alone. Packs train every run, from building it to its last
checkpoint. The slower ways train fewer seeds, and their time is scaled up. A ratio is a way's time
over that of the packs.

    python -m benchmarks.gpu [--epochs 100] [--seeds 20]
"""

import argparse
import io
import multiprocessing
import os
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import torch

from benchmarks.stock_run import StockRun
from groksweep.trainables.config.settings import Settings
from groksweep.trainables.loop.training import Run
from groksweep.trainables.packs.pack import Pack, fitting_width
from groksweep.trainables.progress import Stop

METHODS = ("baseline", "spectral_norm", "svb", "srip", "linear_srip")
PROCESSES = 4


def packed(device: str, epochs: int, seeds: int) -> None:
    for method in METHODS:
        settings = Settings().changed({"method": method})
        runs = [Run(settings, seed, device=device) for seed in range(seeds)]
        pack = Pack(int(min(seeds, fitting_width(settings, torch.device(device)))))
        stops = dict.fromkeys(runs, Stop(epochs, min_epochs=epochs))
        while not all(stop.reached(run.progress) for run, stop in stops.items()):
            pack.advance(stops)
        for run in runs:
            run.checkpoint()
        for notice in pack.notices:
            print(f"  {method}: {notice}")


def plain(device: str, epochs: int) -> None:
    torch.set_num_threads(1)  # as in ours, or the processes would crowd each other out
    for method in METHODS:
        run = StockRun(Settings().changed({"method": method}), 0, device)
        for _ in range(epochs):
            run.train_one_epoch()
        run.save(io.BytesIO())


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()  # each ends by reading its results back
    return time.perf_counter() - started


def in_processes(work: Callable[[int], object], epochs: int) -> float:
    """The seconds per seed, not counting the start of the processes."""
    with ProcessPoolExecutor(PROCESSES, multiprocessing.get_context("spawn")) as pool:
        list(pool.map(work, [1] * PROCESSES))
        return seconds(lambda: list(pool.map(work, [epochs] * PROCESSES))) / PROCESSES


def main(device: str, epochs: int, seeds: int) -> None:
    ours, theirs = partial(packed, device, seeds=1), partial(plain, device)
    theirs(1)  # warms the libraries up
    ways = {"plain PyTorch, one run at a time": seeds * seconds(partial(theirs, epochs))}
    ways[f"plain PyTorch, {PROCESSES} processes"] = seeds * in_processes(theirs, epochs)
    ours(1)
    ways["groksweep, one run at a time"] = seeds * seconds(partial(ours, epochs))
    ways[f"groksweep, {PROCESSES} processes"] = seeds * in_processes(ours, epochs)
    fused = ways["groksweep, packs"] = seconds(partial(packed, device, epochs, seeds))
    name = torch.cuda.get_device_name() if device == "cuda" else "a CPU"
    print(f"{len(METHODS) * seeds} runs of {epochs} epochs on {name}, torch {torch.__version__}")
    for way, needed in ways.items():
        print(f"  {way:34}{needed:8.1f} s{needed / fused:7.1f}×")


if __name__ == "__main__":
    os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"  # as in a worker
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--epochs", type=int, default=100)
    parser.add_argument("--seeds", type=int, default=20)
    options = parser.parse_args()
    if options.device == "cuda" and not torch.cuda.is_available():
        print("There is no GPU, so its benchmark is skipped.")
    else:
        main(**vars(options))
