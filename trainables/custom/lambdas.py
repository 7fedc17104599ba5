"""Tell apart the lambdas of one line, for each of which `inspect` gives the whole line."""

import ast
import linecache
from contextlib import suppress
from functools import lru_cache
from types import CodeType

from groksweep.trainables.custom.source_files import unparsed

DETAIL = "the lambda "
"""Begins the name of such a detail in `CodeText`."""


def own_source(code: CodeType) -> str | None:
    """None, unless it is a lambda that shares its line with another."""
    if code.co_name != "<lambda>":
        return None
    found = _lambdas("".join(linecache.getlines(code.co_filename)))
    alike = [node for node in found if node.lineno == code.co_firstlineno]
    starts = [(line, column) for line, _, column, _ in code.co_positions() if line and column]
    # One that returns a lambda has no instruction inside that, and so is not taken for it.
    holders = [node for node in alike if any(_holds(node.body, start) for start in starts)]
    return unparsed(holders[-1]) if alike[1:] and holders else None


def _holds(node: ast.expr, place: tuple[int, int]) -> bool:
    end = node.end_lineno or 0, node.end_col_offset or 0
    return (node.lineno, node.col_offset) <= place < end


@lru_cache(maxsize=64)
def _lambdas(text: str) -> list[ast.Lambda]:
    """Each comes before those inside it."""
    with suppress(SyntaxError):
        return [node for node in ast.walk(ast.parse(text)) if isinstance(node, ast.Lambda)]
    return []
