import csv
import hashlib
import json

import safetensors.numpy

from cluster.tables import thinned_rows, thinned_steps, write_runs_table
from sweeps.horizon import Epochs
from sweeps.study import Arm
from tests.tiny import EASY, history, open_store, tiny_study, work


def test_runs_csv_has_the_right_row_for_every_outcome(tmp_path):
    arms = [
        Arm("grokked", **EASY),
        Arm("censored", method="l2", strength=0.5),
        Arm("diverged", lr=1e30),
        Arm("completed", grok_accuracy=None),
        Arm("pending"),
        Arm("=crashed"),
    ]
    with open_store(tmp_path, tiny_study(*arms), seeds=1, horizon=Epochs(12)) as (
        store,
        folder,
        record,
    ):
        *finishing, pending, crashed = record.runs
        for run in finishing:
            work(store, run)
        work(store, pending, epochs=2)
        while store.begin(crashed.run_id):
            pass
    states = folder.states(record)
    write_runs_table(folder, record, states)
    rows = list(csv.DictReader((folder.path / "runs.csv").read_text().splitlines()))

    columns = (
        "arm",
        "outcome",
        "time",
        "event",
        "time_steps",
        "epochs_trained",
        "grok_epoch",
        "diverged_at",
    )
    assert [[row[column] for column in columns] for row in rows] == [
        ["grokked", "grokked", "1", "1", "6", "3", "1", ""],
        ["censored", "censored", "12", "0", "36", "12", "", ""],
        ["diverged", "diverged", "12", "0", "36", "1", "", "1"],
        ["completed", "completed", "12", "0", "36", "12", "", ""],
        ["pending", "pending", "", "", "", "2", "", ""],
        ["'=crashed", "crashed", "", "", "", "0", "", ""],
    ]
    censored = rows[1]
    assert (censored["method"], censored["strength"], censored["p"]) == ("l2", "0.5", "7")
    assert "width" not in censored
    assert float(censored["kappa_landmark"]) == history(folder, states[1])[10]["kappa"]
    assert rows[2]["kappa"] == rows[4]["kappa"] == rows[4]["weights_sha256"] == ""

    checkpoint = folder.path / "runs" / censored["run_id"] / "checkpoints/000000012.safetensors"
    tensors = safetensors.numpy.load_file(checkpoint)
    weights = b"".join(tensors[n].tobytes() for n in sorted(tensors) if n.startswith("weights/"))
    assert censored["weights_sha256"] == hashlib.sha256(weights).hexdigest()


def test_histories_are_thinned_only_after_epoch_100():
    lines = "\n".join(json.dumps({"epoch": epoch}) for epoch in range(1250)).encode()
    kept = [row["epoch"] for row in thinned_rows(lines)]
    assert kept == [*range(101), *range(110, 1001, 10), 1100, 1200]


def test_a_long_history_by_step_is_thinned_after_a_thousand_evaluations():
    lines = "".join(f'{{"step": {step}}}\n' for step in range(0, 10_500, 10)).encode()
    kept = [row["step"] for row in thinned_steps(lines, evaluate_every=10)]
    assert kept == [*range(0, 10_000, 10), *range(10_000, 10_500, 100)]
