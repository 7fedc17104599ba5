"""The report's sections on how the study was run, and on the runs that were trained again."""

from typing import TYPE_CHECKING

from groksweep.analysis.report.blocks.document import Section, Table
from groksweep.analysis.words import count
from groksweep.trainables.record.study import StudyRecord

if TYPE_CHECKING:
    from groksweep.analysis.results import Results


def verification_sections(results: "Results") -> list[Section]:
    if not (found := results.verifications):
        return []
    runs = results.runs.set_index("run_id")
    rows = [(*runs.loc[one.run_id, ["arm", "seed"]], one.day, one.finding) for one in found]
    table = Table("Runs that were trained again", ("arm", "seed", "when", "finding"), rows)
    section, trained = Section("Verification", [table]), count(len(found), "run")
    if others := sum(not one.is_same for one in found):
        section.cautions.append(
            f"`groksweep verify` did not confirm {others:,} of the {trained} that it checked. "
            "The section Verification says why."
        )
    else:
        section.findings.append(
            f"`groksweep verify` trained {trained} again, with the same result."
        )
    return [section]


def provenance_section(record: StudyRecord) -> Section:
    rows = [
        (
            one.at.replace("T", " "),
            one.command,
            (one.git_commit or "none") + (", with changes" if one.git_dirty else ""),
            one.copy or "none",
        )
        for one in record.invocations
    ]
    header = ("when", "command", "git commit", "the study's file")
    return Section("Provenance", [Table("Each time that it was run", header, rows)] if rows else [])
