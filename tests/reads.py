"""Count how often a command opens `study.json` and each run's commits: `python -m tests.reads`."""

import json
from collections import Counter
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

import groksweep


@contextmanager
def counted_reads(on_read=lambda: None):
    """Yield the counts, under "study.json" and the runs' ids."""
    counts, real_open = Counter(), Path.open

    def counting_open(path, mode="r", *arguments, **options):
        if "r" in mode and (path.name == "study.json" or path.match("checkpoints/*.json")):
            counts[path.name if path.name == "study.json" else path.parts[-3]] += 1
            on_read()
        return real_open(path, mode, *arguments, **options)

    with patch.object(Path, "open", counting_open):
        yield counts


if __name__ == "__main__":
    with counted_reads() as reads:
        try:
            groksweep.main()
        finally:
            print(json.dumps(reads))
