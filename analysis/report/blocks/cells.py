"""What a table's cell can hold. It stays a value until `str` shows it or `fields` stores it."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from numbers import Integral, Real

import pandas as pd

from groksweep.analysis.inference.estimate import Estimate
from groksweep.analysis.report.blocks.wording import NONE, Format, cell, number, p_value, percent

Fields = dict[str, str | float | None]
"""A cell's CSV columns: its value under "", and under any other name a part, such as "low"."""


class Value(ABC):
    @abstractmethod
    def __str__(self) -> str:
        """Write the cell for a reader: on the page, in the terminal and in LaTeX."""

    @abstractmethod
    def fields(self) -> Fields:
        """Give its numbers to a program, unrounded."""


@dataclass(frozen=True)
class Number(Value):
    """A number, or an estimate with its interval. `write` is a function or a format, as ".2f"."""

    value: float | Estimate | None
    write: Format | str = number
    missing: str = NONE
    """What stands in for None or NaN, such as "not reached"."""

    def __str__(self) -> str:
        if isinstance(self.value, Estimate):
            return cell(self.value, self._written)
        if self.value is None or pd.isna(self.value):
            return self.missing
        return self._written(self.value)

    def fields(self) -> Fields:
        if isinstance(self.value, Estimate):
            return {"": self.value.value, "low": self.value.low, "high": self.value.high}
        is_explained = pd.isna(self.value) and self.missing != NONE
        return {"": None, "note": self.missing} if is_explained else {"": self.value}

    def _written(self, value: float) -> str:
        if isinstance(self.write, str):
            return format(value, self.write).replace("-", "−")
        return self.write(value)


@dataclass(frozen=True)
class Percent(Number):
    """A share: 0.8 is shown as 80%."""

    write: Format | str = percent


@dataclass(frozen=True)
class P(Number):
    """A p-value."""

    write: Format | str = p_value


@dataclass(frozen=True)
class Count(Value):
    """So many of so many: "3 of 5", or with a note "3 of 5 (2 unfinished)"."""

    count: int
    of: int
    note: str = ""

    def __str__(self) -> str:
        return f"{self.count} of {self.of}" + (f" ({self.note})" if self.note else "")

    def fields(self) -> Fields:
        return {"": self.count, "of": self.of, **({"note": self.note} if self.note else {})}


@dataclass(frozen=True)
class Worded(Value):
    """Numbers in a wording of their own: `Worded("133 ± 58", 133, {"sd": 58})`."""

    text: str
    value: str | float | None
    parts: Mapping[str, str | float | None] = field(default_factory=dict)

    def __str__(self) -> str:
        return self.text

    def fields(self) -> Fields:
        return {"": self.value, **self.parts}


Cell = str | int | float | Estimate | Value | None


@dataclass(frozen=True)
class Reference:
    """Heads a column of somebody else's values, and is shown as `source`.

    They belong to the column on the left, or are values `of` what is named. In a CSV file the
    column is "median κ, paper", and a narrow terminal keeps it beside its neighbour.
    """

    source: str = "paper"
    of: str | None = None

    def __str__(self) -> str:
        return self.source


def typed(content: object) -> Value:
    """A float gets three digits, an integer all of its own, and None or NaN a dash."""
    if isinstance(content, Value):
        return content
    if getattr(content, "ndim", None) == 0 and hasattr(content, "item"):  # NumPy's or PyTorch's
        content = content.item()
    if content is None or content is pd.NA:
        return Number(None)
    if isinstance(content, Estimate):
        return Number(content)
    if isinstance(content, bool) or not isinstance(content, Real):
        return Worded(str(content), str(content))  # it stays text, even if it looks like a number
    return Number(int(content), "d") if isinstance(content, Integral) else Number(float(content))
