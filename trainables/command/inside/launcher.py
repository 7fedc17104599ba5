"""Run a script as Python would, but from the text that the study has of it and its modules."""

from __future__ import annotations

import os
import runpy
import sys
from collections.abc import Callable, Mapping
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any


def launch() -> None:
    """`sys.argv` has what follows the interpreter's own flags."""
    first = sys.argv[0]
    if not (sys.flags.isolated or getattr(sys.flags, "safe_path", False)):
        folders = {"-m": str(Path.cwd()), "-c": "", "-": ""}
        sys.path[0] = folders.get(first, str(Path(first).resolve().parent))
    if first == "-m":
        del sys.argv[0]
        runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
    elif first in ("-c", "-"):
        code = sys.argv.pop(1) if first == "-c" else sys.stdin.read()
        main = sys.modules["__main__"] = ModuleType("__main__")
        exec(compile(code, "<string>", "exec", dont_inherit=True), vars(main))
    else:
        runpy.run_path(str(Path(first).absolute()), run_name="__main__")


def use_sources(sources: Mapping[str, str], note: Callable[[str], None]) -> None:
    """Compile these texts in the place of their files. `note` is told of every other module.

    The texts hold the arm's constants, and an edit during the sweep does not reach them.
    """
    get_code = SourceFileLoader.get_code
    names = {Path(file).name for file in sources}

    def text_of(file: str) -> str | None:
        return sources.get(os.path.realpath(file)) if file.endswith(tuple(names)) else None

    def get_our_code(loader: SourceFileLoader, name: str) -> Any:
        if (text := text_of(loader.path)) is not None:
            return compile(text, loader.path, "exec", dont_inherit=True)
        note(loader.path)
        return get_code(loader, name)

    def compile_ours(source: bytes, file: str, mode: str) -> Any:
        return compile(text_of(file) or source, file, mode, dont_inherit=True)

    vars(runpy)["compile"] = compile_ours  # multiprocessing starts its children through it too
    SourceFileLoader.get_code = get_our_code  # type: ignore[assignment, method-assign]
