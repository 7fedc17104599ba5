"""A report's files in a folder."""

import json
from pathlib import Path
from typing import Any

from groksweep.cluster.errors import cannot_write
from groksweep.cluster.storage.atomic import write_if_changed
from groksweep.trainables.errors import InputError


def write_report(path: Path, files: dict[str, bytes]) -> None:
    """Into a folder that is no study's, where the files of these names may be a user's own."""
    ours = stored_document(path).get("files", ())
    foreign = (name for name in files if name not in ours and (path / name).exists())
    if name := next((name for name in foreign if name != "report.json" or not ours), None):
        raise InputError(f"{path / name} exists, and is not from a report. Choose another folder.")
    try:
        path.mkdir(parents=True, exist_ok=True)
        replace_files(path, files)
    except OSError as error:
        raise cannot_write(error) from None


def replace_files(path: Path, files: dict[str, bytes]) -> None:
    """Of the other figures and tables there, only those of the earlier report go."""
    old_files = stored_document(path).get("files", ())
    for file in (*path.glob("figures/*"), *path.glob("tables/*")):
        if (name := f"{file.parent.name}/{file.name}") in old_files and name not in files:
            file.unlink()
    for name, content in files.items():
        write_if_changed(path / name, content)


def stored_document(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads((path / "report.json").read_bytes()))
    except (OSError, ValueError, TypeError):
        return {}
