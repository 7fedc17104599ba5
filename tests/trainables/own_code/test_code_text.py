import importlib
import re
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from groksweep.trainables.own_code.code_text import CodeText
from groksweep.trainables.record.redaction import masked
from groksweep.trainables.regularizers.built_in import SVB

HELPERS = "def power(x):\n    return x ** 2\n\ndef spare():\n    return 1\n"
SOURCE = '''
from dataclasses import dataclass
from types import SimpleNamespace
import datetime, functools, logging, os, pathlib, random, uuid
import numpy as np
import torch
import own_helpers
from groksweep.trainables.regularizers.hooks import Regularizer

SCALE = 3
UNUSED = 5
NAMES = {"embed"}
CONFIG = SimpleNamespace(gain=13)
SHAPE = torch.abs
TABLE = torch.tensor([1.0, 2.0])
LOSS = torch.nn.Sequential(torch.nn.Softplus(beta=17))
DTYPE = torch.float32
SEED = 19
DRAWS = np.random.default_rng(SEED)
LOG, BEGUN = logging.getLogger("mine"), datetime.datetime.now()
KEY = os.environ.get("LAB", "0")
LOGIN = {KEY: int(KEY), "layer": torch.nn.Softplus(beta=int(KEY))}

def scaled(by):
    def decorate(function):
        @functools.wraps(function)
        def wrapper(*arguments):
            return by * function(*arguments) + 23
        return wrapper
    return decorate

@dataclass
class Knobs:
    gain: float = 29.0

    def __getitem__(self, at):
        return self.gain * at + 31

    def shifted(self):
        return 37

def first():
    return 41

def second():
    return 43

STAGES = [first, second]
BOUND = Knobs().shifted
BY = 47
torch.manual_seed(53)
TEACHER = torch.nn.Linear(2, 2)
SHARES = {"early": 59, "late": 61}
HERE = pathlib.Path(__file__).parent
for version in ("v1", "v2"):
    (HERE / version).mkdir()
    (HERE / version / "x.txt").write_text(version)
DATA = HERE / "v1" / "x.txt"
RUN = HERE / str(uuid.uuid4()) / "log.txt"
WORDS = dict.fromkeys(random.sample([str(n) for n in range(1000, 1009)], 9))
import math as library

def times(factor):
    return lambda x: factor * x

SMALL, LARGE = times(67), times(71)
LOW, HIGH = (lambda: min(SHARES)), (lambda: max(SHARES))

def late():
    return TEACHER, DATA, RUN, WORDS, library.sin, SMALL(1) - LARGE(1), LOW() < HIGH()

@torch.no_grad()
@scaled(BY)
def extras():
    LOG.info("%s %s", BEGUN, (KEY, LOGIN, late))
    return LOSS(TABLE.to(DTYPE)), DRAWS.random(), Knobs()[1], STAGES[0](), BOUND()

def size(weight, floor=0.25):
    return sum(own_helpers.power(row).sum() * SCALE for row in weight) + floor

@dataclass(frozen=True, kw_only=True)
class Parent(Regularizer):
    def project(self, weight, context):
        return SHAPE(weight) * 0.99 * CONFIG.gain * (context.name in NAMES)

@dataclass(frozen=True, kw_only=True)
class Mine(Parent):
    """About the class."""
    strength: float = 0.125
    OFFSET = 7

    @staticmethod
    def shift():
        return TABLE[0] - 11 + extras()[1]

    def penalty(self, weight, context):
        """About the hook."""
        return self.strength * size(weight) + self.OFFSET + self.shift()  # a comment
'''


@pytest.fixture
def code_after(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def load(old="", new=""):
        assert old in SOURCE + HELPERS
        folder = tmp_path / str(len(list(tmp_path.iterdir())))
        folder.mkdir()
        monkeypatch.syspath_prepend(folder)
        for name, text in (("own_helpers", HELPERS), ("own_study", SOURCE)):
            (folder / f"{name}.py").write_text(text.replace(old, new) if old else text)
            monkeypatch.delitem(sys.modules, name, raising=False)
        code = CodeText(importlib.import_module("own_study").Mine)
        return code.text, code.details, code.notes

    return load


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("self.strength * size", "self.strength / size"),
        ("SCALE = 3", "SCALE = 4"),
        ("floor=0.25", "floor=0.5"),
        ("x ** 2", "x ** 4"),
        ("0.99", "0.98"),
        ("OFFSET = 7", "OFFSET = 8"),
        ("- 11", "- 12"),
        ("2.0]", "2.5]"),
        ('{"embed"}', '{"unembed"}'),
        ("gain=13", "gain=14"),
        ("torch.abs", "torch.square"),
        ("beta=17", "beta=18"),
        ("Softplus(beta=17)", "Softshrink(17)"),
        ("torch.float32", "torch.bfloat16"),
        ("2.0])", "2.0], dtype=torch.float64)"),
        ("SEED = 19", "SEED = 20"),
        ("default_rng(SEED)", "default_rng(2 * SEED)"),
        ("+ 23", "+ 24"),
        ("BY = 47", "BY = 48"),
        ("29.0", "30.0"),
        ("+ 31", "+ 32"),
        ("return 37", "return 38"),
        ("[first, second]", "[second, first]"),
        ("manual_seed(53)", "manual_seed(54)"),
        ('"early": 59, "late": 61', '"late": 61, "early": 59'),
        ('HERE / "v1"', 'HERE / "v2"'),
        ("import math as", "import cmath as"),
        ("times(67), times(71)", "times(71), times(67)"),
        ("LOW, HIGH =", "HIGH, LOW ="),
    ],
)
def test_a_change_to_what_the_hooks_compute_is_noticed(code_after, old, new):
    assert code_after(old, new) != code_after()


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("# a comment", "# another"),
        ("About the hook.", "Other words."),
        ("About the class.", "Other words."),
        ("size(weight) +", "size( weight )  +"),
        ("UNUSED = 5", "UNUSED = 6\n\n"),
        ("return 1\n", "return 2\n"),
        ("0.125", "0.5"),
        ('"mine"', '"other"'),
    ],
)
def test_comments_formatting_unused_code_and_settings_are_not_code(code_after, old, new):
    assert code_after(old, new) == code_after()


def test_a_value_that_is_not_in_the_source_appears_only_as_a_digest(code_after, monkeypatch):
    seen = []
    for value in ("1357924680", "2468013579"):
        monkeypatch.setenv("LAB", value)
        seen.append(repr(code_after()))
        assert value not in seen[-1]
    assert seen[0] != seen[1]
    assert "SCALE = 3" in seen[0]


@given(st.one_of(st.text(), st.binary(), st.integers(), st.floats(allow_nan=False)), st.text())
def test_masking_leaves_no_value_and_can_be_repeated(value, key):
    line = f"TABLE[{key!r}] = {value!r}"
    assert re.fullmatch(r"TABLE\[<#\w+>\] = -?(<#\w+>|inf)", masked(line))
    assert masked(masked(line)) == masked(masked(line, repr(key).__eq__)) == masked(line)


def test_a_file_that_was_edited_after_its_import_does_not_pass_for_the_code_that_runs(
    code_after, tmp_path
):
    edited = code_after("x ** 2", "x ** 4")
    code_after()
    Path(sys.modules["own_helpers"].__file__).write_text(HELPERS.replace("x ** 2", "x ** 4"))
    assert CodeText(sys.modules["own_study"].Mine).text != edited[0]


def test_a_built_in_class_has_no_code_of_the_users():
    assert (CodeText(SVB).text, CodeText(SVB).details) == ("", {})
