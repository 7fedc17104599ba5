"""A search as the report takes it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd


@dataclass(frozen=True)
class SearchResults:
    is_confirmed_here: bool
    """Whether the study's arms are the search's winners. Otherwise they are its candidates."""
    objective: str
    trials: int
    random_trials: int
    """So many were known before TPE took over from random draws."""
    seeds: int
    horizon: int
    kappa_epoch: int
    spaces: Mapping[str, Mapping[str, Mapping[str, Any]]]
    """By arm and setting: `choices`, or else `low`, `high` and `log`."""
    candidates: pd.DataFrame
    """With `arm`, `number`, `name`, `settings`, `state`, `pause`, `objective`, `grokked`, `epochs`,
    `spared_epochs` and `is_winner`. Only a complete candidate has an objective."""
    unit: str = "epoch"

    @property
    def measure(self) -> str:
        is_time = self.objective == "time"
        return f"mean {self.unit}s to grok" if is_time else f"κ at {self.unit} {self.kappa_epoch}"

    def by_arm(self) -> dict[str, pd.DataFrame]:
        return {str(arm): rows for arm, rows in self.candidates.groupby("arm", sort=False)}


def candidates_frame(candidates: Iterable[Mapping[str, Any]]) -> pd.DataFrame:
    frame = pd.DataFrame(candidates).rename(columns={"values": "settings"})
    return frame.astype(dict.fromkeys(("pause", "objective", "grokked"), float))
