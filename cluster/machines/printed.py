"""Catch what a worker prints, down to C libraries and child processes."""

import os
import re
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from groksweep.cluster.storage.run_folder import MAX_OUTPUT_BYTES
from groksweep.trainables.credentials import without_secrets
from groksweep.trainables.own_code.user_code import is_users_file

_STREAMS = (1, 2)
_SIGNALS = {
    "segmentation fault": "SIGSEGV",
    "aborted": "SIGABRT",
    "bus error": "SIGBUS",
    "illegal instruction": "SIGILL",
    "floating point exception": "SIGFPE",
    "floating-point exception": "SIGFPE",
}
"""By Python's words for them."""


@contextmanager
def caught(keep: Callable[[str], object], path: Path | None = None) -> Iterator[Callable[[], None]]:
    """Hand `keep` the end of what was printed, if anything, however the block ends.

    A long block can have that done in between, by calling what this yields. If the process dies,
    the rest is left at `path`.
    """
    with path.open("w+b", buffering=0) if path else tempfile.TemporaryFile(buffering=0) as file:

        def hand_over() -> None:
            _flush()
            if printed := _end_of(file):
                file.seek(0)
                file.truncate()
                keep(printed)

        _flush()
        originals = {stream: os.dup(stream) for stream in _STREAMS}
        for stream in _STREAMS:
            os.dup2(file.fileno(), stream)
        try:
            yield hand_over
        finally:
            _flush()
            for stream, original in originals.items():
                os.dup2(original, stream)
                os.close(original)
            hand_over()
            if path:
                path.unlink()


def left_at(path: Path) -> str:
    with path.open("rb") as file:
        printed = _end_of(file)
    path.unlink()
    return printed


def fatal_error_in(printed: str) -> str | None:
    """Return the stack that Python prints at a fatal signal, and last a line that sums it up."""
    if not (errors := list(re.finditer(r"^Fatal Python error: (.*)", printed, re.M))):
        return None
    stack, cause = printed[errors[-1].start() :].partition("\nExtension modules")[0], errors[-1][1]
    cause += f" ({_SIGNALS[cause.lower()]})" if cause.lower() in _SIGNALS else ""
    ours = Path(__file__).parents[2]
    lines = (
        f"{Path(file).name}, line {line}: "
        for file, line in re.findall(r'File "(.+)", line (\d+)', stack)
        if is_users_file("", file) and not Path(file).is_relative_to(ours)
    )
    return f"{stack}\n{next(lines, '')}The worker process died: {cause}."


def _end_of(file: IO[bytes]) -> str:
    file.seek(max(0, file.seek(0, os.SEEK_END) - MAX_OUTPUT_BYTES))
    return without_secrets(file.read().decode(errors="replace"))


def _flush() -> None:
    sys.stdout.flush()
    sys.stderr.flush()
