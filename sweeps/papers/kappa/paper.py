"""What the κ paper reports, to set beside our results. Nothing is computed from it."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from groksweep.analysis.inference.estimate import Estimate
from groksweep.analysis.report.blocks.cells import Number, P, Percent, Value, Worded

TITLE = "Hyunjun Kim's “Representation Geometry Mediates Neural Circuit Formation”"
EPOCH_GRID = 100
"""Every grok epoch in the paper is a multiple of this."""


def _printed(value: float) -> Number:
    """Show a number with the digits that it is written with here, which are the paper's."""
    return Number(value, ",")


class Reported(NamedTuple):
    kappa: Value
    epoch: Value = Number(100)
    share: Value = Percent(1)
    """The grok rate in Table 1 and Figure 2, and the test accuracy in Tables 5 and 6."""


_TINY_P = Worded("< 0.001", None, {"below": 0.001})
_LATER = Worded("133 ± 58", 133, {"sd": 58})

TABLE_1 = {
    "srip": Reported(_printed(1.35)),
    "linear_srip": Reported(_printed(40.8)),
    "baseline": Reported(_printed(71.7)),
    "spectral_norm": Reported(_printed(92.5)),
    "svb": Reported(_printed(334.8)),
}
BASELINE_OVER_SRIP = 53
TIMING_P = Worded("> 0.05", None, {"above": 0.05})

TABLE_2 = {
    "hazard ratio per tenfold κ": Number(Estimate(0.71, 0.60, 0.85), ".2f"),
    "p": _TINY_P,
    "concordance": _printed(0.67),
    "grokked": Worded("70 (56%)", 70, {"share": 0.56}),
    "censored": Worded("55 (44%)", 55, {"share": 0.44}),
}
A, B, DIRECT, INDIRECT = Number(0.30, ".2f"), _printed(50.7), _printed(2019), 118
TABLE_4 = (
    (A, P(0.055)),
    (B, P(0.024)),
    (_printed(2137), _TINY_P),
    (DIRECT, _TINY_P),
    (Number(Estimate(INDIRECT, 3.7, 281)), P(0.065)),
    (Worded("5.5% to 23.4%", None, {"low": 0.055, "high": 0.234}), P(None)),
)
"""Estimate and p of a, b, c, c′, ab and the proportion mediated."""
R_SQUARED = 0.27
FIGURE_2 = {
    "linear_srip": Reported(_printed(31.1), share=Percent(0.8)),
    "nuclear_norm": Reported(_printed(8.4), share=Percent(0)),
    "l2": Reported(Worded("> 400,000", None, {"above": 400_000}), share=Percent(0)),
    "gradient_clipping": Reported(Worded("about 100", 100, {"note": "about"})),
}
"""The values that the text gives."""

TABLE_5 = {
    "embed+attn": Reported(_printed(3.45)),
    "attn": Reported(_printed(56.4)),
    "embed": Reported(_printed(474.5)),
    "unembed": Reported(_printed(484.2)),
    "mlp": Reported(_printed(1103.4)),
    "mlp+unembed": Reported(_printed(1103.4)),
}
MLP_OVER = {"attn": 19.5, "embed+attn": 320}

KAPPA_BY_STRENGTH = {1e-5: 93.4, 1e-3: 332.5, 0.01: 15.9, 0.1: 2.7, 0.5: 1.4, 1.0: 1.0}
TABLE_6 = {
    strength: Reported(
        _printed(kappa),
        epoch=_LATER if strength in (1e-3, 1.0) else Number(100),
        share=Percent(0.73 if strength == 0.01 else 1),
    )
    for strength, kappa in KAPPA_BY_STRENGTH.items()
}

NOT_REPORTED = Reported(Number(None), Number(None), Number(None))


def on_grid(runs: pd.DataFrame) -> pd.DataFrame:
    """Round the grok epochs up, as checking only every 100 epochs would."""
    rounded = np.ceil(runs["time"] / EPOCH_GRID) * EPOCH_GRID
    return runs.assign(time=rounded.where(runs["event"] == 1, runs["time"]))
