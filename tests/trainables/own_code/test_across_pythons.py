"""Results begun under one Python go on under another. `make test-pythons` names the other."""

import ast
import importlib.metadata
import json
import os
import shutil
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from groksweep import Settings
from groksweep.cluster.planning.arm_code import arm_record
from groksweep.cluster.storage.differences import code_differences
from groksweep.cluster.storage.study_folder import StudyFolder
from groksweep.sweeps.commands.run import make_sweep
from groksweep.sweeps.design.options import Options
from groksweep.trainables.own_code.own_files import OwnFiles
from groksweep.trainables.own_code.source_files import unparsed
from tests.clusters import ROOT
from tests.fixtures import format_4, idioms
from tests.processes import run
from tests.sweeping import swept
from tests.tiny import history

OTHER_PYTHON = os.environ.get("OTHER_PYTHON")
STUDIES = {"parts": (idioms.PARTS, "epochs"), "loop": (idioms.LOOP, "steps")}
STORED = json.loads((ROOT / "tests/fixtures/idioms.json").read_text())


def trained_to(age, results):
    """Return how many epochs or steps that took for each study."""
    return [swept(results, study, **{unit: age}).trained for study, unit in STUDIES.values()]


def trained_by_the_other_to(age, results):
    code = f"from {__name__} import trained_to; print(trained_to({age}, {str(results)!r}))"
    printed = run("-c", code, program=(OTHER_PYTHON,), cwd=ROOT, PYTHONPATH=str(ROOT / "src"))
    return json.loads(printed.stdout)


def outcome(results, name):
    record = (folder := StudyFolder(results, name)).read()
    (state,) = folder.states(record)
    return SimpleNamespace(
        fingerprint=record.arms["own"].fingerprint,
        summary=state.commit.summary,
        rows=history(folder, state),
    )


def arm_of(study, results):
    return next(iter(make_sweep(study, Options(dir=results)).asked.arms.values()))


@pytest.mark.skipif(not OTHER_PYTHON, reason="needs a second Python, as in `make test-pythons`")
def test_own_parts_and_loops_go_on_from_their_checkpoints_there_and_back(tmp_path):
    moved, whole = tmp_path / "moved", tmp_path / "whole"
    trained_to(2, moved)
    assert trained_by_the_other_to(5, moved) == [3, 3]
    theirs = {name: outcome(moved, name) for name in STUDIES}
    assert trained_to(6, moved) == [1, 1]
    trained_to(6, whole)

    for name in STUDIES:
        found, expected = outcome(moved, name), outcome(whole, name)
        assert theirs[name].fingerprint == expected.fingerprint
        assert found.rows == [pytest.approx(row, rel=1e-3) for row in expected.rows]
        if theirs[name].summary.conditions == expected.summary.conditions:  # the same torch
            assert found.summary.weights_sha256 == expected.summary.weights_sha256


@pytest.mark.parametrize("python", STORED)
def test_code_that_format_4_stored_under_any_python_passes_unless_it_is_edited(tmp_path, python):
    today = arm_of(idioms.PARTS, tmp_path)
    stored = replace(today, **STORED[python])
    assert stored.code != today.code
    assert code_differences(stored, today) == []
    for old, new in (("Mode.HARD[1] = 2", "Mode.HARD[1] = 3"), (":.2f", ":.3f")):
        assert code_differences(replace(stored, code=stored.code.replace(old, new)), today)


def test_own_state_that_format_4_stored_goes_on_without_a_new_start(tmp_path):
    results = shutil.copytree(ROOT / "tests/fixtures/format_4", tmp_path / "results")
    assert swept(results, format_4.STUDY, arms=["saved"], epochs=5).trained == 2


def test_a_dataclass_without_fields_has_the_fingerprint_that_3_11_stored(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "fieldless.py").write_text(
        "import dataclasses, groksweep, torch\n"
        "@dataclasses.dataclass(frozen=True, kw_only=True)\n"
        "class Plain(groksweep.Optimizer):\n"
        "    def build(self, model, settings):\n"
        "        return torch.optim.SGD(model.parameters())\n"
    )
    plain = importlib.import_module("fieldless").Plain()
    assert arm_record(Settings(optimizer=plain), {}).fingerprint == "c2df6ab865e4a822"


@given(st.text("a'\"{}\\\n é"), st.text("a'\"{}\\\n é"))
def test_an_f_string_is_written_so_that_it_reads_back_the_same(before, after):
    (field,) = ast.parse("f'{x!r:>{width}}'", mode="eval").body.values
    parts = [ast.Constant(before)] * bool(before) + [field] + [ast.Constant(after)] * bool(after)
    text = unparsed(ast.JoinedStr(parts))
    assert eval(text, {"x": 1, "width": 2}) == f"{before} 1{after}"


def test_the_metadata_of_a_package_is_no_input_of_a_run(tmp_path, monkeypatch):
    """PyPI's torch imports triton when the first optimizer is made, and that looks for plugins."""
    (tmp_path / "mine.egg-info").mkdir()
    (tmp_path / "mine.egg-info/entry_points.txt").write_text("[plugins]\nmine = mine:main\n")
    (tmp_path / "data.txt").write_text("1")
    monkeypatch.syspath_prepend(tmp_path)
    with (files := OwnFiles([])).noting():
        assert importlib.metadata.entry_points(group="plugins").names == {"mine"}
        (tmp_path / "data.txt").read_text()
    assert [Path(name).name for name in files.read] == ["data.txt"]
