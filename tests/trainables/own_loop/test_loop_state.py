"""Whatever a loop keeps, a resumed run equals an unbroken one, or is known to need a new start."""

import itertools
import math
import random
import types
from random import gauss

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.utils.data import DataLoader
from tqdm import tqdm

from groksweep.trainables.errors import CannotResumeError
from groksweep.trainables.own_loop.settings import LoopSettings
from groksweep.trainables.own_loop.training import LoopRun
from groksweep.trainables.record.progress import Stop

HORIZON = 9
SCRIPT = """
def train(run):
    model = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Dropout(0.2), nn.Linear(4, 1))
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
    data = torch.randn(20, 3)
    {before}
    {loop}:
        x, extra = data, 0
        {within}
        loss = (model(x) - extra).square().mean()
        loss.backward()
        if step % 2 == 0:  # gradients are carried over every other step
            optimizer.step()
            optimizer.zero_grad()
        run.log(val_loss=loss)
    {after}
"""
STEPS = "run.steps(model=model, optimizer=optimizer)"
PLAIN = {"before": "", "loop": f"for step in {STEPS}", "within": "", "after": ""}

RESUMED = {
    "plain": {},
    "global generators": {"within": "extra = np.random.randn() + random.random() + gauss(0, 1)"},
    "a scheduler that is handed over": {
        "before": "decay = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.8)",
        "loop": "for step in run.steps(model=model, optimizer=optimizer, decay=decay)",
        "within": "step > 2 and decay.step()",
    },
    "a scheduler that is not": {
        "before": "decay = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda n: 1 / (n + 1))",
        "within": "step > 2 and decay.step()",
    },
    "a tensor": {
        "before": "mean = torch.zeros(())",
        "loop": "for step in run.steps(model=model, mean=mean)",
        "within": "mean += 0.1; extra = mean",
    },
    "a list": {"before": "seen = []", "within": "seen.append(step); extra = len(seen)"},
    "a global": {"before": "global COUNT", "within": "COUNT += 1; extra = COUNT"},
    "a closure's variable": {
        "before": "n = 0\n    def more():\n        nonlocal n\n        return (n := n + 1)",
        "within": "extra = more()",
    },
    "own generators": {
        "before": "ours, theirs = torch.Generator().manual_seed(1), np.random.default_rng(1)",
        "within": "extra = torch.rand((), generator=ours) + theirs.random()",
    },
    "a whole loader per step": {
        "before": "loader = DataLoader(data, 10, shuffle=True, generator=torch.Generator())",
        "within": "x = [batch for batch in loader][0]",
    },
    "replaced weights": {
        "before": "first = model[0].weight.data",
        "within": "model[0].weight.data = 0.5 * (model[0].weight.data + first)",
    },
    "a progress bar": {
        "before": f"bar = tqdm({STEPS}, disable=False)",
        "loop": "for step in bar",
        "within": "bar.set_description(str(step))",
    },
    "a loss from an inner loop": {"within": "for row in data: last = row\n        extra = last[0]"},
    "a value from a `with`": {"within": "with torch.no_grad(): one = x[0, 0]\n        extra = one"},
    "a silent progress bar": {"loop": f"for step in tqdm({STEPS}, disable=True)"},
    "a loss that is read afterwards": {"after": "run.log(last=loss)"},
    "vars of an object": {
        "before": "args = types.SimpleNamespace(shift=2)",
        "within": "extra = vars(args)['shift'] + len(dir(args))",
    },
    "locals before the loop": {"before": "count = len(locals())", "within": "extra = count"},
    "a function that is named eval": {
        "before": "global eval\n    def eval(x): return x.sum()",
        "within": "extra = eval(x)",
    },
    "a name that a comprehension has too": {
        "before": "n = 0",
        "within": "extra = sum([n for n in range(step)]); n = step",
    },
    "torch's newer switch": {"before": "torch.backends.cuda.matmul.fp32_precision = 'tf32'"},
    "a log before the loop": {"before": "run.log(val_loss=9)"},
}
STARTED_AGAIN = {
    "`mean`": {"before": "mean = 0.0", "within": "mean = 0.9 * mean + 1; extra = mean"},
    "`earlier`": {
        "within": "try: extra = earlier\n        except NameError: pass\n        earlier = step"
    },
    "default dtype": {"within": "step == 2 and torch.set_default_dtype(torch.float64)"},
    "a switch": {"within": "if step == 2: torch.backends.cuda.matmul.fp32_precision = 'tf32'"},
    "the state in": {
        "within": "step == 2 and model[0].weight.register_hook(lambda grad: 0 * grad)"
    },
    "`bar`": {"before": "bar = tqdm()", "within": "bar.update(); extra = bar.n"},
    "what stands": {
        "before": f"steps = {STEPS}",
        "loop": "for phase in range(9):\n      for step in steps",
        "within": "if step == 2: break",
    },
    "variable": {"before": "hidden = 0", "within": "extra = locals()['hidden']; hidden = step"},
    "the variable": {"before": "hidden = 0", "within": "extra = vars()['hidden']; hidden = step"},
    "`n`": {"before": "n = 0", "within": "extra = sum([n for n in (1, 2)], n); n = step"},
    "`k`": {"before": "k = [0]", "within": "k = [k + 1 for k in k]; extra = k[0]"},
    "`order`": {"before": "order = iter([1, 2, 3])", "within": "extra = next(order)"},
    "`batches`": {
        "before": "batches = iter(DataLoader(data, 2, shuffle=True))",
        "within": "x = next(batches)",
    },
    "`endless`": {
        "before": "endless = (data[i % 3 :] for i in itertools.count())",
        "within": "x = next(endless)",
    },
    "zip": {"loop": f"for step, n in zip({STEPS}, itertools.count())", "within": "extra = n"},
    "between": {"loop": f"for step in itertools.islice({STEPS}, 100)"},
    "stands": {
        "loop": f"for both in zip(tqdm({STEPS}), itertools.count())",
        "within": "step, extra = both",
    },
    "such as": {
        "before": f"steps = {STEPS}\n    for step in steps:\n        break",
        "loop": "for step in steps",
    },
}


def loop_of(lines):
    names = {"__name__": "__main__", "COUNT": 0, "gauss": gauss, "random": random, "tqdm": tqdm}
    names |= {"torch": torch, "nn": nn, "np": np, "DataLoader": DataLoader, "itertools": itertools}
    names |= {"types": types}
    exec(SCRIPT.format(**PLAIN | lines), names)
    return LoopSettings(train=names["train"], grok_accuracy=None)


def trained(loop, horizon, resume=None):
    run = LoopRun(loop, 3, resume=resume)
    run.train_to(Stop(horizon), math.inf, lambda: True)
    return run.checkpoint()


@pytest.mark.filterwarnings("ignore:Detected call of")
@pytest.mark.parametrize("case", RESUMED)
@settings(max_examples=3)
@given(cuts=st.sets(st.integers(1, HORIZON - 1), min_size=1, max_size=2))
def test_a_resumed_run_equals_an_unbroken_one(case, cuts):
    loop = loop_of(RESUMED[case])
    whole, trail = trained(loop, HORIZON)
    checkpoint, rows = None, []
    for horizon in (*sorted(cuts), HORIZON):
        checkpoint, part = trained(loop, horizon, checkpoint)
        assert checkpoint.summary.unsaved is None
        rows += part.rows
    assert rows == trail.rows
    assert checkpoint.summary == whole.summary


@pytest.mark.parametrize("named", STARTED_AGAIN)
def test_state_that_cannot_be_put_back_is_named(named):
    assert named in trained(loop_of(STARTED_AGAIN[named]), 3)[0].summary.unsaved


@pytest.mark.parametrize(
    "lines",
    [
        {"within": "kept = step if step % 4 == 1 else kept; extra = kept"},
        {"within": "if step == 1: late = 3", "after": "run.log(late=late)"},
    ],
)
def test_a_variable_that_only_an_earlier_step_assigned_is_missed_when_it_is_read(lines):
    with pytest.raises(CannotResumeError, match="one step leaves to a later one"):
        trained(loop_of(lines), 6, trained(loop_of(lines), 3)[0])


def test_a_loop_in_a_helper_resumes_and_its_callers_variables_count():
    def fit(run, weight, note):
        for _ in run.steps(model=weight):
            weight += torch.randn(2, 2)
            note()

    def quiet(run):
        fit(run, torch.eye(2), lambda: None)

    def counting(run):
        count = 0

        def note():
            nonlocal count
            count += 1

        fit(run, torch.eye(2), note)
        run.log(count=count)

    loop = LoopSettings(train=quiet, grok_accuracy=None)
    assert trained(loop, 6, trained(loop, 3)[0])[0].summary == trained(loop, 6)[0].summary
    assert "`count`" in trained(LoopSettings(train=counting), 3)[0].summary.unsaved


def test_a_build_that_differs_the_second_time_is_not_resumed():
    loop = loop_of(
        {"before": "data = torch.tensor(np.random.default_rng().random((9, 3))).float()"}
    )
    with pytest.raises(CannotResumeError, match="came out otherwise"):
        trained(loop, 6, trained(loop, 3)[0])


def test_draws_during_a_pause_do_not_reach_the_loop():
    loop = loop_of(RESUMED["global generators"])
    run = LoopRun(loop, 3)
    run.train_to(Stop(HORIZON), 0, lambda: random.random() + np.random.rand() + torch.rand(()) > -1)
    assert run.checkpoint()[0].summary == trained(loop, HORIZON)[0].summary
