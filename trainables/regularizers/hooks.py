"""What a regularizer is: settings, and six hooks into the training step."""

from dataclasses import dataclass
from typing import ClassVar

from torch import Tensor

from groksweep.trainables.errors import InputError
from groksweep.trainables.parts.context import Context
from groksweep.trainables.parts.interfaces import GROUPS, Group
from groksweep.trainables.parts.part import Part, is_built_in, snake_case

HOOKS = (
    *("perturb_weight", "perturb_output", "penalty"),
    *("transform_each_gradient", "transform_gradient", "project"),
)


@dataclass(frozen=True, kw_only=True)
class Regularizer(Part):
    """Subclass this as a frozen dataclass, and define only the hooks that you need.

    The fields are the settings; one named `strength` fills that column of `runs.csv`. The hooks
    are listed in the order of a step. Those that take a weight are called for each matrix of the
    groups in `layers`. Each takes one run: a pack calls it under `vmap`.
    """

    _numerics_changes: ClassVar[int] = 0
    """Raise this when a change alters any bit of a run. A run that goes on then says so."""

    layers: tuple[Group, ...] = GROUPS

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.layers:
            raise InputError(f"layers is empty. Choose among: {', '.join(GROUPS)}.")
        object.__setattr__(self, "layers", tuple(g for g in GROUPS if g in self.layers))
        self._require_definition(Regularizer)
        if not defined_hooks(cls := type(self)) and not is_built_in(cls):
            raise InputError(f"{cls.__name__} defines no hook. Define one of: {', '.join(HOOKS)}.")

    @property
    def method(self) -> str:
        """The name in results: the class's name in snake case."""
        return snake_case(type(self))

    def perturb_weight(self, weight: Tensor, context: Context) -> Tensor:
        """Return the matrix to use in this step's forward and backward pass."""
        return weight

    def perturb_output(self, output: Tensor, context: Context) -> Tensor:
        """Return what an attention or MLP sublayer adds to the stream: (rows, width)."""
        return output

    def penalty(self, weight: Tensor, context: Context) -> Tensor:
        """Return the loss term for a matrix: one number."""
        return weight.new_zeros(weight.shape[:-2])

    def transform_each_gradient(self, gradient: Tensor, weight: Tensor, context: Context) -> Tensor:
        """Return the gradient to use for a parameter, which may be a bias or a gain."""
        return gradient

    def transform_gradient(self, gradient: Tensor, context: Context) -> Tensor:
        """Return what the optimizer gets for the gradient of all parameters, flat: (n,)."""
        return gradient

    def project(self, weight: Tensor, context: Context) -> Tensor:
        """Return the matrix to keep after the optimizer's step."""
        return weight

    @property
    def _only_epoch(self) -> int | None:
        """Of a built-in one that does nothing in any other, and so needs no place in a pack."""
        return None

    def _watches_kappa(self, epoch: int) -> bool:
        """Ask for κ at an epoch where it is not due."""
        return False


def defined_hooks(cls: type[Regularizer]) -> set[str]:
    return {hook for hook in HOOKS if getattr(cls, hook) is not getattr(Regularizer, hook)}
