"""Train a few steps on a few examples, alone or in a pack, and note what comes of them."""

import io
import random
from collections.abc import Callable
from contextlib import redirect_stdout
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from groksweep.trainables.config.settings import Settings
from groksweep.trainables.loop.learner import Learner
from groksweep.trainables.packs.cuda_graph import WARM_UP_CALLS
from groksweep.trainables.packs.fused import Fused
from groksweep.trainables.packs.fused_hooks import UnfusableError
from groksweep.trainables.packs.fusion_modes import (
    FusionMode,
    is_known,
    possible_modes,
    shared_code_of,
)
from groksweep.trainables.packs.streams import Lane
from groksweep.trainables.parts.interfaces import Examples, by_name
from groksweep.trainables.record.progress import Row

LOSS, WEIGHTS = "the loss", "the weights"
EVALUATION, ACCURACY, KAPPA = "the evaluation", "the accuracy", "κ"

_ROWS, _STEPS, _EPOCHS = 32, 2, WARM_UP_CALLS + 2
"""An epoch has one evaluation, which then is replayed twice."""
_NEGLIGIBLE = 1e-4
"""Of how far the weights move on average. Some gradients are nothing but rounding error."""
_WINDOWS, _TOKENS = 2, 128
"""Of a text. A CPU would take minutes for more."""

_T = TypeVar("_T")


class Finding(NamedTuple):
    values: Tensor
    """Flat, and on the CPU."""
    slack: Tensor | float = 0
    """A difference of this size does not count."""


Findings = dict[str, Finding]


class Sample:
    """A run on a few of its examples. Its age depends on its seed, as ages differ in a pack.

    Attributes:
        losses: of each step and each evaluation so far.
        scores: of the last evaluation.
        kappa: what a pack has measured, if the sample was in one.
    """

    def __init__(
        self, settings: Settings, seed: int, device: torch.device, nudge: float = 0
    ) -> None:
        """Its initial weights are off by a relative `nudge`."""
        self.settings = settings
        self.train, self.val = (_few(settings, one).to(device) for one in settings.data_of(seed))
        self.rows = min(settings.batch_size, self.train.size)
        self.learner = Learner(settings, seed, device)
        self.losses: list[float] = []
        self.scores: Row = {}
        self.kappa: Row | None = None
        self.step_draws = self.evaluation_draws = False
        self._nudge = nudge
        self._set_nudged(self.learner.parameters, self.learner.parameters)
        self._start = self.learner.parameters.to("cpu", copy=True)
        for _ in range(1 + seed):
            self.step(self.train.take(slice(self.rows)), settings.lr)

    def batches(self) -> list[Examples]:
        if self.settings.task._has_fresh_batches:
            return [self.learner.fresh_batch(self.rows, ahead) for ahead in range(_STEPS)]
        places = torch.arange(self.rows, device=self.train.targets.device) + self.learner.steps
        return [self.train.take((places + 3 * step) % self.train.size) for step in range(_STEPS)]

    def rates(self) -> list[float]:
        return [self.settings.lr / (1 + (self.learner.steps + s) % 3) for s in range(_STEPS)]

    def step(self, batch: Examples, lr: float, passed: tuple[Tensor, Tensor] | None = None) -> None:
        self.losses.append(float(self.learner.step(batch, lr, passed)))
        self.step_draws |= self._has_drawn()

    def end_epoch(self, scores: Row | None = None) -> None:
        """It evaluates, unless a pack has done so."""
        self.scores = scores or self._evaluated()
        self.losses += [self.scores["train_loss"], self.scores["val_loss"]]

    def take_weights_of(self, other: "Sample") -> None:
        """Measures at the same weights differ by their own rounding, and not by the training's."""
        self._set_nudged(self.learner.judged_parameters, other.learner.judged_parameters.cpu())
        theirs = other.learner.network.untrained_state()
        for name, tensor in self.learner.network.untrained_state().items():
            tensor.copy_(theirs[name])
        self.scores = self._evaluated()

    def of_training(self) -> Findings:
        """The weights are taken by name, as evaluations and checkpoints take them."""
        weights = self.learner.weights
        trained = torch.cat([weights.pop(name).flatten() for name in self.settings.shapes]).cpu()
        rounding = 8 * torch.finfo(trained.dtype).eps * self._start.abs()
        return {
            LOSS: Finding(torch.tensor(self.losses)),
            WEIGHTS: Finding(trained - self._start, rounding),
            **{f"the buffer {n}": Finding(t.cpu().double().flatten()) for n, t in weights.items()},
        }

    def of_each_parameter(self) -> Findings:
        """Of a user's module. A small one that a pack fails to train would pass for a stray."""
        if self.learner.network.module is None:
            return {}
        moved, rounding = self.of_training()[WEIGHTS]
        slack = rounding + _NEGLIGIBLE * moved.abs().mean()
        moves, slacks = (by_name(one, self.settings.shapes) for one in (moved, slack))
        return {
            f"the parameter {name}": Finding(moves[name].flatten(), slacks[name].flatten())
            for name in moves
        }

    def of_measuring(self) -> Findings:
        splits = {"train": self.train, "val": self.val}
        found = {EVALUATION: Finding(torch.tensor([self.scores[f"{s}_loss"] for s in splits]))}
        if self.settings.scoring.has_accuracy:
            accuracies = torch.tensor([self.scores[f"{split}_accuracy"] for split in splits])
            one_tie = torch.tensor([1 / examples.targets.numel() for examples in splits.values()])
            found[ACCURACY] = Finding(1 + accuracies, one_tie)  # so that 0 has a tolerance too
        if self.settings.has_kappa and self.settings.matrices:
            kappa = self.kappa or self.learner.network.kappa(self.learner.weights)
            found[KAPPA] = Finding(torch.tensor([*kappa.values()], dtype=torch.float64).log1p())
        return found

    def _evaluated(self) -> Row:
        scores = self.learner.scores("train", self.train) | self.learner.scores("val", self.val)
        self.evaluation_draws |= self._has_drawn()
        return scores

    def _has_drawn(self) -> bool:
        """From torch's generator on the CPU, which a learner seeds before it calls own code."""
        unused = torch.Generator().manual_seed(torch.initial_seed()).get_state()
        return bool(self.settings.own_parts) and not torch.get_rng_state().equal(unused)

    def _set_nudged(self, parameters: Tensor, values: Tensor) -> None:
        if self._nudge:
            noise = torch.randn(values.shape, generator=torch.Generator().manual_seed(0))
            values = values * (1 + self._nudge * noise)
        parameters.copy_(values)


def trained_alone(settings: Settings, device: torch.device, nudge: float = 0) -> list[Sample]:
    """Runs that are never in a pack have no graph to replay, and may be large. So they get less."""
    seeds, epochs = (2, _EPOCHS) if len(possible_modes(settings)) > 1 else (1, 1)
    samples = [Sample(settings, seed, device, nudge) for seed in range(seeds)]
    for sample in samples:
        for _ in range(epochs):
            for batch, lr in zip(sample.batches(), sample.rates(), strict=True):
                sample.step(batch, lr)
            sample.end_epoch()
    return samples


def trained_in_a_pack(
    settings: Settings, device: torch.device, mode: FusionMode
) -> tuple[list[Sample], FusionMode]:
    """Also return the mode, with what has shown of the code.

    Raises:
        UnfusableError: if the shared code does something that a pack cannot.
    """
    with Lane(device) as lane, lane.current():
        samples = [Sample(settings, seed, device) for seed in range(2)]
        learners = [sample.learner for sample in samples]
        fused = Fused(samples[0], mode, len(samples), warn=lambda text: None)
        code = shared_code_of(fused.lender, mode)
        require_alike(code, mode, learners)
        fused.seat(samples)
        for _ in range(_EPOCHS):
            _train_epoch(fused, mode, samples)
        if device.type == "cuda" and settings.has_kappa and settings.matrices:
            samples[0].kappa, samples[1].kappa = fused.kappas([0, 1])
        require_alike(code, mode, [fused.lender, *learners])
        if fused.lender.files.has_written:
            raise UnfusableError("the code writes a file")
        del fused  # its graphs have to go before another pack gets the lane
    keeps_state = mode.shares == "step" and bool(learners[0].hook_tensors())
    return samples, replace(mode, keeps_state=keeps_state, code=code)


def require_alike(code: str, mode: FusionMode, learners: list[Learner]) -> None:
    if not is_known(code):
        raise UnfusableError("the code holds an object whose state cannot be read")
    if any(shared_code_of(learner, mode) != code for learner in learners):
        raise UnfusableError(
            "the code has state of its own, outside parameters, buffers and context.state"
        )


def _few(settings: Settings, examples: Examples) -> Examples:
    if settings.kind.can_grok:
        return examples.take(slice(_ROWS))
    return Examples(*(part[:_WINDOWS, :_TOKENS].contiguous() for part in examples))


def _train_epoch(fused: Fused, mode: FusionMode, samples: list[Sample]) -> None:
    rates, rows = [sample.rates() for sample in samples], samples[0].rows
    fused.begin_epoch([Examples.joined(sample.batches()) for sample in samples], rates)
    if mode.shares == "step":
        for _ in range(_STEPS):
            _without_side_effects(partial(fused.step, rows))
        fused.hand_back(_STEPS)
        for sample, objectives in zip(samples, fused.objectives.tolist(), strict=True):
            sample.losses += objectives
    else:
        for step in range(_STEPS):
            passes = _without_side_effects(partial(fused.passes, rows))
            for place, (batch, passed) in enumerate(passes):
                samples[place].step(batch, rates[place][step], passed)
        fused.judge([sample.learner.judged_parameters for sample in samples])
    scores: list[Any] = _without_side_effects(fused.scores)() if mode.shares_scores else [None] * 2
    for sample, row in zip(samples, scores, strict=True):
        sample.end_epoch(row)


def _without_side_effects(work: Callable[[], _T]) -> _T:
    """One in shared code would happen once for all runs, and in a graph never again."""

    def generators() -> object:
        return random.getstate(), [np.ravel(one).tolist() for one in np.random.get_state()]

    before = generators()
    with redirect_stdout(io.StringIO()) as printed:
        result = work()
    if generators() != before:
        raise UnfusableError("the code draws from Python's or NumPy's global generator")
    if printed.tell():
        raise UnfusableError("the code prints")
    return result
