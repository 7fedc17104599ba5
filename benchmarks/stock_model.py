"""The same model as most people would write it: from torch's layers, or with a library."""

import torch
from torch import Tensor, nn

from groksweep.trainables.models.forward import POSITIONS
from groksweep.trainables.models.transformer import Transformer
from groksweep.trainables.parts.interfaces import Weights

_QKV = ("query", "key", "value")


class StockTransformer(nn.Module):
    """Starts from a copy of `weights`, so it computes the function of our transformer."""

    def __init__(self, model: Transformer, weights: Weights) -> None:
        super().__init__()
        vocabulary, width = weights["embed"].shape
        self.embed = nn.Embedding(vocabulary, width)
        self.position = nn.Parameter(torch.empty(POSITIONS, width))
        self.blocks = nn.ModuleList(_block(model) for _ in range(model.depth))
        self.final_norm = nn.LayerNorm(width) if model.layer_norm is True else nn.Identity()
        self.unembed = nn.Linear(width, vocabulary, bias=False)
        self.register_buffer("mask", nn.Transformer.generate_square_subsequent_mask(POSITIONS))

        layers = {"embed": "embed", "final_norm": "final_norm", "unembed": "unembed"}
        state = {"position": weights["position"]}
        for layer in range(model.depth):
            norm = "post_norm" if model.layer_norm == "after" else "norm"
            names = (f"attention_{norm}", "attention_out", f"mlp_{norm}", "mlp_in", "mlp_out")
            theirs = ("norm1", "self_attn.out_proj", "norm2", "linear1", "linear2")
            layers |= {
                f"blocks.{layer}.{t}": f"{layer}.{n}" for t, n in zip(theirs, names, strict=True)
            }
            for kind, suffix in (("weight", ""), ("bias", "_bias"))[: 1 + model.attention_bias]:
                fused = torch.cat([weights[f"{layer}.{name}{suffix}"] for name in _QKV])
                state[f"blocks.{layer}.self_attn.in_proj_{kind}"] = fused
        _load(self.to(weights["embed"].dtype), state | _renamed(layers, weights))

    def forward(self, operands: Tensor) -> Tensor:
        stream = self.embed(_with_equals(operands, self.embed.num_embeddings)) + self.position
        for block in self.blocks:
            stream = block(stream, src_mask=self.mask, is_causal=True)
        return self.unembed(self.final_norm(stream[:, -1]))

    def matrices(self) -> list[Tensor]:
        """Those that κ and the regularizers see."""
        inner = [
            (
                *b.self_attn.in_proj_weight.chunk(3),
                b.self_attn.out_proj.weight,
                b.linear1.weight,
                b.linear2.weight,
            )
            for b in self.blocks
        ]
        return [self.embed.weight, *(m for block in inner for m in block), self.unembed.weight]


class LensTransformer(nn.Module):
    """The same again, as TransformerLens builds it."""

    def __init__(self, model: Transformer, weights: Weights) -> None:
        from transformer_lens.model_bridge import TransformerBridge

        super().__init__()
        self.vocabulary = len(weights["embed"])
        sizes = {"n_layers": model.depth, "d_model": model.width, "n_heads": model.heads}
        sizes |= {"d_head": model.width // model.heads, "d_mlp": model.mlp_width}
        sizes |= {"d_vocab": self.vocabulary, "n_ctx": POSITIONS}
        kinds = {
            "act_fn": model.activation,
            "normalization_type": "LN" if model.layer_norm else None,
        }
        self.bridge = TransformerBridge.boot_native(sizes | kinds, device="cpu").train()

        layers = {
            "tok_embed": "embed",
            "pos": "position",
            "ln_out": "final_norm",
            "head": "unembed",
        }
        for layer in range(model.depth):
            names = ("attention_norm", *_QKV, "attention_out", "mlp_norm", "mlp_in", "mlp_out")
            theirs = (
                "ln1",
                "attn.q",
                "attn.k",
                "attn.v",
                "attn.o",
                "ln2",
                "mlp.fc_in",
                "mlp.fc_out",
            )
            layers |= {
                f"layers.{layer}.{t}": f"{layer}.{n}" for t, n in zip(theirs, names, strict=True)
            }
        _load(self.bridge.original_model, _renamed(layers, weights))

    def forward(self, operands: Tensor) -> Tensor:
        return self.bridge(_with_equals(operands, self.vocabulary))[:, -1]


def _block(model: Transformer) -> nn.TransformerEncoderLayer:
    block = nn.TransformerEncoderLayer(
        model.width,
        model.heads,
        model.mlp_width,
        dropout=0,
        activation=model.activation,
        batch_first=True,
        norm_first=model.layer_norm != "after",
    )
    if not model.layer_norm:
        block.norm1 = block.norm2 = nn.Identity()
    if not model.attention_bias:
        block.self_attn = nn.MultiheadAttention(
            model.width, model.heads, bias=False, batch_first=True
        )
    return block


def _with_equals(operands: Tensor, vocabulary: int) -> Tensor:
    return torch.cat([operands, torch.full_like(operands[:, :1], vocabulary - 1)], dim=1)


def _renamed(layers: dict[str, str], weights: Weights) -> dict[str, Tensor]:
    kinds = {"": "weight", "_gain": "weight", "_bias": "bias"}
    return {
        f"{theirs}.{kind}": weights[ours + suffix]
        for theirs, ours in layers.items()
        for suffix, kind in kinds.items()
        if ours + suffix in weights
    }


def _load(module: nn.Module, state: dict[str, Tensor]) -> None:
    """A bias that our model does not have is held at 0."""
    for name, parameter in module.named_parameters():
        own = state.get(name.replace("._original_component", ""))
        assert own is not None or name.endswith("bias"), name
        parameter.requires_grad_(own is not None).data.copy_(0 if own is None else own)
