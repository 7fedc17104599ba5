"""A driver's hold on its folder: reserved while it may still refuse, and claimed to write."""

import errno
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from groksweep.cluster.errors import cannot_write
from groksweep.cluster.storage.cleaning import clean, needs_cleaning
from groksweep.cluster.storage.lock import can_reserve, hold_study, reserve_study, writing
from groksweep.cluster.storage.study_folder import FolderReading, StudyFolder
from groksweep.cluster.tracking.own_database import clean_databases
from groksweep.trainables.errors import InputError
from groksweep.trainables.record.study import StudyRecord


@dataclass(frozen=True)
class Claim:
    folder: StudyFolder
    token: str

    def store(self, record: StudyRecord) -> None:
        with self.writing():
            self.folder.write(record)

    @contextmanager
    def writing(self) -> Iterator[None]:
        with _needing_to_write(self.folder), writing(self.folder.path, self.token):
            yield


class Reservation(FolderReading):
    """A reading that has been under the lock from its start, and so holds for the claim too."""

    def __init__(self, folder: StudyFolder, sign: Callable[[], str]) -> None:
        super().__init__(folder.results, folder.name)
        self.sign = sign


@contextmanager
def reserved(folder: StudyFolder) -> Iterator[FolderReading]:
    """Begin a new reading, and write nothing. It is under the lock if the folder has one."""
    with ExitStack() as stack:
        reading = FolderReading(folder.results, folder.name)
        if can_reserve(folder.path):
            with _needing_to_write(folder):
                reading = Reservation(folder, stack.enter_context(reserve_study(folder.path)))
        yield reading


@contextmanager
def claimed(folder: StudyFolder) -> Iterator[Claim]:
    with ExitStack() as stack:
        with _needing_to_write(folder):
            if isinstance(folder, Reservation):
                token = folder.sign()
            else:
                token = stack.enter_context(hold_study(folder.path))
            with writing(folder.path, token):
                folder.recover()
                if needs_cleaning(folder):
                    clean_databases(folder)
                    clean(folder)
                    if isinstance(folder, FolderReading):
                        folder.forget()
        yield Claim(folder, token)


@contextmanager
def _needing_to_write(folder: StudyFolder) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise cannot_write(error) from None
        raise InputError(
            f"Cannot write to {folder.path}: {error.strerror}. Choose another --dir. To go on "
            "with results that are there, copy them into it first."
        ) from None
