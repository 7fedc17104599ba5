"""The losses and accuracies that have a name. Each takes one run's outputs and targets.

Targets are classes (n,), tokens (n, k) or floats. A single output stands for two classes.
"""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from groksweep.trainables.errors import InputError

Score = Callable[[Tensor, Tensor], Tensor]


def cross_entropy(outputs: Tensor, targets: Tensor) -> Tensor:
    if targets.is_floating_point():
        raise InputError(
            "The targets are floats, and cross-entropy needs classes. For a regression, set "
            'loss="mse".'
        )
    if is_single(outputs, targets):
        return F.softplus(-_signs(targets) * outputs.view_as(targets)).mean()
    return F.cross_entropy(_logits(outputs, targets).flatten(0, -2), targets.flatten())


def stablemax(outputs: Tensor, targets: Tensor) -> Tensor:
    """Cross-entropy with exp(x) replaced by x + 1, and by 1 / (1 − x) below 0."""
    above, below = outputs.clamp(min=0).log1p(), -(-outputs).clamp(min=0).log1p()
    return cross_entropy(torch.where(outputs >= 0, above, below), targets)


def mse(outputs: Tensor, targets: Tensor) -> Tensor:
    """Classes count as one-hot vectors, or for a single output as numbers."""
    if not targets.is_floating_point() and not is_single(outputs, targets):
        targets = _one_hot(outputs, targets)
    return (_alike(outputs, targets) - targets.to(outputs.dtype)).square().mean()


def hinge(outputs: Tensor, targets: Tensor) -> Tensor:
    """With an output for each class, it is `torch.nn.MultiMarginLoss`."""
    if targets.is_floating_point() or is_single(outputs, targets):
        return (1 - _signs(targets) * _alike(outputs, targets)).relu().mean()
    is_right = _one_hot(outputs, targets)
    right = (outputs * is_right).sum(dim=-1, keepdim=True)
    return ((1 - right + outputs).relu() * ~is_right).mean()


def argmax(outputs: Tensor, targets: Tensor) -> Tensor:
    """An example with several tokens is right only if all of them are."""
    return _all_of_each(_logits(outputs, targets).argmax(dim=-1) == targets)


def per_token(outputs: Tensor, targets: Tensor) -> Tensor:
    is_right = _logits(outputs, targets).argmax(dim=-1) == targets
    return is_right.reshape(len(targets), -1).double().mean(dim=-1)


def sign(outputs: Tensor, targets: Tensor) -> Tensor:
    return _all_of_each((_alike(outputs, targets) > 0) == (targets > 0))


LOSSES: dict[str, Score] = {f.__name__: f for f in (cross_entropy, stablemax, mse, hinge)}
ACCURACIES: dict[str, Score] = {f.__name__: f for f in (argmax, per_token, sign)}


def is_single(outputs: Tensor, targets: Tensor) -> bool:
    """Whether there is one output for each target."""
    return _squeezed(outputs) == _squeezed(targets)


def _squeezed(tensor: Tensor) -> tuple[int, ...]:
    shape = tuple(tensor.shape)
    return shape[:-1] if len(shape) > 1 and shape[-1] == 1 else shape


def _alike(outputs: Tensor, targets: Tensor) -> Tensor:
    """(n, 1) and (n,) would broadcast to (n, n)."""
    if not is_single(outputs, targets):
        raise _misfit(outputs, targets, str(tuple(targets.shape)))
    return outputs.reshape(targets.shape)


def _logits(outputs: Tensor, targets: Tensor) -> Tensor:
    if outputs.shape[:-1] != targets.shape:
        raise _misfit(outputs, targets, f"({', '.join(map(str, targets.shape))}, classes)")
    return outputs


def _one_hot(outputs: Tensor, targets: Tensor) -> Tensor:
    classes = torch.arange(_logits(outputs, targets).size(-1), device=outputs.device)
    return targets.unsqueeze(-1) == classes


def _signs(targets: Tensor) -> Tensor:
    return 2 * (targets > 0) - 1


def _all_of_each(is_right: Tensor) -> Tensor:
    return is_right if is_right.dim() == 1 else is_right.flatten(1).all(dim=-1)


def _misfit(outputs: Tensor, targets: Tensor, wanted: str) -> InputError:
    return InputError(
        f"The model returns shape {tuple(outputs.shape)} for targets of shape "
        f"{tuple(targets.shape)}. It must return {wanted}."
    )
