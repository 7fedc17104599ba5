"""The κ paper's numbers on WikiText-2 (its Tables 7 to 10), to be shown beside ours."""

import math
from dataclasses import dataclass, field

from groksweep.analysis.inference.welch import Sample
from groksweep.analysis.report.results import StudyResults

SLOPE = 10.47
"""Of final perplexity on κ, in Figure 3."""
BY_SEED = ("best_perplexity", "final_perplexity", "kappa_arithmetic", "degradation")


@dataclass(frozen=True)
class PaperArm:
    means: dict[str, tuple[float, float]]
    """By our column: the mean and the standard deviation of five seeds."""
    table: int | None = None
    seeds: dict[int, tuple[float, float, float, float]] = field(default_factory=dict)
    """The rows of that table, in the order of `BY_SEED`."""

    def sample(self, column: str) -> Sample:
        return Sample(5, *self.means.get(column, (math.nan, math.nan)))


_ARMS = {
    ("baseline", None): PaperArm(
        {
            "best_perplexity": (76.4, 0.4),
            "final_perplexity": (1341.4, 22.5),
            "degradation": (17.6, math.nan),
            "kappa_arithmetic": (96.2, 12.0),
            "kappa_arithmetic_attn": (204.3, math.nan),
            "kappa_arithmetic_mlp": (26.8, math.nan),
        },
        table=9,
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
            "best_perplexity": (79.7, 0.3),
            "final_perplexity": (978.7, 10.6),
            "degradation": (12.3, math.nan),
            "kappa_arithmetic": (69.0, 11.3),
            "kappa_arithmetic_attn": (181.3, math.nan),
            "kappa_arithmetic_mlp": (19.6, math.nan),
        }
    ),
    ("linear_srip", 0.01): PaperArm(
        {
            "best_perplexity": (85.0, 0.5),
            "final_perplexity": (747.4, 5.7),
            "degradation": (8.8, math.nan),
            "kappa_arithmetic": (48.6, 1.7),
            "kappa_arithmetic_attn": (103.7, math.nan),
            "kappa_arithmetic_mlp": (15.5, math.nan),
        },
        table=10,
        seeds={
            42: (85.16, 752.99, 49.90, 8.84),
            123: (84.27, 741.18, 47.67, 8.79),
            456: (84.51, 747.26, 50.68, 8.84),
            789: (85.49, 753.23, 48.08, 8.81),
            1000: (85.37, 742.17, 46.44, 8.69),
        },
    ),
}


def is_beside_paper(results: StudyResults) -> bool:
    return "paper_language" in results.analyses


def paper_arm(results: StudyResults, arm: str) -> PaperArm:
    """The paper's arm with this regularizer and strength. It is empty if there is none to show."""
    settings = results.settings[arm]
    found = _ARMS.get((settings["method"], settings.get("strength")))
    return found if found and is_beside_paper(results) else PaperArm({})
