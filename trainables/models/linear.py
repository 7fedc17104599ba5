"""A linear layer for any module, with the products that the built-in transformer has."""

from torch import Tensor, nn

from groksweep.trainables.numerics.products import product


class Linear(nn.Linear):
    """`nn.Linear`, but through oneDNN where that is faster, as on AMD's processors with AVX-512.

    In training it then has first derivatives only.
    """

    def forward(self, input: Tensor) -> Tensor:
        rows = input.reshape(-1, self.in_features)
        return product(rows, self.weight, self.bias).view(*input.shape[:-1], self.out_features)
