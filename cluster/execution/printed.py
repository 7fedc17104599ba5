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
def caught(keep: Callable[[str], object]) -> Iterator[None]:
    """Hand `keep` the end of what the block printed, if anything, however the block ends."""
    with tempfile.TemporaryFile() as file:
        _flush()
        originals = {stream: os.dup(stream) for stream in _STREAMS}
        for stream in _STREAMS:
            os.dup2(file.fileno(), stream)
        try:
            yield
        finally:
            _flush()
            for stream, original in originals.items():
                os.dup2(original, stream)
                os.close(original)
            file.seek(max(0, file.seek(0, os.SEEK_END) - MAX_OUTPUT_BYTES))
            if printed := file.read():
                keep(without_secrets(printed.decode(errors="replace")))


def _flush() -> None:
    sys.stdout.flush()
    sys.stderr.flush()
