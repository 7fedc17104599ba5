"""Have the watcher start in every Python that a command starts, and not only in the first.

Python finds it on PYTHONPATH, which a child's own environment lacks, and which -I, -E and -S pass
over. So each call that starts a program is amended. A line for a shell cannot be, and is refused.
"""

from __future__ import annotations

import _posixsubprocess
import os
import re
import sys
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from . import trackers

SCRATCH = "GROKSWEEP_SCRATCH"
"""The variable that names the run's scratch folder."""
LAUNCHER = Path(__file__).parent / "startup" / "sitecustomize.py"
PYTHON = re.compile(r"(python|pypy)[\d.]*t?")

_FLAGS = re.compile(r"-(?P<switches>[^cmWX-]*)(?P<option>[cmWX]?)(?P<value>.*)", re.DOTALL)
"""One word of Python's own, such as `-uI`, `-Wignore` or `-Im`."""
_SHELLS = ("sh", "bash", "dash", "zsh", "env")
_HIDES_PYTHON = re.compile(
    rf"""\bPYTHONPATH=(?!.*\$\{{?PYTHONPATH)\S*
    | (unset|-u)\ +PYTHONPATH
    | \benv\ +(-|-i|--ignore-environment)(?=\s)
    | (?<!include/){PYTHON.pattern}['"]? (\ +-[WX]\ ?\S+ | \ +-[bBOqsu]+)*
      \ +-[bBOqsu]*[IES][A-Za-z]*(?!\S)""",
    re.VERBOSE,
)


def watched_environment(given: Mapping[str, str], scratch: str) -> dict[str, str]:
    ours = str(LAUNCHER.parent)
    others = [one for one in given.get("PYTHONPATH", "").split(os.pathsep) if one != ours]
    path = os.pathsep.join([ours, *others]) if any(others) else ours
    return {**given, **trackers.environment(scratch), "PYTHONPATH": path, SCRATCH: scratch}


def why_unwatchable(shell_text: str) -> str | None:
    without_comments = re.sub(r"""(?m)(^\s*#.*|\s#[^'"\n]*$)""", "", shell_text)
    if found := _HIDES_PYTHON.search(without_comments):
        return (
            f"`{found[0]}` would hide Python from groksweep, which could then neither seed it nor "
            "keep it from sending to W&B or MLflow. In a shell, add to the path, as in "
            "PYTHONPATH=src:$PYTHONPATH, and leave out `env -i` and Python's -I, -E and -S."
        )
    return None


def watch_children(scratch: str) -> None:
    """`subprocess`, `multiprocessing` and the rest of `os` all go through these functions."""
    fork_exec, execv, system = _posixsubprocess.fork_exec, os.execv, os.system

    def amended(given: Mapping[Any, Any] | None) -> dict[str, str] | None:
        """None stands for this process's own environment, which the script may have changed."""
        if given is None:
            os.environ.update(watched_environment(os.environ, scratch))
            return None
        variables = {os.fsdecode(name): os.fsdecode(value) for name, value in given.items()}
        return watched_environment(variables, scratch)

    def watched_fork_exec(words: Any, *others: Any) -> Any:
        before, entries, after = others[:4], others[4], others[5:]
        variables = amended(None if entries is None else dict(e.split(b"=", 1) for e in entries))
        if variables is not None:
            entries = [os.fsencode(f"{name}={value}") for name, value in variables.items()]
        return fork_exec(_watched_words(words), *before, entries, *after)  # type: ignore[call-arg]

    def watched_execv(path: Any, words: Any) -> Any:
        amended(None)
        return execv(path, _watched_words(words))

    def watched_system(command: Any) -> int:
        amended(None)
        _refuse_unwatchable(os.fsdecode(command))
        return system(command)

    def watching(start: Callable[..., Any]) -> Callable[..., Any]:
        def watched(path: Any, argv: Any, env: Any, **options: Any) -> Any:
            return start(path, _watched_words(argv), amended(env), **options)

        return watched

    watched_system.__module__, watched_system.__qualname__ = "os", "system"  # for pickle
    vars(os).update(execv=watched_execv, system=watched_system)
    for name in vars(os).keys() & {"execve", "posix_spawn", "posix_spawnp"}:
        setattr(os, name, watching(getattr(os, name)))
    vars(_posixsubprocess)["fork_exec"] = watched_fork_exec
    if "subprocess" in sys.modules:  # a .pth file has imported it
        vars(sys.modules["subprocess"])["_fork_exec"] = watched_fork_exec


def _watched_words(given: Iterable[Any]) -> list[str]:
    words = [os.fsdecode(word) for word in given]
    if words and Path(words[0]).name in _SHELLS:
        _refuse_unwatchable(" ".join(words))
    for place, word in enumerate(words, start=1):
        is_option = word.startswith("-") or "=" in word  # such as a compiler's -I.../python3.11
        if PYTHON.fullmatch(Path(word).name) and not is_option and not Path(word).is_dir():
            return words[:place] + _with_the_launcher(words[place:])
    return words


def _with_the_launcher(arguments: list[str]) -> list[str]:
    """Put it between Python's own flags and its program, if those flags would hide it."""
    own: list[str] = []
    switches, program = "", list(arguments)
    while program and program[0] != "-" and (flags := _FLAGS.fullmatch(program[0])):
        word = program.pop(0)
        switches += flags["switches"]
        if flags["option"] in ("c", "m"):
            if flags["switches"]:
                own.append(f"-{flags['switches']}")
            program[:0] = filter(None, [f"-{flags['option']}", flags["value"]])
            break
        own.append(word)
        if flags["option"] and not flags["value"] and program:
            own.append(program.pop(0))
    if set(switches).isdisjoint("IES") or program[:1] == [str(LAUNCHER)]:
        return arguments
    return [*own, str(LAUNCHER), *(program or ["-"])]


def _refuse_unwatchable(shell_text: str) -> None:
    if reason := why_unwatchable(shell_text):
        raise RuntimeError(reason)
