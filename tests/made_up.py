"""Results that are held in memory, so that a test of the report can say what each run did."""

from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from groksweep.analysis.report import build
from groksweep.analysis.results import Results, runs_frame
from groksweep.sweeps.design.analyses import built_in, plug_ins
from groksweep.trainables.errors import InputError
from groksweep.trainables.record.checkpoint import Summary
from groksweep.trainables.record.progress import Progress, Stop
from groksweep.trainables.record.study import ArmRecord, RunRecord, StudyRecord


@dataclass
class MadeUp:
    """A `Source`. Histories are by run id, and the follow-ups' tables by their name."""

    histories: dict
    tables: dict = field(default_factory=dict)
    geometries: dict = field(default_factory=dict)
    failures: list = field(default_factory=list)
    points: list = field(default_factory=list)

    def history(self, run_id):
        return self.histories[run_id]

    def thinned(self, run_ids, is_wanted):
        return ((run_id, self.histories[run_id]) for run_id in run_ids)

    def follow_up(self, name):
        return self.tables.get(name, pd.DataFrame())

    def references(self, name):
        return self.geometries[name]

    def problems(self, names=None):
        return self.failures if names else []

    def own_points(self):
        return self.points

    def snapshot(self, arm, seed, step):
        raise InputError("There are no weights.")


def arm_with(settings, steps_per_epoch=10, **others):
    classes = {"task": "ModularArithmetic", "model": "Transformer"}
    return ArmRecord(settings, steps_per_epoch, "", "", classes=classes, **others)


def results_of(arms, rows, source, *, seeds, analyses=(), kappas=None, **others):
    """`rows` are those of `runs.csv`, and `seeds` is the number that the full study has."""
    design = {"quick": False, "arms": len(arms), "seeds": seeds, "changes": {}}
    design |= {"horizon": rows[0]["horizon"], **others.pop("design", {})}
    record = StudyRecord(
        study="made_up",
        description="",
        control=others.pop("control", "baseline"),
        analyses=list(analyses),
        design=design,
        versions={"groksweep": "0"},
        base={},
        arms=arms,
        runs=[RunRecord(r["run_id"], r["arm"], r["seed"], Stop(r["horizon"])) for r in rows],
        **others,
    )
    summaries = {
        run_id: Summary(Progress(), (kappas or {}).get(run_id, {}), "", 1, {})
        for run_id in source.histories
    }
    return Results(
        name="<b>name</b>",
        path=Path("made_up"),
        runs=runs_frame(rows),
        record=record,
        source=source,
        summaries=summaries,
        has_kappa=True,
    )


def report_of(results):
    return build.report_of(results, list(map(built_in, results.record.analyses)), plug_ins())
