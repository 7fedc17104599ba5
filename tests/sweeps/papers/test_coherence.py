import json
import pickle

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from groksweep.analysis.errors import DataError
from groksweep.sweeps.papers.coherence.gcs.geometry import (
    MAX_SAMPLES,
    Geometry,
    build_geometry,
    check_sizes,
)
from groksweep.sweeps.papers.coherence.gcs.score import (
    coherence_score,
    identity_score,
    participation_ratio,
    random_score,
    score_flow,
    spectral_score,
)
from groksweep.sweeps.papers.coherence.gcs.tangents import tangent_images

seeds = st.integers(0, 10_000)
N, D, K, DIMS = 30, 12, 6, 3


def normal(seed, *shape):
    return torch.randn(shape, dtype=torch.float64, generator=torch.Generator().manual_seed(seed))


def problem(seed, dtype=torch.float64):
    """A smooth flow, its base points and a reference."""
    first, second = normal(seed + 2, D, 20).to(dtype) / 3, normal(seed + 3, 20, 9).to(dtype)
    points, reference = normal(seed, N, D).to(dtype), normal(seed + 1, N, D).to(dtype)
    return (lambda x: torch.tanh(x @ first) @ second), points, reference


def score(flow, points=None, reference=None):
    points = normal(0, N, D) if points is None else points
    return coherence_score(
        flow, points, normal(1, N, D) if reference is None else reference, K, DIMS
    )


def naive_score(flow, points, reference, k, d):
    """Algorithm 1, one sample at a time, with whole Jacobians."""
    rows, n = reference.numpy(), len(reference)
    near, images = [], []
    for i in range(n):
        others = sorted(set(range(n)) - {i}, key=lambda j: np.linalg.norm(rows[j] - rows[i]))
        near.append(others[:k])
        basis = np.linalg.svd(rows[near[i]] - rows[i])[2][:d]
        image = basis @ torch.autograd.functional.jacobian(flow, points[i]).numpy().T
        images.append(image / np.linalg.norm(image, axis=1, keepdims=True))
    matrix = np.eye(n)
    for i in range(n):
        for j in near[i]:
            matrix[i, j] = matrix[j, i] = np.abs((images[i] * images[j]).sum(axis=1)).mean()
    shares = np.abs(np.linalg.eigvalsh(matrix))
    shares /= shares.sum()
    return n - 2 ** -(shares * np.log2(shares)).sum()


def finite_differences(flow, points, tangents, h=1e-6):
    with torch.no_grad():
        steps = [flow(points + h * v) - flow(points - h * v) for v in tangents.unbind(1)]
    return torch.stack(steps, dim=1) / (2 * h)


class ReferenceBlock:
    """The one-layer model of the reference data, with the token at "=" as each flow's input."""

    def __init__(self, path, dtype):
        self.w = {name: torch.tensor(array, dtype=dtype) for name, array in np.load(path).items()}

    def embed(self, tokens):
        return self.w["embed"][tokens] + self.w["position"]

    def attention(self, context, last):
        x = torch.cat([context, last[:, None]], dim=1)
        query = (last @ self.w["query"].T).unflatten(-1, (4, 32))
        key, value = ((x @ self.w[name].T).unflatten(-1, (4, 32)) for name in ("key", "value"))
        weights = (torch.einsum("nhc,nthc->nht", query, key) / 32**0.5).softmax(dim=-1)
        return torch.einsum("nht,nthc->nhc", weights, value).flatten(1) @ self.w["attention_out"].T

    def mlp(self, x):
        hidden = F.linear(x, self.w["mlp_in"], self.w["mlp_in_bias"]).relu()
        return F.linear(hidden, self.w["mlp_out"], self.w["mlp_out_bias"])

    def overall(self, context, last):
        residual = last + self.attention(context, last)
        return residual + self.mlp(residual)

    def output(self, tokens):
        x = self.embed(tokens)
        return self.overall(x[:, :2], x[:, 2])


@pytest.mark.parametrize("step", [0, 200, 7000, 10400, 20000])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-6), (torch.float32, 0.01)])
def test_reference_values(shared, step, dtype, tolerance):
    folder = shared / "reference" / "gcs"
    expected = json.loads((folder / "expected.json").read_text())
    pairs = np.loadtxt(folder / "inputs.csv", delimiter=",", skiprows=1, dtype=np.int64)
    tokens = F.pad(torch.from_numpy(pairs), (0, 1), value=113)
    final, model = (ReferenceBlock(folder / f"step_{s}.npz", dtype) for s in (20000, step))
    reference, x = final.output(tokens), final.embed(tokens)
    context, last = x[:, :2], x[:, 2]
    geometry = build_geometry(reference)
    found = {
        "overall": coherence_score(lambda z: model.overall(context, z), last, reference),
        "attention": score_flow(lambda z: model.attention(context, z), last, geometry),
        "mlp": score_flow(model.mlp, last + model.attention(context, last), geometry),
        "participation_ratio": participation_ratio(model.output(tokens)),
        "identity": identity_score(geometry),
        "anisotropy": float(geometry.anisotropy.mean()),
    }
    wanted = expected["steps"][str(step)] | {
        "identity": expected["gcs_of_identity_map"],
        "anisotropy": expected["anisotropy_mean"],
    }
    assert found == pytest.approx({name: wanted[name] for name in found}, abs=tolerance, rel=0)
    assert random_score(geometry) == pytest.approx(8.3, abs=0.3)


@given(st.integers(1, 60))
def test_the_limits_are_zero_and_one_less_than_the_samples(n):
    assert spectral_score(torch.eye(n, dtype=torch.float64)) == pytest.approx(0, abs=1e-9)
    assert spectral_score(torch.ones(n, n, dtype=torch.float64)) == pytest.approx(n - 1)


def test_points_on_a_line_that_are_all_neighbours_reach_the_upper_limit():
    line = normal(0, 10, 1) * normal(1, 1, D)
    assert coherence_score(lambda x: 2 * x, line, line, 9, 1) == pytest.approx(9)


@pytest.mark.parametrize(("k", "d"), [(6, 3), (4, 4), (1, 1), (N - 1, D)])
def test_agrees_with_a_loop_over_samples(k, d):
    case = problem(k)
    assert coherence_score(*case, k, d) == pytest.approx(naive_score(*case, k, d), abs=1e-9)


@given(seeds, st.booleans())
def test_the_order_of_samples_does_not_matter_even_among_equal_distances(seed, lattice):
    flow, points, reference = problem(seed)
    if lattice:
        reference = ((torch.arange(N)[:, None] * 37 >> torch.arange(D)) & 1).double()
    order = normal(seed + 9, N).argsort()
    shuffled = score(flow, points[order], reference[order])
    assert shuffled == pytest.approx(score(flow, points, reference), abs=1e-9)


@given(seeds)
def test_the_signs_of_the_basis_do_not_matter(seed):
    flow, points, reference = problem(seed)
    kept = build_geometry(reference, K, DIMS)
    flipped = Geometry(
        kept.bases * normal(seed, N, DIMS, 1).sign(), kept.edges, kept.singular_values
    )
    assert score_flow(flow, points, flipped) == pytest.approx(score_flow(flow, points, kept))


@given(seeds, st.sampled_from([1e-30, 1e-8, -3.0, 1e30]))
def test_the_scale_of_the_flow_and_of_the_reference_do_not_matter(seed, scale):
    flow, points, reference = problem(seed, torch.float32)
    scaled = score(lambda x: scale * flow(x), points, reference.double() * scale**9)
    assert scaled == pytest.approx(score(flow, points, reference), abs=1e-4)


@given(seeds)
def test_tangent_images_agree_with_finite_differences(seed):
    flow, points, _ = problem(seed)
    tangents = normal(seed, N, DIMS, D)
    expected = finite_differences(flow, points, tangents)
    torch.testing.assert_close(tangent_images(flow, points, tangents), expected, atol=1e-6, rtol=0)


class Cube(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x**3

    @staticmethod
    def backward(ctx, gradient):
        return 3 * ctx.saved_tensors[0] ** 2 * gradient


class OpaqueCube(Cube):
    @staticmethod
    def backward(ctx, gradient):
        return Cube.backward(ctx, gradient).detach()


def awkward_flows():
    context = normal(5, N, 2, D)
    with torch.random.fork_rng():
        torch.manual_seed(0)
        mlp = nn.Sequential(nn.SiLU(inplace=True), nn.Linear(D, 7), nn.BatchNorm1d(7))
        heads = nn.MultiheadAttention(D, 2, batch_first=True).double().eval()
        layer = nn.TransformerEncoderLayer(D, 2, 16, batch_first=True).double().eval()

    def sequence(x):
        return torch.cat([context, x[:, None]], dim=1)

    return {
        "module": mlp.double().eval(),
        "fused": lambda x: F.scaled_dot_product_attention(*[sequence(x)[:, None]] * 3)[:, 0, -1],
        "multihead": lambda x: heads(*[sequence(x)] * 3, need_weights=False)[0][:, -1],
        "encoder": lambda x: layer(sequence(x))[:, -1],
        "backward only": lambda x: x + Cube.apply(x),
        "differentiable once": lambda x: x + OpaqueCube.apply(x),
    }


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("name", awkward_flows())
def test_any_differentiable_flow_is_scored_in_any_grad_mode(name, mode):
    flow, tangents = awkward_flows()[name], normal(2, N, DIMS, D)
    with mode():
        points = normal(0, N, D)
        images, found = tangent_images(flow, points, tangents), score(flow, points)
    assert torch.equal(points, normal(0, N, D))
    expected = finite_differences(flow, normal(0, N, D), tangents)
    torch.testing.assert_close(images, expected, atol=1e-6, rtol=0)
    assert found == pytest.approx(score(flow))
    assert not images.requires_grad


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32, torch.float64])
def test_the_flow_sees_all_rows_in_the_points_precision(dtype):
    flow, points, reference = problem(0, dtype)
    seen = set()

    def watched(x):
        seen.add((x.dtype, tuple(x.shape)))
        return flow(x)

    exact, _, _ = problem(0)
    expected = score(exact, points.double(), reference.double())
    assert score(watched, points, reference) == pytest.approx(expected, abs=0.05)
    assert seen == {(dtype, (N, D))}


def test_arrays_score_like_tensors():
    flow, points, reference = problem(0)
    backwards = score(flow, points.numpy()[::-1], reference.numpy()[::-1])
    assert backwards == pytest.approx(score(flow, points, reference))


def test_close_points_far_from_the_origin_keep_their_neighbours():
    near = (normal(0, 60, D) * 64).round() / 64
    far = (near + 4096).float()
    assert torch.equal(build_geometry(far, K, DIMS).edges, build_geometry(near, K, DIMS).edges)


def test_a_nearly_flat_geometry_is_scored():
    reference = normal(0, N, 2) @ normal(1, 2, D) + 1e-4 * normal(2, N, D)
    geometry = build_geometry(reference.float(), K, DIMS)
    assert geometry.anisotropy.min() > 1000
    assert 0 < identity_score(geometry) < N - 1


def test_a_duplicate_is_a_neighbour():
    reference = normal(1, N, D)
    reference[7] = reference[3]
    edges = build_geometry(reference, K, DIMS).edges
    assert [3, 7] in edges.tolist()
    assert (edges[:, 0] < edges[:, 1]).all()


def test_a_zero_image_is_aligned_with_nothing():
    line = normal(0, 10, 1) * normal(1, 1, D)
    alive = (torch.arange(10) < 6)[:, None]
    # G is a block of ones for the six live points, beside the identity for the other four.
    modes = np.exp(-0.6 * np.log(0.6) - 4 * 0.1 * np.log(0.1))
    assert coherence_score(lambda x: x * alive, line, line, 9, 1) == pytest.approx(10 - modes)
    assert score(torch.zeros_like) == pytest.approx(0, abs=1e-9)


def test_the_baselines_are_the_scores_of_the_identity_and_of_independent_jacobians():
    points = normal(0, 200, 32)
    geometry = pickle.loads(pickle.dumps(build_geometry(points)))
    assert identity_score(geometry) == pytest.approx(score_flow(lambda x: x, points, geometry))
    jacobians = normal(1, 200, 32, 32)
    scattered = score_flow(lambda x: (jacobians @ x[..., None])[..., 0], points, geometry)
    assert random_score(geometry) == pytest.approx(scattered, rel=0.05)
    assert random_score(geometry, 1) == random_score(geometry, 1) != random_score(geometry, 2)


def test_participation_ratio_counts_the_directions_in_use():
    cross = torch.cat([torch.eye(8)[:3], -torch.eye(8)[:3]])
    assert participation_ratio(cross + 5) == pytest.approx(3)
    assert participation_ratio(cross.numpy() * [2e-200, 1e-200, *[0] * 6]) == pytest.approx(25 / 17)
    assert participation_ratio(torch.full((7, 3), 0.1, dtype=torch.float64)) == 0


@pytest.mark.parametrize(
    ("sizes", "message"),
    [
        ((15, 15, 8), "at least 16 samples"),
        ((200, 7, 8), "7 neighbours cannot span 8"),
        ((200, 15, 8, 6), "only 6 coordinates"),
        ((200, 15, 0), "dims must be a whole number"),
        ((200, 15.0, 8), "neighbours must be a whole number"),
        ((MAX_SAMPLES + 1, 15, 8), "random subset"),
    ],
)
def test_impossible_sizes_are_refused(sizes, message):
    with pytest.raises(DataError, match=message):
        check_sizes(*sizes)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"reference": torch.ones(N, D)}, "are the same vector"),
        ({"reference": normal(0, 3, D).repeat(10, 1)}, "as few as 0.*duplicate"),
        ({"reference": normal(0, N, 2) @ normal(1, 2, D)}, "lower dims to 2"),
        ({"reference": normal(0, N, 2).float() @ normal(1, 2, D).float() + 9}, "lower dims to 2"),
        ({"reference": normal(0, N, D).log()}, "reference is not finite"),
        ({"reference": normal(0, N, 2, D)}, r"shape \(N, D\)"),
        ({"reference": normal(0, N + 1, D)}, "Both need a row per sample"),
        ({"reference": "activations.npy"}, "array of numbers"),
        ({"points": normal(0, N, D) / 0}, "points is not finite"),
        ({"points": torch.ones(N, D, dtype=torch.long)}, "their embeddings"),
        ({"flow": nn.Dropout(0.1)}, "is random"),
        ({"flow": nn.BatchNorm1d(D).double()}, "row by row"),
        ({"flow": lambda x: x.cumsum(0)}, "row by row"),
        ({"flow": lambda x: x.sum(1)}, "a row per point"),
        ({"flow": lambda x: x[1:]}, "a row per point"),
        ({"flow": lambda x: (x, x)}, "returned tuple"),
        ({"flow": lambda x: x.detach()}, "detached"),
        ({"flow": lambda x: torch.from_numpy(np.sin(x.numpy()))}, "differentiable torch"),
        ({"flow": torch.log}, "output is not finite"),
        ({"flow": torch.sqrt, "points": torch.zeros(N, D)}, "derivative is not finite"),
    ],
)
def test_what_has_no_score_is_refused_with_its_cause(arguments, message):
    with pytest.raises(DataError, match=message):
        score(**{"flow": torch.tanh} | arguments)
