"""What the κ paper reports, to set beside our results. Nothing is computed from it."""

from typing import NamedTuple

import numpy as np
import pandas as pd

TITLE = "Hyunjun Kim's “Representation Geometry Mediates Neural Circuit Formation”"
EPOCH_GRID = 100
"""Every grok epoch in the paper is a multiple of this."""


class Reported(NamedTuple):
    kappa: str
    epoch: str = "100"
    share: str = "100%"
    """The grok rate in Table 1 and Figure 2, and the test accuracy in Tables 5 and 6."""


TABLE_1 = {
    "srip": Reported("1.35"),
    "linear_srip": Reported("40.8"),
    "baseline": Reported("71.7"),
    "spectral_norm": Reported("92.5"),
    "svb": Reported("334.8"),
}
BASELINE_OVER_SRIP = "53"

TABLE_2 = {
    "hazard ratio per tenfold κ": "0.71 [0.60, 0.85]",
    "p": "< 0.001",
    "concordance": "0.67",
    "grokked": "70 (56%)",
    "censored": "55 (44%)",
}
TABLE_4 = (
    ("0.30", "0.055"),
    ("50.7", "0.024"),
    ("2,137", "< 0.001"),
    ("2,019", "< 0.001"),
    ("118 [3.7, 281]", "0.065"),
    ("5.5% to 23.4%", "–"),
)
"""Estimate and p of a, b, c, c′, ab and the proportion mediated."""
R_SQUARED = "0.27"
FIGURE_2 = {
    "linear_srip": Reported("31.1", share="80%"),
    "nuclear_norm": Reported("8.4", share="0%"),
    "l2": Reported("> 400,000", share="0%"),
    "gradient_clipping": Reported("about 100", share="100%"),
}
"""The values that the text gives."""

TABLE_5 = {
    "embed+attn": Reported("3.45"),
    "attn": Reported("56.4"),
    "embed": Reported("474.5"),
    "unembed": Reported("484.2"),
    "mlp": Reported("1,103.4"),
    "mlp+unembed": Reported("1,103.4"),
}
MLP_OVER = {"attn": "19.5", "embed+attn": "320"}

TABLE_6 = {
    1e-5: Reported("93.4"),
    1e-3: Reported("332.5", epoch="133 ± 58"),
    0.01: Reported("15.9", share="73%"),
    0.1: Reported("2.7"),
    0.5: Reported("1.4"),
    1.0: Reported("1.0", epoch="133 ± 58"),
}

NOT_REPORTED = Reported("–", "–", "–")


def on_grid(runs: pd.DataFrame) -> pd.DataFrame:
    """Round the grok epochs up, as checking only every 100 epochs would."""
    rounded = np.ceil(runs["time"] / EPOCH_GRID) * EPOCH_GRID
    return runs.assign(time=rounded.where(runs["event"] == 1, runs["time"]))
