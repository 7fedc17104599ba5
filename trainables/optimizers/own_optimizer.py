"""What an optimizer is, and a user's `torch.optim` ones, stepped on the flat parameters."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import torch
from torch import Tensor, nn

from groksweep.trainables.errors import InputError, due_to, located
from groksweep.trainables.parts.context import Context
from groksweep.trainables.parts.interfaces import by_name
from groksweep.trainables.parts.part import Part

if TYPE_CHECKING:
    from groksweep.trainables.config.settings import Settings

SHARED_SETTINGS = ("lr", "weight_decay", "betas")

Pair = tuple[Tensor, Tensor]


@dataclass(frozen=True, kw_only=True)
class Optimizer(Part):
    """Subclass this as a frozen dataclass of settings, and define `build` or `update`."""

    _ignores: ClassVar[tuple[str, ...]] = ()
    """Of a built-in one: the settings that it has no use for."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self._builds:  # then a method called `update` is the user's own business
            self._require_definition(Optimizer, only="build")
        elif type(self).update is Optimizer.update:  # it has neither
            self._require_definition(Optimizer, "build")
        else:
            self._require_definition(Optimizer)
        self._refuse_fields(
            SHARED_SETTINGS,
            "would be missed by --set and by grids. Remove the field, and take it from `settings`.",
        )

    def build(
        self, model: nn.Module, settings: "Settings"
    ) -> torch.optim.Optimizer | Sequence[torch.optim.Optimizer]:
        """Return an optimizer of `model.parameters()`, or several that share them out.

        `settings` has the arm's `lr`, `weight_decay`, `betas` and `eps`.
        """
        raise NotImplementedError

    def update(self, weight: Tensor, gradient: Tensor, context: Context) -> Tensor:
        """Return one parameter after a step. `context` has its state, and the step's settings."""
        raise NotImplementedError

    @property
    def _builds(self) -> bool:
        return type(self).build is not Optimizer.build


class OwnOptimizer:
    """`module`'s parameters share their memory with `weights`, which are views of `flat`."""

    def __init__(self, settings: "Settings", module: nn.Module, flat: Tensor) -> None:
        assert settings.optimizer is not None
        self._settings, self._flat, self._weights = settings, flat, by_name(flat, settings.shapes)
        self._parameters = {name: module.get_parameter(name) for name in self._weights}
        self._build = settings.optimizer.build
        self.inner: Any = self._build(module, settings)
        self._all: list[Any] = (
            list(self.inner) if isinstance(self.inner, list | tuple) else [self.inner]
        )
        ours = set(map(id, self._parameters.values()))
        if not self._all or any(ours.isdisjoint(map(id, _stepped_by(one))) for one in self._all):
            raise InputError(
                f"{located(self._build)} must return a torch.optim.Optimizer of the "
                "parameters of the model that it is given, or a list of them."
            )
        self._rates = [group.get("lr") for group in self.groups]
        self._with_modes = [
            one for one in self._all if hasattr(one, "train") and hasattr(one, "eval")
        ]
        self._takes_closure = [
            "closure" in inspect.signature(one.step).parameters for one in self._all
        ]
        for one in self._with_modes:
            self._call(one.train)

    @property
    def groups(self) -> list[dict[str, Any]]:
        return [group for one in self._all for group in one.param_groups]

    @property
    def has_modes(self) -> bool:
        return bool(self._with_modes)

    def step(self, first: Pair, lr: float, step: int, again: Callable[[], Pair]) -> None:
        """`first` is the objective and its gradient, and `again` computes both anew."""
        if self._settings.depends_on_horizon or step < self._settings.warmup_steps:
            for group, rate in zip(self.groups, self._rates, strict=True):
                group["lr"] = rate and rate * lr / self._settings.lr
        objective, computed_at = first[0], self._flat.clone() if any(self._takes_closure) else None

        def closure() -> Tensor:
            """It leaves alone gradients that still hold: the optimizer may have changed them."""
            nonlocal objective, computed_at
            self._take_back_weights()
            gradients = (one.grad for one in self._parameters.values())
            is_cleared = not any(one is not None and one.any() for one in gradients)
            if is_cleared or computed_at is None or not self._flat.equal(computed_at):
                (objective, gradient), computed_at = again(), self._flat.clone()
                self._hand_over(gradient)
            return objective

        self._hand_over(first[1])
        for one, takes_closure in zip(self._all, self._takes_closure, strict=True):
            # Those that only call it once must all step from the same gradient.
            needs_it = takes_closure and (len(self._all) == 1 or _requires_closure(one))
            self._call(one.step, **({"closure": closure} if needs_it else {}))

    def evaluated(self, parameters: Tensor) -> Tensor:
        """Return a copy of the flat parameters as the optimizer's `eval()` leaves them."""
        before = parameters.clone()
        for one in self._with_modes:
            self._call(one.eval)
        evaluated = parameters.clone()
        for one in self._with_modes:
            self._call(one.train)
        parameters.copy_(before)  # the way there and back is not exact
        return evaluated

    def _hand_over(self, gradient: Tensor) -> None:
        for name, part in by_name(gradient, self._settings.shapes).items():
            self._parameters[name].grad = part

    @torch.no_grad()
    def _call(self, method: Callable[..., object], **keywords: object) -> None:
        with due_to(self._build):
            method(**keywords)
        self._take_back_weights()

    @torch.no_grad()
    def _take_back_weights(self) -> None:
        for name, parameter in self._parameters.items():
            weight = self._weights[name]
            if parameter.data_ptr() != weight.data_ptr():  # it assigned to `.data`
                parameter.data = weight.copy_(parameter)


def _stepped_by(optimizer: object) -> list[Tensor]:
    return [one for group in getattr(optimizer, "param_groups", []) for one in group["params"]]


def _requires_closure(optimizer: torch.optim.Optimizer) -> bool:
    return inspect.signature(optimizer.step).parameters["closure"].default is not None
