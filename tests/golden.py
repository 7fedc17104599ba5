"""Stored studies with made-up histories, and what their reports must go on saying.

Nothing is trained, so the values hold on any processor. `python -m tests.golden` writes them anew,
which is right only for a change to a result that the changelog announces.
"""

import json
import math
import os
import random
import tempfile
from dataclasses import replace
from pathlib import Path
from unittest import mock

from matplotlib.figure import Figure

from groksweep.cluster.search.arms import confirmation, with_candidates
from groksweep.cluster.storage.follow_up_folder import Measured, follow_ups_of
from groksweep.cluster.storage.study_folder import StudyFolder
from groksweep.sweeps.commands.cli import cli
from groksweep.sweeps.design.catalog import BUILT_IN, find_study
from groksweep.sweeps.design.options import Options
from groksweep.sweeps.design.request import make_request
from groksweep.trainables.record.checkpoint import Checkpoint, Summary, Trail
from groksweep.trainables.record.progress import Progress
from groksweep.trainables.record.search import Candidate, Dimension, SearchRecord
from tests.tiny_corpus import language_study, write_corpus

ROOT = Path(__file__).parents[1]
FILE = ROOT / "tests/fixtures/golden.json"
KAPPAS = ["kappa", *(f"kappa_{of}" for of in ("arithmetic", "embed", "attn", "mlp", "unembed"))]
LANGUAGE_KAPPAS = ["kappa_arithmetic_attn", "kappa_arithmetic_mlp", "layer_kappa/0"]
EXAMPLES = {
    file.stem: str(file)
    for file in sorted(ROOT.glob("docs/examples/*.py"))
    if "STUDY = " in file.read_text()
}
CASES = {
    **{name: (name, {"quick": True}) for name in BUILT_IN},
    **{name: (file, {"seeds": 3}) for name, file in EXAMPLES.items()},
    "eight_seeds": ("comparison", {"quick": True, "seeds": 8}),
    "edits_on_six_seeds": ("intervention", {"quick": True, "seeds": 6}),
    "scores_on_three_seeds": ("coherence_overfit", {"quick": True, "seeds": 3}),
    "until_decided": ("demo", {"seeds": 24, "until_decided": True}),
    "unfinished": ("demo", {"seeds": 4}),
    "search": (EXAMPLES["tuned"], {}),
    "confirmation": (EXAMPLES["tuned"], {"seeds": 3}),
    "other_event": ("demo", {"seeds": 4}),
    "two_studies": ("demo", {"seeds": 4}),
}


def reported(results, case):
    """Store the case's study, and return its run ids and the folder of its report."""
    folder = stored(results, case)
    arguments, path = [], folder.path
    if case == "other_event":
        arguments, path = ["--event", "val_accuracy>=0.5"], path / "events/val_accuracy_above_0.5"
    if case == "two_studies":
        arguments, path = [stored(results, "forks").name], path / "against/forks"
    cli.main(["report", case, *arguments, "--dir", str(results)], standalone_mode=False)
    return [run.run_id for run in folder.read().runs], path


def stored(results, case):
    source, options = CASES[case]
    if source == "language_model":  # on a text of its own, since the real one is a download
        study, options = language_study(write_corpus(results / "text"), steps=100), {"seeds": 3}
    else:
        study = find_study(source)
    with mock.patch.dict(os.environ, GROKSWEEP_CACHE=str(results / "cache")):
        request = make_request(study, Options(**options))
    record = request.record
    if case == "search":
        empty = replace(record, arms={}, runs=[], search=replace(SEARCH, candidates=[]))
        record = with_candidates(empty, SEARCH.candidates, record, request.settings)
    if case == "confirmation":
        record, _ = confirmation(record, request.settings, SEARCH, ())
    folder = StudyFolder(results, case)
    folder.path.mkdir(parents=True)
    folder.write(record)
    for run in record.runs:
        _commit(folder, record, run, until=15 if case == "unfinished" and run.seed == 3 else None)
        for follow_up in follow_ups_of(folder, record, folder.state(record, run)):
            _measure(follow_up, record.follow_ups[follow_up.name], record.arms[run.arm])
    return folder


def _candidate(arm, number):
    values = {"lr": 0.003 * (1 + 4 * number), "weight_decay": (1, 3, 0.3)[number]}
    if number == 2:
        return Candidate(arm, number, values, "pruned", pause=20, epochs=40, spared_epochs=260)
    objective = 90.0 - 20 * number
    return Candidate(arm, number, values, "complete", objective=objective, grokked=2, epochs=200)


_SPACE = {"lr": Dimension(low=1e-3, high=3e-2, log=True), "weight_decay": Dimension([0.3, 1, 3])}
SEARCH = SearchRecord(
    spaces=dict.fromkeys(("baseline", "penalized"), _SPACE),
    objective="time",
    seeds=[1000, 1001],
    horizon=150,
    kappa_epoch=0,
    prune_at=[20],
    trials=3,
    at_once=1,
    candidates=[_candidate(arm, n) for arm in ("baseline", "penalized") for n in range(3)],
)


def _commit(folder, record, run, until):
    """Each arm has its own pace, and a higher κ slows a run. Some never have their event."""
    arm, horizon = record.arms[run.arm], run.stop.horizon
    draws = random.Random(f"{run.arm} {run.seed}")
    level = (0.5, 0.3, 0.85, 0.5, 0.4)[list(record.arms).index(run.arm) % 5] + draws.random() / 4
    turn = horizon * level * (0.9 + draws.random() / 5)
    later = {horizon * part // 25 for part in range(26)}
    ages = {*range(31), *range(35, 101, 5), *(age for age in later if age > 100)}
    progress, rows = Progress.of(arm.unit, arm.events), []
    for age in sorted(age for age in ages if age <= (until or horizon)):
        row = _row(arm, age, age / turn, draws)
        names = KAPPAS + (LANGUAGE_KAPPAS if "val_perplexity" in row else [])
        kappas = {name: round(200 * level**2 + age / 50 + draws.random(), 3) for name in names}
        kappas = kappas | {"kappa_dropped": 0} if arm.has_kappa else {}
        rows.append(row | kappas)
        if run.stop.reached(progress := progress.after(rows[-1])):
            break
    summary = Summary(progress, kappas, run.run_id * 4, numerics_version=1, conditions={})
    place = folder.run_folder(run)
    place.start(run.identity(arm))
    place.commit(None, Checkpoint(summary, b"no weights"), Trail(rows))


def _row(arm, age, ripeness, draws):
    """A run has its events once its `ripeness` is 1."""
    row = {
        "train_accuracy": min(1, 5 * ripeness),
        "val_accuracy": min(1, ripeness**3),
        "train_loss": 1 / (1 + 50 * ripeness),
        "val_loss": 4 / (1 + ripeness**4) + draws.random() / 10,
        "weight_norm": 30 + 10 * draws.random(),
    }
    if not arm.kind.can_grok:
        row["val_perplexity"] = 20 + 30 * (ripeness - 1) ** 2 + draws.random()
    for event in arm.events.awaited:
        row[event.measure] = event.threshold + event.margin(event.threshold + 1) * (
            abs(event.threshold) * (min(1, ripeness**3) - 1)
        )
    row |= {name: draws.random() for name in arm.settings.get("measures") or ()}
    ages = {"step": age * arm.steps_per_unit}
    if not arm.is_loop:
        ages["epoch"] = ages["step"] // arm.steps_per_epoch
    return ages | {name: round(value, 6) for name, value in row.items()}


def _measure(follow_up, record, arm):
    draws = random.Random(f"{follow_up.state.run.name} {follow_up.name}")
    if record.kind == "KappaDefinitions":
        means = ("geometric", "arithmetic", "geometric_fused", "arithmetic_fused")
        row = {mean: round(10 ** (2 * draws.random()), 3) for mean in means}
        follow_up.start([])
        follow_up.keep([Measured(step, [row], {}) for step in follow_up.steps])
        return
    if record.kind != "GCS":
        values = [(step, round(draws.random(), 3)) for step in follow_up.steps]
        follow_up.start([])
        follow_up.keep([Measured(s, [{"x": x}], {f"{follow_up.name}/x": x}) for s, x in values])
        return
    layers = range(1, arm.settings["depth"] + 1)
    geometry = {"anisotropy_mean": 4.5, "anisotropy_sd": 0.7, "isotropic_points": 0}
    geometry |= {"identity_gcs": 79.0, "random_gcs": 8.3}
    follow_up.start([{"layer": layer, **geometry} for layer in layers])

    def rows(share):
        return [
            {"layer": layer, "flow": flow, "participation_ratio": round(30 - 20 * share**4, 3)}
            | {"gcs": round(70 + 5 * layer * math.cos(waves * share) + draws.random() / 2, 3)}
            for layer in layers
            for flow, waves in (("overall", 6), ("attention", 12), ("mlp", 7))
        ]

    steps = follow_up.steps
    follow_up.keep([Measured(step, rows(step / steps[-1]), {}) for step in steps])


def values_of(results, case):
    """The run ids, and the numbers of `report.json`. Figures are not rendered."""
    with mock.patch.object(Figure, "savefig"):
        run_ids, path = reported(results, case)
    document = json.loads((path / "report.json").read_bytes())
    return {"run_ids": run_ids, "outcomes": document["outcomes"], "numbers": document["numbers"]}


def _rounded(text):
    return float(f"{float(text):.7g}")


def write(values):
    rounded = json.loads(json.dumps(values), parse_float=_rounded)
    lines = (
        f'"{case}":{json.dumps(own, separators=(",", ":"), ensure_ascii=False)}'
        for case, own in rounded.items()
    )
    FILE.write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        write({case: values_of(Path(scratch, case), case) for case in CASES})
