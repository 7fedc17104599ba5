"""Find a script's model by what its optimizers train, and copy its weights."""

from __future__ import annotations

import gc
from typing import Any

_MOST_OPTIMIZERS = 8
"""Any more are taken to train passing things, such as probes."""


class Weights:
    def __init__(self, torch: Any) -> None:
        self._torch, self._optimizers = torch, 0
        self._trained: dict[int, Any] = {}
        self._finite: list[Any] = []
        """One that is not finite from the start, as a mask of −∞ is, shows no divergence."""
        self._modules: list[Any] = []

    def add(self, optimizer: Any) -> None:
        given = (one for group in optimizer.param_groups for one in group["params"])
        new = {id(one): one for one in given if id(one) not in self._trained}
        if not new or self._optimizers == _MOST_OPTIMIZERS:
            return
        self._optimizers += 1
        self._trained.update(new)
        self._finite += [one for one in new.values() if one.isfinite().all()]
        self._modules = self._smallest_holders()

    def _smallest_holders(self) -> list[Any]:
        places = {key: place for place, key in enumerate(self._trained)}
        modules = (one for one in gc.get_objects() if issubclass(type(one), self._torch.nn.Module))
        built = (one for one in modules if "_parameters" in vars(one))
        held = [(one, places.keys() & set(map(id, one.parameters()))) for one in built]

        def rank(holder: tuple[Any, set[int]]) -> tuple[int, int, int]:
            """The most parameters first, then the fewest submodules, then the optimizer's order."""
            module, keys = holder
            return -len(keys), len(list(module.modules())), min(places[key] for key in keys)

        chosen, left = [], set(places)
        for module, keys in sorted((one for one in held if one[1]), key=rank):
            if keys <= left:
                chosen.append(module)
                left -= keys
        return chosen

    def are_finite(self) -> bool:
        return all(one.isfinite().all() for one in self._finite)

    def copy(self, step: int | None) -> dict[str, Any]:
        """`step` is that of the row which they belong to. None stands for the script's end."""
        nn, modules = self._torch.nn, self._modules
        model = modules[0] if len(modules) == 1 else nn.ModuleList(modules)
        parameters, state = dict(model.named_parameters()), dict(model.state_dict())
        known = set(map(id, parameters.values()))
        loose = (one for key, one in self._trained.items() if key not in known)
        for place, one in enumerate(loose):
            parameters[f"parameter_{place}"] = state[f"parameter_{place}"] = one
        linear = [one for one in model.modules() if isinstance(one, nn.Linear)]
        tables = [one for one in model.modules() if isinstance(one, nn.Embedding)]
        roles = {id(one.weight): "unembed" for one in linear[-1:]}
        roles.update({id(one.weight): "embed" for one in tables})
        return {
            "step": step,
            "weights": {
                name: one.detach().to("cpu", copy=True)
                for name, one in state.items()
                if isinstance(one, self._torch.Tensor) and not nn.parameter.is_lazy(one)
            },
            "matrices": {
                name: roles.get(id(one))
                for name, one in parameters.items()
                if one.requires_grad and not nn.parameter.is_lazy(one) and one.dim() == 2
            },
            "are_finite": self.are_finite(),
            "device": next(iter(self._trained.values())).device.type,
            "torch": str(self._torch.__version__),
        }
