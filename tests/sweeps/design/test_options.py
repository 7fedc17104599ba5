"""An option is declared once, and means the same on the command line and in Python."""

import inspect
import pydoc
import typing
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import click
import numpy as np
import pytest

import groksweep
from groksweep import InputError
from groksweep.sweeps.commands.cli import cli as commands
from groksweep.sweeps.commands.table_options import TableOptions
from groksweep.sweeps.design.declared_options import Option, called_as, command_options
from groksweep.sweeps.design.options import Options
from groksweep.trainables.parts.fields import Count


def typed(declared, *words):
    command = click.command()(command_options(declared)(lambda **given: declared(**given)))
    return command.main(list(words), standalone_mode=False)


def passed(declared, **keywords):
    return called_as(declared)(lambda options: options)(**keywords)


def test_one_field_makes_an_option_and_a_keyword():
    @dataclass(frozen=True, kw_only=True)
    class More(Options):
        max_tries: Annotated[Count, Option("N", "How often.")] = 3

    assert typed(More).max_tries == passed(More).max_tries == 3
    assert typed(More, "--max-tries=5").max_tries == passed(More, max_tries=5).max_tries == 5
    with pytest.raises(click.BadParameter):
        typed(More, "--max-tries=0")
    with pytest.raises(InputError, match="max_tries"):
        passed(More, max_tries=0)


def test_typed_and_passed_values_come_out_alike():
    words = ["--dir=x", "--name=none", "--seeds=3", "--arms=a, b", "--set=betas = 0.9,0.98"]
    keywords = {"seeds": np.int64(3), "arms": ("a", "b"), "set": {"betas": "0.9,0.98"}}
    options = typed(Options, *words)
    assert options == passed(Options, dir=Path("x"), name="none", **keywords)
    assert (options.name, options.changes) == ("none", {"betas": "0.9,0.98"})

    words = ["--time=0", "--event=None", "--log10=a,b", "--log10=c", "--tau=5"]
    options = typed(TableOptions, *words)
    assert options == passed(TableOptions, time=0, event="None", log10=["a", "b", "c"], tau=5)
    assert (options.time, options.event, options.log10) == ("0", "None", ["a", "b", "c"])


def test_a_variable_stands_in_for_an_option_that_is_left_out(monkeypatch):
    monkeypatch.setenv("RAY_ADDRESS", "local")
    assert typed(Options).address == passed(Options).address == "local"
    assert typed(Options, "--address=").address == passed(Options, address="").address == ""


@pytest.mark.parametrize(
    "keywords",
    [
        {"seeds": 0},
        {"epochs": 2.5},
        {"workers": True},
        {"pack_width": 257},
        {"device": "gpu"},
        {"arms": []},
        {"epochs": 3, "steps": 3},
        {"workers": 1, "runs_per_gpu": 1},
    ],
)
def test_run_refuses_a_bad_keyword_by_its_name(tmp_path, keywords):
    with pytest.raises(InputError, match=next(iter(keywords))):
        groksweep.run("comparison", dir=tmp_path, **keywords)
    assert list(tmp_path.iterdir()) == []


def test_analyze_refuses_a_bad_keyword_by_its_name():
    with pytest.raises(InputError, match="tau"):
        groksweep.analyze("runs.csv", tau="late")
    with pytest.raises(TypeError, match="arms"):
        groksweep.analyze("runs.csv", arms="arm")


@pytest.mark.parametrize("name", ["run", "analyze"])
def test_a_function_shows_the_options_of_its_command(name):
    function = getattr(groksweep, name)
    names = [one.name for one in commands.commands[name].params if one.name != "as_json"]
    assert list(inspect.signature(function).parameters) == names
    assert set(typing.get_type_hints(function)) == {*names, "return"}
    manual = pydoc.render_doc(function)
    assert all(f"{one}: " in manual for one in names)
    assert "Annotated" not in manual
