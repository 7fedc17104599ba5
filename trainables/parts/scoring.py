"""A run's loss and accuracy, each by name or as a user's function of (outputs, targets)."""

import copy
from functools import cached_property

import torch
from torch import Tensor

from groksweep.trainables.errors import InputError, due_to, located
from groksweep.trainables.numerics import losses
from groksweep.trainables.numerics.losses import ACCURACIES, LOSSES, Score

USUAL_LOSS, AUTO = "cross_entropy", "auto"


class Scoring:
    """`classes` is how many the task has: None if its targets are floats.

    Attributes:
        axis: that of the examples. It is 1 in a pack, where the runs come first.
    """

    def __init__(
        self,
        loss: str | Score = USUAL_LOSS,
        accuracy: str | Score | None = AUTO,
        classes: int | None = 0,
    ) -> None:
        self.is_usual = (loss, accuracy) == (USUAL_LOSS, AUTO) and classes is not None
        self.axis = 0
        self._is_output_the_class: bool | None = None
        self._classes, self._is_own_loss = classes, not isinstance(loss, str)
        self._loss = LOSSES[loss] if isinstance(loss, str) else loss
        if accuracy == AUTO and classes is None:
            accuracy = "sign" if loss == "hinge" else None
        named = ACCURACIES | {AUTO: self._by_outputs}
        self._accuracy = named[accuracy] if isinstance(accuracy, str) else accuracy

    @property
    def has_accuracy(self) -> bool:
        return self._accuracy is not None

    def of_runs(self) -> "Scoring":
        """The same, for outputs and targets with a leading axis of runs."""
        scoring = copy.copy(self)
        scoring.axis = 1
        return scoring

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """The mean over the examples: shape (...)."""
        return self._by_run(self._mean_loss, outputs, targets)

    def hits(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """How many examples are right: shape (...)."""
        return self._by_run(self._hits, outputs, targets)

    def refuse_broadcasting(self, outputs: Tensor, targets: Tensor) -> None:
        """(n, 1) against (n,) pairs every output with every target, and torch at most warns."""
        if not self._is_own_loss or outputs.shape == targets.shape or len(targets) < 2:
            return
        if losses.is_single(outputs, targets):
            rising = torch.linspace(0.1, 0.9, outputs.numel()).to(outputs).view_as(outputs)
            ordered = targets.sort(dim=0).values
            one, other = (self._mean_loss(rising, one) for one in (ordered, ordered.flip(0)))
            if not ordered.equal(ordered.flip(0)) and one.isclose(other, rtol=1e-5, atol=0):
                raise InputError(
                    f"{located(self._loss)} gets outputs {tuple(outputs.shape)} and targets "
                    f"{tuple(targets.shape)}, and compares every output with every target. Use "
                    "outputs.view_as(targets)."
                )

    def _by_run(self, score: Score, outputs: Tensor, targets: Tensor) -> Tensor:
        result: Tensor = (torch.vmap(score) if self.axis else score)(outputs, targets)
        return result

    def _mean_loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        if not self._is_own_loss:
            self._require_an_output_per_class(outputs, targets, as_number=self._loss is losses.mse)
            return self._loss(outputs, targets)
        with due_to(self._loss):
            loss = self._loss(outputs, targets)
        is_each = isinstance(loss, Tensor) and loss.shape in ((len(targets),), outputs.shape)
        if not is_each and not (isinstance(loss, Tensor) and loss.dim() == 0):
            raise InputError(
                f"{located(self._loss)} returned {_shown(loss)}. It must return a tensor of one "
                f"number, the mean, or of one for each of the {len(targets)} examples."
            )
        return loss.mean() if is_each else loss

    def _hits(self, outputs: Tensor, targets: Tensor) -> Tensor:
        assert self._accuracy is not None
        hits = self._accuracy(outputs, targets)
        if not isinstance(hits, Tensor) or hits.shape not in ((len(targets),), (len(targets), 1)):
            raise InputError(
                f"{located(self._accuracy)} returned {_shown(hits)}. It must say for each example "
                f"whether it is right: shape ({len(targets)},)."
            )
        return hits.sum(dtype=torch.float64)

    def _by_outputs(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """What a single output means, only the loss can tell."""
        is_number = losses.is_single(outputs, targets) and self._takes_output_for_class(outputs)
        self._require_an_output_per_class(outputs, targets, as_number=is_number)
        if is_number:
            nearest = outputs.reshape(targets.shape).round().clamp(0, self._largest)
            return (nearest == targets).reshape(len(targets), -1).all(dim=-1)
        accuracy = losses.sign if losses.is_single(outputs, targets) else losses.argmax
        return accuracy(outputs, targets)

    def _takes_output_for_class(self, like: Tensor) -> bool:
        """So does a loss on a probability, or a regression: an output of 0 then has no loss."""
        if not self._is_own_loss:
            return self._loss is losses.mse
        if self._is_output_the_class is None:  # asked once: it makes a GPU wait
            zeros = torch.zeros((2, *like.shape[1:]), dtype=like.dtype, device=like.device)
            targets = (zeros[..., 0] if zeros.dim() > 1 else zeros).long()
            at_0, at_1 = (self._mean_loss(zeros + x, targets) for x in (0, 1))
            self._is_output_the_class = bool(at_0 <= 0.01 * at_1)
        return self._is_output_the_class

    def _require_an_output_per_class(
        self, outputs: Tensor, targets: Tensor, *, as_number: bool
    ) -> None:
        width = 1 if losses.is_single(outputs, targets) else outputs.size(-1)
        is_enough = width > self._largest or (width == 1 and (as_number or self._largest == 1))
        if self._classes and not is_enough:
            raise InputError(
                f"The model has {width} outputs, from which no accuracy follows for "
                f"{self._classes} classes. Return a logit for each class."
            )

    @cached_property
    def _largest(self) -> int:
        return max(1, (self._classes or 0) - 1)


USUAL = Scoring()


def _shown(result: object) -> str:
    return f"shape {tuple(result.shape)}" if isinstance(result, Tensor) else f"{result!r:.60}"
