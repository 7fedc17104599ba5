"""What each spectral method adds to a step, beside the decomposition that it replaces.

The matrices are those of a baseline run at epoch 30, when some exceed SVB's bound and some do not.

    python -m benchmarks.spectral
"""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from benchmarks.stock_run import PENALTIES, PROJECTIONS
from benchmarks.turns import in_turns, print_against
from groksweep.trainables.config.settings import Settings
from groksweep.trainables.loop.training import Run
from groksweep.trainables.numerics.allocator import keep_freed_memory
from groksweep.trainables.numerics.determinism import repeatable
from groksweep.trainables.progress import Stop
from groksweep.trainables.regularizers.built_in import REGULARIZERS
from groksweep.trainables.regularizers.hooks import Context


def on_each(
    function: Callable[[Tensor], Tensor], matrices: list[Tensor], *, is_penalty: bool
) -> None:
    for matrix in matrices:
        result = function(matrix.detach().requires_grad_(is_penalty))
        if is_penalty:
            result.backward()


def main() -> None:
    run = Run(Settings(), seed=0)
    run.advance(Stop(30))
    matrices = [run.learner.weights[name] for name in run.settings.matrices]
    for method in ("srip", "spectral_norm", "svb", "nuclear_norm"):
        is_penalty, regularizer = method in PENALTIES, REGULARIZERS[method]()
        hook = regularizer.penalty if is_penalty else regularizer.project
        ways = {
            "groksweep": partial(hook, context=Context("", 0, {}, 0, "")),
            "a decomposition": (PENALTIES | PROJECTIONS)[method],
        }
        work = {
            k: partial(on_each, way, matrices, is_penalty=is_penalty) for k, way in ways.items()
        }
        print(f"{method}, on all eight matrices")
        print_against(in_turns(work, rounds=15, repeats=2), "groksweep")


if __name__ == "__main__":
    keep_freed_memory()
    with repeatable(torch.device("cpu")):
        main()
