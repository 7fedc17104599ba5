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


def _imports(file: Path, package: str) -> Iterator[str]:
    """Some of the names that follow `from` may be no modules."""
    with suppress(OSError, SyntaxError, ValueError):
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and (package or not node.level):
                with suppress(ImportError):
                    source = resolve_name("." * node.level + (node.module or ""), package)
                    yield from (f"{source}.{alias.name}" for alias in node.names)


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
