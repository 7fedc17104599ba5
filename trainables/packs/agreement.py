"""Whether two trainings of a sample agree: a pack with its runs alone, and a GPU with the CPU."""

import math
from functools import cached_property

import torch

from groksweep.trainables.config.settings import Settings
from groksweep.trainables.models.language_model import LanguageModel
from groksweep.trainables.models.transformer import Transformer
from groksweep.trainables.numerics.gpu_methods import with_gpu_methods
from groksweep.trainables.packs.samples import (
    ACCURACY,
    EVALUATION,
    KAPPA,
    LOSS,
    Finding,
    Findings,
    Sample,
    trained_alone,
)
from groksweep.trainables.parts.part import is_built_in

_FLOAT32, _TF32, _BFLOAT16 = 2**-23, 2**-10, 2**-7
"""The gap between 1 and the next number."""
_ON_ONE_DEVICE = 1e-3
_OF_KAPPA = 1e-6
"""Both devices measure the same weights in float64, which gives κ to 10⁻⁸."""
_STRAY_SHARE = 0.02
"""Where a gradient is only rounding error, an optimizer that normalizes it magnifies that."""
_LEAST_NUDGE = 3e-5
"""It has to tip many more ReLUs over their kinks than a GPU's rounding does."""
_SPREADS = 4


class DisagreementError(RuntimeError):
    """The message says what differs, and from what."""


def require_as_alone(packed: list[Sample], alone: list[Sample]) -> None:
    ours, theirs = (
        [sample.of_each_parameter() | sample.of_training() for sample in samples]
        for samples in (packed, alone)
    )
    for what, distance in _distances(ours, theirs).items():
        if distance > _ON_ONE_DEVICE:
            raise DisagreementError(f"in a trial, {what} came out otherwise than in a run alone")


class OnTheCpu:
    """The samples as the CPU trains them, which a GPU's have to match.

    Some code magnifies rounding, as an optimizer does that decomposes its gradients. So a
    difference counts only if it is well beyond what a nudge to the weights does on the CPU itself.
    """

    def __init__(self, settings: Settings) -> None:
        self._settings, self._rounding = settings, _rounding_of(settings)
        self._plain = _Reference(settings, nudge=0)

    def require_the_same(self, samples: list[Sample]) -> None:
        expected = self._plain.findings_for(samples)
        found = [sample.of_training() | sample.of_measuring() for sample in samples]
        for what, distance in _distances(found, expected).items():
            allowed = self._tolerance(what)
            if distance > allowed and what != KAPPA:
                allowed += _SPREADS * _distances(self._nudged.findings_for(samples), expected)[what]
            if distance > allowed:
                raise DisagreementError(
                    f"in a trial, {what} differed from the CPU's by a relative {distance:.2g}, "
                    f"where rounding explains {allowed:.2g}"
                )

    @cached_property
    def _nudged(self) -> "_Reference":
        return _Reference(self._settings, nudge=max(_LEAST_NUDGE, self._rounding))

    def _tolerance(self, what: str) -> float:
        """Half of the digits for a score, and a quarter for how far the weights have moved."""
        if what == KAPPA:
            return _OF_KAPPA
        return float(self._rounding ** (1 / 2 if what in (LOSS, EVALUATION, ACCURACY) else 1 / 4))


class _Reference:
    def __init__(self, settings: Settings, nudge: float) -> None:
        with with_gpu_methods():
            self._samples = trained_alone(settings, torch.device("cpu"), nudge)
        self._of_training = [sample.of_training() for sample in self._samples]

    def findings_for(self, others: list[Sample]) -> list[Findings]:
        """Those that do not depend on torch's generators, which differ between the devices."""
        findings = []
        for sample, trained, other in zip(self._samples, self._of_training, others, strict=True):
            sample.take_weights_of(other)
            measured = sample.of_measuring()
            if sample.evaluation_draws:
                findings.append({what: one for what, one in measured.items() if what == KAPPA})
            else:
                findings.append(measured if sample.step_draws else trained | measured)
        return findings


def _rounding_of(settings: Settings) -> float:
    """The coarsest that a GPU may apply. Even in float64, the draws are made in float32."""
    model = settings.model
    if isinstance(model, LanguageModel) or (
        isinstance(model, Transformer) and model.precision == "bfloat16"
    ):
        return _BFLOAT16
    # By default, cuDNN's convolutions and recurrent layers round to TF32.
    return _TF32 if settings.tf32 or not is_built_in(model) else _FLOAT32


def _distances(found: list[Findings], expected: list[Findings]) -> dict[str, float]:
    """The largest among the samples."""
    distances: dict[str, float] = {}
    for ours, theirs in zip(found, expected, strict=True):
        for what, finding in theirs.items():
            distance = _distance(ours[what], finding) if what in ours else math.inf
            distances[what] = max(distance, distances.get(what, 0))
    return distances


def _distance(found: Finding, expected: Finding) -> float:
    """The relative difference that all but a stray share of the values stay within."""
    ours, theirs = found.values, expected.values
    if ours.shape != theirs.shape:
        return math.inf
    excess = (ours - theirs).abs() - expected.slack
    size = theirs.abs().nan_to_num(0, 0)
    relative = (excess / (size + size.mean())).nan_to_num(math.inf, math.inf)
    agrees = (excess <= 0) | ~(ours.isfinite() | theirs.isfinite())
    apart, strays = relative[~agrees], int(_STRAY_SHARE * len(ours))
    return float(apart.kthvalue(len(apart) - strays).values) if len(apart) > strays else 0.0
