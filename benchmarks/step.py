"""A training step beside its peers and its limit, and a whole epoch beside plain PyTorch.

All run in this process, on one thread, in float32, from the same weights and on the same batch.
A ratio is a peer's time over groksweep's.

    python -m benchmarks.step
"""

import io
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from benchmarks.options import TINY, parser_for
from benchmarks.stock_model import LensTransformer
from benchmarks.stock_run import StockRun
from benchmarks.turns import in_turns, print_against
from groksweep.trainables.config.settings import Settings
from groksweep.trainables.loop.learner import Learner
from groksweep.trainables.loop.training import Run
from groksweep.trainables.numerics.allocator import keep_freed_memory
from groksweep.trainables.numerics.determinism import conditions, repeatable
from groksweep.trainables.record.progress import Stop

CPU = torch.device("cpu")
COHERENCE = {"p": 113, "train_fraction": 0.3, "batch_size": 3830, "betas": (0.9, 0.98)}
COHERENCE |= {"layer_norm": False, "attention_bias": False, "init_std": 128**-0.5}
CASES = {
    "p = 97, batch 512": Settings(),
    "p = 113, full batch, no LayerNorm": Settings().changed(COHERENCE),
    "p = 97, batch 512, two blocks": Settings().changed({"depth": 2}),
}
EPOCHS_PER_ROUND = 5
"""With one κ and one checkpoint in them."""


class Products(TorchDispatchMode):
    """Records the matrix products that are dispatched, to run them again with nothing between."""

    def __init__(self) -> None:
        super().__init__()
        self._calls: list[Callable[[], object]] = []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        if operation.overloadpacket.__name__ in ("mm", "addmm", "bmm", "_linear_pointwise"):
            self._calls.append(partial(operation, *args, **(kwargs or {})))
        return operation(*args, **(kwargs or {}))

    @torch.no_grad()
    def __call__(self) -> None:
        for call in self._calls:
            call()


def compare_steps(settings: Settings, *, tiny: bool) -> None:
    learner, batch = (
        Learner(settings, 0, CPU),
        settings.task.data_of(0)[0].take(slice(settings.batch_size)),
    )
    peers = {name: StockRun(settings, 0) for name in ("plain PyTorch", "torch.compile")}
    compiled = peers["torch.compile"]
    compiled.forward = torch.compile(compiled.model, dynamic=False, disable=tiny)
    if find_spec("transformer_lens"):
        peers["TransformerLens"] = StockRun(settings, 0, build=LensTransformer)
    else:
        print("  TransformerLens is not installed: pip install '.[bench]'")
    steps = {"groksweep": partial(learner.step, batch, settings.lr)}
    steps |= {name: partial(peer.step, *batch) for name, peer in peers.items()}
    for _ in range(3):  # warms all up, and shows that they do the same work
        ours, *theirs = (step() for step in steps.values())
        torch.testing.assert_close(theirs, [ours] * len(theirs), rtol=1e-4, atol=0)

    with Products() as products:
        steps["groksweep"]()
    rounded = Learner(settings.changed({"precision": "bfloat16"}), 0, CPU)
    steps["limit: its matrix products alone"] = products
    steps["groksweep in bfloat16"] = partial(rounded.step, batch, settings.lr)
    rounds, repeats = (1, 1) if tiny else (15, max(1, 2048 // batch.size))
    print_against(in_turns(steps, rounds, repeats), "groksweep")


def compare_epochs(settings: Settings, rounds: int) -> None:
    ours, theirs, bare = Run(settings, seed=0), StockRun(settings, 0), StockRun(settings, 0)
    ours.advance(Stop(10))  # until then, κ is measured every epoch
    theirs.epoch = 10

    def our_round() -> None:
        ours.advance(Stop(ours.progress.epoch + EPOCHS_PER_ROUND))
        ours.checkpoint()

    def their_round() -> None:
        for _ in range(EPOCHS_PER_ROUND):
            theirs.train_one_epoch()
        theirs.save(io.BytesIO())

    def bare_round() -> None:
        for _ in range(EPOCHS_PER_ROUND):
            bare.take_steps()
            bare.scores("val", bare.val)

    ways = {"groksweep": our_round, "plain PyTorch": their_round}
    times = in_turns(ways | {"the same, validation alone": bare_round}, rounds)
    print_against({k: [t / EPOCHS_PER_ROUND for t in v] for k, v in times.items()}, "groksweep")


def main(*, tiny: bool) -> None:
    sizes = TINY if tiny else {}
    print(", ".join(conditions(CPU).values()))
    with repeatable(CPU):
        for title, case in CASES.items():
            print(f"A step at {title}")
            compare_steps(case.changed(sizes), tiny=tiny)
        print("An epoch at p = 97, with evaluation, κ and checkpoints")
        compare_epochs(Settings().changed(sizes), rounds=1 if tiny else 5)


if __name__ == "__main__":
    keep_freed_memory()
    main(**vars(parser_for(__doc__).parse_args()))
