"""The product's own flows and reference, against exact values and against the whole model."""

import json

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from groksweep import Settings
from groksweep.cluster.follow_ups.snapshots import Snapshot
from groksweep.sweeps.papers.coherence.gcs.flows import BlockAtEquals, streams
from groksweep.sweeps.papers.coherence.gcs.follow_up import GCS, attention_to_a
from groksweep.trainables.errors import InputError
from groksweep.trainables.models.forward import block
from groksweep.trainables.models.transformer import Transformer
from groksweep.trainables.parts.interfaces import unchanged
from groksweep.trainables.tasks.built_in import ModularArithmetic

TASK = ModularArithmetic(p=11, operation="divide")


def random_snapshot(seed=0, **options):
    model = Transformer(width=12, heads=3, mlp_width=20, **options)
    draws = torch.Generator().manual_seed(seed)
    weights = {
        name: 0.4 * torch.randn(shape, generator=draws, dtype=torch.float64)
        for name, shape in model.shapes(TASK.vocabulary).items()
    }
    return Snapshot(TASK, model, seed, 0, weights)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-6), (torch.float32, 0.01)])
def test_the_follow_up_gives_the_reference_values(shared, dtype, tolerance):
    folder = shared / "reference/gcs"
    expected = json.loads((folder / "expected.json").read_text())
    pairs = torch.from_numpy(np.loadtxt(folder / "inputs.csv", int, delimiter=",", skiprows=1))
    model = Transformer(layer_norm=False, attention_bias=False)

    def snapshot(step):
        weights = {
            name if name in ("embed", "position", "unembed") else f"0.{name}": torch.tensor(
                array, dtype=dtype
            )
            for name, array in np.load(folder / f"step_{step}.npz").items()
        }
        return Snapshot(ModularArithmetic(p=113), model, 0, step, weights)

    reference = GCS().reference_at(snapshot(20_000), pairs[:, :2])
    (geometry,) = GCS()._describe(reference)
    assert geometry["anisotropy_mean"] == pytest.approx(expected["anisotropy_mean"], abs=tolerance)
    assert geometry["identity_gcs"] == pytest.approx(expected["gcs_of_identity_map"], abs=tolerance)
    for step, values in expected["steps"].items():
        rows = GCS().measure(snapshot(int(step)), reference)
        ours = {row["flow"]: row["gcs"] for row in rows}
        ours["participation_ratio"] = rows[0]["participation_ratio"]
        assert ours == pytest.approx({name: values[name] for name in ours}, abs=tolerance)


@pytest.mark.parametrize("layer_norm", [True, False])
@pytest.mark.parametrize("layer", [0, 1])
def test_flows_are_the_blocks_own_sublayers_at_equals(layer_norm, layer):
    snapshot = random_snapshot(depth=2, layer_norm=layer_norm, activation="gelu")
    model, weights = snapshot.architecture, snapshot.weights
    inputs = streams(model, weights, TASK.examples().inputs, blocks=2)[layer]
    flows = BlockAtEquals(model, weights, layer, inputs).flows()
    moved = inputs.clone()
    moved[:, -1] += torch.linspace(-1, 1, 12)
    added = {}

    def listen(output, sublayer):
        added[sublayer.partition(".")[2]] = output[2::3]
        return unchanged(output, sublayer)

    output = block(model, weights, layer, moved.flatten(0, 1), listen)[2::3]
    assert_close(flows["overall"][0](moved[:, -1]), output)
    assert_close(flows["attention"][0](moved[:, -1]), added["attention"])
    assert_close(flows["mlp"][0](moved[:, -1] + added["attention"]), added["mlp"])
    block(model, weights, layer, inputs.flatten(0, 1), listen)
    assert_close(flows["mlp"][1], inputs[:, -1] + added["attention"])


def test_each_layer_is_scored_on_the_final_models_geometry():
    gcs, final, early = GCS(samples=40), random_snapshot(0, depth=2), random_snapshot(1, depth=2)
    reference = gcs.reference(final)
    assert len(reference.operands.unique(dim=0)) == 40
    rows = gcs.measure(early, reference)
    assert [(row["layer"], row["flow"]) for row in rows] == [
        (layer, flow) for layer in (1, 2) for flow in ("overall", "attention", "mlp")
    ]
    other = gcs.measure(early, gcs.reference_at(early, reference.operands))
    for row, on_its_own_geometry in zip(rows, other, strict=True):
        assert row["gcs"] != on_its_own_geometry["gcs"]
        assert row["participation_ratio"] == on_its_own_geometry["participation_ratio"]


def test_attention_maps_are_indexed_by_head_a_and_b():
    snapshot = random_snapshot(layer_norm=False, attention_bias=False)
    weights = snapshot.weights
    stream = weights["embed"][[3, 5, 11]] + weights["position"]
    query, keys = (stream @ weights[f"0.{name}"][4:8].T for name in ("query", "key"))
    maps = attention_to_a(snapshot)
    assert maps[1, 3, 5] == pytest.approx(float((keys @ query[2] / 2).softmax(0)[0]))
    assert np.isnan(maps[:, :, 0]).all()  # nothing is divided by 0
    assert np.isfinite(maps[:, :, 1:]).all()


@pytest.mark.parametrize(
    ("sizes", "message"),
    [
        ({"dims": 16}, "15 neighbours cannot span 16"),
        ({"samples": 15}, "too few for 15 neighbours"),
        ({"samples": 10**6}, "at most 5,000"),
        ({"dims": 13}, "only 12 coordinates"),
        ({"neighbours": 110}, "110 samples are too few"),
    ],
)
def test_sizes_that_cannot_work_are_refused_before_training(sizes, message):
    with pytest.raises(InputError, match=message):
        GCS(**sizes)._check(Settings(task=TASK, model=random_snapshot().architecture))
