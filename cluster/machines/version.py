"""Tell one copy of groksweep from another, which a version number alone does not do."""

import hashlib
from functools import cache
from importlib import metadata
from pathlib import Path

_RUN_BY_WORKERS = ("trainables", "cluster", "sweeps/papers")


def installed_version(library: str) -> str:
    try:
        return metadata.version(library)
    except metadata.PackageNotFoundError:  # as in a checkout that is not installed
        return "unknown"


@cache
def code_hash() -> str:
    root, digest = Path(__file__).parents[2], hashlib.sha256()
    for package in _RUN_BY_WORKERS:
        for file in sorted((root / package).rglob("[!.]*.py")):
            digest.update(file.read_bytes().replace(b"\r\n", b"\n"))
    return digest.hexdigest()[:12]


def mismatch(node: str, theirs: str) -> str:
    return (
        f"Different groksweep versions: the driver has {installed_version('groksweep')} with code "
        f"{code_hash()}, and the node {node} has {theirs}. Install the same on every node (with "
        "the cluster launcher, `ray up` again), then run the same command again."
    )
