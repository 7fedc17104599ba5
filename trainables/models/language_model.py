"""A Pythia-style language model (GPT-NeoX), as functions of named weights."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from statistics import fmean
from typing import Annotated, ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from groksweep.trainables.errors import InputError
from groksweep.trainables.models.chunked_loss import chunked_cross_entropy, score
from groksweep.trainables.models.forward import linear, norm
from groksweep.trainables.models.functional_module import FunctionalModule
from groksweep.trainables.models.transformer import (
    BLOCK_MATRICES,
    block_matrices,
    check_heads,
    normal_weights,
)
from groksweep.trainables.numerics.kappa import measure_kappa, spectrum
from groksweep.trainables.numerics.products import multiplies_bfloat16
from groksweep.trainables.parts.fields import Bounds, Count, Positive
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
from groksweep.trainables.tasks.corpus import PADDING, Corpus

_ROTARY_BASE = 10_000
_EVALUATED_TOKENS = {"cpu": 1024, "cuda": 32_768}  # at a time
_QKV = ("query", "key", "value")


@dataclass(frozen=True, kw_only=True)
class LanguageModel(Architecture, Network):
    """Rotary positions, attention and MLP side by side, and untied embeddings."""

    runs_per_gpu: ClassVar[int] = 1

    depth: Annotated[int, Bounds(at_least=1, at_most=64)] = 4
    width: Count = 256
    heads: Count = 4
    mlp_width: Count = 1024
    rotary_fraction: Annotated[float, Bounds(above=0, at_most=1)] = 0.25
    """The share of each head's dimensions that carry the position."""
    init_std: Positive = 0.02

    def __post_init__(self) -> None:
        super().__post_init__()
        check_heads(self.width, self.heads)
        if not self._rotary_pairs:
            raise InputError(
                f"rotary_fraction={self.rotary_fraction} of a head's {self.width // self.heads} "
                "dimensions is less than the two that carry a position. Raise it, or lower heads."
            )

    def check(self, task: Dataset) -> None:
        if not isinstance(task, Corpus):
            raise InputError(
                f"LanguageModel reads text, and cannot be trained on {type(task).__name__}. "
                "Use task=Corpus()."
            )

    def shapes(self, vocabulary: int) -> dict[str, tuple[int, ...]]:
        width = self.width
        shapes: dict[str, tuple[int, ...]] = dict.fromkeys(
            ("embed", "unembed"), (vocabulary, width)
        )
        norms = ["final_norm"]
        for layer in range(self.depth):
            norms += [f"{layer}.attention_norm", f"{layer}.mlp_norm"]
            for name in BLOCK_MATRICES:
                outputs = self.mlp_width if name == "mlp_in" else width
                inputs = self.mlp_width if name == "mlp_out" else width
                shapes[f"{layer}.{name}"] = (outputs, inputs)
                shapes[f"{layer}.{name}_bias"] = (outputs,)
        return shapes | {f"{name}_{part}": (width,) for name in norms for part in ("gain", "bias")}

    def matrices(self) -> dict[str, Group]:
        return block_matrices(self.depth)

    def initial_weights(self, vocabulary: int, seed: int) -> dict[str, Tensor]:
        return normal_weights(self.shapes(vocabulary), self.init_std, seed)

    def hidden(self, weights: Weights, tokens: Tensor, perturb: Perturb = unchanged) -> Tensor:
        """Map tokens (batch, context) to what the unembedding reads: (batch × context, width)."""
        turns = self._turns(tokens.size(-1), tokens.device)
        stream = F.embedding(tokens.flatten(), weights["embed"])
        for layer in range(self.depth):
            attention = self._attention(weights, layer, stream, turns).to(stream.dtype)
            inner = linear(weights, f"{layer}.mlp_in", norm(weights, f"{layer}.mlp_norm", stream))
            mlp = linear(weights, f"{layer}.mlp_out", F.gelu(inner)).to(stream.dtype)
            stream = stream + perturb(attention, f"{layer}.attention")
            stream = stream + perturb(mlp, f"{layer}.mlp")
        return norm(weights, "final_norm", stream)

    def loss(
        self,
        weights: Weights,
        batch: Examples,
        perturb: Perturb = unchanged,
        scoring: Scoring = USUAL,
    ) -> Tensor:
        """Each token is an example. Only the usual loss can do without all the logits at once."""
        with _precision(batch.inputs.device):
            hidden, targets = self.hidden(weights, batch.inputs, perturb), batch.targets.flatten()
            if scoring.is_usual:
                return chunked_cross_entropy(hidden, weights["unembed"], targets.long())
            return scoring.loss(linear(weights, "unembed", hidden).float(), targets.long())

    @torch.no_grad()
    def scores(self, weights: Weights, examples: Examples, scoring: Scoring = USUAL) -> Tensor:
        """Return the mean loss and accuracy per token. Padding does not count."""
        device = examples.inputs.device
        totals = torch.zeros(3, dtype=torch.float64, device=device)
        windows = math.ceil(_EVALUATED_TOKENS[device.type] / examples.inputs.size(-1))
        with _precision(device):
            for batch in examples.batches(windows):
                targets = batch.targets.flatten().long()
                hidden = self.hidden(weights, batch.inputs)
                if not scoring.is_usual:
                    totals += _totals(scoring, linear(weights, "unembed", hidden).float(), targets)
                    continue
                losses, correct = score(hidden, weights["unembed"], targets.clamp(min=0))
                measures = torch.stack([losses, correct, torch.ones_like(losses)]).double()
                totals += measures.where(targets != PADDING, 0).sum(dim=-1)
        return totals[:2] / totals[2]

    def logits(self, weights: Weights, tokens: Tensor) -> Tensor:
        """Map tokens (batch, context) to all their logits at once, which training never does."""
        return linear(weights, "unembed", self.hidden(weights, tokens)).view(*tokens.shape, -1)

    def as_module(self, weights: Weights) -> nn.Module:
        return FunctionalModule(self.logits, weights)

    def kappa(self, weights: Weights) -> dict[str, float]:
        """Add the paper's arithmetic means, κ by layer, and κ of Q, K and V as one matrix."""
        groups = self.matrices()
        measures = measure_kappa(weights, groups)
        single = {name: measures[f"matrix_kappa/{name}"] for name in groups}
        for group in dict.fromkeys(groups.values()):
            measures[f"kappa_arithmetic_{group}"] = fmean(
                kappa for name, kappa in single.items() if groups[name] == group
            )
        fused = []
        for layer in range(self.depth):
            own = [single[f"{layer}.{name}"] for name in BLOCK_MATRICES]
            measures[f"layer_kappa/{layer}"] = _geometric_mean(own)
            measures[f"layer_kappa_arithmetic/{layer}"] = fmean(own)
            stacked = torch.cat([weights[f"{layer}.{name}"] for name in _QKV])
            fused.append(10 ** spectrum(stacked).log10_kappa)
            measures[f"matrix_kappa/{layer}.fused_qkv"] = fused[-1]
        return measures | {"kappa_fused_qkv": _geometric_mean(fused)}

    @property
    def _rotary_pairs(self) -> int:
        return int(self.width // self.heads * self.rotary_fraction) // 2

    def _turns(self, context: int, device: torch.device) -> Tensor:
        """The cosine and sine of each position's angles: (2, context, 1, pairs)."""
        pairs = self._rotary_pairs
        frequencies = _ROTARY_BASE ** -(torch.arange(pairs, device=device) / pairs)
        angles = torch.arange(context, device=device)[:, None, None] * frequencies
        return torch.stack([angles.cos(), angles.sin()])

    def _attention(self, weights: Weights, layer: int, stream: Tensor, turns: Tensor) -> Tensor:
        normed = norm(weights, f"{layer}.attention_norm", stream)
        shape = (-1, turns.size(1), self.heads, self.width // self.heads)
        query, key, value = (linear(weights, f"{layer}.{n}", normed).view(shape) for n in _QKV)
        parts = (_turned(query, turns), _turned(key, turns), value)
        query, key, value = (part.transpose(1, 2) for part in parts)
        mixed = F.scaled_dot_product_attention(query, key, value, is_causal=True)
        return linear(
            weights, f"{layer}.attention_out", mixed.transpose(1, 2).reshape(stream.shape)
        )


def _totals(scoring: Scoring, logits: Tensor, targets: Tensor) -> Tensor:
    """The sums of the losses, the hits and the tokens."""
    logits, targets = logits[targets != PADDING], targets[targets != PADDING]
    loss = len(targets) * scoring.loss(logits, targets).double()
    hits = scoring.hits(logits, targets) if scoring.has_accuracy else torch.zeros_like(loss)
    return torch.stack([loss, hits, torch.full_like(loss, len(targets))])


def _turned(heads: Tensor, turns: Tensor) -> Tensor:
    """Rotate the leading pairs of (batch, context, heads, head width) by their position."""
    cos, sin = turns.to(heads.dtype)
    pairs = turns.size(-1)
    x, y, rest = heads.split([pairs, pairs, heads.size(-1) - 2 * pairs], dim=-1)
    return torch.cat([x * cos - y * sin, y * cos + x * sin, rest], dim=-1)


def _precision(device: torch.device) -> torch.autocast:
    """Products in bfloat16 on a GPU that has it. Weights, sums and penalties stay in float32."""
    enabled = device.type == "cuda" and multiplies_bfloat16(device)
    return torch.autocast(device.type, torch.bfloat16 if enabled else None, enabled=enabled)


def _geometric_mean(values: Iterable[float]) -> float:
    return math.exp(fmean(map(math.log, values)))
