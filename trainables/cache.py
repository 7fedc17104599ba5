"""Where a machine keeps prepared data. A file's name holds its content's hash."""

import os
from pathlib import Path


def cache_folder() -> Path:
    if chosen := os.environ.get("GROKSWEEP_CACHE"):
        return Path(chosen).expanduser().absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "groksweep"
