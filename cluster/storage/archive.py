"""A study without its weights, as a zip file that holds a results folder of its own."""

import time
import zipfile
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from groksweep.cluster.storage.atomic import as_json, replacing
from groksweep.cluster.storage.follow_up_folder import with_other_texts
from groksweep.cluster.storage.history_file import StoredHistory
from groksweep.cluster.storage.provenance import SOURCES
from groksweep.cluster.storage.study_folder import StudyFolder
from groksweep.cluster.storage.trash import MANIFEST, TRASH
from groksweep.trainables.custom.redaction import without_home, without_secrets

_DERIVED = ("*.csv", "report.html", "report.json", "sections.json", "figures/*", "tables/*")
_KEPT = (f"{SOURCES}/*", f"{TRASH}/*/{MANIFEST}")


def write_archive(folder: StudyFolder, file: Path, root: str) -> None:
    """It is safe beside a running study, of which it holds what is committed."""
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


def _files(folder: StudyFolder) -> Iterator[tuple[str, bytes | StoredHistory]]:
    record = folder.read()
    yield "study.json", as_json(record.as_json())
    for file in (
        file for pattern in _DERIVED + _KEPT for file in sorted(folder.path.glob(pattern))
    ):
        if file.is_file() and not file.name.startswith("."):
            yield file.relative_to(folder.path).as_posix(), file.read_bytes()
    for state in folder.states(record):
        for name, content in folder.run_folder(state.run).without_weights(state.commit):
            yield f"runs/{state.run.run_id}/{name}", content


def _fit_to_share(name: str, content: bytes) -> bytes:
    """Take out home paths and keys, which tracebacks, settings and a user's rows may hold."""

    def cleaned(text: str) -> str:
        return without_home(without_secrets(text))

    path = PurePosixPath(name)
    if path.suffix in (".png", ".pdf") or path.parent.name == "checkpoints":
        return content
    if "follow_ups" in path.parts and path.suffix == ".json":
        return with_other_texts(content, cleaned)
    return cleaned(content.decode(errors="replace")).encode()
