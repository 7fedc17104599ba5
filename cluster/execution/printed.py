"""Catch what a worker prints, down to C libraries and child processes."""

import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from groksweep.cluster.storage.run_folder import MAX_OUTPUT_BYTES
from groksweep.trainables.custom.redaction import without_secrets

_STREAMS = (1, 2)


@contextmanager
def caught(keep: Callable[[str], object]) -> Iterator[Callable[[], None]]:
    """Hand `keep` the end of what was printed, if anything, however the block ends.

    A long block can have that done in between, by calling what this yields.
    """
    with tempfile.TemporaryFile(buffering=0) as file:

        def hand_over() -> None:
            _flush()
            file.seek(max(0, file.seek(0, os.SEEK_END) - MAX_OUTPUT_BYTES))
            if printed := file.read():
                file.seek(0)
                file.truncate()
                keep(without_secrets(printed.decode(errors="replace")))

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


def _flush() -> None:
    sys.stdout.flush()
    sys.stderr.flush()
