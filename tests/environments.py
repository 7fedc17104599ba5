"""Virtual environments that hold what an install of groksweep would bring, without a download."""

import subprocess
import sys
import tomllib
from functools import cache
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement

from tests.clusters import LOOPBACK_RAY, ROOT, script


def environment_with_our_libraries(folder, extra=None):
    """Link to the libraries that groksweep declares, and to none that only its tests need."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    libraries = folder / "libraries"
    for name, target in _parts_of_libraries(extra).items():
        (libraries / name).parent.mkdir(parents=True, exist_ok=True)
        (libraries / name).symlink_to(target)
    (packages,) = folder.glob("lib/*/site-packages")
    (packages / "libraries.pth").write_text(str(libraries))
    script(folder / "bin/ray", f'exec {folder}/bin/python -P {LOOPBACK_RAY} "$@"')
    return packages


@cache
def _parts_of_libraries(extra):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    declared = [*project["dependencies"], *project["optional-dependencies"].get(extra, [])]
    parts = {}
    for library in map(metadata.distribution, _with_their_needs([*declared, "pip", "setuptools"])):
        root = Path(library.locate_file(""))
        # An older pip installs from source as an egg, whose list of files is that of the source.
        eggs = root.glob(f"{library.name.replace('-', '_')}-*.egg-info")
        files = (file for file in library.files if not file.parts[0].endswith(".egg-info"))
        for file in [*files, *(egg.relative_to(root) for egg in eggs)]:
            if file.parts[0] not in ("..", "__pycache__") and (root / file).exists():
                name = _own_part(root, file.parts[:-1]) or file
                parts.setdefault(str(name), root / name)
    return parts


@cache
def _own_part(root, folders):
    """The outermost package among `folders`. A namespace, like `google`, is shared with others."""
    paths = (Path(*folders[: depth + 1]) for depth in range(len(folders)))
    return next((path for path in paths if (root / path / "__init__.py").exists()), None)


def _with_their_needs(declared):
    waiting, seen = list(map(Requirement, declared)), set()
    while waiting:
        library = waiting.pop()
        for extra in ("", *library.extras):
            if (library.name, extra) not in seen:
                seen.add((library.name, extra))
                needs = map(Requirement, metadata.requires(library.name) or [])
                waiting += [n for n in needs if not n.marker or n.marker.evaluate({"extra": extra})]
    return {name for name, _ in seen}
