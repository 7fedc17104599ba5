"""Questions: one number of each run, read from a measure, by which arms are compared."""

import math
import re
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from numbers import Integral, Real
from typing import Any, ClassVar, Literal

from groksweep.trainables.errors import InputError

Direction = Literal["lower", "higher"]

_LOWER_IS_BETTER = re.compile(r"loss|err|perplexity|kappa", re.IGNORECASE)
_HIGHER_IS_BETTER = re.compile(r"acc|score|reward|return|auc|f1|precision|recall", re.IGNORECASE)
_TEXT = re.compile(
    r"""\s*(final|lowest|highest|at)\(\s*["']?([^,"'()]+?)["']?\s*(?:,\s*(\d+)\s*)?"""
    r"""(?:,\s*better\s*=\s*["']?(\w+)["']?\s*)?(?:,\s*margin\s*=\s*(\d*\.?\d+)\s*)?\)\s*""",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Question:
    measure: str
    """A name in the runs' histories, or "FOLLOW_UP/COLUMN"."""
    _: KW_ONLY
    better: Direction | None = None
    """A diverged run counts as the opposite extreme. By default it goes by the measure's name."""

    margin: float | None = None
    """Arms are the same if they differ by less than this share: 5%, or 1% of a score."""

    _better_by_default: ClassVar[Direction] = "lower"

    def __post_init__(self) -> None:
        kind = type(self).__name__
        if not (isinstance(self.measure, str) and re.fullmatch(r"\w[\w./ -]*", self.measure)):
            raise InputError(f'{kind} needs the name of a measure, such as "val_loss".')
        if self.better is None:
            object.__setattr__(self, "better", self._usual_direction)
        elif self.better not in ("lower", "higher"):
            raise InputError(f'In {kind}, better is "lower" or "higher", not {self.better!r}.')
        if self.margin is None:
            object.__setattr__(self, "margin", self._usual_margin)
        elif not (isinstance(self.margin, Real) and 1e-4 <= self.margin <= 10):
            raise InputError(f"In {kind}, margin is a share such as 0.05, not {self.margin!r}.")

    def __str__(self) -> str:
        better = "" if self.better == self._usual_direction else f", better={self.better}"
        margin = "" if self.margin == self._usual_margin else f", margin={self.margin:g}"
        return f"{type(self).__name__}({self._arguments}{better}{margin})"

    @property
    def worst(self) -> float:
        return math.inf if self.better == "lower" else -math.inf

    def in_words(self, unit: str) -> str:
        """Such as "final val_loss". `unit` is what the runs' ages are counted in."""
        return f"{type(self).__name__.lower()} {self.measure}"

    def last_age(self, horizon: int) -> int:
        """How far a run has to train to answer it."""
        return horizon

    def pick(self, values: Sequence[float]) -> float:
        """The run's number, of its values up to the age at which the runs are compared."""
        return values[-1]

    @property
    def _arguments(self) -> str:
        return self.measure

    @property
    def _usual_margin(self) -> float:
        is_score = self._usual_direction == "higher" and _HIGHER_IS_BETTER.search(self.measure)
        return 0.01 if is_score else 0.05

    @property
    def _usual_direction(self) -> Direction:
        if _LOWER_IS_BETTER.search(self.measure):
            return "lower"
        return "higher" if _HIGHER_IS_BETTER.search(self.measure) else self._better_by_default


class Final(Question):
    """The measure's value at the last age that all runs have reached."""


class Lowest(Question):
    """The measure's lowest value after the start, up to the last age that all runs have reached."""

    def pick(self, values: Sequence[float]) -> float:
        return min(values)


class Highest(Question):
    """The measure's highest value after the start, up to the last age that all have reached."""

    _better_by_default = "higher"

    def pick(self, values: Sequence[float]) -> float:
        return max(values)


@dataclass(frozen=True)
class At(Question):
    """The measure's value at `age`, in the unit of the horizon, or its last one before that."""

    age: int

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.age, Integral) or self.age < 1:
            raise InputError(
                f'At needs a whole age of at least 1, as in At("val_loss", 100), not {self.age!r}.'
            )
        object.__setattr__(self, "age", int(self.age))

    def in_words(self, unit: str) -> str:
        return f"{self.measure} at {unit} {self.age:,}"

    def last_age(self, horizon: int) -> int:
        return self.age

    @property
    def _arguments(self) -> str:
        return f"{self.measure}, {self.age}"


def as_question(asked: Question | str) -> Question:
    """The reverse of `str`. A question stays as it is."""
    if isinstance(asked, Question):
        return asked
    match = _TEXT.fullmatch(asked) if isinstance(asked, str) else None
    if match is None or (match[1].lower() == "at") != bool(match[3]):
        raise InputError(
            f"{asked!r} is no question. Write Final(val_loss), Lowest(val_loss), "
            "Highest(val_accuracy) or At(val_loss, 100)."
        )
    kind, measure, age, better, margin = match.groups()
    options: dict[str, Any] = {"better": better, "margin": margin and float(margin)}
    if age:
        return At(measure, int(age), **options)
    return {"final": Final, "lowest": Lowest, "highest": Highest}[kind.lower()](measure, **options)
