"""Look up what a paper has published, if the study is set beside one."""

from groksweep.analysis.report.language_results import PaperArm
from groksweep.analysis.report.results import StudyResults


def is_beside_paper(results: StudyResults) -> bool:
    return results.language is not None and results.language.paper is not None


def paper_arm(results: StudyResults, arm: str) -> PaperArm:
    """It is empty if there is none to show."""
    paper = results.language.paper if results.language else None
    return paper.arms.get(arm, PaperArm({})) if paper else PaperArm({})


def titled(results: StudyResults, topic: str, subject: str) -> str:
    if results.language and (paper := results.language.paper):
        return f"The paper's {paper.places[topic]}: {subject}"
    return subject[0].upper() + subject[1:]


def remarks(results: StudyResults, topic: str) -> list[str]:
    paper = results.language.paper if results.language else None
    return [paper.remarks[topic]] if paper else []
