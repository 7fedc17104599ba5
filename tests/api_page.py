"""Write the Python reference from the code: `python -m tests.api_page > docs/api.md`."""

import ast
import dataclasses
import inspect
import re
import textwrap
import types
import typing
from collections.abc import Callable
from itertools import pairwise

import groksweep
from groksweep.sweeps.commands.table_options import TableOptions
from groksweep.sweeps.design.declared_options import _fields
from groksweep.sweeps.design.options import Options
from tests.surface import HANDED_OUT, MEMBERS

GROUPS = {
    "A study": "Study Arm Fork grid Epochs Steps Quick Above Below Search Range main",
    "Running and reading": "run load Results Snapshot plot phase_diagram analyze rm prune Section "
    "InputError",
    "Questions": "Final Lowest Highest At",
    "Your own code": "Run Regularizer Context Task Model Optimizer FollowUp",
    "Settings and built-in parts": "Settings ModularArithmetic Polynomial Permutations "
    "SparseParity Corpus Transformer MLP Linear LanguageModel SGD Adam Muon",
    "Built-in regularizers": "Baseline LinearSRIP SRIP PowerSRIP SpectralNorm SVB L2 NuclearNorm "
    "Dropout GradientClipping WeightNoise Grokfast OrthoGrad Intervention",
    "Measures from the papers": "GCS coherence_score KappaDefinitions",
}
OPENING = """# Python reference

All that `import groksweep` offers. It is generated from the code, by `python -m tests.api_page`.
[Writing a study](study.md) and [reading results](reading.md#in-python) show these names in use.
Anything that is not on this page is private, and may change in any release.
"""
KEYWORDS = {"run": Options, "analyze": TableOptions}


def page():
    assert sorted(" ".join(GROUPS.values()).split()) == groksweep.__all__
    parts = [OPENING]
    for title, names in GROUPS.items():
        parts += [f"## {title}\n", *(part for name in names.split() for part in entry(name))]
    return "\n".join(parts)


def entry(name):
    value = getattr(groksweep, name)
    yield f"### {name}\n"
    if name not in HANDED_OUT:
        yield f"```py\n{signature(name, value)}\n```\n"
    yield from described(value)
    notes = field_notes(value) if dataclasses.is_dataclass(value) else {}
    if name in KEYWORDS:
        notes = {key: one.for_click["help"] for key, (_, one) in _fields(KEYWORDS[name]).items()}
    if notes:
        yield "".join(f"- `{field}`: {note}\n" for field, note in notes.items())
    members = {
        member: inspect.getattr_static(value, member, None)
        for member in MEMBERS.get(name, "").split()
    }
    told = {*notes, *re.findall(r"(?:`|\n +)(\w+)[`:]", value.__doc__ or "")}
    plain = [one for one, found in members.items() if not inspect.isfunction(found)]
    if untold := [f"`{one}`" for one in plain if one not in told]:
        yield f"Further attributes: {', '.join(untold)}.\n"
    for member, method in members.items():
        if inspect.isfunction(method):
            yield f"```py\n{signature(f'{name}.{member}', method)}\n```\n"
            yield from described(method)


def described(value):
    text = (
        inspect.cleandoc(vars(value).get("__doc__") or "")
        if isinstance(value, type)
        else inspect.getdoc(value)
    )
    if text and not text.startswith(f"{value.__name__}("):  # a dataclass's is its signature
        yield re.sub(r"^    (\w+):", r"- `\1`:", text, flags=re.M).replace("\n        ", " ") + "\n"


def signature(name, value):
    fields = dataclasses.fields(value) if dataclasses.is_dataclass(value) else ()
    factories = {f.name: f.default_factory for f in fields if callable(f.default_factory)}
    found, words = inspect.signature(value.__init__ if isinstance(value, type) else value), []
    for one in found.parameters.values():
        if one.name == "self" or one.name.startswith("_"):
            continue
        if one.kind is one.KEYWORD_ONLY and not any(word.startswith("*") for word in words):
            words.append("*")
        stars = {one.VAR_POSITIONAL: "*", one.VAR_KEYWORD: "**"}.get(one.kind, "")
        default = factories[one.name]() if one.name in factories else one.default
        words.append(
            stars
            + one.name
            + f": {type_of(one.annotation)}" * (one.annotation is not one.empty)
            + f" = {shown(default)}" * (default is not one.empty)
        )
    returns = found.return_annotation
    ending = "" if returns in (None, found.empty) else f" -> {type_of(returns)}"
    line = f"{name}({', '.join(words)}){ending}"
    return (
        line
        if len(line) <= 100
        else "\n    ".join([f"{name}(", *(f"{w}," for w in words)]) + f"\n){ending}"
    )


def type_of(annotation):
    """Without modules and bounds, and alike in every version of Python."""
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is typing.Annotated:
        return type_of(arguments[0])
    if origin in (typing.Union, types.UnionType):
        return " | ".join(dict.fromkeys(map(type_of, arguments)))
    if origin is typing.Literal:
        return " | ".join(map(repr, arguments))
    if origin is Callable:
        return "Callable"
    if origin is not None:
        return f"{origin.__name__}[{', '.join(map(type_of, arguments))}]"
    special = {type(None): "None", ...: "..."}
    name = getattr(annotation, "__forward_arg__", None) or getattr(
        annotation, "__name__", annotation
    )
    return special.get(annotation, str(name))


def shown(default):
    is_long = dataclasses.is_dataclass(default) and len(repr(default)) > 20
    return f"{type(default).__name__}()" if is_long else repr(default)


def field_notes(cls):
    """The strings that follow the fields, in the class and its bases."""
    notes = {}
    for base in reversed(cls.__mro__[:-1]):
        if base.__module__.startswith("groksweep"):
            (tree,) = ast.parse(textwrap.dedent(inspect.getsource(base))).body
            for field, note in pairwise(tree.body):
                if isinstance(field, ast.AnnAssign) and isinstance(note, ast.Expr):
                    notes[field.target.id] = " ".join(note.value.value.split())
    offered = inspect.signature(cls.__init__).parameters
    return {name: note for name, note in notes.items() if name in offered and name[0] != "_"}


if __name__ == "__main__":
    print(page(), end="")
