"""Try a run that is made of parts, on a few examples."""

import math
import re
import timeit
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import cached_property
from typing import Any

import torch

from groksweep.trainables.config.names import as_stored
from groksweep.trainables.config.run_settings import SETS_THE_PACE
from groksweep.trainables.config.settings import Settings
from groksweep.trainables.loop.learner import Learner
from groksweep.trainables.loop.memory import Footprint, footprint
from groksweep.trainables.models.own_model import Model
from groksweep.trainables.numerics.determinism import repeatable
from groksweep.trainables.optimizers.own_optimizer import SHARED_SETTINGS, OwnOptimizer
from groksweep.trainables.own_code.code_text import CodeText
from groksweep.trainables.parts.part import is_built_in
from groksweep.trainables.probe.base import Cost, Findings, Probe, Trial
from groksweep.trainables.probe.first_step import first_step, has_batch_of_one

_CPU = torch.device("cpu")
_TIMED_EXAMPLES = 2048
_TIMED_TOKENS = {"cpu": 512, "cuda": 8192}
_ENOUGH_SECONDS = 0.8
_BYTES_PER_PARAMETER = 12  # the weight and Adam's two moments, in float32
_BYTES_PER_EPOCH = 250
_LANGUAGE_ROW_BYTES, _ROW_BYTES_PER_MATRIX = 600, 120


class PartsProbe(Probe):
    settings: Settings

    @classmethod
    def stand_ins(cls, arms: Mapping[str, Settings]) -> dict[str, str]:
        first_of: dict[str, str] = {}
        stand_ins = {}
        for arm, settings in arms.items():
            work = [getattr(settings, name) for name in settings.fields_with(SETS_THE_PACE)]
            work += [settings.regularizer.method, settings.regularizer.layers]
            stand_ins[arm] = first_of.setdefault(repr(work), arm)
        return stand_ins

    @property
    def code_key(self) -> list[object]:
        settings = self.settings
        own: list[object] = [getattr(part, "__name__", type(part)) for part in settings.own_parts]
        is_usual = settings.scoring.is_usual and not isinstance(settings.model, Model)
        if is_usual and not (own or settings.named_events or settings.optimizer):
            return []
        scores, parts = (settings.loss, settings.accuracy), (settings.task, settings.model)
        return [*own, *scores, settings.shapes, *map(type, parts), has_batch_of_one(settings)]

    def check(self, trial: Trial, needed: Mapping[str, str], *, is_timed: bool = False) -> Findings:
        first_step(self.settings, trial.device, needed)
        return Findings()

    def check_data(self, seeds: Iterable[int]) -> None:
        if self.settings.split_digest(0):
            for seed in seeds:
                self.settings.data_of(seed)

    def cost(self, trial: Trial) -> Cost:
        """Time an epoch on the CPU. A batch that takes much memory is timed on a piece."""
        settings, tried = self.settings, self._footprint
        with repeatable(_CPU, settings.threads):
            learner, (train, _) = Learner(settings, 0, _CPU), settings.task.data_of(0)
            batch = train.take(slice(tried.step_rows))
            sample = train.take(slice(min(_TIMED_EXAMPLES, tried.evaluated_rows)))
            step = min(timeit.repeat(lambda: learner.step(batch, settings.lr), number=1, repeat=4))
            evaluation = min(timeit.repeat(lambda: learner.evaluate(sample), number=1, repeat=2))
        step *= settings.largest_batch / batch.size
        evaluated = settings.task.size / sample.size / settings.evaluate_every
        return Cost(
            seconds_per_unit=step * settings.steps_per_epoch + evaluation * evaluated,
            checkpoint_bytes=_BYTES_PER_PARAMETER * settings.parameter_count,
            row_bytes=_BYTES_PER_EPOCH,
        )

    @property
    def memory(self) -> int:
        return self._footprint.peak

    @cached_property
    def optimizer_settings(self) -> dict[str, Any]:
        settings = self.settings
        if settings.optimizer is None:
            return {}
        if is_built_in(settings.optimizer):
            return dict.fromkeys(settings.optimizer._ignores)
        used, asked, code = {}, settings.flat(), CodeText(settings.optimizer)
        source = "\n".join([code.text, *code.details.values()])
        # The check reports a mistake, and knows whether this machine is like the workers.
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

    @cached_property
    def _footprint(self) -> Footprint:
        return footprint(self.settings)


class LanguageProbe(PartsProbe):
    def cost(self, trial: Trial) -> Cost:
        """Time a step, and a row of the history, on a few windows."""
        settings, device = self.settings, trial.device
        with repeatable(device, settings.threads):
            learner, (train, val) = Learner(settings, 0, device), settings.task.data_of(0)
            windows = train.size / settings.steps_per_epoch  # in an average batch
            timed = min(windows, _TIMED_TOKENS[device.type] / train.inputs.size(-1))
            piece = train.take(slice(math.ceil(timed))).to(device)
            forward = _fastest(lambda: learner.evaluate(piece)) / piece.size
            step = _fastest(lambda: float(learner.step(piece, settings.lr)))
            kappa = _fastest(lambda: learner.network.kappa(learner.weights))
        # The optimizer's share does not grow with the batch. A backward pass is two forward passes.
        return Cost(
            seconds_per_unit=step + 3 * forward * max(0, windows - piece.size),
            checkpoint_bytes=_BYTES_PER_PARAMETER * settings.parameter_count,
            row_bytes=_LANGUAGE_ROW_BYTES + _ROW_BYTES_PER_MATRIX * len(settings.matrices),
            units_per_row=settings.evaluate_every,
            seconds_per_row=kappa + forward * (val.size + settings.task.monitored(train).size),
            first_rows=1,
        )


def _values_of(name: str, groups: list[dict[str, Any]]) -> list[Any]:
    """A scheduler keeps the rate that it started from as `initial_lr`."""
    values = [group.get(f"initial_{name}", group.get(name)) for group in groups]
    plain = (value.item() if isinstance(value, torch.Tensor) else value for value in values)
    return [as_stored(name, value) for value in plain if value is not None]


def _fastest(work: Callable[[], object]) -> float:
    """Repeat only what is quick, where the first call's overhead would show."""
    times: list[float] = []
    while len(times) < 4 and sum(times) < _ENOUGH_SECONDS:
        times.append(timeit.timeit(work, number=1))
    return min(times)
