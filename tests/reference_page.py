"""Write the page of commands and settings: `python -m tests.reference_page > docs/reference.md`."""

import dataclasses
import inspect
import re
import typing

import click

import groksweep
from groksweep.sweeps.commands.cli import cli
from groksweep.trainables.config.names import OPTIONAL, PARTS
from groksweep.trainables.regularizers.built_in import REGULARIZERS
from tests.api_page import GROUPS, field_notes, type_of

OPENING = """# Commands and settings

This page is generated from the code, by `python -m tests.reference_page`. The functions and classes
are in [the Python reference](api.md).
"""
SETTINGS = """## Settings

Give these names to `Arm`, `grid`, `Settings.changed` or `--set`. On the command line, write a list
as `betas=0.9,0.98`, and `None` as `none`.
"""


def page():
    parts = [OPENING, "## Commands\n"]
    for name, command in cli.commands.items():
        parts += command_entry(name, command)
    parts += [SETTINGS, "### Every run\n", *settings_of(groksweep.Settings)]
    for name in GROUPS["Settings and built-in parts"].split()[1:]:
        part = getattr(groksweep, name)
        if dataclasses.is_dataclass(part) and dataclasses.fields(part):
            parts += [f"### {name}\n", f"{summary(part)}\n", *settings_of(part)]
    parts += ["### Regularizers\n", *settings_of(groksweep.Regularizer), regularizers()]
    return "\n".join(parts)


def command_entry(name, command):
    context = click.Context(command, info_name=name)
    usage = " ".join(command.collect_usage_pieces(context)).replace("[OPTIONS]", "").strip()
    yield f"### {' '.join(['groksweep', name, *usage.split()])}\n"
    yield inspect.cleandoc(command.help).replace("\b\n", "") + "\n"
    own, of_run = options_of(command), options_of(cli.commands["run"])
    if name != "run" and set(of_run) <= set(own):
        own = [option for option in own if option not in of_run]
        yield "It takes the options of `run`, and these:\n"
    if own:
        yield table(("Option", "Meaning"), [(f"`{flag}`", meaning) for flag, meaning in own])


def options_of(command):
    context = click.Context(command)
    options = [one for one in command.params if isinstance(one, click.Option)]
    records = [one.get_help_record(context) for one in options]
    without_bounds = r"\s*\[[\d.e<=>-]*x[\d.e<=>-]+\]|; [\d.e<=>-]*x[<=>]+[\d.]+"
    return [(flag, re.sub(without_bounds, "", meaning)) for flag, meaning in records]


def settings_of(cls):
    notes, types = field_notes(cls), typing.get_type_hints(cls)
    rows = [
        (
            f"`{one.name}`",
            f"`{one.default!r}`",
            f"`{type_of(types[one.name])}`",
            notes.get(one.name, ""),
        )
        for one in dataclasses.fields(cls)
        if one.name not in PARTS + OPTIONAL and not one.name.startswith("_")
    ]
    yield table(("Setting", "Default", "Type", "Notes"), rows)


def regularizers():
    shared = {one.name for one in dataclasses.fields(groksweep.Regularizer)}
    rows = []
    for method, cls in REGULARIZERS.items():
        own = [one for one in dataclasses.fields(cls) if one.name not in shared]
        defaults = ", ".join(f"{one.name}={one.default!r}" for one in own)
        rows.append((f"`{method}`", f"`{cls.__name__}({defaults})`", summary(cls)))
    return table(("`method`", "Class and defaults", "What it does"), rows)


def summary(cls):
    return inspect.getdoc(cls).partition("\n")[0]


def table(header, rows):
    cells = [[" ".join(cell.split()).replace("|", r"\|") for cell in row] for row in rows]
    return "".join(f"| {' | '.join(row)} |\n" for row in [header, ["---"] * len(header), *cells])


if __name__ == "__main__":
    print(page(), end="")
