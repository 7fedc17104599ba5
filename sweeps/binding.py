"""Keep our four packages reachable beside a user's own `analysis.py` or `cluster.py`."""

import os
import re
import sys
from importlib.machinery import PathFinder
from importlib.util import module_from_spec
from pathlib import Path
from types import ModuleType


class _SharedName(ModuleType):
    """One of our packages, whose name also leads to a user's own file, such as `analysis.py`.

    Our code imports from submodules, which `sys.modules` holds, and so leaves the attributes to
    the user's file. If that is not imported yet, it runs when one of its names is first used.
    """

    def __setattr__(self, name: str, value: object) -> None:
        if value is not sys.modules.get(f"{self.__name__}.{name}", self):
            super().__setattr__(name, value)

    def __getattr__(self, name: str) -> object:
        ours = sys.modules.get(f"{self.__name__}.{name}")
        # Libraries look for all sorts of names in every module.
        file = None if name.startswith("__") and name != "__all__" else self._users_file()
        source = file.read_bytes() if file else b""
        if file and (name == "__all__" or re.search(rb"\b%b\b" % re.escape(name.encode()), source)):
            self.__file__ = str(file)
            exec(compile(source, file, "exec", dont_inherit=True), vars(self))
            return getattr(self, name)
        if ours is None:
            raise AttributeError(f"module {self.__name__!r} has no attribute {name!r}")
        return ours

    def _users_file(self) -> Path | None:
        if Path(vars(self).get("__file__") or "").name != "__init__.py":
            return None  # it has run
        script = Path(getattr(sys.modules["__main__"], "__file__", ""))
        for file in (Path(folder, f"{self.__name__}.py") for folder in sys.path):
            if os.access(file, os.R_OK):
                return None if file.absolute() == script.absolute() else file.absolute()
        return None


def bind_packages() -> None:
    for package in ("sweeps", "cluster", "trainables", "analysis"):
        _bind(package)


def _bind(package: str) -> None:
    """Find our package beside `groksweep.py`, even if the user has a module of its name."""
    spec = PathFinder.find_spec(package, [str(Path(__file__).parents[1])])
    assert spec is not None
    ours = module_from_spec(spec)  # our __init__ files hold nothing that has to run
    bound = sys.modules.setdefault(package, ours)
    bound.__path__ = list(dict.fromkeys([*getattr(bound, "__path__", []), *ours.__path__]))
    bound.__class__ = _SharedName
