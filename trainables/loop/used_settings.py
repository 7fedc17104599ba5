"""Find the learning rate, weight decay, betas and ε that an optimizer really has."""

import re
from contextlib import suppress
from typing import Any

import torch

from groksweep.trainables.config.names import as_stored
from groksweep.trainables.config.settings import Settings
from groksweep.trainables.custom.code_text import CodeText
from groksweep.trainables.loop.learner import Learner
from groksweep.trainables.numerics.determinism import repeatable
from groksweep.trainables.optimizers.own_optimizer import SHARED_SETTINGS, OwnOptimizer
from groksweep.trainables.parts.part import is_built_in

_CPU = torch.device("cpu")


def used_in_place_of(settings: Settings) -> dict[str, Any]:
    """By name, where that is not the setting. None: it has no such thing, as SGD has no betas."""
    if settings.optimizer is None:
        return {}
    if is_built_in(settings.optimizer):
        return dict.fromkeys(settings.optimizer._ignores)
    used, asked, code = {}, settings.flat(), CodeText(settings.optimizer)
    source = "\n".join([code.text, *code.details.values()])
    # The trial reports a mistake, and knows whether this machine is like the workers.
    with suppress(Exception), repeatable(_CPU):
        optimizer = Learner(settings, 0, _CPU).optimizer
        groups = optimizer.groups if isinstance(optimizer, OwnOptimizer) else []
        for name in (*SHARED_SETTINGS, "eps"):
            values = _values_of(name, groups)
            # Without a group's option, it may keep the value under a name of its own.
            is_named = re.search(rf"\b{name}\b", source)
            if not (asked[name] in values if values else is_named):
                used[name] = max(values, default=None)
    return used


def _values_of(name: str, groups: list[dict[str, Any]]) -> list[Any]:
    """A scheduler keeps the rate that it started from as `initial_lr`."""
    values = [group.get(f"initial_{name}", group.get(name)) for group in groups]
    plain = (value.item() if isinstance(value, torch.Tensor) else value for value in values)
    return [as_stored(name, value) for value in plain if value is not None]
