"""Make a command's options, and a function's keywords, of the fields of one dataclass.

A field's name, type and default are the keyword's, and its `Option` has the rest. A value passes
through the same check whether it was typed or passed.
"""

import inspect
import os
from collections.abc import Callable, Mapping
from functools import wraps
from types import NoneType, UnionType
from typing import (
    Annotated,
    Any,
    Literal,
    ParamSpec,
    TypeVar,
    Union,
    get_args,
    get_origin,
    get_type_hints,
)

import click

from groksweep.analysis.words import names_in
from groksweep.trainables.parts.fields import convert

_Command = TypeVar("_Command", bound=Callable[..., Any])
_Keywords = ParamSpec("_Keywords")
_Options = TypeVar("_Options")
_Result = TypeVar("_Result")


class Option:
    """Use it inside `Annotated`. Any further keyword is one of `click.option`.

    Attributes:
        read: checks and converts a value, where the field's type does not say how.
        parse: turns the texts of a repeatable option into what a caller would pass.
        flag: its name on the command line, where the keyword cannot have that.
        is_recorded: False if it decides no result, and the study's provenance leaves it out.
    """

    def __init__(
        self,
        metavar: str | None,
        help: str,
        *,
        read: Callable[[Any], object] | None = None,
        parse: Callable[[tuple[str, ...]], object] | None = None,
        flag: str | None = None,
        is_recorded: bool = True,
        **for_click: Any,
    ) -> None:
        self.read, self.parse, self.flag = read, parse, flag
        self.is_recorded = is_recorded
        self.for_click = {"metavar": metavar, "help": help, "multiple": bool(parse), **for_click}


def as_names(given: Any) -> list[str]:
    return names_in(given) if isinstance(given, str) else list(map(str, given))


def command_options(declared: type, *only: str) -> Callable[[_Command], _Command]:
    """Give a command all of the options, or `only` these. It gets their checked values."""

    def decorate(command: _Command) -> _Command:
        for name, field in reversed(_fields(declared).items()):
            if not only or name in only:
                command = _click_option(name, getattr(declared, name), *field)(command)
        return command

    return decorate


def called_as(
    declared: Callable[_Keywords, _Options],
) -> Callable[[Callable[[_Options], _Result]], Callable[_Keywords, _Result]]:
    """Give a function of one `declared` the parameters of that class, also for a type checker."""

    def decorate(function: Callable[[_Options], _Result]) -> Callable[_Keywords, _Result]:
        types, fields = get_type_hints(declared), _fields(declared)
        parameters = inspect.signature(declared).parameters.values()
        signature = inspect.signature(function).replace(
            parameters=[one.replace(annotation=types[one.name]) for one in parameters]
        )

        @wraps(function)
        def call(*args: _Keywords.args, **kwargs: _Keywords.kwargs) -> _Result:
            bound = signature.bind(*args, **kwargs)
            bound.apply_defaults()
            for name, field in fields.items():
                bound.arguments[name] = _checked(name, bound.arguments[name], *field)
            return function(declared(*bound.args, **bound.kwargs))

        vars(call)["__signature__"] = signature
        call.__annotations__ = types | {"return": signature.return_annotation}
        return call

    return decorate


def as_typed(options: object, declared: type) -> list[str]:
    """The words of a command line that gives those of the options that are recorded."""
    words: list[str] = []
    for name, (_, option) in _fields(declared).items():
        value, flag = getattr(options, name), _flag(name, option)
        if not value or value == getattr(declared, name) or not option.is_recorded:
            continue
        if isinstance(value, Mapping):
            words += (word for key, text in value.items() for word in (flag, f"{key}={text}"))
        elif value is True:
            words.append(flag)
        else:
            words += flag, ",".join(value) if isinstance(value, list) else str(value)
    return words


def _flag(name: str, option: Option) -> str:
    return option.flag or f"--{name.replace('_', '-')}"


def _fields(declared: object) -> dict[str, tuple[Any, Option]]:
    fields = {}
    for name, hint in get_type_hints(declared, include_extras=True).items():
        if get_origin(hint) is Annotated:
            kind, *bounds, option = get_args(hint)
            fields[name] = Annotated[kind, *bounds] if bounds else kind, option
    return fields


def _checked(name: str, value: Any, hint: Any, option: Option) -> Any:
    if value is None and "envvar" in option.for_click:
        value = os.environ.get(option.for_click["envvar"])
    if value is None and NoneType in get_args(hint):
        return None
    if option.read:
        return option.read(value)
    if str not in (hint, *get_args(hint)):
        return convert(name, value, hint)
    # Text stays as it is: a study or a column may be called "none" or "1".
    return value if isinstance(value, str) or float in get_args(hint) else str(value)


def _click_option(
    name: str, default: object, hint: Any, option: Option
) -> Callable[[_Command], _Command]:
    def checked(context: click.Context, parameter: click.Parameter, value: Any) -> Any:
        return _checked(name, option.parse(value) if option.parse else value, hint, option)

    derived: dict[str, Any] = {**_click_type(hint), "callback": checked, "show_envvar": True}
    if default is not None and not option.for_click.get("required"):
        derived["default"] = default
    return click.option(_flag(name, option), name, **derived | option.for_click)


def _click_type(hint: Any) -> dict[str, Any]:
    kind = get_args(hint)[0] if get_origin(hint) in (Union, UnionType) else hint
    if get_origin(kind) is Annotated:
        number, bounds = get_args(kind)
        within = click.IntRange if number is int else click.FloatRange
        return {"type": within(bounds.at_least, bounds.at_most)}
    if get_origin(kind) is Literal:
        return {"type": click.Choice(get_args(kind))}
    return {"is_flag": True} if kind is bool else {"type": float if kind is float else str}
