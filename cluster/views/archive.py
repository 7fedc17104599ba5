"""A study without its weights, as a zip file that holds a results folder of its own."""

import time
import zipfile
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from groksweep.cluster.storage.atomic import as_json, replacing
from groksweep.cluster.storage.cleaning import cleaned_file, needs_cleaning
from groksweep.cluster.storage.history_file import StoredHistory
from groksweep.cluster.storage.provenance import SOURCES
from groksweep.cluster.storage.study_folder import StudyFolder
from groksweep.cluster.storage.trash import MANIFEST, TRASH
from groksweep.cluster.storage.verified import VERIFIED
from groksweep.cluster.storage.written_files import FILES
from groksweep.trainables.record.redaction import without_home

MAX_FILE_BYTES = 10**6
"""Of one that a run has written. Larger ones are mostly weights."""

INPUTS = f"{SOURCES}/inputs.txt"
"""A line for each file that the study has read: the start of its SHA-256, and its name."""

_DERIVED = ("*.csv", "report.html", "report.json", "sections.json", "figures/*", "tables/*")
_KEPT = (f"{SOURCES}/*.py", f"{SOURCES}/*/**/*", VERIFIED, f"{TRASH}/*/{MANIFEST}")


def write_archive(folder: StudyFolder, file: Path, root: str) -> int:
    """Return how many written files it leaves out. Of a running study, it has what is committed."""
    left_out = 0
    with replacing(file) as out, zipfile.ZipFile(out, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in _files(folder):
            member = f"{root}/{folder.name}/{name}"
            if isinstance(content, StoredHistory):
                info = zipfile.ZipInfo(member, time.localtime()[:6])
                info.compress_type = archive.compression
                with archive.open(info, "w", force_zip64=True) as history:
                    history.writelines(content.blocks())
            else:
                archive.writestr(member, _fit_to_share(name, content))
        for name, written in _written_files(folder):
            if written is None:
                left_out += 1
            else:
                archive.writestr(f"{root}/{folder.name}/{name}", written)
    return left_out


def _files(folder: StudyFolder) -> Iterator[tuple[str, bytes | StoredHistory]]:
    record = folder.read()
    yield "study.json", as_json(record.as_json())
    # A folder that could not be written to still has its old figures.
    patterns = _KEPT if needs_cleaning(folder) else _DERIVED + _KEPT
    for file in (file for pattern in patterns for file in sorted(folder.path.glob(pattern))):
        if file.is_file() and not file.name.startswith("."):
            yield file.relative_to(folder.path).as_posix(), file.read_bytes()
    states = folder.states(record)
    read = {one for state in states if state.commit for one in state.commit.summary.files.items()}
    read |= {one for invocation in record.invocations for one in invocation.inputs.items()}
    yield INPUTS, "".join(f"{digest}  {name}\n" for name, digest in sorted(read)).encode()
    for state in states:
        for name, content in folder.run_folder(state.run).without_weights(state.commit):
            yield f"runs/{state.run.run_id}/{name}", content


def _written_files(folder: StudyFolder) -> Iterator[tuple[str, bytes | None]]:
    """Without content if it is large, or holds what cannot be taken out of a binary file."""
    for state in folder.states(folder.read()):
        files = folder.run_folder(state.run).files
        for name, digest in state.commit.summary.written.items() if state.commit else ():
            if not (file := files.path / name).is_file():
                continue
            content = files.read(name, digest) if file.stat().st_size <= MAX_FILE_BYTES else None
            cleaned = content and cleaned_file(PurePosixPath(), content, without_home)
            is_spoilt = content is not None and cleaned != content and b"\0" in content
            yield f"runs/{state.run.run_id}/{FILES}/{name}", None if is_spoilt else cleaned


def _fit_to_share(name: str, content: bytes) -> bytes:
    """Take out home paths and keys, which tracebacks, settings and a user's rows may hold."""
    path = PurePosixPath(name)
    if path.suffix in (".png", ".pdf") or path.parent.name == "checkpoints":
        return content
    return cleaned_file(path, content, without_home)
