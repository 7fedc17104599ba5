"""A study without its weights, as a zip file that holds a results folder of its own."""

import zipfile
from collections.abc import Iterator
from pathlib import Path

from cluster.atomic import as_json, replacing
from cluster.study_folder import StudyFolder

_DERIVED = ("*.csv", "report.html", "report.json", "figures/*", "tables/*")


def write_archive(folder: StudyFolder, file: Path, root: str) -> None:
    """It is safe beside a running study, of which it holds what is committed."""
    with replacing(file) as out, zipfile.ZipFile(out, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in _files(folder):
            archive.writestr(f"{root}/{folder.name}/{name}", content)


def _files(folder: StudyFolder) -> Iterator[tuple[str, bytes]]:
    record = folder.read()
    yield "study.json", as_json(record.as_json())
    for file in (file for pattern in _DERIVED for file in sorted(folder.path.glob(pattern))):
        if file.is_file() and not file.name.startswith("."):
            yield file.relative_to(folder.path).as_posix(), file.read_bytes()
    for state in folder.states(record):
        for name, content in folder.run_folder(state.run).without_weights(state.commit):
            yield f"runs/{state.run.run_id}/{name}", content
