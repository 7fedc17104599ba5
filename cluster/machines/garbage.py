"""Spare a process the garbage collector's passes over the million objects of its libraries."""

import atexit
import gc

_NEW_OBJECTS_PER_PASS = 50_000


def collect_garbage_rarely() -> None:
    """For a process that is ours alone and that does not train, where cycles may hold tensors."""
    gc.set_threshold(_NEW_OBJECTS_PER_PASS)
    atexit.register(gc.freeze)  # or the interpreter takes two seconds to end
