"""The Geometric Coherence Score as a follow-up: each block's three flows, at every snapshot."""

from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import torch
from numpy.typing import NDArray
from torch import Tensor

from groksweep.analysis.errors import DataError
from groksweep.cluster.follow_ups.definition import FollowUp, Rows
from groksweep.cluster.follow_ups.snapshots import Snapshot
from groksweep.sweeps.papers.coherence.gcs.flows import BlockAtEquals, streams
from groksweep.sweeps.papers.coherence.gcs.geometry import Geometry, build_geometry, check_sizes
from groksweep.sweeps.papers.coherence.gcs.score import (
    identity_score,
    participation_ratio,
    random_score,
    score_flow,
)
from groksweep.trainables.config.run_settings import RunSettings
from groksweep.trainables.config.settings import Settings
from groksweep.trainables.errors import InputError
from groksweep.trainables.models.transformer import Transformer
from groksweep.trainables.numerics.random_streams import generator
from groksweep.trainables.parts.fields import Count
from groksweep.trainables.parts.interfaces import Architecture, Dataset
from groksweep.trainables.tasks.built_in import ModularArithmetic

_ISOTROPIC_BELOW = 2
_PAIRS_AT_ONCE = 4096
_WAY_OUT = "For other models, call groksweep.coherence_score on flows of your own."


class Layer(NamedTuple):
    inputs: Tensor
    """The final model's input to the block, (samples, 3, width): the base points."""
    geometry: Geometry
    """Of the block's output at "=". The first block's input there is the same for every pair."""


class Reference(NamedTuple):
    operands: Tensor
    layers: list[Layer]


@dataclass(frozen=True, kw_only=True)
class GCS(FollowUp):
    """Score every snapshot on the geometry of its run's final model."""

    _needs_snapshots: ClassVar[bool] = True
    _has_section: ClassVar[bool] = True

    samples: Count = 200
    """N, drawn from all pairs by the run's seed."""
    neighbours: Count = 15
    """k."""
    dims: Count = 8
    """d, the tangent directions at each sample."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_sizes(self.samples)

    @property
    def name(self) -> str:
        if (self.samples, self.neighbours, self.dims) == (GCS.samples, GCS.neighbours, GCS.dims):
            return "gcs"
        return f"gcs_n{self.samples}_k{self.neighbours}_d{self.dims}"

    def _is_beyond(self, settings: RunSettings) -> bool:
        """At the default N, all pairs serve."""
        assert isinstance(settings, Settings)
        return self.samples != GCS.samples and self.samples > settings.task.size

    def _check(self, settings: RunSettings) -> None:
        if not isinstance(settings, Settings):
            raise InputError(f"GCS is not defined on a loop of your own. {_WAY_OUT}")
        task, model = _arithmetic(settings.task, settings.model)
        self._check_sizes(min(self.samples, task.size), model.width)

    def reference(self, final: Snapshot) -> Reference:
        task, _ = _arithmetic(final.task, final.architecture)
        order = torch.randperm(task.size, generator=generator(final.seed, "gcs"))
        return self.reference_at(final, task.examples().inputs[order[: self.samples]])

    def reference_at(self, final: Snapshot, operands: Tensor) -> Reference:
        _, model = _arithmetic(final.task, final.architecture)
        # In float64: an early layer's neighbourhoods can be flatter than float32's rounding.
        found = streams(
            model, {name: w.double() for name, w in final.weights.items()}, operands, model.depth
        )
        layers = [
            Layer(
                found[layer].to(final.weights["embed"].dtype),
                build_geometry(found[layer + 1][:, -1], self.neighbours, self.dims),
            )
            for layer in range(model.depth)
        ]
        return Reference(operands, layers)

    def _describe(self, reference: Reference) -> Rows:
        return [
            {
                "layer": number,
                "anisotropy_mean": float(geometry.anisotropy.mean()),
                "anisotropy_sd": float(geometry.anisotropy.std()),
                "isotropic_points": int((geometry.anisotropy < _ISOTROPIC_BELOW).sum()),
                "identity_gcs": identity_score(geometry),
                "random_gcs": random_score(geometry),
            }
            for number, (_, geometry) in enumerate(reference.layers, start=1)
        ]

    def measure(self, snapshot: Snapshot, reference: Reference) -> Rows:
        _, model = _arithmetic(snapshot.task, snapshot.architecture)
        outputs = streams(model, snapshot.weights, reference.operands, model.depth)[1:]
        rows = []
        for index, (inputs, geometry) in enumerate(reference.layers):
            ratio = participation_ratio(outputs[index][:, -1])
            flows = BlockAtEquals(model, snapshot.weights, index, inputs).flows()
            rows += [
                {
                    "layer": index + 1,
                    "flow": name,
                    "gcs": score_flow(flow, points, geometry),
                    "participation_ratio": ratio,
                }
                for name, (flow, points) in flows.items()
            ]
        return rows

    def _metrics(self, rows: Rows) -> dict[str, float]:
        metrics = {f"{self.name}/layer_{row['layer']}/{row['flow']}": row["gcs"] for row in rows}
        if self == GCS():
            metrics |= {
                f"participation_ratio/layer_{row['layer']}": row["participation_ratio"]
                for row in rows
            }
        return metrics

    def _check_sizes(self, samples: int, width: int | None = None) -> None:
        try:
            check_sizes(samples, self.neighbours, self.dims, width)
        except DataError as error:
            raise InputError(f"GCS cannot be computed: {error}") from None


def attention_to_a(snapshot: Snapshot) -> NDArray[Any]:
    """The last block's attention from "=" to a, as [head, a, b]; NaN where there is no pair."""
    task, model = _arithmetic(snapshot.task, snapshot.architecture)
    maps = snapshot.weights["embed"].new_full((task.p, task.p, model.heads), torch.nan)
    last = model.depth - 1
    for operands in task.examples().inputs.split(_PAIRS_AT_ONCE):
        inputs = streams(model, snapshot.weights, operands, blocks=last)[-1]
        attention = BlockAtEquals(model, snapshot.weights, last, inputs).attention_weights()
        maps[operands.unbind(-1)] = attention[:, 0]
    return maps.permute(2, 0, 1).numpy()


def _arithmetic(task: Dataset, model: Architecture) -> tuple[ModularArithmetic, Transformer]:
    if type(task) is not ModularArithmetic or type(model) is not Transformer:
        raise InputError(
            "GCS is defined on the flows of the built-in Transformer on modular arithmetic, and "
            f"this is {type(model).__name__} on {type(task).__name__}. {_WAY_OUT}"
        )
    return task, model
