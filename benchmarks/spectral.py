"""What each spectral method adds to a step, beside the decomposition that one would write.

Each method steps on from its own run at epoch 20.

    python -m benchmarks.spectral
"""

from collections.abc import Callable
from functools import partial
from statistics import median

import torch
from torch import Tensor

from benchmarks.options import TINY, parser_for
from benchmarks.stock_run import PENALTIES, PROJECTIONS
from benchmarks.turns import in_turns
from groksweep.trainables.config.settings import Settings
from groksweep.trainables.loop.training import Run
from groksweep.trainables.numerics.allocator import keep_freed_memory
from groksweep.trainables.numerics.determinism import repeatable
from groksweep.trainables.record.progress import Stop

METHODS = ("linear_srip", "svb", "spectral_norm", "srip", "nuclear_norm")


def stepping(settings: Settings, epoch: int) -> tuple[Callable[[], object], list[Tensor]]:
    run = Run(settings, seed=0)
    run.advance(Stop(epoch))
    learner, batch = run.learner, run.train.take(slice(settings.batch_size))
    matrices = [learner.weights[name].clone() for name in settings.matrices]
    return partial(learner.step, batch, settings.lr), matrices


def decomposed(method: str, matrices: list[Tensor]) -> None:
    for matrix in matrices:
        if method in PENALTIES:
            PENALTIES[method](matrix.detach().requires_grad_()).backward()
        else:
            PROJECTIONS[method](matrix)


def main(*, tiny: bool) -> None:
    base, epoch, rounds = (Settings().changed(TINY), 1, 1) if tiny else (Settings(), 20, 40)
    baseline, _ = stepping(base, epoch)
    print(f"{'Added to a step':18}{'groksweep':>12}{'plain PyTorch':>16}")
    for method in METHODS:
        step, matrices = stepping(base.changed({"method": method}), epoch)
        work = {"none": baseline, "ours": step, "theirs": partial(decomposed, method, matrices)}
        none, ours, theirs = in_turns(work, rounds).values()
        added = median(mine / bare - 1 for mine, bare in zip(ours, none, strict=True))
        plain = median(other / bare for other, bare in zip(theirs, none, strict=True))
        print(f"  {method:16}{added:12.0%}{plain:16.0%}   of {median(none):.1f} ms", flush=True)


if __name__ == "__main__":
    keep_freed_memory()
    with repeatable(torch.device("cpu")):
        main(**vars(parser_for(__doc__).parse_args()))
