"""What an edit of the weights did, against the untouched run of the same seed."""

import numpy as np
import pandas as pd


def gaps(histories: pd.DataFrame, column: str, *, arm: str, reference: str) -> pd.DataFrame:
    """An arm's `column` minus the reference's: a row per epoch, and a column per shared seed.

    `histories` has `arm`, `seed`, `epoch` and `column`. Where either run has no value, it is NaN.
    """

    def wide(name: str) -> pd.DataFrame:
        rows = histories[histories["arm"] == name]
        return rows.pivot(index="epoch", columns="seed", values=column)

    difference = (wide(arm) - wide(reference)).replace([np.inf, -np.inf], np.nan)
    return difference.dropna(axis="columns", how="all").dropna(how="all")


def half_lives(gaps: pd.DataFrame, *, start: int, end: int) -> pd.Series:
    """By seed, the epochs from `start` until half of the gap has closed; infinite if not by `end`.

    A seed has none if it has no gap at `start`, or was not followed until its gap closed or `end`.
    """
    if start not in gaps.index:
        return pd.Series(dtype=float)
    followed = gaps.loc[start:end, gaps.loc[start].abs() > 0]
    has_closed = followed / followed.loc[start] <= 0.5
    lives = (has_closed.idxmax() - start).where(has_closed.any(), np.inf)
    was_followed = followed.reindex([end]).notna().all()
    return lives[has_closed.any() | was_followed].astype(float)
