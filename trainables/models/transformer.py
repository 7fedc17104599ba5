"""The model of the arithmetic studies: a decoder-only transformer on `a, b, =`."""

from contextlib import nullcontext
from dataclasses import dataclass
from typing import Annotated, Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from groksweep.trainables.errors import InputError
from groksweep.trainables.models.activations import InspectableTransformer
from groksweep.trainables.models.deep_forward import deep_logits
from groksweep.trainables.models.fast_forward import fast_logits
from groksweep.trainables.models.folded_forward import folded_logits
from groksweep.trainables.models.forward import POSITIONS
from groksweep.trainables.numerics.products import fastest_products
from groksweep.trainables.numerics.random_streams import generator
from groksweep.trainables.parts.fields import Bounds, Count, Positive, convert
from groksweep.trainables.parts.interfaces import (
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

_EVALUATION_BATCH = 1024  # its hidden activations still fit in a CPU's cache
_FOLDED_EVALUATION_BATCH = 8192  # each batch builds the tables anew
_AS_IN_LINEAR = ("attention_out", "mlp_in", "mlp_in_bias", "mlp_out", "mlp_out_bias", "unembed")

BLOCK_MATRICES: dict[str, Group] = {
    "query": "attn",
    "key": "attn",
    "value": "attn",
    "attention_out": "attn",
    "mlp_in": "mlp",
    "mlp_out": "mlp",
}


@dataclass(frozen=True, kw_only=True)
class Transformer(Architecture, Network):
    """A decoder-only transformer that reads `a, b, =`, and answers at "="."""

    depth: Annotated[int, Bounds(at_least=1, at_most=64)] = 1
    width: Count = 128
    heads: Count = 4
    mlp_width: Count = 512
    activation: Literal["relu", "gelu", "silu", "selu"] = "relu"
    layer_norm: bool | Literal["after"] = True
    """True normalizes each sublayer's input and the final stream; "after", each residual sum."""
    attention_bias: bool = True
    init_std: Positive | None = 0.02
    """With None, the weights start as in `nn.Embedding` and `nn.TransformerEncoderLayer`."""
    loss_precision: Literal["float32", "float64"] = "float32"
    """In float32 the loss underflows once a full batch is memorized, and training spikes."""
    precision: Literal["float32", "bfloat16", "float64"] = "float32"
    """With "bfloat16", matrix products are rounded to it, and the weights stay in float32."""

    def __post_init__(self) -> None:
        super().__post_init__()
        check_heads(self.width, self.heads)
        if self.layer_norm != "after":  # a union leaves 0 and 1 as they are
            object.__setattr__(self, "layer_norm", convert("layer_norm", self.layer_norm, bool))

    @property
    def numerics_version(self) -> int:
        if self.depth > 1:
            return 2
        return 1 + (not self.layer_norm) + (self.precision == "bfloat16")

    @property
    def dtype(self) -> torch.dtype:
        return torch.float64 if self.precision == "float64" else torch.float32

    @property
    def evaluated_at_once(self) -> int:
        """The most examples, on a CPU."""
        return _FOLDED_EVALUATION_BATCH if self._can_fold else _EVALUATION_BATCH

    def check(self, task: Dataset) -> None:
        if not isinstance(task, Task):
            raise InputError(
                f"Transformer reads `a, b, =`, and cannot be trained on {type(task).__name__}. "
                "Use model=LanguageModel()."
            )
        if not task.has_two_tokens:
            raise InputError(
                f"Transformer reads `a, b, =`, so {type(task).__name__}'s inputs must be pairs of "
                "whole numbers from 0 up: (n, 2). For others, use MLP or a Model of your own."
            )

    def shapes(self, vocabulary: int) -> dict[str, tuple[int, ...]]:
        width = self.width
        shapes: dict[str, tuple[int, ...]] = {
            "embed": (vocabulary, width),
            "position": (POSITIONS, width),
            "unembed": (vocabulary, width),
        }
        # The forward pass applies whichever LayerNorms the weights have.
        is_after = self.layer_norm == "after"
        norms, place = ([], "post_norm") if is_after else (["final_norm"], "norm")
        for layer in range(self.depth):
            norms += [f"{layer}.attention_{place}", f"{layer}.mlp_{place}"]
            for name, group in BLOCK_MATRICES.items():
                outputs = self.mlp_width if name == "mlp_in" else width
                inputs = self.mlp_width if name == "mlp_out" else width
                shapes[f"{layer}.{name}"] = (outputs, inputs)
                if group == "mlp" or self.attention_bias:
                    shapes[f"{layer}.{name}_bias"] = (outputs,)
        if self.layer_norm:
            shapes |= {f"{norm}_{part}": (width,) for norm in norms for part in ("gain", "bias")}
        return shapes

    def matrices(self) -> dict[str, Group]:
        return {"embed": "embed", **block_matrices(self.depth), "unembed": "unembed"}

    def initial_weights(self, vocabulary: int, seed: int) -> dict[str, Tensor]:
        if self.init_std is None:
            return _torch_default_weights(self.shapes(vocabulary), seed)
        return normal_weights(self.shapes(vocabulary), self.init_std, seed)

    def logits(self, weights: Weights, operands: Tensor, perturb: Perturb = unchanged) -> Tensor:
        """Map operands (..., batch, 2) to the logits at "=", by the cheapest way that applies."""
        is_rounded = self.precision == "bfloat16"
        device = operands.device.type
        # A CUDA graph cannot keep autocast's cache of rounded weights.
        rounding = (
            torch.autocast(device, torch.bfloat16, cache_enabled=False)
            if is_rounded
            else nullcontext()
        )
        with fastest_products(), rounding:
            if perturb is unchanged and self._folds(operands):
                logits = folded_logits(self, weights, operands)
            elif perturb is unchanged and self._goes_by_position(weights, operands):
                logits = deep_logits(self, weights, operands)
            else:
                logits = fast_logits(self, weights, operands, perturb)
        return logits.to(
            torch.float64 if self.loss_precision == "float64" else weights["embed"].dtype
        )

    def outputs(self, weights: Weights, inputs: Tensor, perturb: Perturb = unchanged) -> Tensor:
        return self.logits(weights, inputs, perturb)

    def loss(
        self,
        weights: Weights,
        batch: Examples,
        perturb: Perturb = unchanged,
        scoring: Scoring = USUAL,
    ) -> Tensor:
        if batch.inputs.dim() == 2 or not scoring.is_usual:
            return super().loss(weights, batch, perturb, scoring)
        return _losses(self.logits(weights, batch.inputs, perturb), batch.targets).mean(dim=-1)

    @torch.no_grad()
    def scores(self, weights: Weights, examples: Examples, scoring: Scoring = USUAL) -> Tensor:
        """The usual ones are taken in larger batches, and without `vmap`."""
        if not scoring.is_usual or examples.targets.dim() != examples.inputs.dim() - 1:
            return super().scores(weights, examples, scoring)
        size = _FOLDED_EVALUATION_BATCH if self._folds(examples.inputs) else _EVALUATION_BATCH
        totals = examples.targets.new_zeros((*examples.targets.shape[:-1], 2), dtype=torch.float64)
        for inputs, targets in zip(
            examples.inputs.split(size, dim=-2), examples.targets.split(size, dim=-1), strict=True
        ):
            logits = self.logits(weights, inputs)
            totals[..., 0] += _losses(logits, targets).sum(dim=-1)
            totals[..., 1] += (logits.max(dim=-1).indices == targets).sum(dim=-1)
        return totals / examples.targets.size(-1)

    def as_module(self, weights: Weights) -> nn.Module:
        return InspectableTransformer(self, weights)

    def activation_count(self, vocabulary: int, batch: int) -> int:
        """About how many numbers a step or an evaluation holds at once."""
        per_row = 16 * self.width + 3 * self.mlp_width
        rows = POSITIONS * (self.depth - 1) + 1
        return max(batch, _EVALUATION_BATCH) * (rows * per_row + 8 * self.width + 6 * vocabulary)

    def _has_short_cuts(self, operands: Tensor) -> bool:
        # A GPU has products to spare, and would be stalled by sorting and by many small operations.
        return operands.is_cpu and operands.dim() == 2 and self.precision != "bfloat16"

    def _goes_by_position(self, weights: Weights, operands: Tensor) -> bool:
        has_more_examples_than_tokens = len(operands) >= len(weights["embed"])
        return self.depth > 1 and self._has_short_cuts(operands) and has_more_examples_than_tokens

    @property
    def _can_fold(self) -> bool:
        return self.depth == 1 and self.precision != "bfloat16" and self.layer_norm != "after"

    def _folds(self, operands: Tensor) -> bool:
        if not self._can_fold or not self._has_short_cuts(operands):
            return False
        # Through a LayerNorm less can be folded, which pays only on the many rows of an evaluation.
        return not self.layer_norm or not torch.is_grad_enabled()


def _losses(logits: Tensor, targets: Tensor) -> Tensor:
    each = F.cross_entropy(logits.flatten(0, -2), targets.flatten(), reduction="none")
    return each.view(targets.shape)


def check_heads(width: int, heads: int) -> None:
    if width % heads:
        nearest = max(1, round(width / heads)) * heads
        raise InputError(
            f"width={width} cannot be shared among heads={heads}. Try width={nearest}."
        )


def block_matrices(depth: int) -> dict[str, Group]:
    return {
        f"{layer}.{name}": group for layer in range(depth) for name, group in BLOCK_MATRICES.items()
    }


def normal_weights(shapes: dict[str, tuple[int, ...]], std: float, seed: int) -> dict[str, Tensor]:
    """Draw the matrices from N(0, std²). Gains start at 1, and biases at 0."""

    # A stream per weight, so arms that differ in architecture share the weights they both have.
    def initial(name: str, shape: tuple[int, ...]) -> Tensor:
        if len(shape) == 1:
            return torch.ones(shape) if name.endswith("_gain") else torch.zeros(shape)
        return std * torch.randn(shape, generator=generator(seed, f"init/{name}"))

    return {name: initial(name, shape) for name, shape in shapes.items()}


def _torch_default_weights(shapes: dict[str, tuple[int, ...]], seed: int) -> dict[str, Tensor]:
    """Embeddings are N(0, 1), and linear maps uniform. Only the MLP's biases are not 0."""
    weights = normal_weights(shapes, 1.0, seed)
    for name, weight in weights.items():
        kind = name.rpartition(".")[-1]
        if kind in ("query", "key", "value"):
            bound = (6 / (4 * weight.size(1))) ** 0.5  # Xavier's, for the three as one matrix
        elif kind in _AS_IN_LINEAR:
            bound = shapes[name.removesuffix("_bias")][1] ** -0.5
        else:
            continue
        weight.uniform_(-bound, bound, generator=generator(seed, f"init/{name}"))
    return weights
