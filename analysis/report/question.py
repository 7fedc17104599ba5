"""The report's section on a study's own question, where that is a number such as the final loss."""

import numpy as np
import pandas as pd

from groksweep.analysis.errors import DataError
from groksweep.analysis.factors.asking import is_about_factors
from groksweep.analysis.inference.estimate import median_of
from groksweep.analysis.report.blocks.cells import Number
from groksweep.analysis.report.blocks.document import Paragraph, Section, Table
from groksweep.analysis.report.blocks.wording import clause
from groksweep.analysis.report.figures.dots import values_picture
from groksweep.analysis.report.seeds import add_seeds
from groksweep.analysis.report.verdicts import RULE, Subject, decided
from groksweep.analysis.results import Results
from groksweep.analysis.survival.contrasts import ColumnContrasts
from groksweep.analysis.words import listing
from groksweep.trainables.errors import InputError
from groksweep.trainables.record.questions import Question


def question_sections(results: Results) -> list[Section]:
    if (question := results.record.question) is None:
        return []
    name = question.in_words(results.unit)
    section = Section(f"The {name}")
    try:
        runs = results.values(question).dropna(subset="value")
    except InputError as error:
        section.cautions.append(str(error))
        return [section]
    if runs.empty:
        section.blocks.append(Paragraph("No run has finished yet."))
        return [section]
    medians = {str(arm): median_of(own) for arm, own in runs.groupby("arm", sort=False)["value"]}
    is_grid = is_about_factors(results)
    if (control := medians.get(results.control)) and not (results.provisional or is_grid):
        section.findings.append(f"In {results.control}, the median {name} is {clause(control)}.")
    contrasts = _contrasts(section, results, question)
    compared = contrasts.arms if contrasts else {}
    subject = Subject(contrasts.scale, name=name) if contrasts else None
    rows = [
        (
            arm,
            int((runs["arm"] == arm).sum()),
            Number(median, missing="diverged"),
            *(subject.cells(arm, compared, results.control) if subject else ()),
        )
        for arm, median in medians.items()
    ]
    header = ("arm", "runs", f"median {name}", *(subject.header if subject else ()))
    caption = RULE if subject else "Brackets hold 95% intervals, which take six runs."
    section.summary = Table(f"The {name} by arm", header, rows, caption)
    section.blocks.insert(0, section.summary)
    section.blocks.append(values_picture(results, runs, name))
    section.numbers["question"] = {"asked": str(question), "medians": medians}
    if subject:
        section.numbers["value_contrasts"] = contrasts
        section.findings += subject.findings(decided(compared) if is_grid else compared)
        add_seeds(section, results, compared, subject.scale)
    section.findings += _how_runs_count(results, question, runs)
    return [section]


def _contrasts(section: Section, results: Results, question: Question) -> ColumnContrasts | None:
    if not results.has_verdicts or results.one_seed or len(results.arms) == 1:
        return None
    try:
        contrasts = results.contrasts_on(question)
    except DataError as error:
        section.note([f"The arms are not compared. {error}"])
        return None
    section.note(contrasts.warnings)
    return contrasts if contrasts.arms else None


def _how_runs_count(results: Results, question: Question, runs: pd.DataFrame) -> list[str]:
    findings = []
    worst = runs["arm"][np.isinf(runs["value"])].value_counts(sort=False)
    if not worst.empty:
        side = "highest" if question.worst > 0 else "lowest"
        arms = listing(f"{n} in {arm}" for arm, n in worst.items())
        findings.append(f"Runs that diverged count as the worst, which is the {side}: {arms}.")
    grokked = results.sound[results.sound["outcome"] == "grokked"]
    if (grokked["epochs_trained"] < grokked["horizon"]).any() and runs["step"].notna().any():
        last = runs["step"].max()
        findings.append(f"Some runs stopped at their event, so all count up to step {last:,.0f}.")
    return findings
