"""What a user's function is given, what it may log, and when it ends."""

import math
import random
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

from groksweep import Below, InputError, Settings
from groksweep.trainables.own_loop.settings import LoopSettings
from groksweep.trainables.own_loop.switches import departures, switched_to, torch_switches
from groksweep.trainables.own_loop.training import LoopRun
from groksweep.trainables.parts.fields import Typed
from groksweep.trainables.record.progress import Outcome, Stop, outcome

FIT = {"fit": Below("val_loss", 0.1)}


def finished(function, horizon=5, events=FIT, **limits):
    run = LoopRun(LoopSettings(train=function).watching(events, has_kappa=True), 7)
    run.train_to(stop := Stop(horizon, **limits), math.inf, lambda: True)
    checkpoint, trail = run.checkpoint()
    return outcome(run.progress, stop, crashed=False), trail.rows, checkpoint.summary


def test_it_draws_what_it_would_alone_and_is_given_its_seed_and_device():
    def train(run, seed=0, device="cuda"):
        for _ in run.steps():
            run.log(a=torch.rand(()), b=np.random.rand(), c=random.random())
            run.log(own_seed=seed, is_cpu=device == str(run.device) == "cpu")

    rows = finished(train)[1]
    torch.manual_seed(7), np.random.seed(7), random.seed(7)
    alone = {"a": torch.rand(()).item(), "b": np.random.rand(), "c": random.random()}
    assert rows[1] == {"step": 1, **alone, "own_seed": 7, "is_cpu": 1}


def test_what_people_log_is_stored_as_numbers():
    def train(run):
        run.log(val_loss=2)
        for step in run.steps():
            loss = torch.ones(1, requires_grad=True) * step
            run.log({"train/loss": loss, "eval.acc": np.float32(0.5), "absent": None}, step=step)
            if step == 2:
                run.log(val_loss=math.nan, epoch=1, norms={"0@weight": torch.tensor(3).bfloat16()})
        run.log(test_loss=4)

    ending, rows, summary = finished(train, 3)
    assert math.isnan(rows[2].pop("val_loss"))
    usual = [{"step": step, "train/loss": step, "eval.acc": 0.5} for step in (1, 2, 3)]
    usual[1] |= {"own/epoch": 1, "norms/0_weight": 3}
    assert rows == [{"step": 0, "val_loss": 2}, *usual]
    assert (ending, summary.after_the_loop) == (Outcome.CENSORED, {"test_loss": 4})


def test_kappa_is_that_of_the_model_and_its_divergence_ends_the_run():
    def train(run):
        model = nn.Linear(2, 2)
        model.weight.data = torch.diag(torch.tensor([1.0, 4.0]))
        for step in run.steps(model=model):
            model.weight.data[1, 1] *= 2 if step < 3 else math.inf
            run.log(val_loss=1)

    ending, rows, _ = finished(train, 50)
    assert [row["kappa"] for row in rows[:3]] == pytest.approx([4, 8, 16])
    assert (ending, rows[-1]["step"]) == (Outcome.DIVERGED, 3)


def counted(run):
    for step in run.steps():
        run.log(val_loss=1 / step)


def uncounted(run):
    for step in range(1, 1000):
        run.log(train_loss=1)
        run.log(val_loss=1 / step)


def numbered(run):
    for step in range(0, 1000, 5):
        run.log(val_loss=1 / (step or 1), step=step)


@pytest.mark.parametrize("train", [counted, uncounted, numbered])
@pytest.mark.parametrize(
    ("horizon", "limits", "ending", "last"),
    [
        (7, {}, Outcome.CENSORED, 7),
        (500, {}, Outcome.GROKKED, 100),
        (500, {"min_epochs": 0, "epochs_after_grok": 3}, Outcome.GROKKED, 13),
        (500, {"pause": 8}, Outcome.PENDING, 8),
    ],
)
def test_it_ends_at_the_horizon_or_after_the_event(train, horizon, limits, ending, last):
    found, rows, summary = finished(train, horizon, **limits)
    assert (found, summary.progress.age) == (ending, last)
    assert rows[-1]["step"] <= last
    assert summary.progress.grok_epoch == (10 if ending is Outcome.GROKKED else None)
    assert (summary.unsaved is None) == (train is counted)


def test_it_may_return_once_it_has_had_its_event_or_has_counted_from_0():
    def breaking(run):
        for step in run.steps():
            run.log(val_loss=1 / step)
            if step == 12:
                break

    def from_0(run):
        for step in range(5):
            run.log(val_loss=1, step=step)

    assert finished(breaking, 500)[0] is Outcome.GROKKED
    assert finished(from_0, 5)[0] is Outcome.CENSORED


def test_what_is_logged_after_a_break_is_no_event():
    def train(run):
        for _ in run.steps():
            run.log(val_loss=1)
            break
        run.log(val_loss=0)

    with pytest.raises(InputError, match="returned after step 1"):
        finished(train)


def test_a_divergence_shows_at_the_end_in_any_module_or_by_a_break_and_a_mask_is_none():
    def spoiling(run, at=23):
        net = nn.Linear(1, 1)
        net.bias.data[0] = -math.inf
        for step in run.steps(net=net):
            net.weight.data *= math.nan if step == at else 1
            run.log(val_loss=1)

    def breaking(run):
        for _ in run.steps():
            run.log(val_loss=math.inf)
            break

    assert [finished(spoiling, last)[0] for last in (22, 23)] == [
        Outcome.CENSORED,
        Outcome.DIVERGED,
    ]
    assert finished(breaking)[0] is Outcome.DIVERGED


def test_a_run_without_the_events_measure_is_not_censored():
    assert finished(lambda run: [run.log(loss=1) for _ in run.steps()])[0] is Outcome.COMPLETED


MODEL = nn.Linear(1, 1)


@pytest.mark.parametrize(
    ("train", "message"),
    [
        (lambda run: None, "never called run.log"),
        (lambda run: [run.log(val_loss=1) for _ in range(3)], "returned after step 3"),
        (lambda run: run.log(val_loss=torch.ones(3)), r"val_loss is an array of shape \(3,\)"),
        (lambda run: run.log(note="1"), "single numbers"),
        (lambda run: run.log({"a//b": 1}), "the name 'a//b'"),
        (lambda run: run.log(val_accuracy=12.5), "percentage"),
        (lambda run: run.log({f"n{i}": 1 for i in range(1001)}), "more than 1,000 names"),
        (lambda run: [run.log(a=1, step=step) for step in (2, 1)], "never fall"),
        (lambda run: [run.log(a=1, step=step - 1) for step in run.steps()], "Leave it out"),
        (lambda run: (run.steps(), run.steps()), "twice"),
        (lambda run: (run.log(a=1), run.log(a=2), run.steps()), "before run.steps"),
        (lambda run: run.steps(best=0.0), "the number best"),
        (lambda run: run.steps(model=[1]), "a list as its model"),
        (lambda run: run.steps(model=MODEL), "Build it inside"),
        (lambda lr=0.1: None, "Put `run` before"),
        (lambda: None, "must take the run first"),
        (lambda run, lr: None, "needs lr"),
        (lambda run, arm=1: None, "is taken"),
    ],
)
def test_a_mistake_is_named(train, message):
    with pytest.raises(InputError, match=message):
        finished(train)


def test_a_fault_of_the_workers_passes_the_functions_handlers():
    def train(run):
        try:
            counted(run)
        except Exception:
            run.log(swallowed=1)

    with pytest.raises(ZeroDivisionError):
        LoopRun(LoopSettings(train=train), 0).train_to(Stop(5), 0, lambda: 1 / 0)


def test_torchs_switches_are_those_of_the_script_and_do_not_outlast_a_run():
    def train(run):
        run.log(bytes=torch.ones(1).element_size(), benchmark=torch.backends.cudnn.benchmark)
        torch.set_default_dtype(torch.float16)
        torch.backends.cudnn.deterministic = True
        torch.backends.mkldnn.enabled = False
        torch.backends.fp32_precision = "tf32"
        torch.use_deterministic_algorithms(True)

    usual = torch_switches()
    with switched_to({}):
        torch.set_default_dtype(torch.float64)
        torch.backends.cudnn.benchmark = True
        torch.backends.cuda.matmul.fp32_precision = "tf32"
        loop = LoopSettings(train=train)
    (run := LoopRun(loop, 0)).train_to(Stop(1), 0, lambda: True)
    assert run.trail.rows == [{"step": 1, "bytes": 8, "benchmark": 1}]
    assert torch_switches() == usual
    assert departures(usual) == ""
    assert "cudnn.benchmark True" in departures(loop.switches)


def typed(
    run, lr=0.1, decay=0, name="7", wide=False, betas=(0.9, 0.99), clip=None, layer=nn.ReLU,
    depth: int = 1, data=Path("a"), threads=3,
):  # fmt: skip
    pass


@pytest.mark.parametrize(
    ("name", "given", "value"),
    [
        *[("lr", "1e-3", 1e-3), ("lr", 1, 1), ("lr", np.float64(0.5), 0.5)],
        *[("decay", "0.5", 0.5), ("decay", "2", 2), ("name", "8", "8"), ("wide", "yes", True)],
        *[("betas", "0.5,0.6", (0.5, 0.6)), ("betas", [1, 2], [1, 2]), ("clip", "none", None)],
        *[("layer", nn.GELU, nn.GELU), ("depth", 2.0, 2), ("data", "b", Path("b"))],
        ("threads", "4", 4),
    ],
)
def test_a_keyword_gets_the_type_that_its_default_suggests(name, given, value):
    given = Typed(given) if isinstance(given, str) else given
    loop = LoopSettings(train=typed).changed({name: given})
    assert (loop.values[name], type(loop.values[name])) == (value, type(value))
    assert loop.threads == 1
    assert (loop.run_id("a", 0) == LoopSettings(train=typed).run_id("a", 0)) == (name == "clip")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"lrr": 1}, "Did you mean 'lr'"),
        ({"lr": Typed("fast")}, "finite number"),
        ({"depth": 1.5}, "whole number"),
        ({"layer": Typed("GELU")}, "must be an instance"),
    ],
)
def test_a_value_that_does_not_fit_is_refused(changes, message):
    with pytest.raises(InputError, match=message):
        LoopSettings(train=typed).changed(changes)


def test_a_base_cannot_set_what_the_loop_would_never_see():
    assert LoopSettings.of(typed, Settings(snapshot_every=5)).snapshots.every == 5
    with pytest.raises(InputError, match="sets lr"):
        LoopSettings.of(typed, Settings(lr=0.5))


@pytest.mark.parametrize("hands_over", ["the optimizer", "nothing", "no steps"])
def test_a_run_has_diverged_once_its_optimizers_parameters_are_not_finite(hands_over):
    def train(run):
        weight, mask = torch.randn(4, requires_grad=True), torch.full((2,), -math.inf)
        optimizer = torch.optim.SGD([weight, mask], lr=0.01)
        handed = {"optimizer": optimizer} if hands_over == "the optimizer" else {}
        for step in range(1, 31) if hands_over == "no steps" else run.steps(**handed):
            optimizer.zero_grad()
            (loss := 1 + weight.square().sum() * (math.nan if step > 12 else 1)).backward()
            optimizer.step()
            run.log(val_loss=loss)

    ending, _, summary = finished(train, 30)
    assert (ending, summary.progress.diverged_at) == (Outcome.DIVERGED, 13)
