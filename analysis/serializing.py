"""Results for other programs: as strict JSON, and as CSV in which text stays text."""

import csv
import io
import math
from collections.abc import Iterable
from dataclasses import fields, is_dataclass
from typing import Any

from groksweep.analysis.errors import Caveat

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def csv_bytes(rows: Iterable[Iterable[object]]) -> bytes:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(_cell, row) for row in rows)
    return text.getvalue().encode()


def _cell(value: object) -> object:
    if isinstance(value, list):
        value = ",".join(map(str, value))
    if isinstance(value, str) and value.startswith(_FORMULA_STARTS):
        return f"'{value}"  # so that a spreadsheet shows it, and does not run it
    return None if value != value else value  # NaN is an empty cell


def plain(value: Any) -> Any:
    """Turn results into strict JSON, in which a number that is not finite is null."""
    if isinstance(value, Caveat):
        return str(value)
    if is_dataclass(value) and not isinstance(value, type):
        value = {part.name: getattr(value, part.name) for part in fields(value)}
    if isinstance(value, dict):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if hasattr(value, "item"):  # a NumPy scalar
        value = value.item()
    return None if isinstance(value, float) and not math.isfinite(value) else value
