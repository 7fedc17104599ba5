"""`groksweep debug`: train one run in this process, where a debugger works, and store nothing."""

from dataclasses import replace

import torch

from groksweep.cluster.machines.gpus import kept_to
from groksweep.cluster.machines.slots import Machines
from groksweep.sweeps.commands.dry_run import with_their_lines
from groksweep.sweeps.design.catalog import find_study
from groksweep.sweeps.design.options import Options
from groksweep.sweeps.design.request import make_request
from groksweep.sweeps.terminal.output import tell
from groksweep.trainables.own_code.working_folder import in_the_users_folder
from groksweep.trainables.own_loop.logged_names import unlogged
from groksweep.trainables.record.checkpoint import Trail
from groksweep.trainables.record.progress import Row, outcome
from groksweep.trainables.runs import AnyRun, train_through

_SECONDS_PER_LINE = 1.0


def debug_run(study: str, arm: str | None, seed: int | None, options: Options) -> None:
    machines = Machines(device=options.device).with_usable_device(tell)
    machines.check()
    device = "cuda" if machines.device != "cpu" and torch.cuda.is_available() else "cpu"
    with kept_to(device):
        _debug_on(device, study, arm, seed, options)


def _debug_on(device: str, study: str, arm: str | None, seed: int | None, options: Options) -> None:
    found = find_study(study)
    arm = arm or found.control_arm
    found = replace(found, seeds=found.seeds if seed is None else [seed], until_decided=False)
    with with_their_lines():
        request = make_request(found, replace(options, arms=[arm], seeds=1))
    record = next(run for run in request.record.runs if run.arm == arm)

    def goes_on(run: AnyRun) -> bool:
        latest = {name: value for row in run.trail.rows for name, value in row.items()}
        if measures := _measures(latest):
            tell(f"{run.progress.position}: {measures}")
        run.trail = Trail()
        return True

    lineage = request.lineages[arm]
    with in_the_users_folder():
        run = train_through(lineage, record.seed, record.stop, device, _SECONDS_PER_LINE, goes_on)
        summary = run.checkpoint()[0].summary
    ending = outcome(summary.progress, record.stop, crashed=False)
    at = f" at {run.progress.unit} {age:,}" if (age := run.progress.grok_epoch) else ""
    weights = f" weights_sha256 {summary.weights_sha256}" if summary.weights_sha256 else ""
    print(f"{record.name}: {ending}{at}.{weights}")
    for sighting in (one for one in summary.progress.sightings if not one.is_measured):
        tell(unlogged(sighting.event.measure, getattr(run, "names", ())))


def _measures(row: Row) -> str:
    shown = (
        name
        for name in row
        if name not in ("epoch", "step")
        and not name.startswith(("matrix_", "kappa_", "layer_kappa"))
    )
    return ", ".join(f"{name} {row[name]:.4g}" for name in shown)
