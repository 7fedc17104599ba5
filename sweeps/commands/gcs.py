"""`groksweep gcs`: score a study's stored snapshots, and train nothing."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from groksweep.cluster.driver import Sweep
from groksweep.cluster.execution.claim import reserved
from groksweep.cluster.follow_ups.stored import record_of, stored_architecture
from groksweep.cluster.machines.slots import Machines, chosen_address
from groksweep.cluster.storage.study_folder import FolderReading
from groksweep.cluster.tracking.client import checked_uri
from groksweep.sweeps.commands.run import run_sweep
from groksweep.sweeps.design.options import Options
from groksweep.sweeps.papers.coherence.gcs.follow_up import GCS
from groksweep.trainables.errors import InputError


def score_study(name: str, sizes: Mapping[str, int | None], options: Options) -> int:
    gcs = GCS(**{size: value for size, value in sizes.items() if value is not None})
    with reserved(FolderReading.existing(Path(options.dir), name)) as folder:
        return run_sweep(_scoring_sweep(folder, gcs, options))


def _scoring_sweep(folder: FolderReading, gcs: GCS, options: Options) -> Sweep:
    machines = Machines(chosen_address(options.address), options.workers, "cpu")
    tracking_uri = checked_uri(options.tracking_uri, folder.results)
    name, record = folder.name, folder.read()
    if any(arm.is_loop or {"task", "model"} & arm.settings.keys() for arm in record.arms.values()):
        raise InputError(
            f"GCS is defined on the built-in model and task, and {name!r} has others. Call "
            "groksweep.coherence_score in a follow-up of yours."
        )
    if not record.kind.can_grok:
        raise InputError("GCS is defined for the arithmetic studies, and this one models language.")
    settings = {arm: stored_architecture(stored) for arm, stored in record.arms.items()}
    with_snapshots = [arm for arm in settings if record.arms[arm].snapshots]
    if not with_snapshots:
        raise InputError(
            f"{name!r} has kept no snapshots, so there is nothing to score. Run it again under "
            "another --name, with --set snapshot_every=STEPS --set gcs=true."
        )
    for arm in with_snapshots:
        task = settings[arm].task
        gcs._check(settings[arm])
        if gcs._is_beyond(settings[arm]):
            raise InputError(
                f"--samples is {gcs.samples:,}, but the arm {arm!r} has only {task.size:,} pairs."
            )
    if not any(s.outcome.finished and s.run.arm in with_snapshots for s in folder.states(record)):
        raise InputError(
            f"No run of {name!r} has finished, and GCS needs a run's final model. Go on with "
            "`groksweep run` first."
        )
    asked = replace(record, follow_ups={gcs.name: record_of(gcs, is_standing=gcs == GCS())})
    return Sweep(
        folder,
        asked,
        settings,
        {gcs.name: gcs},
        machines,
        tracking_uri,
        trains=False,
        keeps_up_follow_ups=False,
    )
