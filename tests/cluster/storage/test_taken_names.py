"""Up to format 4, a part's field could take a name of ours. Such results get today's names."""

import json
import shutil
from dataclasses import asdict, replace
from pathlib import Path

import pytest

import groksweep
from groksweep.cluster.storage.study_folder import StudyFolder
from groksweep.trainables.errors import InputError
from groksweep.trainables.record.search import Candidate, Dimension, SearchRecord
from groksweep.trainables.record.study import StudyRecord
from groksweep.trainables.record.upgrades import upgraded_arm
from tests.fixtures.taken_names import ARMS, STUDY, Flat, Signs, Soft
from tests.sweeping import swept
from tests.tiny import request_for

FIXTURE = Path(__file__).parents[2] / "fixtures" / "taken_names"


@pytest.fixture
def folder(tmp_path):
    shutil.copytree(FIXTURE, tmp_path / "results")
    return StudyFolder(tmp_path / "results", "taken")


@pytest.fixture
def content():
    return json.loads((FIXTURE / "taken" / "study.json").read_bytes())


def test_they_have_the_settings_and_the_run_ids_that_are_asked_for_today(folder, content):
    assert content["arms"]["soft"]["settings"]["settings.eps"] == 1e-8
    stored, asked = folder.read(), request_for(STUDY).record
    assert stored.runs == asked.runs
    for name, arm in asked.arms.items():
        later = ("seed_of_", "penalty_reduction")
        had = {key: value for key, value in arm.settings.items() if not key.startswith(later)}
        assert (stored.arms[name].settings, stored.arms[name].unused) == (had, arm.unused)
    assert StudyRecord.from_json(json.loads(json.dumps(stored.as_json()))) == stored


@pytest.mark.parametrize("name", ["penalty_reduction", "seed_of_split"])
def test_a_field_keeps_its_value_when_a_later_setting_takes_its_name(content, name):
    arm = content["arms"]["soft"]
    settings = upgraded_arm(arm | {"settings": arm["settings"] | {name: 3}})["settings"]
    assert (settings[f"regularizer.{name}"], settings.get(name)) == (3, None)


def test_they_load_and_extend(folder):
    results = groksweep.load(STUDY, dir=folder.results)
    assert results.snapshot("flat", seed=0).architecture == Flat(init_scale=0.3)
    assert swept(folder.results, STUDY, epochs=5).trained == 3 * (5 - 3)


@pytest.mark.parametrize(
    ("arm", "changes", "name"),
    [
        (0, {"regularizer": Soft(eps=0.9)}, "regularizer.eps"),
        (1, {"optimizer": Signs(eps=0.9)}, "optimizer.eps"),
        (2, {"model": Flat(init_scale=0.9)}, "model.init_scale"),
    ],
)
def test_a_change_of_such_a_field_is_still_refused(folder, arm, changes, name):
    study = replace(STUDY, arms=[groksweep.Arm(ARMS[arm].name, **changes)])
    with pytest.raises(InputError, match=rf"{name}: stored 0\.\d, now 0\.9"):
        swept(folder.results, study)


def test_a_field_from_before_our_setting_gets_its_prefix(content):
    arm = content["arms"]["soft"]
    names = list(arm["settings"])
    arm["settings"] = {name: arm["settings"][name] for name in names[: names.index("loss")]}
    settings = upgraded_arm(arm)["settings"]
    assert settings["regularizer.eps"] == 0.1
    assert "eps" not in settings


def test_a_search_of_such_a_field_goes_on_under_its_new_name(content):
    search = SearchRecord(
        spaces={"signs": {"eps": Dimension([0.2, 0.4])}},
        candidates=[Candidate("signs", 0, {"eps": 0.2})],
        objective="time",
        seeds=[1],
        horizon=3,
        kappa_epoch=0,
        prune_at=[],
        trials=1,
        at_once=1,
    )
    upgraded = StudyRecord.from_json(content | {"tuned_by": asdict(search)}).tuned_by
    assert list(upgraded.spaces["signs"]) == ["optimizer.eps"]
    assert upgraded.candidates[0].values == {"optimizer.eps": 0.2}


@pytest.mark.parametrize(
    ("part", "value", "name"),
    [
        ("optimizer", Signs(), "eps"),
        ("regularizer", Soft(), "eps"),
        ("model", Flat(), "init_scale"),
    ],
)
def test_such_a_name_alone_is_refused_unless_it_was_stored(part, value, name):
    mine, prefixed = STUDY.base.changed({part: value}), f"{part}.{name}"
    for ask in (
        lambda: groksweep.Arm("a", **{part: value, name: 0.125}).settings(STUDY.base),
        lambda: mine.changed({name: 0.125}),
        lambda: mine.why_not_tunable(name),
    ):
        with pytest.raises(InputError, match=f"Write {prefixed} for that field"):
            ask()
    both = mine.changed({name: 0.125, prefixed: 0.75})
    assert (getattr(both, name), getattr(getattr(both, part), name)) == (0.125, 0.75)
    assert getattr(mine.restored({name: 0.125}), name) == 0.125
