"""The language model beside the paper's numbers on WikiText-2 (its Tables 7 to 10)."""

import math

from groksweep.analysis.inference.estimate import Sample
from groksweep.analysis.report.blocks.document import Section
from groksweep.analysis.results import Results
from groksweep.sweeps.papers.language.perplexities import PaperArm
from groksweep.sweeps.papers.language.sections import language_sections

ARMS = {
    ("baseline", None): PaperArm(
        {
            "best_perplexity": Sample(5, 76.4, 0.4),
            "final_perplexity": Sample(5, 1341.4, 22.5),
            "degradation": Sample(5, 17.6, math.nan),
            "kappa_arithmetic": Sample(5, 96.2, 12.0),
            "kappa_arithmetic_attn": Sample(5, 204.3, math.nan),
            "kappa_arithmetic_mlp": Sample(5, 26.8, math.nan),
        },
        seeds={
            42: (76.38, 1360.43, 93.07, 17.81),
            123: (76.99, 1367.59, 86.52, 17.76),
            456: (75.93, 1315.26, 92.69, 17.32),
            789: (76.19, 1339.35, 91.65, 17.58),
            1000: (76.39, 1324.56, 117.07, 17.34),
        },
    ),
    ("linear_srip", 0.001): PaperArm(
        {
            "best_perplexity": Sample(5, 79.7, 0.3),
            "final_perplexity": Sample(5, 978.7, 10.6),
            "degradation": Sample(5, 12.3, math.nan),
            "kappa_arithmetic": Sample(5, 69.0, 11.3),
            "kappa_arithmetic_attn": Sample(5, 181.3, math.nan),
            "kappa_arithmetic_mlp": Sample(5, 19.6, math.nan),
        }
    ),
    ("linear_srip", 0.01): PaperArm(
        {
            "best_perplexity": Sample(5, 85.0, 0.5),
            "final_perplexity": Sample(5, 747.4, 5.7),
            "degradation": Sample(5, 8.8, math.nan),
            "kappa_arithmetic": Sample(5, 48.6, 1.7),
            "kappa_arithmetic_attn": Sample(5, 103.7, math.nan),
            "kappa_arithmetic_mlp": Sample(5, 15.5, math.nan),
        },
        seeds={
            42: (85.16, 752.99, 49.90, 8.84),
            123: (84.27, 741.18, 47.67, 8.79),
            456: (84.51, 747.26, 50.68, 8.84),
            789: (85.49, 753.23, 48.08, 8.81),
            1000: (85.37, 742.17, 46.44, 8.69),
        },
    ),
}
"""The paper's arms, by method and strength."""


def sections_with_the_papers_values(results: Results) -> list[Section]:
    keys = {arm: (own.get("method"), own.get("strength")) for arm, own in results.settings.items()}
    paper = {arm: ARMS[key] for arm, key in keys.items() if key in ARMS}
    if not (sections := language_sections(results, paper)):
        return []
    sections[0].replaces = (language_sections,)
    is_shorter = results.runs["horizon"].min() != results.record.design["horizon"]
    if is_shorter or results.record.design["changes"].keys() - {"micro_batch_size"}:
        sections[0].cautions.append(
            "This is not the paper's set-up, which trains 29M parameters for 500,000 steps on all "
            "of WikiText-2. Its claims are about that long overfitting, so they are not tested."
        )
    return sections
