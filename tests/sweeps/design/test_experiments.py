"""The field's experiments, stated with offered names alone; and the mistakes made on the way."""

import sys
from dataclasses import dataclass, replace
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

import groksweep
from groksweep import MLP, Arm, Below, Epochs, InputError, Model, Optimizer, Settings, Task
from groksweep.analysis.report.figures import canvas
from groksweep.cluster.follow_ups.definition import reference_of, rows_of
from groksweep.cluster.planning.arm_code import arm_record
from groksweep.sweeps.design.catalog import find_study
from groksweep.sweeps.reporting.writing import current_report
from groksweep.trainables.loop.training import Run
from groksweep.trainables.probe.first_step import first_step
from groksweep.trainables.record.progress import Stop
from tests.manual import ROOT
from tests.tiny import SIZES, TINY, contents, tiny_study, train


@dataclass(frozen=True, kw_only=True)
class Wave(Task):
    def split(self, seed):
        x = torch.randn(40, 1)
        return (x[:25], x[:25, 0].sin()), (x[25:], x[25:, 0].sin())


class Digits(Task):
    """Both digits of a sum."""

    def examples(self):
        pairs = torch.cartesian_prod(*[torch.arange(6)] * 2)
        return pairs, torch.stack([pairs.sum(1) // 6, pairs.sum(1) % 6], dim=1)


class Online(Task):
    def fresh_batch(self, size, seed):
        x = torch.randn(size, 3)
        return x, x.sum(dim=1) > 0


class Bfgs(Optimizer):
    def build(self, model, settings):
        return torch.optim.LBFGS(model.parameters(), settings.lr, max_iter=3)


class Two(Optimizer):
    def build(self, model, settings):
        matrices, rest = ([p for p in model.parameters() if (p.dim() == 2) == m] for m in (1, 0))
        return [torch.optim.SGD(matrices, settings.lr), torch.optim.Adam(rest, settings.lr)]


class Signs(Optimizer):
    def update(self, weight, gradient, context):
        mean = context.state.setdefault("mean", gradient.clone()).lerp_(gradient, 0.5)
        return weight - context.lr * mean.sign()


def sign_agrees(outputs, targets):
    return outputs[:, 0].sign() == targets.sign()


def absolute(outputs, targets):
    return (outputs[:, 0] - targets).abs()


NET = MLP(width=8, precision="float64")
WAVE = {"task": Wave(), "model": NET, "loss": "mse"}
EXPERIMENTS = {
    "regression": WAVE,
    "own_scores": WAVE | {"loss": absolute, "accuracy": sign_agrees},
    "torchs_loss": {"loss": nn.CrossEntropyLoss(label_smoothing=0.1)},
    "partial_loss": {"loss": partial(F.cross_entropy, label_smoothing=0.1), "accuracy": None},
    "label_noise": {"label_noise": 0.2},
    "fresh_batches": {"task": Online(), "model": NET, "batch_size": 400, "label_noise": 0.1},
    "polynomial": {"task": groksweep.Polynomial(expression="x^2+x*y+y^2")},
    "s5": {"task": groksweep.Permutations(n=5), "batch_size": 4000},
    "several_tokens": {"task": Digits(), "model": NET},
    "lbfgs": WAVE | {"optimizer": Bfgs(), "lr": 0.1},
    "two_optimizers": {"optimizer": Two(), "warmup_steps": 4},
    "own_update": {"optimizer": Signs()},
}


@pytest.mark.parametrize("name", EXPERIMENTS)
def test_it_is_checked_trained_extended_to_the_bit_and_reported(name, tmp_path, monkeypatch):
    monkeypatch.setattr(canvas.Figure, "savefig", lambda *arguments, **options: None)
    study = tiny_study(Arm("a", **EXPERIMENTS[name]), seeds=[3], horizon=Epochs(2))
    first_step(study.arms[0].settings(study.base), torch.device("cpu"))
    train(tmp_path, study)
    folder = train(tmp_path, study, horizon=Epochs(4))
    assert contents(folder) == contents(train(tmp_path / "anew", study, horizon=Epochs(4)))
    assert folder.states(folder.read())[0].commit.summary.unsaved is None

    results = groksweep.load(study, dir=tmp_path)
    snapshot, rows = results.snapshot("a", 3), results.histories()
    assert rows["train_loss"].iloc[-1] < rows["train_loss"].iloc[0]
    outputs, targets = snapshot.model(snapshot.train.inputs), snapshot.train.targets
    loss = EXPERIMENTS[name].get(
        "loss", lambda o, t: F.cross_entropy(o.flatten(0, -2), t.flatten())
    )
    loss = (lambda o, t: (o[:, 0] - t).square()) if loss == "mse" else loss
    assert rows["train_loss"].iloc[-1] == pytest.approx(loss(outputs, targets).mean().item(), 1e-5)
    files = current_report(folder, rebuild=True)[0]["files"]
    has_accuracy = name not in ("regression", "partial_loss", "lbfgs")
    assert ("val_accuracy" in rows) == ("figures/val_accuracy.png" in files) == has_accuracy
    assert "figures/val_loss.png" in files


def test_an_example_with_several_tokens_is_right_only_if_all_are():
    settings = TINY.changed({"task": Digits(), "model": NET, "lr": 0.03})
    for accuracy, share in (("auto", lambda right: right.all(dim=1)), ("per_token", lambda r: r)):
        run = Run(replace(settings, accuracy=accuracy), seed=0)
        run.advance(Stop(3))
        outputs = run.learner.network.as_module(run.learner.weights)(run.train.inputs)
        right = share(outputs.argmax(dim=-1) == run.train.targets).double().mean()
        assert run.trail.rows[-1]["train_accuracy"] == pytest.approx(float(right))


def test_a_closure_gives_what_it_gives_in_a_plain_loop():
    run = Run(TINY.changed(EXPERIMENTS["lbfgs"] | {"batch_size": 99}), seed=0)
    model = run.learner.network.as_module({n: w.clone() for n, w in run.learner.weights.items()})
    optimizer = torch.optim.LBFGS(model.parameters(), 0.1, max_iter=3)

    def closure():
        optimizer.zero_grad()
        loss = (model(run.train.inputs)[:, 0] - run.train.targets).square().mean()
        loss.backward()
        return loss

    for _ in range(3):
        optimizer.step(closure)
    run.advance(Stop(3))
    assert_close(run.learner.weights, dict(model.state_dict()), rtol=0, atol=1e-9)


def test_fresh_batches_differ_by_step_and_seed_but_not_by_arm():
    def batches(seed, **changes):
        learner = Run(TINY.changed({"task": Online(), "model": NET, **changes}), seed).learner
        first = learner.fresh_batch(5)
        learner.step(first, 0.1)
        return first.inputs.tolist(), learner.fresh_batch(5).inputs.tolist()

    assert batches(0) == batches(0, width=4)
    assert len({str(batch) for seed in (0, 1) for batch in batches(seed)}) == 4


def test_a_losss_arguments_count_as_its_code():
    losses = (nn.CrossEntropyLoss(label_smoothing=share) for share in (0.1, 0.2))
    assert len({arm_record(replace(TINY, loss=loss), {}).fingerprint for loss in losses}) == 2


def test_a_parts_field_with_a_taken_name_is_set_with_its_prefix(tmp_path):
    @dataclass(frozen=True, kw_only=True)
    class Mine(Signs):
        eps: float = 0.5

    study = tiny_study(Arm("plain"), Arm("mine", optimizer=Mine()), seeds=[0])
    arms = train(tmp_path, study, changes={"optimizer.eps": 0.25}).read().arms
    assert (arms["plain"].settings["eps"], arms["mine"].settings["optimizer.eps"]) == (1e-8, 0.25)


def test_the_restricted_loss_with_every_frequency_is_that_of_the_sums_means(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    study = find_study(str(ROOT / "docs/examples/restricted_loss.py"))
    train(tmp_path, study, seeds=1, horizon=Epochs(4), changes=SIZES)
    snapshot = groksweep.load(study.name, dir=tmp_path).snapshot("decay", 0, step=10)
    follow_up, (pairs, sums) = replace(study.follow_ups[0], count=3), snapshot.task.examples()

    def averaged(neurons, hook):
        return torch.stack([neurons[sums == total].mean(dim=0) for total in sums])

    logits = snapshot.model.run_with_hooks(pairs, [("blocks.0.mlp.hook_post", averaged)])
    (row,) = rows_of(follow_up, snapshot, reference_of(follow_up, snapshot))
    assert row["loss"] == pytest.approx(F.cross_entropy(logits[:, -1], sums).item(), rel=1e-5)


FILE = """
import torch
from groksweep import *
class Data(Task):
    def split(self, seed):
        x = torch.randn(9, 2) + float(open("shift").read()) * seed
        return {split}
class Net(Model):
    def build(self, task):
        return torch.nn.Linear(2, {outputs})
def own(outputs, targets):
    return {own}
STUDY = Study(
    name="mine", arms=[Arm("a")], seeds=range(3), horizon=Epochs(2), events={events},
    base=Settings(task=Data(), model=Net(), {settings}),
)
"""
SOUND = {
    "split": "(x[:5], x[:5, 0]), (x[5:], x[5:, 0])",
    "outputs": 1,
    "own": "(outputs - targets).square().mean()",
    "events": {},
    "settings": 'loss="mse"',
}


@pytest.mark.parametrize(
    ("changes", "line", "cause"),
    [
        ({"split": "(x[:5], x[:4, 0]), (x[5:], x[5:, 0])"}, 5, "targets (4,)"),
        ({"split": "(x, x[:, 0]), (x[:4 - 2 * seed], x[:4 - 2 * seed, 0])"}, 5, "empty"),
        ({"split": "x, x[:, 0]"}, 5, "(val_inputs, val_targets)"),
        ({"split": "(x, x[:, 0]), (x, x[:, seed])"}, 7, "IndexError"),
        ({"outputs": 3}, 9, "It must return (5,)"),
        ({"settings": ""}, 9, 'loss="mse"'),
        ({"settings": "loss=own"}, 11, "every output with every target"),
        ({"settings": 'loss="mse", accuracy=own'}, 11, "for each example"),
        ({"events": {"a": Below("val_accuracy", 0.5)}}, None, "never logged"),
    ],
)
def test_a_mistake_exits_with_2_and_its_line_once(cli, tmp_path, changes, line, cause):
    (tmp_path / "shift").write_text("0")
    (tmp_path / "mine.py").write_text(FILE.format(**SOUND | changes))
    error = cli("run", "mine.py", status=2).err
    assert cause in error
    assert (error.count(", line "), error.count(f"mine.py, line {line}:")) == (bool(line),) * 2
    assert not (tmp_path / "results/mine/runs").exists()


def test_a_split_that_changes_for_one_seed_is_refused(cli, tmp_path):
    (tmp_path / "shift").write_text("0")
    (tmp_path / "mine.py").write_text(FILE.format(**SOUND))
    train(tmp_path / "results", find_study("mine.py"))
    (tmp_path / "shift").write_text("1")
    assert "another split for seed 1" in cli("run", "mine.py", status=2).err


def test_a_model_without_a_matrix_needs_kappa_left_out(tmp_path):
    class Gains(Model):
        def build(self, task):
            return nn.PReLU()

    base = Settings(task=Wave(), model=Gains(), loss="mse")
    with pytest.raises(InputError, match="kappa=False"):
        train(tmp_path, tiny_study(Arm("a"), base=base))
    assert len(contents(train(tmp_path, tiny_study(Arm("a"), base=base, kappa=False)))) == 2


def test_a_closure_leaves_the_gradients_that_an_optimizer_has_changed():
    def weights(with_closure):
        class Signed(torch.optim.SGD):
            def step(self, closure=None):
                for parameter in self.param_groups[0]["params"]:
                    parameter.grad.sign_()
                super().step(closure if with_closure else None)

        class Mine(Optimizer):
            def build(self, model, settings):
                return Signed(model.parameters(), settings.lr)

        run = Run(replace(TINY, optimizer=Mine()), seed=0)
        run.advance(Stop(1))
        return run.learner.parameters

    assert weights(with_closure=True).equal(weights(with_closure=False))


def test_fresh_batches_that_are_all_the_same_are_refused():
    class Reseeded(Online):
        def fresh_batch(self, size, seed):
            torch.manual_seed(seed)
            return super().fresh_batch(size, seed)

    with pytest.raises(InputError, match="the same batch at every step"):
        first_step(Settings(task=Reseeded(), model=NET), torch.device("cpu"))
