"""`surface.txt` lists what the manual offers, so that none of it changes unnoticed."""

import ast
import re
from pathlib import Path

import groksweep
from tests import api_page, reference_page
from tests.manual import API, PAGES, REFERENCE, text
from tests.surface import surface

PINNED = (Path(__file__).parent / "fixtures/surface.txt").read_text(encoding="utf-8").splitlines()


def test_every_offered_name_parameter_and_option_is_still_there():
    assert set(PINNED) - set(surface()) == set()


def test_nothing_is_offered_by_accident():
    """Once the manual has it: python -m tests.surface > tests/fixtures/surface.txt"""
    assert set(surface()) - set(PINNED) == set()


def test_the_manual_names_every_command_option_and_study():
    words = set(re.findall(r"--[\w-]+|\w+", " ".join(map(text, set(PAGES) - {API}))))
    patterns = (r"^(?:study|groksweep) (\w+)", r" (--[\w-]+)")
    assert {word for line in PINNED for one in patterns for word in re.findall(one, line)} <= words


def test_the_python_reference_is_current():
    """python -m tests.api_page > docs/api.md"""
    assert text(API) == api_page.page()


def test_the_reference_of_commands_and_settings_is_current():
    """python -m tests.reference_page > docs/reference.md"""
    assert text(REFERENCE) == reference_page.page()


def test_every_command_is_shown_in_use():
    written = " ".join(map(text, set(PAGES) - {API, REFERENCE}))
    commands = {line.split()[1] for line in PINNED if line.startswith("groksweep ")}
    assert commands <= set(re.findall(r"groksweep (\w+)", written))


def test_a_type_checker_sees_the_names_that_python_finds():
    tree = ast.parse(Path(groksweep.__file__).read_text(encoding="utf-8"))
    (block,) = (node for node in tree.body if isinstance(node, ast.If))
    declared = {name.asname: line.module for line in block.body for name in line.names}
    assert declared == {name: getattr(groksweep, name).__module__ for name in groksweep.__all__}
