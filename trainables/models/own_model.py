"""A user's own `nn.Module`, made to look like a built-in network."""

import copy
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn.attention import SDPBackend, sdpa_kernel

from groksweep.trainables.errors import InputError, LastingError, due_to, located
from groksweep.trainables.numerics.products import fastest_products
from groksweep.trainables.numerics.random_streams import globally_seeded, stream_seed
from groksweep.trainables.own_code.working_folder import in_a_working_folder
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
        with in_a_working_folder(), globally_seeded(stream_seed(seed, "init")):
            module = self.build(task)
        if not isinstance(module, nn.Module):
            raise InputError(f"{located(self.build)} must return an nn.Module, not {module!r}.")
        return _ModuleNetwork(self, module.to(device).eval())


class _ModuleNetwork(Network):
    """A run calls its module as a script would, after copying the weights into its parameters.

    Only a pack puts other tensors in the parameters' places, which not every module survives. So a
    pack's trial compares that with this.
    """

    def __init__(self, model: Model, module: nn.Module) -> None:
        self._model, self._module = model, module
        self._parameters = _trained(module)
        self._untrained_of_runs: Weights | None = None
        if any(map(nn.parameter.is_lazy, self._parameters.values())):
            raise InputError(f"{located(model.build)} has lazy layers. Give them their sizes.")
        dtypes = {parameter.dtype for parameter in self._parameters.values()}
        if dtypes not in ({torch.float32}, {torch.float64}):
            raise InputError(
                f"{located(model.build)} must give parameters to train, all float32 or all "
                f"float64, and gives {', '.join(map(str, dtypes)) or 'none'}."
            )
        _refuse_shared_memory(model, self._parameters)
        self._matrices = model.matrices(module)
        possible = [name for name, parameter in self._parameters.items() if parameter.dim() == 2]
        is_sound = self._matrices.keys() <= {*possible} and {*self._matrices.values()} <= {*GROUPS}
        if not is_sound:
            raise InputError(
                f"{type(model).__name__}.matrices must map each trained "
                f"matrix that it names ({', '.join(possible) or 'there is none'}) "
                f"to one of {', '.join(GROUPS)}."
            )

    @property
    def numerics_version(self) -> int:
        return 2

    @property
    def dtype(self) -> torch.dtype:
        return next(iter(self._parameters.values())).dtype

    @property
    def module(self) -> nn.Module:
        return self._module

    def shapes(self, vocabulary: int) -> dict[str, tuple[int, ...]]:
        return {name: tuple(parameter.shape) for name, parameter in self._parameters.items()}

    def matrices(self) -> dict[str, Group]:
        return self._matrices

    def initial_weights(self, vocabulary: int, seed: int) -> dict[str, Tensor]:
        return {name: one.detach().clone() for name, one in self._parameters.items()}

    def outputs(self, weights: Weights, inputs: Tensor, perturb: Perturb = unchanged) -> Tensor:
        if (untrained := self._untrained_of_runs) is not None:
            parameters = {name: weights[name] for name in self._parameters}
            with _plain_attention():
                outputs: Tensor = torch.vmap(self._call_with)({**parameters, **untrained}, inputs)
            return outputs
        self._copy_in(weights)
        with fastest_products():
            outputs = self._checked(self._module(inputs), inputs)
        for name, parameter in self._parameters.items():
            weights[name].data.copy_(parameter.data)  # a layer may have clipped its own
        return outputs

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
            loss = super().loss(weights, batch, perturb, scoring)
        if self._untrained_of_runs is not None:
            return loss
        trained = (weights[name] for name in self._parameters)
        linked: Tensor = _Link.apply(loss.detach(), partial(self._gradients, loss), *trained)
        return linked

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
        self._copy_in(weights)  # for whatever views of its parameters the module holds
        # torch does not copy a tensor that has a graph, as `weight_norm` leaves one.
        held = (value for layer in self._module.modules() for value in vars(layer).values())
        computed = (one for one in held if isinstance(one, Tensor) and not one.is_leaf)
        copied = copy.deepcopy(self._module, {id(one): one.detach().clone() for one in computed})
        return _assign(copied, weights).eval()

    @torch.no_grad()
    def _copy_in(self, weights: Weights) -> None:
        for name, parameter in self._parameters.items():
            parameter.copy_(weights[name])

    def _gradients(self, loss: Tensor, scale: Tensor) -> list[Tensor | None]:
        """Take them off the parameters after a plain backward pass, which runs their hooks."""
        with due_to(self._model.build):
            loss.backward(scale)
        for name, parameter in self._module.named_parameters():
            if parameter.grad is not None and parameter is not self._parameters.get(name):
                raise LastingError(
                    f"{located(self._model.build)} gives a module that makes, replaces or "
                    f"unfreezes its parameter {name} while it runs. The parameters to train are "
                    "fixed once it is built: make it there, and use .detach() to hold it still."
                )
        gradients = [parameter.grad for parameter in self._parameters.values()]
        for parameter in self._parameters.values():
            parameter.grad = None
        return [None if gradient is None else gradient.to_dense() for gradient in gradients]

    def _call_with(self, parameters: dict[str, Tensor], inputs: Tensor) -> Tensor:
        # With cuDNN, a recurrent layer points the tensors that it is given at a buffer of its own.
        views = {name: tensor.view_as(tensor) for name, tensor in parameters.items()}
        return self._checked(functional_call(self._module, views, (inputs,)), inputs)

    def _checked(self, outputs: object, inputs: Tensor) -> Tensor:
        if not isinstance(outputs, Tensor) or outputs.shape[:1] != inputs.shape[:1]:
            found = (
                f"shape {tuple(outputs.shape)}" if isinstance(outputs, Tensor) else type(outputs)
            )
            raise InputError(
                f"{located(self._model.build)} gives a module that returns {found} for "
                f"{len(inputs)} examples. It must return their outputs: ({len(inputs)}, ...)."
            )
        return outputs


class _Link(torch.autograd.Function):
    """Gives the weights the gradients that their copies get."""

    @staticmethod
    def forward(
        ctx: Any, loss: Tensor, gradients: Callable[[Tensor], object], *weights: Tensor
    ) -> Tensor:
        ctx.gradients = gradients
        return loss.clone()

    @staticmethod
    def backward(ctx: Any, scale: Tensor) -> tuple[Tensor | None, ...]:
        return None, None, *ctx.gradients(scale)


def _refuse_shared_memory(model: Model, parameters: Mapping[str, Tensor]) -> None:
    """Plain torch would add both updates to that memory, and our two weights would part."""
    by_storage: defaultdict[int, list[str]] = defaultdict(list)
    for name, parameter in parameters.items():
        by_storage[parameter.untyped_storage().data_ptr()].append(name)
    for names in (names for names in by_storage.values() if len(names) > 1):
        one = parameters[names[0]]
        users = torch.full((one.untyped_storage().nbytes() // one.element_size(),), -1)
        for number, name in enumerate(names):
            one = parameters[name]
            own = users.as_strided(one.shape, one.stride(), one.storage_offset())
            if own.numel() and (earlier := int(own.max())) >= 0:
                raise InputError(
                    f"{located(model.build)} gives a module whose parameters {names[earlier]} and "
                    f"{name} share their memory. To tie them, use the one parameter in both "
                    "places, as in F.linear(x, self.encoder.weight.T). Or else .clone() one."
                )
            own.fill_(number)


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
    return {
        name: by_layer.get(id(parameter)) or group_by_name(name)
        for name, parameter in _trained(module).items()
        if parameter.dim() == 2
    }


def group_by_name(name: str) -> Group:
    return next((g for word, g in _GROUP_BY_NAME.items() if re.search(word, name)), "mlp")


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
