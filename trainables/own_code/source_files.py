"""Read a user's source: a function's text, the literals of a file, and what makes a global."""

import ast
import inspect
import linecache
import re
import sys
import textwrap
from collections.abc import Iterator
from copy import deepcopy
from enum import Enum
from functools import lru_cache
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any

from groksweep.trainables.own_code.user_code import is_users_module
from groksweep.trainables.record.redaction import fingerprint

_QUOTES = ("'", '"', '"""', "'''")


def source_of(function: FunctionType) -> str:
    """Without comments, docstrings or formatting."""
    code = function.__code__
    try:
        source = textwrap.dedent(inspect.getsource(code))
    except OSError:  # typed at a prompt
        source = ""
    if not source or _is_outdated(code):
        return f"{function.__qualname__} = <compiled {fingerprint(repr(_essence(code)))}>"
    try:
        tree = ast.parse(source)
    except SyntaxError:  # a lambda in the middle of a longer expression
        return source.strip()
    return unparsed(without_docstrings(tree, of=(ast.FunctionDef,)))


def without_docstrings(tree: ast.Module, of: tuple[type[Any], ...]) -> ast.Module:
    """Take them out of these kinds of node, in place."""
    for node in ast.walk(tree):
        if isinstance(node, of) and ast.get_docstring(node) is not None:
            node.body = node.body[1:] or [ast.Pass()]
    return tree


def unparsed(tree: ast.AST) -> str:
    """The same text under every Python."""
    return ast.unparse(_FStrings().visit(deepcopy(tree)))


def written_members(cls: type) -> dict[str, Any]:
    """Leave out the members that one version of Python generates otherwise than the next."""
    return {name: one for name, one in vars(cls).items() if not _is_generated(cls, name, one)}


def literals_in(file: str) -> frozenset[str]:
    """Each as `repr` writes it."""
    return _literals(_text(file))


def statements_about(name: str, names: dict[str, Any]) -> Iterator[tuple[str, dict[str, float]]]:
    """Yield the top-level lines that make or change a global, each with the numbers it names."""
    for statement in _parsed(_text(names.get("__file__") or "")).body:
        match statement:
            case ast.ImportFrom(module=str(source)) if source in sys.modules:
                for alias in statement.names:
                    module = sys.modules[source]
                    if (alias.asname or alias.name) == name and is_users_module(module):
                        yield from statements_about(alias.name, vars(module))
                continue
            case ast.Assign():
                subjects = statement.targets
            case ast.AnnAssign() | ast.AugAssign():
                subjects = [statement.target]
            case ast.Expr(value=ast.Call(func=ast.Attribute() as method)):
                subjects = [method]
            case _:
                continue
        if any(name in _names_in(subject) for subject in subjects):
            used = {one: names.get(one) for one in _names_in(statement)}
            numbers = {one: value for one, value in used.items() if isinstance(value, int | float)}
            yield unparsed(statement), numbers


def _is_generated(cls: type, name: str, member: object) -> bool:
    if issubclass(cls, Enum) and re.fullmatch(r"_[a-z]\w*[a-z]_", name):
        return name not in ("_member_map_", "_missing_")
    if not inspect.isfunction(member):
        return False
    code = getattr(inspect.unwrap(member), "__code__", member.__code__)
    is_by_dataclass = code.co_qualname.startswith("__create_fn__.")
    is_an_alias = (name, member.__name__) == ("__replace__", "_replace")
    return is_by_dataclass or is_an_alias or name in ("__annotate_func__", "__subclasshook__")


class _FStrings(ast.NodeTransformer):
    """Quotes each as Python 3.11 does. The early releases of 3.12 and 3.13 choose other quotes."""

    def visit_JoinedStr(self, node: ast.JoinedStr) -> ast.AST:
        text, quotes = "", list(_QUOTES)
        for part in node.values:
            if isinstance(part, ast.FormattedValue):
                part.value = self.visit(part.value)
                written = ast.unparse(part)
            else:
                written = "".join(map(_escaped, ast.literal_eval(part)))
            quotes = [quote for quote in quotes if quote not in written]
            quotes.sort(key=lambda quote: written.endswith(quote[0]))
            text += written
        if not quotes or text.endswith(quotes[0][0]):
            return node  # a quote needs an escape
        return ast.Name(f"f{quotes[0]}{text}{quotes[0]}")


def _escaped(character: str) -> str:
    if character in "{}":
        return 2 * character
    return character if character in _QUOTES else repr(character)[1:-1]


def _is_outdated(code: CodeType) -> bool:
    """Say whether the file was edited after it was imported, as happens beside a notebook."""
    if not Path(code.co_filename).is_file():
        return False
    return repr(_essence(code)) not in _compiled(_text(code.co_filename))


def _essence(code: CodeType) -> tuple[object, ...]:
    return code.co_code, code.co_names, [c for c in code.co_consts if not isinstance(c, CodeType)]


def _names_in(tree: ast.AST) -> set[str]:
    return {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}


def _text(file: str) -> str:
    linecache.checkcache(file)
    return "".join(linecache.getlines(file))


@lru_cache(maxsize=64)
def _parsed(text: str) -> ast.Module:
    try:
        return ast.parse(text)
    except SyntaxError:
        return ast.parse("")


@lru_cache(maxsize=64)
def _literals(text: str) -> frozenset[str]:
    constants = (node for node in ast.walk(_parsed(text)) if isinstance(node, ast.Constant))
    return frozenset(repr(node.value) for node in constants)


@lru_cache(maxsize=64)
def _compiled(text: str) -> frozenset[str]:
    found, waiting = set(), [compile(_parsed(text), "", "exec", dont_inherit=True)]
    while waiting:
        found.add(repr(_essence(code := waiting.pop())))
        waiting += [constant for constant in code.co_consts if isinstance(constant, CodeType)]
    return frozenset(found)


def lambda_source(code: CodeType) -> str | None:
    """None, unless it is a lambda that shares its line with another."""
    if code.co_name != "<lambda>":
        return None
    found = _lambdas("".join(linecache.getlines(code.co_filename)))
    alike = [node for node in found if node.lineno == code.co_firstlineno]
    starts = [(line, column) for line, _, column, _ in code.co_positions() if line and column]
    # One that returns a lambda has no instruction inside that, and so is not taken for it.
    holders = [node for node in alike if any(_holds(node.body, start) for start in starts)]
    return unparsed(holders[-1]) if len(alike) > 1 and holders else None


def _holds(node: ast.expr, place: tuple[int, int]) -> bool:
    end = node.end_lineno or 0, node.end_col_offset or 0
    return (node.lineno, node.col_offset) <= place < end


@lru_cache(maxsize=64)
def _lambdas(text: str) -> list[ast.Lambda]:
    """Each comes before those inside it."""
    return [node for node in ast.walk(_parsed(text)) if isinstance(node, ast.Lambda)]
