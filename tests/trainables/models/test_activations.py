import pytest
import torch
from torch.testing import assert_close

from groksweep.sweeps.papers.coherence.gcs.flows import BlockAtEquals, streams
from groksweep.trainables.errors import InputError
from groksweep.trainables.loop.training import Run
from tests.tiny import TINY


def module_of(**changes):
    run = Run(TINY.changed({"precision": "float64", **changes}), seed=0)
    return run, run.learner.network.as_module(run.learner.weights), run.val.inputs


@pytest.mark.parametrize("changes", [{}, {"depth": 2, "activation": "gelu"}, {"layer_norm": False}])
def test_the_cache_holds_what_the_model_computes(changes):
    run, model, operands = module_of(**changes)
    logits, cache = model.run_with_cache(operands)
    assert_close(logits[:, -1], model(operands))
    shape, weights = run.settings.model, run.learner.weights
    *_, before, after = streams(shape, weights, operands, shape.depth)
    assert_close(cache["resid_post", -1], after)
    attention = BlockAtEquals(shape, weights, shape.depth - 1, before).attention_weights()
    assert_close(cache["pattern", -1][:, :, -1], attention.mT)
    assert cache["blocks.0.attn.hook_pattern"].shape == (25, 2, 3, 3)
    assert cache["post", 0, "mlp"].shape == (25, 3, 16)
    assert_close(cache["embed"] + cache["pos_embed"], cache["resid_pre", 0])


def test_a_hook_changes_what_follows_it_and_not_the_weights():
    run, model, operands = module_of()
    before = model(operands)

    def ablate(activation, hook):
        activation[:] = 0

    hooks = [("blocks.0.hook_mlp_out", ablate), ("hook_pos_embed", lambda x, hook: x.add_(0))]
    ablated = model.run_with_hooks(operands, fwd_hooks=hooks)
    assert_close(model(operands), before)
    run.learner.weights["0.mlp_out"].zero_()
    assert_close(ablated[:, -1], model(operands))
    assert not torch.allclose(ablated[:, -1], before)


def test_an_unknown_name_is_refused_with_the_nearest():
    _, model, operands = module_of()
    with pytest.raises(InputError, match=r"Did you mean 'blocks\.0\.mlp\.hook_post'"):
        model.run_with_hooks(operands, fwd_hooks=[("blocks.0.mlp.post", print)])
    with pytest.raises(KeyError, match="hook_resid_pre"):
        model.run_with_cache(operands)[1]["pattern", 3]
