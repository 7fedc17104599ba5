"""Give each study file the modules that lie beside it, as they are on the disk now."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType

from groksweep.trainables.own_code.user_code import STUDY_MODULE, is_users_file, is_users_module

_added_paths: list[str] = []
"""To `sys.path`, by the study that was loaded last."""
_imported: set[str] = set()
"""The user's modules that studies have imported from those paths."""
_present: set[str] = set()
"""The modules that were there before the last study was loaded."""


@contextmanager
def neighbours_of(file: Path) -> Iterator[None]:
    """While the file runs, an earlier study's `common.py` cannot stand in for its own."""
    _note_imports()  # an earlier study's functions may have imported more
    for path in _added_paths:
        with suppress(ValueError):
            sys.path.remove(path)
    paths, finder = list(sys.path), _Finder(file.parent)
    beside = {name for name in sys.modules if "." not in name and finder.has(name)} - {"__main__"}
    stale = [name for name in sys.modules if name.partition(".")[0] in beside | _imported]
    set_aside = {name: sys.modules.pop(name) for name in stale}
    _present.clear()
    _present.update(sys.modules)
    sys.path.append(str(file.parent))  # last, so that no neighbour hides a library
    sys.meta_path.insert(0, finder)
    try:
        yield
    finally:
        sys.meta_path.remove(finder)
        _added_paths[:] = [path for path in sys.path if path not in paths]
        _note_imports()
        for name, module in set_aside.items():
            top = name.partition(".")[0]
            if top not in _imported or not (top in beside or name in sys.modules):
                sys.modules[name] = module


def _note_imports() -> None:
    for name in sys.modules.keys() - _present if _added_paths else ():
        # The module of the study that is about to run is new as well.
        is_a_neighbour = "." not in name and not name.startswith(STUDY_MODULE)
        if is_a_neighbour and _is_in(sys.modules[name], _added_paths):
            _imported.add(name)


def _is_in(module: ModuleType, paths: list[str]) -> bool:
    place = getattr(module, "__file__", None) or next(iter(getattr(module, "__path__", ())), "")
    folders = (Path(path).resolve() for path in paths)
    return is_users_module(module) and any(map(Path(place).resolve().is_relative_to, folders))


class _UncachedLoader(SourceFileLoader):
    def get_code(self, fullname: str) -> CodeType:
        return self.source_to_code(self.get_data(self.path), self.path)


class _Finder:
    """Prefers the study's folder to the user's other folders, but not to a library."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._names = {entry.stem for entry in folder.iterdir()} - {"groksweep"}

    def has(self, name: str) -> bool:
        if name not in self._names or name in sys.stdlib_module_names:
            return False
        ours, usual = PathFinder.find_spec(name, [str(self._folder)]), PathFinder.find_spec(name)
        is_library = usual is not None and not is_users_file(name, usual.origin or "<string>")
        return ours is not None and ours.origin is not None and not is_library

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if not self.has(name.partition(".")[0]):
            return None
        spec = PathFinder.find_spec(name, path or [str(self._folder)])
        if spec is not None and spec.origin and isinstance(spec.loader, SourceFileLoader):
            spec.loader = _UncachedLoader(name, spec.origin)
        return spec
