"""Lee et al., "Grokfast". Its filtered run also has weight decay, so the two are crossed here."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from groksweep import Adam, Arm, Grokfast, Linear, Model, Quick, Settings, Steps, Study, Task, main


@dataclass(frozen=True, kw_only=True)
class Product(Task):
    """x · y mod p with y ≠ 0, as the tokens `x, op, y, =`."""

    p: int = 97

    def examples(self) -> tuple[Tensor, Tensor]:
        x, y = torch.cartesian_prod(torch.arange(self.p), torch.arange(1, self.p)).T
        op, equals = torch.full_like(x, self.p + 1), torch.full_like(x, self.p)
        return torch.stack([x, op, y, equals], dim=1), x * y % self.p


class Block(nn.Module):
    def __init__(self, width: int, heads: int, *, is_last: bool) -> None:
        super().__init__()
        self.heads, self.rows = heads, slice(-1 if is_last else 0, None)  # only "=" meets the loss
        self.norms = nn.ModuleList([nn.LayerNorm(width), nn.LayerNorm(width)])
        self.attn_in, self.attn_out = Linear(width, 3 * width), Linear(width, width)
        self.mlp = nn.Sequential(Linear(width, 4 * width), nn.GELU(), Linear(4 * width, width))
        nn.init.xavier_uniform_(self.attn_in.weight)  # as nn.MultiheadAttention starts
        nn.init.zeros_(self.attn_in.bias)
        nn.init.zeros_(self.attn_out.bias)

    def forward(self, stream: Tensor) -> Tensor:
        """(tokens, batch, width). As in the paper's code, attention adds to the normed input."""
        stream = self.norms[0](stream)
        heads = self.attn_in(stream).unflatten(-1, (3, self.heads, -1))
        query, key, value = heads.permute(2, 1, 3, 0, 4)
        query = query[:, :, self.rows]
        mixed = F.scaled_dot_product_attention(query, key, value, is_causal=query.size(2) > 1)
        stream = stream[self.rows] + self.attn_out(mixed.permute(2, 0, 1, 3).flatten(2))
        output: Tensor = stream + self.mlp(self.norms[1](stream))
        return output


class Embedding(nn.Module):
    def __init__(self, tokens: int, width: int) -> None:
        super().__init__()
        self.token, self.position = nn.Embedding(tokens, width), nn.Embedding(4, width)

    def forward(self, tokens: Tensor) -> Tensor:
        stream: Tensor = self.token(tokens.T) + self.position.weight[:, None]
        return stream


@dataclass(frozen=True, kw_only=True)
class Decoder(Model):
    width: int = 128
    heads: int = 4

    def build(self, task: Task) -> nn.Module:
        tokens, width = task.vocabulary - 1, self.width
        blocks = (Block(width, self.heads, is_last=is_last) for is_last in (False, True))
        head = nn.Flatten(0, 1), nn.LayerNorm(width), Linear(width, tokens, bias=False)
        return nn.Sequential(Embedding(tokens, width), *blocks, *head)


STUDY = Study(
    name="grokfast",
    description="Multiplication mod 97: what does Grokfast's filter give, and what its decay?",
    base=Settings(
        task=Product(),
        model=Decoder(),
        optimizer=Adam(),
        weight_decay=0,
        betas=(0.9, 0.98),
        warmup_steps=10,
        grok_accuracy=0.95,
        evaluate_every=5,
    ),
    arms=(
        Arm("neither"),
        Arm("filter", regularizer=Grokfast()),
        Arm("decay", weight_decay=0.005),
        Arm("both", regularizer=Grokfast(), weight_decay=0.005),
    ),
    seeds=range(6),
    horizon=Steps(3_000),
    min_epochs=0,
    kappa=False,
    quick=Quick(seeds=2, arms=("neither", "both"), horizon=Steps(1_000), changes={"width": 64}),
)

if __name__ == "__main__":
    main(STUDY)
