"""Cells as readers and programs get them, and the tables of every kind of report as files."""

import csv
import io
import json
import shutil
import subprocess
import sys
import unicodedata
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from groksweep.analysis.inference.estimate import Estimate
from groksweep.analysis.report.blocks.cells import Count, Number, P, Percent, Reference, Worded
from groksweep.analysis.report.blocks.document import Table
from groksweep.analysis.report.blocks.table_files import latex, table_files
from groksweep.analysis.report.figures import canvas
from groksweep.trainables.record.search import Candidate, Dimension, SearchRecord
from tests.analysis.report.test_report import EVERY_ANALYSIS, study
from tests.made_up import report_of
from tests.sweeps.papers import test_coherence_report as coherence
from tests.sweeps.papers import test_intervention_report as intervention
from tests.sweeps.papers import test_language_report as language

AWKWARD = "[√é\\input{中}%$\n\n🙂"
needs_pdflatex = pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")


def read(content):
    return list(csv.reader(io.StringIO(content.decode(), newline="")))


def as_csv(header, *rows):
    return read(table_files([Table("t", header, rows)])["tables/t.csv"])


@pytest.mark.parametrize(
    ("cell", "shown", "stored"),
    [
        ("1,000 [1, 2]", "1,000 [1, 2]", {"x": "1,000 [1, 2]"}),
        ("=1+1", "=1+1", {"x": "'=1+1"}),
        (2024, "2024", {"x": "2024"}),
        (np.int64(-3), "−3", {"x": "-3"}),
        (1584.25, "1,584", {"x": "1584.25"}),
        (np.float32(0.5), "0.5", {"x": "0.5"}),
        (True, "True", {"x": "True"}),
        (None, "–", {"x": ""}),
        (np.nan, "–", {"x": ""}),
        (pd.NA, "–", {"x": ""}),
        (np.inf, "∞", {"x": "inf"}),
        (Estimate(2.125, -3.5), "2.12 [≥ −3.5]", {"x": "2.125", "x, low": "-3.5", "x, high": ""}),
        (Number(0.3, ".2f"), "0.30", {"x": "0.3"}),
        (Number(None, missing="not reached"), "not reached", {"x": "", "x, note": "not reached"}),
        (Percent(0.875), "88%", {"x": "0.875"}),
        (P(0.0002), "< 0.001", {"x": "0.0002"}),
        (Count(1, 2, "1 more"), "1 of 2 (1 more)", {"x": "1", "x, of": "2", "x, note": "1 more"}),
        (Worded("133 ± 58", 133, {"sd": 58}), "133 ± 58", {"x": "133", "x, sd": "58"}),
    ],
)
def test_a_cell_is_rounded_for_readers_and_whole_for_programs(cell, shown, stored):
    assert Table("t", ["x"], [[cell]]).shown() == [["x"], [shown]]
    assert dict(zip(*as_csv(["x"], [cell]), strict=True)) == stored


def test_a_reference_is_named_after_what_it_is_a_value_of():
    header = ["κ", Reference(), "arithmetic", Reference("Kim", of="κ")]
    assert as_csv(header)[0] == ["κ", "κ, paper", "arithmetic", "κ, Kim"]
    assert Table("t", header, []).shown() == [["κ", "paper", "arithmetic", "Kim"]]


@given(st.lists(st.sampled_from(["a", "a_2", "a, of", "a, paper", Reference()]), min_size=1))
def test_no_two_columns_share_a_name_and_none_is_lost(header):
    names, values = as_csv(header, [Count(place, -1) for place in range(len(header))])
    assert len(set(names)) == len(names)
    assert values == [str(value) for place in range(len(header)) for value in (place, -1)]


def test_no_table_takes_the_file_of_another_or_of_the_methods():
    titles = ["κ", "kappa", "kappa 2", "中", "文", "Methods", "candidates"]
    files = table_files(Table(title, ["x"], []) for title in titles)
    assert len(files) == 2 * len(titles)
    assert not files.keys() & {"tables/methods.tex", "tables/candidates.csv"}


def test_rows_may_be_a_generator_but_not_ragged():
    table = Table("t", ["x"], ([n] for n in range(2)))
    assert table.shown() == table.shown() == [["x"], ["0"], ["1"]]
    with pytest.raises(ValueError, match=r"Row 2 .* 1 cells, but its header has 2"):
        Table("t", ["x", "y"], [(1, 2), (3,)])


def searched(results):
    candidates = [
        Candidate(AWKWARD, n, {"lr": 0.1**n}, "complete", objective=50 - n, grokked=3, epochs=1500)
        for n in range(2)
    ]
    spaces = {AWKWARD: {"lr": Dimension(low=0.01, high=1, log=True)}}
    search = SearchRecord(spaces, "time", [7, 8, 9], 120, 0, [], 2, 1, candidates)
    return replace(results, record=replace(results.record, tuned_by=search))


def every_kind():
    base = list(range(30, 70, 5))
    times = {"baseline": base, "srip": [t - 9 + t % 4 for t in base], AWKWARD: [*base[1:], None]}
    few = study({"baseline": base[:3], AWKWARD: base[3:6]})
    for name, arm in few.record.arms.items():
        arm.factors.update({"λ": name, "lr": "1e-3"})
    few.source.points = [(run.run_id, run.arm, 1, "‖w‖₂", 1.5) for run in few.record.runs]
    run = coherence.run
    scored = {
        AWKWARD: [run(seed=seed, variants={(200, 15, 4): {}}, every=1000) for seed in (0, 1)],
        "deep": [run(seed=seed, layers=({}, {}), every=1000) for seed in (0, 1)],
    }
    beside = [f"paper_{name}" for name in ("coherence", "activations", "operations", "depth")]
    return {
        "papers": study(times, EVERY_ANALYSIS),
        "grid, search, own": searched(few),
        "one seed": study({"baseline": [20], AWKWARD: [None]}),
        "provisional": study({"baseline": [20, ("pending", 60)], AWKWARD: [30, 40]}),
        "intervention": intervention.intervention(intervention.TIMES),
        "coherence": coherence.study(scored, [*beside, "paper_overfit"]),
        "language": language.study(language.FINALS),
    }


@pytest.fixture(scope="module")
def reports():
    """The files of each kind of report. Figures are not rendered, which would take a minute."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(canvas.Figure, "savefig", lambda *arguments, **options: None)
        return {kind: report_of(results).files("") for kind, results in every_kind().items()}


def test_every_report_has_its_numbers_as_numbers_under_telling_names(reports):
    for kind, files in reports.items():
        for name in (name for name in files if name.endswith(".csv")):
            header, *rows = read(files[name])
            assert not [title for title in header if title.endswith("_2")], (kind, name)
            for title, *cells in zip(header, *rows, strict=True):
                is_number = pd.to_numeric(pd.Series(cells), errors="coerce").notna()
                assert not is_number.any() or all(is_number == list(map(bool, cells))), (
                    name,
                    title,
                )
    files = reports["papers"]
    ours = pd.read_csv(io.BytesIO(files["tables/time_to_grok_by_arm.csv"]), index_col="arm")
    arms = json.loads(files["report.json"])["numbers"]["survival"]["arms"]
    assert ours.loc[AWKWARD, ["runs", "grokked", "grok rate"]].tolist() == [8, 7, 7 / 8]
    assert ours.loc["srip", "restricted mean, low"] == pytest.approx(arms["srip"]["rmst"]["low"])


def compile_latex(folder, files):
    parts = [content.decode("ascii") for name, content in files if name.endswith(".tex")]
    preamble = r"\documentclass{article}\usepackage{booktabs}\begin{document}\listoftables"
    body = "\\clearpage\n".join([preamble, *parts, r"\end{document}"])
    (folder / "paper.tex").write_text(body)
    command = "pdflatex", "-interaction=nonstopmode", "-halt-on-error", "paper.tex"
    subprocess.run(command, cwd=folder, check=True)
    log = (folder / "paper.log").read_text(errors="replace")
    assert "Missing character" not in log
    assert "pk>" not in log  # a bitmap font


@needs_pdflatex
def test_the_latex_of_every_report_compiles_and_spells_our_own_signs(reports, tmp_path):
    files = [file for report in reports.values() for file in report.items()]
    compile_latex(tmp_path, files)
    ours = b"".join(content for name, content in files if name.endswith(".tex")).decode()
    assert ours.count("U+") == ours.count("U+4E2D") + ours.count("U+1F642") > 0


@needs_pdflatex
def test_every_character_compiles_or_is_written_by_its_code(tmp_path):
    # Ideographs, and codes that are private or unassigned, have no form but their code.
    planes = map(chr, range(0x20000))
    named = [c for c in planes if unicodedata.category(c) not in ("Lo", "Co", "Cn", "Cs")]
    spelt = [c for c in named if f"U+{ord(c):04X}" not in latex(c)]
    text = "".join(spelt) + "ªº\0\x7f中\u0301" + chr(sys.maxunicode)
    lines = [text[start : start + 40] for start in range(0, len(text), 40)]
    tables = [Table(line, ["x"], [[line], ["[1]"], ["*"]]) for line in lines]
    compile_latex(tmp_path, [(".tex", table_files([t]).popitem()[1]) for t in tables])
    assert latex("e\u0301 √κ² 中") == (
        r"\'{e} $\surd$$\kappa$\textsuperscript{2} \textless{}U+4E2D\textgreater{}"
    )
