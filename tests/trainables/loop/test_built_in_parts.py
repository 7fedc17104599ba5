"""Each built-in part against a plain torch loop, after a resume, and in a pack."""

import math
from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from groksweep import (
    MLP,
    SGD,
    Adam,
    Grokfast,
    Muon,
    OrthoGrad,
    Permutations,
    Polynomial,
    SparseParity,
)
from groksweep.trainables.loop.training import Run
from groksweep.trainables.numerics.losses import LOSSES
from groksweep.trainables.optimizers.own_optimizer import Optimizer
from groksweep.trainables.packs.packs import Packs
from groksweep.trainables.parts.part import is_built_in
from groksweep.trainables.record.progress import Stop
from tests.tiny import TINY
from tests.trainables.packs.test_pack import assert_as_if_alone, finish, key_of

EXACT = TINY.changed({"precision": "float64", "lr": 0.01, "weight_decay": 0.1})
NET = MLP(width=12, depth=2, precision="float64")
PARITY = SparseParity(bits=6, relevant_bits=2, train_examples=24, val_examples=9)
CASES = {
    "mlp": {"model": NET},
    "init_scale": {"model": NET, "init_scale": 3},
    "sgd": {"optimizer": SGD()},
    "momentum": {"model": NET, "optimizer": SGD(momentum=0.9)},
    "adam": {"optimizer": Adam(), "eps": 1e-3, "betas": (0.8, 0.9)},
    "eps": {"eps": 1e-3},
    "muon": {"model": NET, "optimizer": Muon()},
    "muon_transformer": {"optimizer": Muon(), "eps": 1e-3},
    "warmup": {"model": NET, "warmup_steps": 5},
    "mse": {"loss": "mse", "eps": 1e-3},
    "hinge": {"model": NET, "loss": "hinge"},
    "stablemax": {"loss": "stablemax", "eps": 1e-3},
    "grokfast": {"model": NET, "regularizer": Grokfast(alpha=0.8), "optimizer": Adam()},
    "orthograd": {"model": NET, "regularizer": OrthoGrad()},
    "parity": {"task": PARITY, "model": replace(NET, outputs=1), "loss": "hinge"},
    "one_logit": {"task": PARITY, "model": replace(NET, outputs=1)},
    "permutations": {"task": Permutations(n=3), "model": NET, "label_noise": 0.3},
    "polynomial": {"task": Polynomial(), "eps": 1e-3},
}
each_case = pytest.mark.parametrize("case", CASES)


def plain_loss(name, logits, targets):
    if logits.size(-1) == 1:
        signs, logits = 2.0 * targets.double() - 1, logits[:, 0]
        if name == "hinge":
            return F.margin_ranking_loss(logits, 0 * logits, signs, margin=1)
        return F.binary_cross_entropy_with_logits(logits, targets.double())
    if name == "stablemax":
        ramp = torch.where(logits >= 0, logits + 1, 1 / (1 - logits.clamp(max=0)))
        return -(ramp[range(len(targets)), targets] / ramp.sum(dim=1)).log().mean()
    if name == "mse":
        return F.mse_loss(logits, F.one_hot(targets, logits.size(1)).double())
    return {"hinge": F.multi_margin_loss, "cross_entropy": F.cross_entropy}[name](logits, targets)


class PlainMuon(torch.optim.Optimizer):
    """The quintic is applied to the singular values themselves. torch's own rounds to bfloat16."""

    def __init__(self, parameters, lr, weight_decay):
        super().__init__(parameters, {"lr": lr, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self):
        (group,) = self.param_groups
        for p in group["params"]:
            total = self.state[p]["total"] = 0.95 * self.state[p].get("total", 0) + p.grad
            left, sigma, right = torch.linalg.svd(p.grad + 0.95 * total, full_matrices=False)
            sigma = sigma / sigma.norm()
            for _ in range(5):
                sigma = 3.4445 * sigma - 4.7750 * sigma**3 + 2.0315 * sigma**5
            p.mul_(1 - group["lr"] * group["weight_decay"])
            p.sub_(group["lr"] * 0.2 * math.sqrt(max(p.shape)) * left * sigma @ right)


def plain_optimizers(settings, named):
    shared = {"lr": settings.lr, "weight_decay": settings.weight_decay}
    adams = shared | {"betas": settings.betas, "eps": settings.eps}
    match settings.optimizer:
        case SGD(momentum=momentum):
            return [torch.optim.SGD(named.values(), momentum=momentum, **shared)]
        case Adam():
            return [torch.optim.Adam(named.values(), **adams)]
        case Muon():
            hidden = [n for n, group in settings.matrices.items() if group in ("attn", "mlp")]
            rest = [p for n, p in named.items() if n not in hidden]
            return [
                PlainMuon([named[n] for n in hidden], **shared),
                torch.optim.AdamW(rest, **adams),
            ]
    return [torch.optim.AdamW(named.values(), **adams)]


@each_case
def test_it_trains_as_a_plain_loop_does(case):
    settings = EXACT.changed(CASES[case])
    run, start = Run(settings, seed=1), Run(replace(settings, init_scale=1), seed=1)
    scaled = {name: settings.init_scale * weight for name, weight in start.learner.weights.items()}
    model = start.learner.network.as_module(scaled)
    named, slow, step = dict(model.named_parameters()), {}, 0
    optimizers = plain_optimizers(settings, named)
    for _ in range(3):
        for rows in run.epoch_order().split(settings.batch_size):
            step += 1
            model.zero_grad()
            inputs, targets = run.train.take(rows)
            plain_loss(settings.loss, model(inputs), targets).backward()
            for name, p in named.items():
                if isinstance(settings.regularizer, Grokfast):
                    slow[name] = 0.8 * slow.get(name, p.grad) + 0.2 * p.grad
                    p.grad = p.grad + 2 * slow[name]
                elif isinstance(settings.regularizer, OrthoGrad):
                    unit = F.normalize(p.detach().flatten(), dim=0).view_as(p)
                    across = p.grad - unit * (unit * p.grad).sum()
                    p.grad = across * p.grad.norm() / across.norm()
            for optimizer in optimizers:
                share = min(1, step / (settings.warmup_steps or 1))
                optimizer.param_groups[0]["lr"] = settings.lr * share
                optimizer.step()
        run.advance(Stop(run.progress.epoch + 1))
    assert_close(run.learner.weights, {n: p.detach() for n, p in named.items()}, rtol=0, atol=1e-9)
    outputs, targets = model(run.val.inputs), run.val.targets
    guesses = outputs.argmax(dim=1) if outputs.size(1) > 1 else outputs[:, 0] > 0
    row = run.trail.rows[-1]
    assert row["val_loss"] == pytest.approx(plain_loss(settings.loss, outputs, targets).item())
    assert row["val_accuracy"] == pytest.approx((guesses == targets).double().mean().item())


@each_case
def test_it_resumes_to_the_bit(case):
    settings = EXACT.changed(CASES[case])
    whole, half = Run(settings, seed=0), Run(settings, seed=0)
    whole.advance(Stop(4))
    half.advance(Stop(1))
    resumed = Run(settings, seed=0, resume=half.checkpoint()[0])
    resumed.advance(Stop(4))
    (ours, _), (theirs, _) = resumed.checkpoint(), whole.checkpoint()
    assert (ours, ours.summary.unsaved) == (theirs, None)


@each_case
def test_it_trains_in_a_pack_as_it_does_alone(case):
    base = EXACT.changed(CASES[case])
    each = [base.changed({"lr": 0.01 / n, "weight_decay": 0.1 * n}) for n in (1, 2, 3)]
    assert len({key_of(settings) for settings in each} - {None}) == 1
    stops = {Run(settings, seed): Stop(5 - seed) for seed, settings in enumerate(each)}
    finish(Packs(width=2), stops)
    for run, stop in stops.items():
        assert run.pack_width == 2
        assert_as_if_alone(run, stop)


def test_every_optimizer_and_loss_is_among_the_cases():
    cases = [EXACT.changed(changes) for changes in CASES.values()]
    assert {type(one.optimizer) for one in cases} >= set(
        filter(is_built_in, Optimizer.__subclasses__())
    )
    assert {one.loss for one in cases} == set(LOSSES)


def test_muon_steps_as_torchs_own_to_within_its_bfloat16():
    run = Run(EXACT.changed(CASES["muon"]), seed=0)
    model = run.learner.network.as_module({n: w.clone() for n, w in run.learner.weights.items()})
    before = run.learner.weights["3.weight"].clone()
    F.cross_entropy(model(run.train.inputs), run.train.targets).backward()
    torch.optim.Muon([model[3].weight], 0.01, 0.1, adjust_lr_fn="match_rms_adamw").step()
    run.learner.step(run.train, 0.01)
    ours, theirs = run.learner.weights["3.weight"] - before, model[3].weight - before
    assert (ours - theirs).norm() < 0.15 * theirs.norm()
