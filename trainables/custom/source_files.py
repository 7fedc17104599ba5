"""Read a user's source: a function's text, the literals of a file, and what makes a global."""

import ast
import inspect
import linecache
import sys
import textwrap
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any

from groksweep.trainables.custom.redaction import fingerprint
from groksweep.trainables.custom.user_code import is_users_module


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
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef) and ast.get_docstring(node) is not None:
            node.body = node.body[1:] or [ast.Pass()]
    return ast.unparse(tree)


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
            yield ast.unparse(statement), numbers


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
