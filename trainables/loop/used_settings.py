"""Find the learning rate, weight decay and betas that a user's optimizer really has."""

from contextlib import suppress
from typing import Any

import torch

from groksweep.trainables.config.settings import Settings, as_stored
from groksweep.trainables.custom.code_text import CodeText
from groksweep.trainables.loop.learner import Learner
from groksweep.trainables.numerics.determinism import repeatable
from groksweep.trainables.optimizers.own_optimizer import SHARED_SETTINGS, OwnOptimizer

_CPU = torch.device("cpu")


def used_in_place_of(settings: Settings) -> dict[str, Any]:
    """By name, where that is not the setting. None: it has no such thing, as SGD has no betas."""
    if settings.optimizer is None:
        return {}
    used, asked, code = {}, settings.flat(), CodeText(settings.optimizer)
    source = "\n".join([code.text, *code.details.values()])
    # The trial reports a mistake, and knows whether this machine is like the workers.
    with suppress(Exception), repeatable(_CPU):
        optimizer = Learner(settings, 0, _CPU).optimizer
        assert isinstance(optimizer, OwnOptimizer)
        for name in SHARED_SETTINGS:
            values = _values_of(name, optimizer.inner.param_groups)
            # Without a group's option, it may keep the value under a name of its own.
            is_used = asked[name] in values if values else name in source
            if not is_used:
                used[name] = max(values, default=None)
    return used


def _values_of(name: str, groups: list[dict[str, Any]]) -> list[Any]:
    """A scheduler keeps the rate that it started from as `initial_lr`."""
    values = [group.get(f"initial_{name}", group.get(name)) for group in groups]
    plain = (value.item() if isinstance(value, torch.Tensor) else value for value in values)
    return [as_stored(name, value) for value in plain if value is not None]
