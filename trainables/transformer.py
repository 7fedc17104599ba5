"""The model of the arithmetic studies: a decoder-only transformer on `a, b, =`."""

from dataclasses import dataclass
from typing import Annotated, Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from trainables.draws import generator
from trainables.errors import InputError
from trainables.fast_forward import fast_logits
from trainables.fields import Bounds, Count, Positive
from trainables.folded_forward import folded_logits
from trainables.forward import POSITIONS
from trainables.parts import Examples, Group, Model, Perturb, Task, Weights, unchanged

_EVALUATION_BATCH = 1024  # its hidden activations still fit in a CPU's cache
_FOLDED_EVALUATION_BATCH = 4096  # each batch builds the tables anew

BLOCK_MATRICES: dict[str, Group] = {
    "query": "attn",
    "key": "attn",
    "value": "attn",
    "attention_out": "attn",
    "mlp_in": "mlp",
    "mlp_out": "mlp",
}


@dataclass(frozen=True, kw_only=True)
class Transformer(Model):
    """The architecture. With `layer_norm`, it normalizes before each sublayer and at the end."""

    depth: Annotated[int, Bounds(at_least=1, at_most=64)] = 1
    width: Count = 128
    heads: Count = 4
    mlp_width: Count = 512
    activation: Literal["relu", "gelu", "silu", "selu"] = "relu"
    layer_norm: bool = True
    attention_bias: bool = True
    init_std: Positive = 0.02
    loss_precision: Literal["float32", "float64"] = "float32"
    """In float32 the loss underflows once a full batch is memorized, and training spikes."""

    def __post_init__(self) -> None:
        super().__post_init__()
        check_heads(self.width, self.heads)

    @property
    def numerics_version(self) -> int:
        return 2 if self._can_fold else 1

    def check(self, task: Task) -> None:
        if task.unit != "epoch":
            raise InputError(
                f"Transformer reads `a, b, =`, and cannot be trained on {type(task).__name__}. "
                "Use model=LanguageModel()."
            )

    def shapes(self, vocabulary: int) -> dict[str, tuple[int, ...]]:
        width = self.width
        shapes: dict[str, tuple[int, ...]] = {
            "embed": (vocabulary, width),
            "position": (POSITIONS, width),
            "unembed": (vocabulary, width),
        }
        norms = ["final_norm"]
        for layer in range(self.depth):
            norms += [f"{layer}.attention_norm", f"{layer}.mlp_norm"]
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
        return normal_weights(self.shapes(vocabulary), self.init_std, seed)

    def logits(self, weights: Weights, operands: Tensor, perturb: Perturb = unchanged) -> Tensor:
        """Map operands (..., batch, 2) to the logits at "=", by the cheapest way that applies."""
        if perturb is unchanged and self._folds(operands):
            logits = folded_logits(self, weights, operands)
        else:
            logits = fast_logits(self, weights, operands, perturb)
        return logits.double() if self.loss_precision == "float64" else logits

    def loss(self, weights: Weights, batch: Examples, perturb: Perturb = unchanged) -> Tensor:
        return F.cross_entropy(self.logits(weights, batch.inputs, perturb), batch.targets)

    def evaluate(self, weights: Weights, examples: Examples) -> tuple[float, float]:
        totals = examples.targets.new_zeros(2, dtype=torch.float64)
        size = _FOLDED_EVALUATION_BATCH if self._folds(examples.inputs) else _EVALUATION_BATCH
        for batch in examples.batches(size):
            logits = self.logits(weights, batch.inputs)
            totals[0] += F.cross_entropy(logits, batch.targets, reduction="sum")
            totals[1] += (logits.argmax(dim=-1) == batch.targets).sum()
        loss, correct = totals.tolist()
        return loss / examples.size, correct / examples.size

    @property
    def _can_fold(self) -> bool:
        return self.depth == 1 and not self.layer_norm

    def _folds(self, operands: Tensor) -> bool:
        # A GPU has products to spare, and folding sorts and counts, which would stall it.
        return self._can_fold and operands.is_cpu and operands.dim() == 2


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
