"""What a release has offered stays. A line of `surface.txt` is never changed or removed."""

import ast
from pathlib import Path

import groksweep
from tests.surface import surface

PINNED = (Path(__file__).parent / "fixtures/surface.txt").read_text(encoding="utf-8").splitlines()


def test_every_offered_name_parameter_and_option_is_still_there():
    assert set(PINNED) - set(surface()) == set()


def test_nothing_is_offered_by_accident():
    """To offer it for good: python -m tests.surface > tests/fixtures/surface.txt"""
    assert set(surface()) - set(PINNED) == set()


def test_a_type_checker_sees_the_names_that_python_finds():
    tree = ast.parse(Path(groksweep.__file__).read_text(encoding="utf-8"))
    (block,) = (node for node in tree.body if isinstance(node, ast.If))
    declared = {name.asname: line.module for line in block.body for name in line.names}
    assert declared == {name: getattr(groksweep, name).__module__ for name in groksweep.__all__}
