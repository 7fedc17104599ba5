"""Whatever state a user's code keeps, a run that goes on equals one that was never stopped."""

import sys
import textwrap
from dataclasses import replace

import pytest
import safetensors.torch
import torch
from hypothesis import given
from hypothesis import strategies as st

from groksweep.sweeps.design.catalog import find_study
from groksweep.trainables.errors import CannotResumeError
from groksweep.trainables.loop.snapshots import serialized
from groksweep.trainables.own_code.own_state import OwnState
from groksweep.trainables.own_code.user_code import Ownership
from groksweep.trainables.probe.first_step import first_step
from groksweep.trainables.proof import Proof
from groksweep.trainables.record.checkpoint import Evidence
from groksweep.trainables.record.progress import Stop
from groksweep.trainables.runs import Lineage
from tests.tiny import SIZES

HEAD = """
import collections, functools, itertools, random, types
from dataclasses import dataclass
import numpy as np
import torch
from torch import nn
from torch.optim.lr_scheduler import ExponentialLR, LambdaLR, LinearLR, SequentialLR
from groksweep import *
import helper
"""
HELPER = "CALLS = 0\ndef calls():\n    return CALLS\n"
HOOK = """
class Mine(Regularizer):
    def project(self, weight, context):
        return weight + 0.01 * torch.as_tensor(value(weight, context)).float().mean().sin()
CHANGES = dict(regularizer=Mine())
"""
LAYER = """
class Mine(Model):
    def build(self, task):
        tokens = task.vocabulary
        return nn.Sequential(nn.Embedding(tokens, 4), Layer(), nn.Flatten(), nn.Linear(8, tokens))
CHANGES = dict(model=Mine(), evaluate_every=2)
"""
OPTIMIZER = """
class Mine(Optimizer):
    def build(self, model, settings):
        return Stepper(model.parameters(), settings.lr)
CHANGES = dict(optimizer=Mine())
"""


def hook(top, body):
    return f"{top}\ndef value(weight, context):\n    {body}\n{HOOK}"


SAVED = {
    "a dict": hook("START = {}", "return START.setdefault(context.name, weight.clone())"),
    "a view": hook("LIVE = {}", "return LIVE.setdefault(context.name, weight.detach()[1:].T)"),
    "a global": hook("N = 0", "global N; N += 1; return N"),
    "another module's": hook("", "helper.CALLS += 1; return helper.calls()"),
    "a class's": hook("", "Mine.n = getattr(Mine, 'n', 0) + 1; return Mine.n"),
    "a function's": hook("", "value.n = getattr(value, 'n', 0) + 1; return value.n"),
    "a default": hook(
        "def log(x, seen=[]):\n seen += [x]; return seen", "return log(context.step)"
    ),
    "a closure": hook(
        "def make(n):\n def up():\n  nonlocal n; n += 1; return n\n return up\nUP = make(0)",
        "return UP()",
    ),
    "a namespace": hook("S = types.SimpleNamespace(n=np.float32(0))", "S.n += 1; return S.n"),
    "an array": hook("A = np.zeros(4)[1:]", "A[context.step % 3] += 1; return A * [1, 2, 3]"),
    "a window": hook(
        "W = collections.defaultdict(list)",
        "W[weight.shape, weight.dtype].append(weight.norm()); return W[weight.shape, weight.dtype]",
    ),
    "generators": hook(
        "G = torch.Generator(), random.Random(1), "
        "np.random.default_rng(1), np.random.RandomState(1)",
        "return torch.rand(1, generator=G[0]) + G[1].gauss() + G[2].normal() + G[3].normal()",
    ),
    "functools.cache": hook(
        "@functools.cache\ndef noise(name):\n return torch.randn(3)", "return noise(context.name)"
    ),
    "context.state, in order": hook(
        "",
        "s = context.state; s[str(-context.step)] = context.step; "
        "return s.pop(next(iter(s))) if len(s) > 4 else 0",
    ),
    "a counter in a module": """
        class Layer(nn.Module):
            calls = 0
            def forward(self, x):
                self.calls += 1
                self.last = x
                return x + self.calls / 10
        """,
    "a recurrent layer with a hook": """
        class Layer(nn.GRU):
            def __init__(self):
                super().__init__(4, 4, batch_first=True)
                self.seen = []
                self.register_forward_hook(lambda me, x, y: me.seen.append(float(y.detach().sum())))
            def forward(self, x):
                return super().forward(x)[0] + sum(self.seen) / 1000
        """,
    "schedulers in a list": """
        class Stepper(torch.optim.AdamW):
            def __init__(self, parameters, lr):
                super().__init__(parameters, lr)
                both = [LinearLR(self, 0.1, total_iters=7), ExponentialLR(self, 0.8)]
                self.plans = [SequentialLR(self, both, [8])]
            def step(self):
                super().step()
                self.plans[0].step()
        """,
    "attributes of parameters": """
        class Stepper(torch.optim.SGD):
            @torch.no_grad()
            def step(self):
                for p in self.param_groups[0]["params"]:
                    p -= 0.1 * (p.grad + getattr(p, "before", 0))
                    p.before = p.grad
        """,
    "a measure's": """
        BEFORE = []
        def moved(model, train, val):
            BEFORE.append(model.embed.detach())
            return (BEFORE[-1] - BEFORE[0]).norm()
        CHANGES = dict(measures=[moved])
        """,
}
UNSAVED = {
    "`COUNT`": hook("COUNT = itertools.count()", "return next(COUNT)"),
    "`steps`": hook("", "return next(context.state.setdefault('steps', (n for n in range(999))))"),
    "`box`": hook(
        "class Box:\n n = 0", "b = context.state.setdefault('box', Box()); b.n += 1; return b.n"
    ),
    "`noise`": hook(
        "@functools.lru_cache(20)\ndef noise(name):\n return torch.randn(3)",
        "return noise(context.name)",
    ),
    "examples": """
        def spoiled(model, train, val):
            train.targets[0] = (train.targets[0] + 1) % 7
            return 0
        CHANGES = dict(measures=[spoiled])
        """,
}


@pytest.fixture
def settings_of(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))

    def load(source):
        source = textwrap.dedent(source)
        source += LAYER * ("class Layer" in source) + OPTIMIZER * ("class Stepper" in source)
        study = f"Study(name='s', base=Settings().changed({SIZES}), arms=[Arm('a', **CHANGES)])"
        (tmp_path / "helper.py").write_text(HELPER)
        (tmp_path / "study.py").write_text(f"{HEAD}{source}\nSTUDY = {study}\n")
        found = find_study(str(tmp_path / "study.py"))
        return found.arms[0].settings(found.base)

    return load


def until(settings, epoch, resume=None):
    run = Lineage(settings).start(seed=1, resume=resume)
    run.advance(Stop(epoch))
    return run.checkpoint()


@pytest.mark.parametrize("kind", SAVED)
def test_state_is_saved_and_no_run_sees_anothers(settings_of, kind):
    settings = settings_of(SAVED[kind])
    whole, trail = until(settings, 5)
    first_step(settings, torch.device("cpu"))
    checkpoint, rows = None, []
    for epoch in (0, 2, 3, 5):
        checkpoint, part = until(settings, epoch, checkpoint)
        rows += part.rows
        assert checkpoint.summary.unsaved is None
    assert (checkpoint, rows) == (whole, trail.rows)


@pytest.mark.parametrize("named", UNSAVED)
def test_state_that_cannot_be_saved_is_named_and_the_run_repeats_from_its_start(settings_of, named):
    settings = settings_of(UNSAVED[named])
    first, second = until(settings, 2)[0], until(settings, 2)[0]
    assert named in first.summary.unsaved
    assert first == second


def test_a_dict_at_the_top_of_the_file_trains_as_context_state_does(settings_of):
    in_context = hook("", "return context.state.setdefault('start', weight.clone())")
    ends = []
    for source in (SAVED["a dict"], in_context):
        first_step(settings := settings_of(source), torch.device("cpu"))
        ends.append(until(settings, 3)[0].summary.weights_sha256)
    assert ends[0] == ends[1]


def test_a_module_and_its_functions_share_their_globals(settings_of):
    ends = [until(settings_of(SAVED[kind]), 2) for kind in ("a global", "another module's")]
    assert ends[0][0].summary.weights_sha256 == ends[1][0].summary.weights_sha256


def test_what_a_build_keeps_does_not_reach_other_seeds(settings_of):
    source = """
        SHIFTS = []
        class Layer(nn.Module):
            def __init__(self):
                super().__init__()
                self.shift = {}
            def forward(self, x):
                return x + self.shift
        """
    kept = source.format("(SHIFTS.append(torch.randn(4)), SHIFTS[0])[1]")
    ends = [until(settings_of(one), 2)[0] for one in (kept, source.format("torch.randn(4)"))]
    assert ends[0].summary.weights_sha256 == ends[1].summary.weights_sha256


def test_a_build_that_does_not_repeat_is_not_resumed(settings_of):
    settings = settings_of("""
        class Layer(nn.Module):
            def __init__(self):
                super().__init__()
                self.shift = torch.tensor(np.random.default_rng().random(4)).float()
            def forward(self, x):
                return x + self.shift
        """)
    with pytest.raises(CannotResumeError):
        until(settings, 2, until(settings, 1)[0])


@pytest.mark.parametrize("kind", ["a global", "a counter in a module", "schedulers in a list"])
def test_an_older_checkpoint_is_not_trusted_with_state_that_it_cannot_have(settings_of, kind):
    settings = settings_of(SAVED[kind])
    checkpoint, _ = until(settings, 1)
    tensors = safetensors.torch.load(checkpoint.tensors)
    older = serialized({name: t for name, t in tensors.items() if not name.startswith("own/")})
    stored = replace(checkpoint, tensors=older, evidence=Evidence(horizon=5, is_early=True))
    with pytest.raises(CannotResumeError):
        Proof(Lineage(settings), 1, 5, "cpu").of_a_resume(stored)


KEYS = st.one_of(st.text(max_size=3), st.integers(-9, 9), st.tuples(st.booleans()))
DATA = st.recursive(
    st.one_of(st.none(), st.booleans(), st.floats(), KEYS, st.frozensets(st.integers(0, 3))),
    lambda inner: st.one_of(st.lists(inner), st.tuples(inner, inner), st.dictionaries(KEYS, inner)),
    max_leaves=12,
)


@given(before=DATA, after=DATA)
def test_any_plain_data_comes_back_with_its_types_and_its_sharing(before, after):
    def build():
        box = {"data": before, "kept": [1]}
        return box, OwnState([("box", box)], Ownership([]), torch.device("cpu"))

    (box, state), (other, others_state) = build(), build()
    box |= {"data": after, "twice": [shared := [after], shared, box["kept"]]}
    others_state.load(safetensors.torch.load(serialized(state.save()[0])))
    assert repr(sorted(other)) == repr(sorted(box))
    assert repr(other["data"]) == repr(after) or other["data"] == after
    assert other["twice"][0] is other["twice"][1]
    assert other["twice"][2] is other["kept"]
