"""A user's own `nn.Module`, made to look like a built-in network."""

import copy
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn.attention import SDPBackend, sdpa_kernel

from groksweep.trainables.errors import InputError, due_to, located
from groksweep.trainables.numerics.products import fastest_products
from groksweep.trainables.numerics.random_streams import globally_seeded, stream_seed
from groksweep.trainables.parts.interfaces import (
    GROUPS,
    Architecture,
    Dataset,
    Examples,
    Group,
    Network,
    Perturb,
    Weights,
    unchanged,
)
from groksweep.trainables.parts.scoring import USUAL, Scoring
from groksweep.trainables.tasks.task import Task

_GROUP_BY_NAME: dict[str, Group] = {"unembed": "unembed", "embed": "embed", "att[en]": "attn"}


@dataclass(frozen=True, kw_only=True)
class Model(Architecture):
    """Subclass this as a frozen dataclass whose fields are the settings, and define `build`."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_definition(Model, "build")

    def build(self, task: Task) -> nn.Module:
        """Return a module that maps a batch of the task's inputs to its outputs (batch, ...).

        The global generators are seeded by the run's seed. For classes the outputs are logits, of
        which a single one stands for two classes.
        """
        raise NotImplementedError

    def loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        """Return the mean over the batch. `Settings.loss`, if it is set, takes its place."""
        return F.cross_entropy(logits, targets)

    def matrices(self, module: nn.Module) -> dict[str, Group]:
        """Name the parameters that κ and the regularizers see, each with its layer group.

        By default these are all trained matrices. An `nn.Embedding` is "embed", the last
        `nn.Linear` "unembed", a name with "attn" in it "attn", and the rest "mlp".
        """
        return usual_matrices(module)

    def check(self, task: Dataset) -> None:
        if not isinstance(task, Task):
            raise InputError(f"{type(task).__name__} is for LanguageModel, and no other model.")

    def network(self, task: Dataset, seed: int, device: torch.device) -> Network:
        assert isinstance(task, Task)
        with globally_seeded(stream_seed(seed, "init")):
            module = self.build(task)
        if not isinstance(module, nn.Module):
            raise InputError(f"{located(self.build)} must return an nn.Module, not {module!r}.")
        return _ModuleNetwork(self, module.to(device).eval())


class _ModuleNetwork(Network):
    """The module lends its forward pass and keeps its buffers. Its parameters are passed in."""

    def __init__(self, model: Model, module: nn.Module) -> None:
        self._model, self._module = model, module
        self._initial = _trained(module)
        self._untrained_of_runs: Weights | None = None
        if any(map(nn.parameter.is_lazy, self._initial.values())):
            raise InputError(f"{located(model.build)} has lazy layers. Give them their sizes.")
        dtypes = {parameter.dtype for parameter in self._initial.values()}
        if dtypes not in ({torch.float32}, {torch.float64}):
            raise InputError(
                f"{located(model.build)} must give parameters to train, all float32 or all "
                f"float64, and gives {', '.join(map(str, dtypes)) or 'none'}."
            )
        self._matrices = model.matrices(module)
        possible = [name for name, parameter in self._initial.items() if parameter.dim() == 2]
        is_sound = self._matrices.keys() <= {*possible} and {*self._matrices.values()} <= {*GROUPS}
        if not is_sound:
            raise InputError(
                f"{type(model).__name__}.matrices must map each trained "
                f"matrix that it names ({', '.join(possible) or 'there is none'}) "
                f"to one of {', '.join(GROUPS)}."
            )

    @property
    def dtype(self) -> torch.dtype:
        return next(iter(self._initial.values())).dtype

    @property
    def module(self) -> nn.Module:
        return self._module

    def shapes(self, vocabulary: int) -> dict[str, tuple[int, ...]]:
        return {name: tuple(parameter.shape) for name, parameter in self._initial.items()}

    def matrices(self) -> dict[str, Group]:
        return self._matrices

    def initial_weights(self, vocabulary: int, seed: int) -> dict[str, Tensor]:
        return {name: parameter.detach() for name, parameter in self._initial.items()}

    def outputs(self, weights: Weights, inputs: Tensor, perturb: Perturb = unchanged) -> Tensor:
        parameters = {name: weights[name] for name in self._initial}
        if (untrained := self._untrained_of_runs) is not None:
            with _plain_attention():
                outputs: Tensor = torch.vmap(self._call)({**parameters, **untrained}, inputs)
            return outputs
        with fastest_products():
            return self._call(parameters, inputs)

    def of_runs(self, untrained: Weights) -> Network:
        network = copy.copy(self)
        network._untrained_of_runs = untrained
        return network

    def loss(
        self,
        weights: Weights,
        batch: Examples,
        perturb: Perturb = unchanged,
        scoring: Scoring = USUAL,
    ) -> Tensor:
        self._module.train()
        with due_to(self._model.build):
            return super().loss(weights, batch, perturb, scoring)

    def scores(self, weights: Weights, examples: Examples, scoring: Scoring = USUAL) -> Tensor:
        self._module.eval()
        with due_to(self._model.build):
            return super().scores(weights, examples, scoring)

    def untrained_state(self) -> dict[str, Tensor]:
        frozen = {n: p.detach() for n, p in self._module.named_parameters() if not p.requires_grad}
        return frozen | {name: buffer.detach() for name, buffer in self._module.named_buffers()}

    def load_untrained_state(self, state: Weights) -> None:
        _assign(self._module, state)

    def as_module(self, weights: Weights) -> nn.Module:
        return _assign(copy.deepcopy(self._module), weights).eval()

    def _call(self, parameters: dict[str, Tensor], inputs: Tensor) -> Tensor:
        outputs = functional_call(self._module, parameters, (inputs,))
        if not isinstance(outputs, Tensor) or outputs.shape[:1] != inputs.shape[:1]:
            found = (
                f"shape {tuple(outputs.shape)}" if isinstance(outputs, Tensor) else type(outputs)
            )
            raise InputError(
                f"{located(self._model.build)} gives a module that returns {found} for "
                f"{len(inputs)} examples. It must return their outputs: ({len(inputs)}, ...)."
            )
        return outputs


@contextmanager
def _plain_attention() -> Iterator[None]:
    """`vmap` cannot batch torch's fused kernels for it, and would call them run by run."""
    had_fast_path = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        with sdpa_kernel(SDPBackend.MATH):
            yield
    finally:
        torch.backends.mha.set_fastpath_enabled(had_fast_path)


def usual_matrices(module: nn.Module) -> dict[str, Group]:
    linear = [layer for layer in module.modules() if isinstance(layer, nn.Linear)]
    tables = [layer for layer in module.modules() if isinstance(layer, nn.Embedding)]
    by_layer: dict[int, Group] = {id(layer.weight): "unembed" for layer in linear[-1:]}
    by_layer |= {id(layer.weight): "embed" for layer in tables}

    def by_name(name: str) -> Group:
        return next((g for word, g in _GROUP_BY_NAME.items() if re.search(word, name)), "mlp")

    return {
        name: by_layer.get(id(parameter)) or by_name(name)
        for name, parameter in _trained(module).items()
        if parameter.dim() == 2
    }


def _trained(module: nn.Module) -> dict[str, nn.Parameter]:
    return {name: weight for name, weight in module.named_parameters() if weight.requires_grad}


def _assign(module: nn.Module, weights: Weights) -> nn.Module:
    """Make the module use these very tensors."""
    for name, tensor in weights.items():
        path, _, attribute = name.rpartition(".")
        owner = module.get_submodule(path)
        if isinstance(held := getattr(owner, attribute, None), Tensor):
            held.data = tensor  # whatever is tied to it follows
        elif hasattr(owner, attribute):
            setattr(owner, attribute, tensor)
        else:
            owner.register_buffer(attribute, tensor)
    return module
