"""What packs gain on one GPU. It needs only torch, NumPy and safetensors.

Each way trains for a few seconds after a warm-up, with its evaluations and κ. A figure is the time
per run and epoch, and a ratio is that over groksweep's in packs. Starting is not counted.

    python -m benchmarks.gpu [--out figures.json]
"""

import json
import multiprocessing
import os
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import torch

from benchmarks import language_model
from benchmarks.options import TINY, parser_for
from benchmarks.packs import OWN_MODEL, Epoch, in_packs, one_after_another
from benchmarks.stock_run import StockRun
from benchmarks.stock_vmap import StockVmap
from groksweep.trainables.config.settings import Settings
from groksweep.trainables.numerics.determinism import conditions

METHODS = ("baseline", "spectral_norm", "svb", "srip", "linear_srip")
PACKS = "groksweep, packs"
WARM_UP_EPOCHS = 11
"""Until then, κ is measured every epoch. From then on, every fifth."""


def per_epoch(epoch: Epoch, seconds: float, start: Callable[[], object] = lambda: None) -> float:
    """Each epoch ends by reading its results, so the GPU has finished."""
    for _ in range(WARM_UP_EPOCHS):
        epoch()
    start()
    started, epochs = time.perf_counter(), 0
    while not epochs or epochs % 5 or time.perf_counter() - started < seconds:
        epoch()
        epochs += 1
    return 1000 * (time.perf_counter() - started) / epochs


def plain(settings: Settings, device: str, seconds: float, *start: Callable[[], object]) -> float:
    torch.set_num_threads(1)  # as in ours, or the processes would crowd each other out
    return per_epoch(StockRun(settings, 0, device).train_one_epoch, seconds, *start)


def comparison(base: Settings, device: str, seconds: float, seeds: int, processes: int) -> dict:
    arms = {method: base.changed({"method": method}) for method in METHODS}
    by_arm: dict[str, dict[str, float]] = {}
    context = multiprocessing.get_context("spawn")
    with context.Manager() as manager, ProcessPoolExecutor(processes, context) as pool:
        together = manager.Barrier(processes).wait
        for method, settings in arms.items():
            work = partial(plain, settings, device, seconds)
            shared = pool.map(work, [together] * processes)
            at_once = 1 / sum(1 / each for each in shared)
            by_arm[method] = {
                "plain PyTorch, one run at a time": work(),
                f"plain PyTorch, {processes} processes": at_once,
                "vmap under a graph": per_epoch(StockVmap(settings, seeds, device), seconds)
                / seeds,
                PACKS: per_epoch(in_packs([settings], seeds, device), seconds) / seeds,
            }
    whole = {
        way: sum(arm[way] for arm in by_arm.values()) / len(arms) for way in by_arm["baseline"]
    }
    side_by_side = in_packs(list(arms.values()), seeds, device)
    whole["groksweep, one pack at a time"] = whole[PACKS]
    whole[PACKS] = per_epoch(side_by_side, seconds) / (seeds * len(arms))
    rounded = in_packs([arm.changed({"tf32": True}) for arm in arms.values()], seeds, device)
    whole["groksweep, packs with TF32"] = per_epoch(rounded, seconds) / (seeds * len(arms))
    return {"the comparison": whole} | {f"its arm {name}": ways for name, ways in by_arm.items()}


def own_model(device: str, seconds: float, seeds: int) -> dict[str, float]:
    return {
        "groksweep, one run at a time": per_epoch(one_after_another(OWN_MODEL, 1, device), seconds),
        PACKS: per_epoch(in_packs([OWN_MODEL], seeds, device), seconds) / seeds,
    }


def main(device: str, out: Path | None, *, tiny: bool) -> None:
    figures: dict[str, object] = {"conditions": conditions(torch.device(device))}

    def keep(title: str, values: dict[str, float], unit: str = "ms per run and epoch") -> None:
        """At once, so that a later failure loses nothing."""
        print(title)
        figures[title] = {unit: values}
        for way, value in values.items():
            ratio = f"{value / values[PACKS]:8.2f}×" if PACKS in values else ""
            print(f"  {way:36}{value:12,.3f}{ratio}", flush=True)
        if out:
            out.write_text(json.dumps(figures, indent=2, ensure_ascii=False) + "\n")

    base, seconds, seeds = (Settings().changed(TINY), 0, 2) if tiny else (Settings(), 2, 20)
    print(f"Milliseconds per run and epoch, with {seeds} seeds")
    for title, ways in comparison(base, device, seconds, seeds, 1 if tiny else 4).items():
        keep(title, ways)
    keep("teacher_student with an own model", own_model(device, seconds, seeds))
    sizes = language_model.TINY if tiny else language_model.Sizes(steps=30)
    speed, peak = language_model.measure(language_model.our_step, torch.device(device), sizes)
    keep("the language model", {"tokens a second": speed, "peak GB": peak / 1e9}, "a step")


if __name__ == "__main__":
    os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"  # as in a worker
    parser = parser_for(__doc__)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--out", type=Path)
    options = parser.parse_args()
    if options.device == "cuda" and not torch.cuda.is_available():
        parser.error("torch finds no GPU here.")
    main(options.device, options.out, tiny=options.tiny)
