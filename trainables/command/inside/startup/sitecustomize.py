"""Start the watcher in every Python that a command starts, which finds this on PYTHONPATH.

Run as a program, it also launches the script, as in `python sitecustomize.py train.py --lr 0.1`.
"""

import sys
from importlib import import_module
from importlib.machinery import PathFinder
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path

_HERE = Path(__file__).parent
_PACKAGE = "_groksweep"

if __name__ == "__main__":
    del sys.argv[0]

if _PACKAGE not in sys.modules:
    package = spec_from_file_location(_PACKAGE, _HERE.parent / "__init__.py")
    assert package is not None
    sys.modules[_PACKAGE] = module_from_spec(package)
    import_module(f"{_PACKAGE}.watcher").install()

if __name__ == "__main__":
    import_module(f"{_PACKAGE}.launcher").launch()
else:  # the environment may have one of its own, which this one hides
    hidden = PathFinder.find_spec(__name__, [one for one in sys.path if Path(one) != _HERE])
    if hidden and hidden.loader:
        hidden.loader.exec_module(module_from_spec(hidden))
