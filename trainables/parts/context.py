"""What a hook of a regularizer or an optimizer is told, beside its tensors."""

from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from groksweep.trainables.numerics.random_streams import generator


@dataclass
class Context:
    name: str
    """The tensor's, such as "embed", "0.query", "0.mlp" or "gradient"."""
    step: int
    """How many optimizer steps the run has completed."""
    state: dict[str, Any]
    """Whatever is kept from step to step under this name, and saved in checkpoints."""
    _seed: int
    _stream: str
    steps_per_epoch: int = 1
    group: str | None = None
    """The layer group, if the tensor is one of the model's matrices."""
    lr: float = 0.0
    """Of this step."""
    weight_decay: float = 0.0
    betas: tuple[float, float] = (0.0, 0.0)
    eps: float = 0.0
    _generator: torch.Generator | None = field(default=None, init=False)

    def normal(self, like: Tensor) -> Tensor:
        """Draw N(0, 1) in the shape of `like`, as a function of the seed, hook, name and step."""
        return like.new_empty(like.shape).normal_(generator=self._draws(like))

    def uniform(self, like: Tensor) -> Tensor:
        """Draw from [0, 1) in the shape of `like`, as repeatably as `normal`."""
        return like.new_empty(like.shape).uniform_(generator=self._draws(like))

    def _draws(self, like: Tensor) -> torch.Generator:
        if self._generator is None:
            self._generator = generator(self._seed, self._stream, self.step, like.device)
        return self._generator
