"""Gather a study's stored coherence scores for its report."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from groksweep.analysis.coherence.phases import Phases, find_phases
from groksweep.analysis.report.coherence_results import CoherenceResults
from groksweep.cluster.storage.follow_up_folder import FollowUpFolder
from groksweep.cluster.storage.follow_up_tables import identity, measured_rows, problems
from groksweep.cluster.storage.record import StudyRecord
from groksweep.cluster.storage.study_folder import RunState, StudyFolder
from groksweep.cluster.storage.tables import history_of
from groksweep.sweeps.report.curves import thinned_histories

_SIZES = ("samples", "neighbours", "dims")
_RUN = ("run_id", "arm", "seed", *_SIZES)
_SCORES = (*_RUN, "step", "layer", "flow", "gcs", "participation_ratio")
_GEOMETRY = (
    *_RUN,
    "layer",
    "anisotropy_mean",
    "anisotropy_sd",
    "isotropic_points",
    "identity_gcs",
    "random_gcs",
)
_CURVES = ("run_id", "step", "train_loss", "train_accuracy", "val_loss", "val_accuracy")


def coherence_results(
    study: StudyFolder, record: StudyRecord, due: list[FollowUpFolder]
) -> CoherenceResults | None:
    sizes = {name: one.settings for name, one in record.follow_ups.items() if one.is_gcs}
    if not sizes:
        return None
    # Only now, since they import torch.
    from groksweep.cluster.follow_ups.gcs import attention_to_a
    from groksweep.cluster.follow_ups.stored import most_pairs, stored_architecture, stored_snapshot
    from groksweep.trainables.loop.snapshots import DamagedSnapshotError

    pairs = most_pairs(record)
    sizes = {name: own | {"samples": min(own["samples"], pairs)} for name, own in sizes.items()}
    due = [folder for folder in due if folder.name in sizes]
    complete = [folder for folder in due if folder.is_complete()]
    states = {folder.state.run.run_id: folder.state for folder in complete}

    def attention(run_id: str, step: int) -> NDArray[Any] | None:
        settings = stored_architecture(record.arms[states[run_id].run.arm])
        try:
            return attention_to_a(stored_snapshot(study, settings, states[run_id], step))
        except DamagedSnapshotError:
            return None

    scores = [row | sizes[folder.name] for folder in complete for row in measured_rows(folder)]
    geometry = [
        identity(folder) | sizes[folder.name] | row
        for folder in complete
        for row in folder.description() or []
    ]
    scored = list(states.values())
    curves = [
        {"run_id": run_id, **row}
        for run_id, rows in thinned_histories(study, record, scored, _CURVES.__contains__)
        for row in rows
    ]
    samples, neighbours, dims = (sizes.get("gcs", next(iter(sizes.values())))[s] for s in _SIZES)
    return CoherenceResults(
        scores=pd.DataFrame(scores, columns=_SCORES),
        geometry=pd.DataFrame(geometry, columns=_GEOMETRY),
        default=(samples, neighbours, dims),
        curves=pd.DataFrame(curves, columns=_CURVES),
        phases={state.run.run_id: _phases(study, record, state) for state in scored},
        attention=attention,
        problems=problems(due),
    )


def _phases(study: StudyFolder, record: StudyRecord, state: RunState) -> Phases:
    """They depend on every row. At the longest horizon, the three columns take 24 MB."""
    rows = history_of(study, state)
    points = ((row["step"], row["train_accuracy"], row["val_accuracy"]) for row in rows)
    steps, train, val = np.fromiter(points, np.dtype((float, 3))).T
    threshold = record.arms[state.run.arm].settings.get("grok_accuracy") or 0.99
    return find_phases(steps, train, val, threshold)
