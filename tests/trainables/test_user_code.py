import importlib
import sys

import pytest

from trainables.regularizers import SVB
from trainables.user_code import UserCode

HELPERS = "def power(x):\n    return x ** 2\n\ndef spare():\n    return 1\n"
SOURCE = '''
from dataclasses import dataclass
from types import SimpleNamespace
import torch
import own_helpers
from trainables.hooks import Regularizer

SCALE = 3
UNUSED = 5
NAMES = {"embed"}
CONFIG = SimpleNamespace(gain=13)
SHAPE = torch.abs
TABLE = torch.tensor([1.0, 2.0])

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
        return TABLE[0] - 11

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
        return UserCode(importlib.import_module("own_study").Mine)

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
    ],
)
def test_a_change_to_what_the_hooks_compute_is_noticed(code_after, old, new):
    assert code_after(old, new).text != code_after().text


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
    ],
)
def test_comments_formatting_unused_code_and_settings_are_not_code(code_after, old, new):
    assert code_after(old, new).text == code_after().text


def test_the_users_modules_are_found_and_no_library(code_after):
    assert {module.__name__ for module in code_after().modules} == {"own_study", "own_helpers"}


def test_a_built_in_class_has_no_code_of_the_users():
    assert (UserCode(SVB).text, UserCode(SVB).modules) == ("", set())
