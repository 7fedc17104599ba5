import pytest
import torch
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

from groksweep.trainables.config.settings import Settings
from groksweep.trainables.loop.learner import Learner
from groksweep.trainables.loop.training import Run
from groksweep.trainables.numerics import products
from groksweep.trainables.record.progress import Stop
from tests.plain_forward import plain_logits

CPU = torch.device("cpu")


def gradients(settings):
    weights = settings.model.initial_weights(98, seed=0)
    weights = {name: w.to(settings.model.dtype).requires_grad_() for name, w in weights.items()}
    loss = settings.model.loss(weights, settings.task.data_of(0)[0].take(slice(512)))
    return loss, torch.cat([g.flatten() for g in torch.autograd.grad(loss, list(weights.values()))])


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")
@pytest.mark.parametrize("layer_norm", [True, False])
def test_either_library_gives_the_gradient_of_float64(layer_norm, monkeypatch):
    settings = Settings().changed({"layer_norm": layer_norm, "activation": "gelu"})
    exact = gradients(settings.changed({"precision": "float64"}))[1]
    for is_onednn in (False, True):
        monkeypatch.setattr(products, "prefers_onednn", lambda choice=is_onednn: choice)
        with torch.profiler.profile() as profile:
            gradient = gradients(settings)[1]
        assert any("mkldnn" in event.name for event in profile.events()) == is_onednn
        assert (gradient - exact).norm() < 1e-5 * exact.norm()


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")
def test_onednn_gets_no_matrix_with_gaps(monkeypatch):
    is_dense = []

    class Watching(TorchDispatchMode):
        def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
            if "mkldnn" in str(operation):
                is_dense.append(args[1].is_contiguous() or args[1].T.is_contiguous())
            return operation(*args, **(kwargs or {}))

    monkeypatch.setattr(products, "prefers_onednn", lambda: True)
    with Watching():
        gradients(Settings().changed({"depth": 2, "layer_norm": False}))
    assert set(is_dense) == {True}


def test_without_the_private_operator_torch_multiplies(monkeypatch):
    monkeypatch.setattr(products, "_onednn", lambda *_: torch.ops.mkldnn.renamed)
    assert not products.prefers_onednn.__wrapped__()


def test_bfloat16_rounds_the_products_but_not_the_weights_or_the_loss():
    settings = Settings().changed({"precision": "bfloat16"})
    (loss, rounded), (_, exact) = gradients(settings), gradients(Settings())
    assert loss.dtype == Learner(settings, 0, CPU).parameters.dtype == torch.float32
    assert 1e-4 < (rounded - exact).norm() / exact.norm() < 0.1


def test_without_the_instructions_bfloat16_rounds_as_torch_does(monkeypatch):
    settings = Settings().changed({"precision": "bfloat16", "p": 23, "width": 32, "mlp_width": 64})
    found = {}
    for is_native in (True, False):
        monkeypatch.setattr(products, "multiplies_bfloat16", lambda _, it=is_native: it)
        found[is_native] = gradients(settings)[1]
    exact = gradients(settings.changed({"precision": "float32"}))[1]
    # Only the order of the sums differs, which now and then tips a rounding.
    assert (found[False] - found[True]).norm() < 0.3 * (exact - found[True]).norm()


def test_an_evaluation_which_folds_scores_as_the_plain_pass_does():
    settings = Settings().changed({"precision": "float64", "init_std": 0.1})
    learner, examples = Learner(settings, 0, CPU), settings.task.examples()
    logits = plain_logits(settings.model, learner.weights, examples.inputs)
    loss = torch.nn.functional.cross_entropy(logits, examples.targets)
    accuracy = (logits.argmax(-1) == examples.targets).double().mean()
    assert_close(learner.evaluate(examples), (float(loss), float(accuracy)), rtol=1e-12, atol=0)


def test_a_run_trains_on_its_threads_and_resumes_to_the_bit(monkeypatch):
    settings, seen, step = Settings(threads=2).changed({"p": 31}), set(), Learner.step
    monkeypatch.setattr(Learner, "step", lambda *a: seen.add(torch.get_num_threads()) or step(*a))

    def until(epoch, resume=None):
        run = Run(settings, 0, resume=resume)
        run.advance(Stop(epoch))
        return run.checkpoint()[0]

    assert until(4, until(2)) == until(4)
    assert seen == {2}
