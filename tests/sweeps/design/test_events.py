"""Events are views of the histories: they can be changed, added and asked for afterwards."""

import json
import re
from dataclasses import replace

import pandas as pd
import pytest

import groksweep
from groksweep import Above, Arm, Below, Epochs, InputError, grid
from groksweep.analysis.report.figures import canvas
from groksweep.sweeps.reporting.writing import current_report
from tests.tiny import TINY, contents, open_store, tiny_study, train

BASE = TINY.changed({"lr": 0.02, "weight_decay": 0})
EARLY, LATE, NEVER = (Below("train_loss", loss) for loss in (1.7, 0.9, -1))


@pytest.fixture(autouse=True)
def _no_pixels(monkeypatch):
    monkeypatch.setattr(canvas.Figure, "savefig", lambda *arguments, **options: None)


def study(*arms, **changes):
    arms = arms or (Arm("fast"), Arm("slow", lr=0.012))
    return tiny_study(*arms, **{"base": BASE, "horizon": Epochs(40), "min_epochs": 0} | changes)


def loaded(folder):
    return groksweep.load(folder.name, dir=folder.results)


def firsts(results, loss):
    rows = results.histories().query("epoch > 0 and train_loss <= @loss")
    return rows.groupby(["arm", "seed"], sort=False)["epoch"].min().tolist()


def test_each_event_has_its_columns_and_a_run_stops_once_it_has_had_all(tmp_path):
    folder = train(tmp_path, study(events={"early": EARLY, "late": LATE}))
    results = loaded(folder)
    runs = results.runs
    assert runs["time"].tolist() == runs["early_time"].tolist() == firsts(results, 1.7)
    assert runs["epochs_trained"].tolist() == runs["late_time"].tolist() == firsts(results, 0.9)
    assert (runs["late_time"] > runs["time"]).all()
    late = current_report(folder, rebuild=True)[0]["numbers"]["events"]["late"]["survival"]
    assert late["arms"]["slow"]["rmst"]["value"] == runs.query("arm == 'slow'")["late_time"].mean()


def test_a_changed_event_trains_only_what_is_missing(tmp_path):
    folder = train(tmp_path, study(events={"fit": EARLY}))
    stopped = loaded(folder).runs["epochs_trained"].tolist()
    with open_store(tmp_path, study(events={"fit": LATE})) as (store, _, record):
        starts = [store.begin(run.run_id).checkpoint.summary.progress.epoch for run in record.runs]
    assert starts == stopped
    later = contents(train(tmp_path, study(events={"fit": LATE})))
    assert later == contents(train(tmp_path / "anew", study(events={"fit": LATE})))
    assert contents(train(tmp_path, study(events={"fit": EARLY}))) == later
    assert loaded(folder).runs["time"].tolist() == stopped


def test_grok_accuracy_can_be_changed_and_holds_for_the_arms_that_are_left_out(tmp_path):
    folder = train(tmp_path, study(horizon=Epochs(6)))
    before = [one[1:] for one in contents(folder).values()]
    train(tmp_path, study(horizon=Epochs(6)), changes={"grok_accuracy": 0.01}, arms=["fast"])
    assert set(loaded(folder).runs["outcome"]) == {"grokked"}
    assert [one[1:] for one in contents(folder).values()] == before
    train(tmp_path, study(horizon=Epochs(6), events={"never": NEVER}))
    train(tmp_path, study(horizon=Epochs(6)), arms=["fast"])
    assert set(loaded(folder).runs["outcome"]) == {"censored"}


def test_a_run_that_stopped_at_its_first_event_is_not_censored_for_a_later_one(tmp_path, cli):
    folder = train(tmp_path / "results", study(events={"fit": EARLY}))
    with pytest.warns(UserWarning, match="4 runs stopped before"):
        assert loaded(folder).times(LATE)[["time", "event"]].isna().all(axis=None)
    printed = cli("report", "tiny", "--event", "train_loss<=0.9").out
    report = json.loads((folder.path / "events/train_loss_below_0.9/report.json").read_bytes())
    assert "not compared" in " ".join(printed.split())
    assert {"survival", "time_contrasts"}.isdisjoint(report["numbers"])

    train(folder.results, study(events={"fit": EARLY, "never": NEVER}))
    results = loaded(folder)
    assert results.times(LATE)["time"].tolist() == firsts(results, 0.9)
    assert results.times("train_loss<=-1")[["time", "event"]].values.tolist() == [[40, 0]] * 4
    cli("report", "tiny", "--event", "train_loss<=0.9")
    asked = pd.read_csv(folder.path / "events/train_loss_below_0.9/runs.csv")
    assert asked["time"].tolist() == firsts(results, 0.9)
    assert loaded(folder).runs["time"].tolist() == firsts(results, 1.7)
    assert "'val_loss'" in cli("report", "tiny", "--event", "val_los<=1", status=2).err


def test_runs_that_never_memorized_first_are_told_apart(tmp_path):
    def report(name, memorized):
        events = {"fit": Below("train_loss", 1.2), "memorized": memorized}
        document = current_report(train(tmp_path / name, study(events=events)), rebuild=True)[0]
        return " ".join(document["findings"])

    assert not re.search("ordinary learning|hardly a delay", report("delayed", EARLY))
    assert "hardly a delay" in report("close", Below("train_loss", 1.3))
    assert "generalization: 2 of 2 in fast, 2 of 2 in slow" in report("ordinary", LATE)


def size(model, train, val):
    return model.embed.norm()


def test_without_kappa_an_own_measure_is_the_mediator(tmp_path):
    arms = grid(weight_decay=[0, 0.1], init_scale=[1, 0.7])
    base = replace(BASE, lr=0.012, measures=(size,))
    options = {"base": base, "events": {"fit": LATE}, "seeds": range(4), "horizon": Epochs(40)}
    folder = train(tmp_path, study(*arms, **options, kappa=False, mediator="size"))
    document = current_report(folder, rebuild=True)[0]
    rows = loaded(folder).histories()
    assert not [column for column in rows if "kappa" in column]
    assert "κ" not in json.dumps(document, ensure_ascii=False)
    at_10 = rows.query("epoch == 10").groupby("arm")["size"].mean()
    shift = document["numbers"]["mediation"]["arms"][arms[1].name]["a"]["value"]
    assert shift == pytest.approx(at_10[arms[1].name] - at_10[arms[0].name])
    with pytest.raises(InputError, match="kappa: stored False"):
        train(tmp_path, study(*arms, **options))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"events": [EARLY]}, "must give each event a name"),
        ({"events": {"a,b": EARLY}}, "cannot name an event"),
        ({"kappa": False, "analyses": ("mediation",)}, "mediator"),
        (
            {"events": {"a": Above("m", 1)}, "base": replace(BASE, grok_accuracy=0.5)},
            "take its place",
        ),
    ],
)
def test_what_cannot_be_watched_is_refused(tmp_path, changes, message):
    with pytest.raises(InputError, match=message):
        train(tmp_path, study(**changes))
