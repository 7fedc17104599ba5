"""A built-in network as an ordinary `nn.Module`."""

from collections.abc import Callable

from torch import Tensor, nn

from groksweep.trainables.parts.interfaces import Weights


class FunctionalModule(nn.Module):
    """Its parameters have the weights' names, such as "embed" and "0.mlp_in", and their memory."""

    def __init__(self, logits: Callable[[Weights, Tensor], Tensor], weights: Weights) -> None:
        super().__init__()
        self._logits = logits
        self._names = list(weights)
        for name, weight in weights.items():
            block, _, own_name = name.rpartition(".")
            if block and not hasattr(self, block):
                self.add_module(block, nn.Module())
            self.get_submodule(block).register_parameter(own_name, nn.Parameter(weight))
        self.eval()

    def forward(self, inputs: Tensor) -> Tensor:
        return self._logits(self.weights(), inputs)

    def weights(self) -> Weights:
        # By attribute, since torch.func and pruning put plain tensors in the parameters' places.
        weights = {}
        for name in self._names:
            block, _, own_name = name.rpartition(".")
            weights[name] = getattr(self.get_submodule(block), own_name)
        return weights
