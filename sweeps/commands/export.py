"""`groksweep export`: a small archive for a co-author."""

import os
import shlex
import zipfile
from contextlib import suppress
from pathlib import Path

from rich.filesize import decimal

from groksweep.analysis.words import count
from groksweep.cluster.execution.claim import claimed
from groksweep.cluster.storage.lock import holder
from groksweep.cluster.storage.study_folder import FolderReading
from groksweep.cluster.views.archive import MAX_FILE_BYTES, write_archive
from groksweep.sweeps.reporting.writing import current_report
from groksweep.trainables.errors import InputError


def export_study(name: str, results: Path, output: Path | None) -> None:
    folder, root = FolderReading.existing(results, name), f"{name}-export"
    file = (output or Path()).expanduser()
    file = file / f"{root}.zip" if file.is_dir() else file
    if file.exists() and not _is_export(file, root):
        raise InputError(f"{file} exists, and is no export of {name!r}. Choose another --output.")
    if os.access(folder.path, os.W_OK):
        with suppress(InputError), claimed(folder) as claim:  # a running driver has done it
            claim.store(folder.read())  # an older format may hold keys
        current_report(folder, rebuild=False)
    try:
        # A driver may have replaced a run's history while the figures were drawn.
        left_out = write_archive(folder.live() if holder(folder.path) else folder, file, root)
    except OSError as error:
        raise InputError(
            f"Cannot write {file}: {error.strerror}. Choose another --output."
        ) from None
    print(f"{file} ({decimal(file.stat().st_size)}) holds all of the study but its weights.")
    if left_out:
        print(
            f"It leaves out {count(left_out, 'file')} that runs have written: those over "
            f"{decimal(MAX_FILE_BYTES)}, and binary ones that hold a credential or a home path."
        )
    print(
        "Once it is unzipped:\n"
        f"  Report:  {root}/{name}/report.html\n"
        f"  MLflow:  groksweep ui --dir {shlex.quote(root)}\n"
        f"  Verify:  groksweep verify {shlex.quote(name)} --dir {shlex.quote(root)}"
    )


def _is_export(file: Path, root: str) -> bool:
    try:
        with zipfile.ZipFile(file) as archive:
            return all(name.startswith(f"{root}/") for name in archive.namelist())
    except (OSError, zipfile.BadZipFile):
        return False
