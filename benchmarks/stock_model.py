"""The same model as most people would write it, on `nn.TransformerEncoderLayer`."""

import torch
from torch import Tensor, nn

from trainables.forward import POSITIONS
from trainables.parts import Weights
from trainables.transformer import Transformer


class StockTransformer(nn.Module):
    """Starts from a copy of `weights`, so it computes the function of `plain_logits`."""

    def __init__(self, model: Transformer, weights: Weights) -> None:
        super().__init__()
        vocabulary, width = weights["embed"].shape
        self.embed = nn.Embedding(vocabulary, width)
        self.position = nn.Parameter(torch.empty(POSITIONS, width))
        self.blocks = nn.ModuleList(
            nn.TransformerEncoderLayer(
                width,
                model.heads,
                model.mlp_width,
                dropout=0,
                activation=model.activation,
                batch_first=True,
                norm_first=True,
            )
            for _ in range(model.depth)
        )
        self.final_norm = nn.LayerNorm(width)
        self.unembed = nn.Linear(width, vocabulary, bias=False)
        self.to(weights["embed"].dtype).load_state_dict(_renamed(model, weights))

    def forward(self, operands: Tensor) -> Tensor:
        equals = torch.full_like(operands[:, :1], self.embed.num_embeddings - 1)
        stream = self.embed(torch.cat([operands, equals], dim=1)) + self.position
        mask = nn.Transformer.generate_square_subsequent_mask(POSITIONS, dtype=stream.dtype)
        for block in self.blocks:
            stream = block(stream, src_mask=mask, is_causal=True)
        return self.unembed(self.final_norm(stream[:, -1]))


def _renamed(model: Transformer, weights: Weights) -> dict[str, Tensor]:
    state = {
        "embed.weight": weights["embed"],
        "position": weights["position"],
        "final_norm.weight": weights["final_norm_gain"],
        "final_norm.bias": weights["final_norm_bias"],
        "unembed.weight": weights["unembed"],
    }
    for layer in range(model.depth):
        block = f"blocks.{layer}"
        for kind, suffix in (("weight", ""), ("bias", "_bias")):
            fused = [weights[f"{layer}.{name}{suffix}"] for name in ("query", "key", "value")]
            state[f"{block}.self_attn.in_proj_{kind}"] = torch.cat(fused)
            state[f"{block}.self_attn.out_proj.{kind}"] = weights[f"{layer}.attention_out{suffix}"]
            state[f"{block}.linear1.{kind}"] = weights[f"{layer}.mlp_in{suffix}"]
            state[f"{block}.linear2.{kind}"] = weights[f"{layer}.mlp_out{suffix}"]
            state[f"{block}.norm1.{kind}"] = weights[f"{layer}.attention_norm{suffix or '_gain'}"]
            state[f"{block}.norm2.{kind}"] = weights[f"{layer}.mlp_norm{suffix or '_gain'}"]
    return state
