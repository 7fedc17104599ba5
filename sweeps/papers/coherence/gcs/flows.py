"""What a transformer's blocks compute at "=", as functions for the coherence score."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from groksweep.trainables.models.forward import POSITIONS, Shape, block, embed, linear, norm
from groksweep.trainables.parts.interfaces import Weights, unchanged

Flow = Callable[[Tensor], Tensor]
"""Maps (n, width) row by row."""


def streams(model: Shape, weights: Weights, operands: Tensor, blocks: int) -> list[Tensor]:
    """Return the embedded input, and the output of each of the first `blocks`: (n, 3, width)."""
    found = [embed(weights, operands)]
    for layer in range(blocks):
        found.append(block(model, weights, layer, found[-1], unchanged))
    return [stream.unflatten(0, (-1, POSITIONS)) for stream in found]


class BlockAtEquals:
    """One block as a function of its input at "=", while a and b keep their places in `inputs`."""

    def __init__(self, model: Shape, weights: Weights, layer: int, inputs: Tensor) -> None:
        self._model, self._weights, self._layer = model, weights, layer
        self._equals = inputs[:, -1]
        _, self._keys, self._values = self._query_key_value(inputs[:, :-1])

    def flows(self) -> dict[str, tuple[Flow, Tensor]]:
        """Return each flow with its base points. Only `overall` includes the skip connections."""
        return {
            "overall": (self._overall, self._equals),
            "attention": (self._attention, self._equals),
            "mlp": (self._mlp, self._after_attention(self._equals)),
        }

    def attention_weights(self) -> Tensor:
        """How "=" attends to a, b and itself: (n, 3, heads)."""
        return self._attend(self._equals)[0]

    def _overall(self, equals: Tensor) -> Tensor:
        stream = self._after_attention(equals)
        return norm(self._weights, f"{self._layer}.mlp_post_norm", stream + self._mlp(stream))

    def _after_attention(self, equals: Tensor) -> Tensor:
        stream = equals + self._attention(equals)
        return norm(self._weights, f"{self._layer}.attention_post_norm", stream)

    def _attention(self, equals: Tensor) -> Tensor:
        attention, values = self._attend(equals)
        mixed = (attention.unsqueeze(-1) * values).sum(dim=1).flatten(1)
        return self._linear("attention_out", mixed)

    def _mlp(self, stream: Tensor) -> Tensor:
        hidden = self._linear("mlp_in", norm(self._weights, f"{self._layer}.mlp_norm", stream))
        return self._linear("mlp_out", getattr(F, self._model.activation)(hidden))

    def _attend(self, equals: Tensor) -> tuple[Tensor, Tensor]:
        query, key, value = self._query_key_value(equals.unsqueeze(1))
        scores = (query * torch.cat([self._keys, key], dim=1)).sum(dim=-1) / query.size(-1) ** 0.5
        return scores.softmax(dim=1), torch.cat([self._values, value], dim=1)

    def _query_key_value(self, inputs: Tensor) -> list[Tensor]:
        """Each (n, positions, heads, width / heads)."""
        normed = norm(self._weights, f"{self._layer}.attention_norm", inputs)
        return [
            self._linear(name, normed).unflatten(-1, (self._model.heads, -1))
            for name in ("query", "key", "value")
        ]

    def _linear(self, name: str, rows: Tensor) -> Tensor:
        return linear(self._weights, f"{self._layer}.{name}", rows)
