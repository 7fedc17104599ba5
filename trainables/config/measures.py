"""A user's own measures: functions of the model and the data, which add to every row of history."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from torch import nn

from groksweep.trainables.errors import InputError, located
from groksweep.trainables.parts.interfaces import Examples
from groksweep.trainables.record.progress import Row

Measure = Callable[[nn.Module, Examples, Examples], Any]
"""Given the model, and the training and validation examples: a number, or a dict of numbers."""

MAX_VALUES = 1_000
KEY = re.compile(r"(?=.{1,100}$)\w[\w-]*([./ ][\w-]+)*")
"""Of one of a measure's values, such as a parameter's name. MLflow takes no other."""
KEY_RULE = "Use up to 100 letters, digits, _ and -, with single dots, slashes or spaces between."
_NAME = re.compile(r"\w[\w-]{0,99}")
_TAKEN = re.compile(
    "epoch|step|objective|weight_norm|time|event|degradation|run_id|arm|seed|participation_ratio"
    "|(train|val)_(loss|accuracy|perplexity)|(final_|matrix_|layer_)?kappa.*|matrix_norm|gcs.*"
    "|(grok|memorized)_epoch|(best|final)_(perplexity|step)"
)


def check_measures(measures: Sequence[object]) -> None:
    names = [getattr(measure, "__name__", "") for measure in measures]
    for measure, name in zip(measures, names, strict=True):
        if not callable(measure) or not _NAME.fullmatch(name):
            raise InputError(
                f"{measure!r} cannot be a measure, which is logged under its name. Write it as "
                "def name(model, train, val)."
            )
        if _TAKEN.fullmatch(name) or names.count(name) > 1:
            raise InputError(f"Another measure is called {name}. Rename this one.")


def measured(measure: Measure, model: nn.Module, train: Examples, val: Examples) -> Row:
    result, name = measure(model, train, val), measure.__name__
    values = result if isinstance(result, Mapping) else {None: result}
    if len(values) > MAX_VALUES:
        raise InputError(
            f"{located(measure)} returned {len(values):,} values, and the limit is "
            f"{MAX_VALUES:,}. For more, write a FollowUp."
        )
    for key in values:
        if key is not None and not KEY.fullmatch(str(key)):
            raise InputError(f"{located(measure)} returned the key {key!r}. {KEY_RULE}")
    try:
        return {name if key is None else f"{name}/{key}": _number(v) for key, v in values.items()}
    except (TypeError, ValueError, RuntimeError):
        raise InputError(
            f"{located(measure)} must return a number or a dict of numbers, not {result!r:.60}."
        ) from None


def _number(value: Any) -> float:
    return float(value.item() if hasattr(value, "item") else value)
