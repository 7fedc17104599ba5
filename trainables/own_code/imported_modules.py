"""Find the user's modules that a file imports, also those that it imports only in a function."""

import ast
import sys
from collections.abc import Iterator
from contextlib import suppress
from importlib.machinery import PathFinder
from importlib.util import resolve_name
from pathlib import Path

from groksweep.trainables.own_code.user_code import is_users_file


def modules_of(file: Path) -> dict[str, Path]:
    """The file and its modules, by the paths at which it would find them in its own folder."""
    found = {file.name: file}
    # A module that was imported by a computed name stands in no import statement.
    beside = {entry.stem for entry in file.parent.iterdir()}
    waiting = [*_imports(file, ""), *(one for one in sys.modules if one.split(".")[0] in beside)]
    seen = {"__main__"}
    while waiting:
        if (name := waiting.pop()) in seen:
            continue
        seen.add(name)
        package = name.rpartition(".")[0]
        waiting += [package] if package else []
        origin, is_package = _located(name, file.parent)
        if origin and origin.endswith(".py") and is_users_file(name, origin):
            path = name.replace(".", "/") + ("/__init__.py" if is_package else ".py")
            found.setdefault(path, Path(origin))
            waiting += _imports(Path(origin), name if is_package else package)
    return found


def imports_in(tree: ast.Module) -> Iterator[tuple[str, int]]:
    """Each name, and how many dots lead it. Some of those that follow `from` are no modules."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from ((alias.name, 0) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            source = f"{node.module}." if node.module else ""
            yield from ((source + alias.name, node.level) for alias in node.names)


def _imports(file: Path, package: str) -> Iterator[str]:
    with suppress(OSError, SyntaxError, ValueError):
        for name, dots in imports_in(ast.parse(file.read_bytes())):
            with suppress(ImportError):  # it has more dots than packages above it
                yield resolve_name("." * dots + name, package)


def _located(name: str, folder: Path) -> tuple[str | None, bool]:
    """A module's file, and whether it is a package. This imports nothing."""
    if module := sys.modules.get(name):
        return vars(module).get("__file__"), "__path__" in vars(module)
    top, *others = name.split(".")
    origin, places = None, [*sys.path, str(folder)]
    if loaded := sys.modules.get(top):
        places = list(vars(loaded).get("__path__", ()))
    for part in others if loaded else (top, *others):
        if not places or (spec := PathFinder.find_spec(part, places)) is None:
            return None, False
        origin, places = spec.origin, list(spec.submodule_search_locations or ())
    return origin, bool(places)
