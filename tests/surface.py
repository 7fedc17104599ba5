"""Write out all that groksweep offers to programs, a fact a line: `python -m tests.surface`."""

import dataclasses
import dis
import inspect

import click

import groksweep
from groksweep.sweeps.commands.cli import cli
from groksweep.sweeps.design.catalog import BUILT_IN, find_study
from groksweep.trainables.regularizers.hooks import HOOKS

MEMBERS = {
    "Context": "normal uniform name step steps_per_epoch state group lr weight_decay betas eps",
    "FollowUp": "name reference measure",
    "Model": "build loss matrices",
    "Optimizer": "build update",
    "Regularizer": " ".join(HOOKS),
    "Results": "figures histories times verdicts values effects threshold predictors classify "
    "follow_up snapshot runs path",
    "Run": "steps log seed device horizon",
    "Section": "text table figure finding",
    "Settings": "changed",
    "Snapshot": "model train val task seed step",
    "Task": "examples split fresh_batch data_of vocabulary",
}
"""The methods and attributes that the manual names."""
HANDED_OUT = ("Context", "InputError", "Results", "Run", "Snapshot")
"""Users receive these, and do not construct them."""


def surface():
    return [*_python(), *_command_line(), *_studies()]


def _python():
    for name in groksweep.__all__:
        value = getattr(groksweep, name)
        if isinstance(value, type):
            bases = [base.__name__ for base in value.__mro__[1:] if _is_offered(base)]
            yield f"class {name}({', '.join(bases)})"
        if name not in HANDED_OUT:
            yield from _parameters(name, value)
        for member in MEMBERS.get(name, "").split():
            found = inspect.getattr_static(value, member, None)
            if found is not None or member in _instance_attributes(value):
                yield f"{name}.{member}"
            yield from _parameters(f"{name}.{member}", found) if callable(found) else ()


def _instance_attributes(cls):
    if dataclasses.is_dataclass(cls):
        return [field.name for field in dataclasses.fields(cls)]
    return [op.argval for op in dis.get_instructions(cls.__init__) if op.opname == "STORE_ATTR"]


def _is_offered(cls):
    return cls in (getattr(groksweep, cls.__name__, None), ValueError)


def _parameters(name, function):
    fields = dataclasses.fields(function) if dataclasses.is_dataclass(function) else ()
    factories = {f.name: f.default_factory for f in fields if callable(f.default_factory)}
    function = function.__init__ if fields else function
    parameters = [
        p
        for p in inspect.signature(function).parameters.values()
        if p.name != "self" and not p.name.startswith("_")
    ]
    for place, parameter in enumerate(parameters):
        default = factories[parameter.name]() if parameter.name in factories else parameter.default
        if dataclasses.is_dataclass(default) and _is_all_defaults(default):
            default = _Text(f"{type(default).__name__}()")
        bare = parameter.replace(annotation=parameter.empty, default=default)
        position = "*" if parameter.kind is parameter.KEYWORD_ONLY else place
        yield f"{name}({position}: {bare})"


def _is_all_defaults(value):
    try:
        return value == type(value)()
    except TypeError:
        return False


class _Text(str):
    __repr__ = str.__str__


def _command_line():
    for name, command in sorted(cli.commands.items()):
        yield f"groksweep {name}"
        for parameter in command.params:
            facts = parameter.to_info_dict()
            is_argument = isinstance(parameter, click.Argument)
            words = [
                parameter.name.upper() if is_argument else "/".join(parameter.opts),
                "|".join(facts["type"].get("choices", ())) or facts["type"]["name"],
                *(key for key in ("required", "multiple", "is_flag") if facts.get(key)),
                *(f"{key}={facts[key]}" for key in ("default", "envvar") if facts[key]),
            ]
            yield f"groksweep {name} {' '.join(words)}"


def _studies():
    for name in BUILT_IN:
        yield f"study {name}: {' '.join(arm.name for arm in find_study(name).arms)}"


if __name__ == "__main__":
    print(*surface(), sep="\n")
