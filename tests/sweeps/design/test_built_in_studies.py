import ast
import shutil
import sys

import pytest

from groksweep.sweeps.design import analyses
from groksweep.sweeps.design.catalog import BUILT_IN, find_study
from tests.manual import ROOT, text


def test_every_file_beside_the_folders_is_a_study():
    assert {file.stem for file in ROOT.glob("sweeps/[!_]*.py")} == set(BUILT_IN)


@pytest.mark.parametrize("name", BUILT_IN)
def test_a_copy_of_a_study_needs_only_what_is_offered(name, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    file = ROOT / f"sweeps/{name}.py"
    imports = [
        n for n in ast.walk(ast.parse(text(file))) if isinstance(n, ast.Import | ast.ImportFrom)
    ]
    modules = {getattr(line, "module", None) or line.names[0].name for line in imports}
    assert {module for module in modules if "groksweep" in module} == {"groksweep"}

    built_in, copy = find_study(name), find_study(str(shutil.copy(file, tmp_path / "mine.py")))
    ids = ([a.settings(s.base).run_id(a.name, 0, 1) for a in s.arms] for s in (copy, built_in))
    assert next(ids) == next(ids)


@pytest.mark.parametrize("name", analyses.BUILT_IN)
def test_each_named_analysis_is_there_and_is_used(name):
    assert callable(analyses.built_in(name))
    assert any(name in find_study(study).analyses for study in BUILT_IN)
