"""What GCS costs beside the training of the `coherence` study, and beside a loop of single JVPs.

One thread, one process. The run is trained for 200 steps, with a snapshot every second step, and
its time is scaled to 20,000 steps: every step does the same work. All 101 snapshots are scored.

    python -m benchmarks.coherence
"""

import resource
import time
from collections.abc import Callable
from typing import TypeVar

import torch
import torch.nn.functional as F

from benchmarks.options import parser_for
from groksweep.cluster.follow_ups.snapshots import Snapshot
from groksweep.sweeps.coherence import STUDY
from groksweep.sweeps.papers.coherence.gcs.flows import BlockAtEquals
from groksweep.sweeps.papers.coherence.gcs.follow_up import GCS, Reference
from groksweep.sweeps.papers.coherence.gcs.score import spectral_score
from groksweep.trainables.loop.snapshots import weights_at
from groksweep.trainables.loop.training import Run
from groksweep.trainables.numerics.allocator import keep_freed_memory
from groksweep.trainables.record.progress import SAME_AGE_EPOCH, Stop

STEPS, TIMED_STEPS = 20_000, 200
_T = TypeVar("_T")


def timed(work: Callable[[], _T]) -> tuple[float, _T]:
    started = time.process_time()
    result = work()
    return time.process_time() - started, result


def one_by_one(snapshot: Snapshot, reference: Reference) -> list[float]:
    """Algorithm 1 as it is printed: a JVP for each sample and direction."""
    ((inputs, geometry),) = reference.layers
    images: dict[str, list[torch.Tensor]] = {}
    for sample, basis in enumerate(geometry.bases.float()):
        block = BlockAtEquals(
            snapshot.architecture, snapshot.weights, 0, inputs[sample : sample + 1]
        )
        for name, (flow, point) in block.flows().items():
            own = [torch.func.jvp(flow, (point,), (tangent[None],))[1] for tangent in basis]
            images.setdefault(name, []).append(torch.cat(own))
    scores = []
    for by_sample in images.values():
        units, (i, j) = F.normalize(torch.stack(by_sample), dim=-1), geometry.edges.T
        coherence = torch.eye(len(units))
        coherence[i, j] = coherence[j, i] = (units[i] * units[j]).sum(-1).abs().mean(-1)
        scores.append(spectral_score(coherence.double()))
    return scores


def main(*, tiny: bool) -> None:
    sizes = {"p": 13, "width": 16, "mlp_width": 16, "snapshot_every": 100} if tiny else {}
    settings = STUDY.base.changed({"snapshot_every": 2} | sizes)
    usual, large = (GCS(samples=count) for count in ((30, 40) if tiny else (200, 1850)))
    run = Run(settings, seed=0)
    run.advance(Stop(SAME_AGE_EPOCH))  # these are evaluated more often than the others
    seconds, _ = timed(lambda: run.advance(Stop(TIMED_STEPS)))
    training = seconds * STEPS / (TIMED_STEPS - SAME_AGE_EPOCH)
    checkpoint, trail = run.checkpoint()
    stored = trail.snapshots | {TIMED_STEPS: checkpoint.tensors}

    def snapshot(step: int) -> Snapshot:
        weights = weights_at(step, stored[step], checkpoint.summary)
        return Snapshot(settings.task, settings.model, 0, step, weights)

    def score_all() -> Reference:
        reference = usual.reference(snapshot(TIMED_STEPS))
        for step in stored:
            usual.measure(snapshot(step), reference)
        return reference

    scoring, reference = timed(score_all)
    print(
        f"{len(stored)} snapshots × 3 flows at N = {usual.samples}: {scoring:.1f} s, "
        f"{scoring / training:.1%} of the run's {training / 60:.0f} min"
    )
    looped, scores = timed(lambda: one_by_one(snapshot(100), reference))
    batched = [row["gcs"] for row in usual.measure(snapshot(100), reference)]
    torch.testing.assert_close(scores, batched, rtol=0, atol=1e-3)
    print(
        f"a loop of single JVPs: {looped:.1f} s a snapshot, "
        f"{looped * len(stored) / scoring:.0f}× as long"
    )

    seconds, _ = timed(lambda: large.measure(snapshot(100), large.reference(snapshot(TIMED_STEPS))))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(f"N = {large.samples:,}: {seconds:.1f} s for the geometry and a snapshot, {peak:.2f} GB")


if __name__ == "__main__":
    torch.set_num_threads(1)
    keep_freed_memory()
    main(**vars(parser_for(__doc__).parse_args()))
