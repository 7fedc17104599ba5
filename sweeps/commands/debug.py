"""`groksweep debug`: train one run in this process, where a debugger works, and store nothing."""

from dataclasses import replace

import torch

from groksweep.cluster.machines.slots import Machines
from groksweep.sweeps.commands.dry_run import with_their_lines
from groksweep.sweeps.design.catalog import find_study
from groksweep.sweeps.design.options import Options
from groksweep.sweeps.design.request import make_request
from groksweep.sweeps.terminal.output import tell
from groksweep.trainables.checkpoint import Trail
from groksweep.trainables.loop.training import Run
from groksweep.trainables.progress import Row, outcome

_SECONDS_PER_LINE = 1.0


def debug_run(study: str, arm: str | None, seed: int | None, options: Options) -> None:
    found = find_study(study)
    arm = arm or found.control_arm
    found = found if seed is None else replace(found, seeds=[seed])
    with with_their_lines():
        request = make_request(found, replace(options, arms=[arm], seeds=1))
    (record,) = request.record.runs
    Machines(device=options.device).check()
    has_gpu = options.device != "cpu" and torch.cuda.is_available()
    run = Run(request.settings[arm], record.seed, device="cuda" if has_gpu else "cpu")
    while not record.stop.reached(run.progress):
        run.advance(record.stop, _SECONDS_PER_LINE)
        if run.trail.rows:
            tell(f"{run.progress.position}: {_measures(run.trail.rows[-1])}")
        run.trail = Trail()
    summary = run.checkpoint()[0].summary
    ending = outcome(summary.progress, record.stop, crashed=False)
    at = f" at {run.progress.unit} {age:,}" if (age := run.progress.grok_epoch) else ""
    print(f"{record.name}: {ending}{at}. weights_sha256 {summary.weights_sha256}")


def _measures(row: Row) -> str:
    shown = (
        name
        for name in row
        if name not in ("epoch", "step")
        and not name.startswith(("matrix_", "kappa_", "layer_kappa"))
    )
    return ", ".join(f"{name} {row[name]:.4g}" for name in shown)
