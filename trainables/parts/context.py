"""What a hook of a regularizer or an optimizer is told, beside its tensors."""

from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from groksweep.trainables.numerics.counted_draws import (
    Distribution,
    counted,
    run_counter,
    stream_offset,
    wrapped,
)
from groksweep.trainables.numerics.gpu_methods import takes_cpu_methods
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
    _drawn: int = field(default=0, init=False)

    def normal(self, like: Tensor) -> Tensor:
        """Draw N(0, 1) in the shape of `like`, as a function of the seed, hook, name and step."""
        return self._draw("normal_", like)

    def uniform(self, like: Tensor) -> Tensor:
        """Draw from [0, 1) in the shape of `like`, as repeatably as `normal`."""
        return self._draw("uniform_", like)

    def _draw(self, distribution: Distribution, like: Tensor) -> Tensor:
        if takes_cpu_methods(like):
            return self._draw_on_cpu(distribution, like)
        earlier, self._drawn = self._drawn, self._drawn + like.numel()
        return counted(distribution, self._start(like), earlier, like)

    def _draw_on_cpu(self, distribution: Distribution, like: Tensor) -> Tensor:
        if self._generator is None:
            self._generator = generator(self._seed, self._stream, self.step)
        draws: Tensor = getattr(like.new_empty(like.shape), distribution)(generator=self._generator)
        return draws

    def _start(self, like: Tensor) -> Tensor:
        start = wrapped(run_counter(self._seed, self.step) + stream_offset(self._stream))
        return like.new_full((), start, dtype=torch.int64)
