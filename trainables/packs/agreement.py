"""Whether two trainings of a sample agree: a pack with its runs alone, and a GPU with the CPU."""

import math
from functools import cached_property

import torch

from groksweep.trainables.config.settings import Settings
from groksweep.trainables.models.language_model import LanguageModel
from groksweep.trainables.models.transformer import Transformer
from groksweep.trainables.numerics.counted_draws import drawing_as_a_gpu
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
_LEAST_NUDGE = 1e-5
"""It has to tip more ReLUs over their kinks than a GPU's rounding does."""
_SPREADS = 4


class DisagreementError(RuntimeError):
    """The message says what differs, and from what."""


def require_as_alone(packed: list[Sample], alone: list[Sample]) -> None:
    for ours, theirs in zip(packed, alone, strict=True):
        for what, distance in _distances(ours.of_training(), theirs.of_training()).items():
            if distance > _ON_ONE_DEVICE:
                raise DisagreementError(
                    f"in a trial, {what} came out otherwise than in a run alone"
                )


class OnTheCpu:
    """The samples as the CPU trains them, which a GPU's have to match.

    Some code magnifies rounding, as an optimizer does that decomposes its gradients. So a
    difference counts only if it is well beyond what a nudge to the weights does on the CPU itself.
    """

    def __init__(self, settings: Settings) -> None:
        self._settings, self._rounding = settings, _rounding_of(settings)
        self._plain = _Reference(settings, nudge=0)

    def require_the_same(self, samples: list[Sample]) -> None:
        for seed, sample in enumerate(samples):
            expected = self._plain.findings_for(seed, sample)
            distances = _distances(sample.of_training() | sample.of_measuring(), expected)
            allowed = {what: self._tolerance(what) for what in distances}
            if any(distances[what] > allowed[what] for what in distances):
                spreads = _distances(self._nudged.findings_for(seed, sample), expected)
                for what in spreads.keys() - {KAPPA}:
                    allowed[what] += _SPREADS * spreads[what]
            for what, distance in distances.items():
                if distance > allowed[what]:
                    raise DisagreementError(
                        f"in a trial, {what} differed from the CPU's by a relative "
                        f"{distance:.2g}, where rounding explains {allowed[what]:.2g}"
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
        with drawing_as_a_gpu():
            self._samples = trained_alone(settings, torch.device("cpu"), nudge)
        self._of_training = [sample.of_training() for sample in self._samples]

    def findings_for(self, seed: int, other: Sample) -> Findings:
        """Those that do not depend on torch's generators, which differ between the devices."""
        sample = self._samples[seed]
        sample.take_weights_of(other)
        measured = sample.of_measuring()
        if sample.evaluation_draws:
            return {what: found for what, found in measured.items() if what == KAPPA}
        return measured if sample.step_draws else self._of_training[seed] | measured


def _rounding_of(settings: Settings) -> float:
    """The coarsest that a GPU may apply. Even in float64, the draws are made in float32."""
    model = settings.model
    if isinstance(model, LanguageModel) or (
        isinstance(model, Transformer) and model.precision == "bfloat16"
    ):
        return _BFLOAT16
    # By default, cuDNN's convolutions and recurrent layers round to TF32.
    return _TF32 if settings.tf32 or not is_built_in(model) else _FLOAT32


def _distances(found: Findings, expected: Findings) -> dict[str, float]:
    return {what: _distance(found[what], theirs) for what, theirs in expected.items()}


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
