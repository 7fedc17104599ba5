"""The built-in transformer as a module to look inside, with TransformerLens's names and shapes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from groksweep.trainables.errors import InputError, unknown
from groksweep.trainables.models.fast_forward import fast_logits
from groksweep.trainables.models.forward import POSITIONS, Shape, norm
from groksweep.trainables.models.functional_module import FunctionalModule
from groksweep.trainables.parts.interfaces import Weights

Tap = Callable[[str, Tensor], Tensor]
"""Is shown each activation with its name, and returns what the pass goes on with."""


@dataclass(frozen=True)
class HookPoint:
    name: str


class ActivationCache(dict[str, Tensor]):
    """Also takes short names: `cache["pattern", 0]`, `cache["post", -1]`, `cache["embed"]`."""

    def __missing__(self, key: str | tuple[str | int, ...]) -> Tensor:
        name, layer, *within = (key, None) if isinstance(key, str) else key
        blocks = sum(full.endswith("resid_pre") for full in self)
        start = f"blocks.{layer + blocks * (layer < 0)}." if isinstance(layer, int) else ""
        end = ".".join([*map(str, within), f"hook_{'pattern' if name == 'attn' else name}"])
        found = [full for full in self if full.startswith(start) and full.endswith(end)]
        found = [full for full in found if start or not full.startswith("blocks.")]
        if len(found) != 1:
            raise KeyError(str(unknown("activation", key, self)))
        return self[found[0]]


class InspectableTransformer(FunctionalModule):
    """Calling it gives the logits at "=". The two methods give those of all three positions."""

    def __init__(self, model: Shape, weights: Weights) -> None:
        super().__init__(partial(fast_logits, model), weights)
        self._model = model

    def run_with_cache(self, tokens: Tensor) -> tuple[Tensor, ActivationCache]:
        """`tokens` are the operands (n, 2), with or without "=" after them."""
        cache = ActivationCache()

        def keep(name: str, activation: Tensor) -> Tensor:
            cache[name] = activation.detach()
            return activation

        return tapped_logits(self._model, self.weights(), tokens, keep), cache

    def run_with_hooks(
        self, tokens: Tensor, fwd_hooks: Sequence[tuple[str, Callable[..., Tensor | None]]] = ()
    ) -> Tensor:
        """Each `function(activation, hook)` may change the activation, or return another."""
        names = []

        def call(name: str, activation: Tensor) -> Tensor:
            names.append(name)
            for function in (function for wanted, function in fwd_hooks if wanted == name):
                changed = function(activation := activation.clone(), hook=HookPoint(name))
                activation = activation if changed is None else changed
            return activation

        logits = tapped_logits(self._model, self.weights(), tokens, call)
        for wanted, _ in fwd_hooks:
            if wanted not in names:
                raise unknown("activation", wanted, names)
        return logits


def tapped_logits(model: Shape, weights: Weights, tokens: Tensor, tap: Tap) -> Tensor:
    """Map tokens to logits (n, 3, vocabulary), without the short cuts that training takes."""
    if tokens.dim() != 2 or tokens.size(1) not in (POSITIONS - 1, POSITIONS):
        raise InputError(f"The tokens have shape {tuple(tokens.shape)}, but must be (n, 2).")
    tokens = F.pad(tokens, (0, POSITIONS - tokens.size(1)), value=len(weights["embed"]) - 1)
    future = torch.ones(POSITIONS, POSITIONS, dtype=torch.bool, device=tokens.device).triu(1)

    def linear(name: str, rows: Tensor) -> Tensor:
        return F.linear(rows, weights[name], weights.get(f"{name}_bias"))

    def normed(name: str, hook: str, rows: Tensor) -> Tensor:
        has_it = f"{name}_gain" in weights
        return tap(f"{hook}.hook_normalized", norm(weights, name, rows)) if has_it else rows

    stream = tap("hook_embed", weights["embed"][tokens])
    stream = stream + tap("hook_pos_embed", weights["position"].expand_as(stream))
    for layer in range(model.depth):
        block = f"blocks.{layer}"
        stream = tap(f"{block}.hook_resid_pre", stream)
        rows = normed(f"{layer}.attention_norm", f"{block}.ln1", stream)
        query, key, value = (  # (n, position, head, width / heads)
            tap(
                f"{block}.attn.hook_{name[0]}",
                linear(f"{layer}.{name}", rows).unflatten(-1, (model.heads, -1)),
            )
            for name in ("query", "key", "value")
        )
        scores = torch.einsum("nqhd,nkhd->nhqk", query, key) / query.size(-1) ** 0.5
        scores = tap(f"{block}.attn.hook_attn_scores", scores.masked_fill(future, -torch.inf))
        pattern = tap(f"{block}.attn.hook_pattern", scores.softmax(dim=-1))
        mixed = tap(f"{block}.attn.hook_z", torch.einsum("nhqk,nkhd->nqhd", pattern, value))
        added = tap(f"{block}.hook_attn_out", linear(f"{layer}.attention_out", mixed.flatten(-2)))
        stream = normed(f"{layer}.attention_post_norm", f"{block}.ln1", stream + added)
        stream = tap(f"{block}.hook_resid_mid", stream)
        rows = normed(f"{layer}.mlp_norm", f"{block}.ln2", stream)
        hidden = tap(f"{block}.mlp.hook_pre", linear(f"{layer}.mlp_in", rows))
        hidden = tap(f"{block}.mlp.hook_post", getattr(F, model.activation)(hidden))
        added = tap(f"{block}.hook_mlp_out", linear(f"{layer}.mlp_out", hidden))
        stream = normed(f"{layer}.mlp_post_norm", f"{block}.ln2", stream + added)
        stream = tap(f"{block}.hook_resid_post", stream)
    return linear("unembed", normed("final_norm", "ln_final", stream))
