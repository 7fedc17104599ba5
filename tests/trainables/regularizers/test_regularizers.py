import copy
import math
from dataclasses import dataclass, fields, replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from groksweep.trainables.errors import InputError
from groksweep.trainables.loop.training import Run
from groksweep.trainables.record.progress import Stop
from groksweep.trainables.regularizers.built_in import (
    L2,
    REGULARIZERS,
    SRIP,
    SVB,
    Baseline,
    Dropout,
    GradientClipping,
    LinearSRIP,
    NuclearNorm,
    PowerSRIP,
    SpectralNorm,
    WeightNoise,
)
from groksweep.trainables.regularizers.hooks import HOOKS, Context, Regularizer
from tests.tiny import TINY, Restless

ON_ONE_TENSOR = [hook for hook in HOOKS if hook != "transform_each_gradient"]
EVERY = [cls() for cls in REGULARIZERS.values()]
every_regularizer = pytest.mark.parametrize("regularizer", EVERY, ids=REGULARIZERS)
matrices = st.builds(
    lambda rows, columns, seed, scale: scale * draw(rows, columns, seed=seed),
    st.integers(1, 7),
    st.integers(1, 7),
    st.integers(0, 999),
    st.sampled_from([0.1, 1.0, 3.0]),
)


def draw(*shape, seed=0):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed), dtype=torch.float64)


def context(step=0, seed=0):
    return Context("matrix", step, {}, seed, "stream")


def sigma(matrix):
    return np.linalg.svd(matrix.numpy(), compute_uv=False)


def trained(regularizer, epochs=3, **changes):
    run = Run(replace(TINY, regularizer=regularizer, **changes), seed=0)
    run.advance(Stop(epochs))
    return run


class TestContract:
    @pytest.mark.parametrize("regularizer", [*EVERY, Restless()], ids=lambda r: r.method)
    def test_resumed_run_ends_with_the_same_state_and_history(self, regularizer):
        whole, whole_trail = trained(regularizer, 6).checkpoint()
        half, first = trained(regularizer, 3).checkpoint()
        torch.manual_seed(123)
        resumed = Run(replace(TINY, regularizer=regularizer), seed=0, resume=half)
        resumed.advance(Stop(6))
        end, last = resumed.checkpoint()
        assert end == whole
        assert first.rows + last.rows == whole_trail.rows

    @pytest.mark.parametrize("regularizer", EVERY[1:], ids=lambda r: r.method)
    def test_it_changes_training(self, regularizer):
        assert (
            trained(regularizer).checkpoint()[0].summary.weights_sha256
            != trained(Baseline()).checkpoint()[0].summary.weights_sha256
        )

    @every_regularizer
    @pytest.mark.parametrize("hook", ON_ONE_TENSOR)
    def test_hooks_are_repeatable_and_leave_their_input_alone(self, regularizer, hook):
        tensor = draw(5, 3)
        first, second = (getattr(regularizer, hook)(tensor, context()) for _ in range(2))
        assert torch.equal(first, second)
        assert torch.equal(tensor, draw(5, 3))

    @every_regularizer
    @pytest.mark.parametrize("hook", ON_ONE_TENSOR)
    def test_hooks_take_an_axis_of_runs_with_a_setting_for_each(self, regularizer, hook):
        numbers = [f.name for f in fields(regularizer) if f.name in ("strength", "upper")]
        runs = [
            replace(regularizer, **{name: factor * getattr(regularizer, name) for name in numbers})
            for factor in (0.5, 1, 2)
        ]
        pack = copy.copy(regularizer)
        for name in numbers:
            values = torch.tensor([getattr(run, name) for run in runs], dtype=torch.float64)
            object.__setattr__(pack, name, values)

        class EachRunsDraws:
            def __getattr__(self, kind):
                return lambda like: torch.stack(
                    [getattr(context(seed=s), kind)(like[s]) for s in range(3)]
                )

        tensor = draw(3, 20) if hook == "transform_gradient" else draw(3, 5, 4)
        alone = [getattr(run, hook)(tensor[s], context(seed=s)) for s, run in enumerate(runs)]
        assert_close(
            getattr(pack, hook)(tensor, EachRunsDraws()), torch.stack(alone), rtol=0, atol=1e-12
        )

    @every_regularizer
    @pytest.mark.parametrize("hook", ON_ONE_TENSOR)
    def test_hooks_stay_finite_on_zeros(self, regularizer, hook):
        zeros = torch.zeros(4, 3, requires_grad=hook == "penalty")
        result = getattr(regularizer, hook)(zeros, context())
        assert result.isfinite().all()
        if result.requires_grad:
            assert torch.autograd.grad(result, zeros)[0].isfinite().all()

    @every_regularizer
    def test_a_blow_up_is_a_result_and_no_exception(self, regularizer):
        progress = trained(regularizer, 20, lr=1e30).progress
        assert progress.diverged_at == progress.epoch == 1


@given(matrices)
def test_penalties_equal_their_formulas_in_singular_values(weight):
    s = sigma(weight)
    expected = {
        LinearSRIP: ((s**2 - 1) ** 2).sum(),
        SRIP: np.abs(s**2 - 1).max(),
        L2: (s**2).sum(),
        NuclearNorm: s.sum(),
    }
    for cls, value in expected.items():
        penalty = cls(strength=0.3).penalty(weight, context())
        assert penalty == pytest.approx(0.3 * value, abs=1e-9)


@pytest.mark.parametrize("cls", [LinearSRIP, SRIP, L2, NuclearNorm])
@pytest.mark.parametrize("shape", [(5, 3), (3, 5)])
def test_penalty_gradients_equal_finite_differences(cls, shape):
    weight = draw(*shape).requires_grad_()
    assert torch.autograd.gradcheck(lambda w: cls(strength=0.5).penalty(w, context()), weight)


@given(matrices)
def test_projections_act_on_the_singular_values_alone(weight):
    left, s, right = np.linalg.svd(weight.numpy(), full_matrices=False)
    for regularizer, expected in (
        (SpectralNorm(), s / s[0]),
        (SVB(), s.clip(max=1.5)),
        (SVB(lower=0.5, upper=2), s.clip(0.5, 2)),
    ):
        projected = regularizer.project(weight, context()).numpy()
        np.testing.assert_allclose(projected, left * expected @ right, atol=1e-9)


@pytest.mark.parametrize("limit", [0.5, 100.0])
def test_clipping_equals_torchs(limit):
    parameter = torch.nn.Parameter(torch.zeros(30, dtype=torch.float64))
    parameter.grad = draw(30)
    torch.nn.utils.clip_grad_norm_(parameter, limit)
    clipped = GradientClipping(strength=limit).transform_gradient(draw(30), context())
    assert_close(clipped, parameter.grad, rtol=1e-6, atol=0)


def test_dropout_zeroes_its_share_and_keeps_the_mean():
    output = Dropout(strength=0.2).perturb_output(torch.ones(400, 100), context())
    assert output.unique().tolist() == [0, 1.25]
    assert (output == 0).float().mean() == pytest.approx(0.2, abs=0.01)


def test_noise_has_its_spread_and_is_new_at_every_step_and_seed():
    def noise(**where):
        return WeightNoise(strength=0.03).perturb_weight(torch.zeros(200, 200), context(**where))

    assert noise().std() == pytest.approx(0.03, rel=0.02)
    for other in (noise(step=1), noise(seed=1)):
        assert abs(torch.corrcoef(torch.stack([noise().flatten(), other.flatten()]))[0, 1]) < 0.03


@pytest.mark.parametrize("regularizer", [WeightNoise(strength=1), Dropout(strength=0.9)])
def test_noise_and_dropout_reach_neither_the_weights_nor_the_evaluation(regularizer):
    rows = trained(regularizer, 2, lr=1e-12).trail.rows
    for name in ("weight_norm", "val_loss", "train_loss"):
        assert rows[-1][name] == pytest.approx(rows[0][name], rel=1e-6)


def test_only_the_targeted_groups_are_regularized():
    weights = trained(SpectralNorm(layers=("attn", "unembed"))).learner.weights
    normed = {
        name
        for name in TINY.model.matrices()
        if math.isclose(sigma(weights[name])[0], 1, rel_tol=1e-5)
    }
    assert normed == {"0.query", "0.key", "0.value", "0.attention_out", "unembed"}
    untouched = (
        trained(Dropout(strength=0.5, layers=("embed",))).checkpoint()[0].summary.weights_sha256
    )
    assert untouched == trained(Baseline()).checkpoint()[0].summary.weights_sha256


class TestOwnRegularizer:
    def test_its_method_is_its_name_in_snake_case(self):
        names = {cls: cls().method for cls in (LinearSRIP, SVB, L2, Restless)}
        assert list(names.values()) == ["linear_srip", "svb", "l2", "restless"]

    def test_a_missing_decorator_is_named(self):
        class Plain(Regularizer):
            strength: float = 1

        with pytest.raises(InputError, match=r"Plain.strength .* @dataclass"):
            Plain()

    def test_an_override_that_would_be_ignored_is_named(self):
        class Undecorated(LinearSRIP):
            strength: float = 0.5

        @dataclass(frozen=True, kw_only=True)
        class Untyped(LinearSRIP):
            strength = 0.5

        for cls in (Undecorated, Untyped):
            with pytest.raises(InputError, match="strength would be ignored"):
                cls()

    def test_a_misspelt_hook_is_named(self):
        class Typo(Regularizer):
            def penality(self, weight, context):
                return weight.sum()

        with pytest.raises(InputError, match=r"defines no hook.*penalty"):
            Typo()

    def test_a_wrong_signature_is_named(self):
        class Short(Regularizer):
            def penalty(self, weight):
                return weight.sum()

        with pytest.raises(InputError, match=r"must take \(self, weight, context\)"):
            Short()

    def test_a_result_that_would_broadcast_is_refused(self):
        class Rows(Regularizer):
            def project(self, weight, context):
                return weight.mean(dim=0)

        with pytest.raises(InputError, match=r"Rows.project returned shape \(8,\) for 'embed'"):
            trained(Rows())

    def test_decomposing_a_diverged_matrix_is_divergence(self):
        @dataclass(frozen=True, kw_only=True)
        class Unguarded(Regularizer):
            def penalty(self, weight, context):
                return torch.linalg.svdvals(weight).sum()

        assert trained(Unguarded(), 5, lr=1e30).progress.diverged_at == 1


@given(matrices)
def test_power_srip_is_one_power_iteration_squared(weight):
    upright = (weight if len(weight) >= weight.size(1) else weight.T).numpy()
    deviation = upright.T @ upright - np.eye(upright.shape[1])
    v = deviation @ context().normal(draw(len(deviation), 1)).numpy()[:, 0]
    v /= np.linalg.norm(v)
    u = deviation @ v / np.linalg.norm(deviation @ v)
    penalty = float(PowerSRIP(strength=3).penalty(weight, context()))
    assert penalty == pytest.approx(3 * (u @ deviation @ v) ** 2)
    assert penalty <= 3 * np.linalg.norm(deviation, 2) ** 2 * (1 + 1e-9)


@pytest.mark.parametrize("cls", [LinearSRIP, SRIP, L2, PowerSRIP])
@pytest.mark.parametrize(("layers", "count"), [(("mlp",), 2), (("attn", "embed"), 5)])
def test_a_mean_penalty_is_the_sum_at_a_share_of_the_strength(cls, layers, count):
    model = replace(TINY.model, precision="float64")
    mean = trained(cls(strength=0.1, layers=layers), model=model, penalty_reduction="mean")
    summed = trained(cls(strength=0.1 / count, layers=layers), model=model)
    (*_, ours), (*_, expected) = (run.checkpoint()[1].rows for run in (mean, summed))
    assert ours == pytest.approx(expected, rel=1e-6)
