"""A driver's duties to its folder: hold the lock, and leave the tables and MLflow current."""

import errno
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass

from groksweep.cluster.errors import cannot_write
from groksweep.cluster.storage.atomic import remove_leftovers
from groksweep.cluster.storage.follow_up_tables import write_tables
from groksweep.cluster.storage.lock import hold_study, writing
from groksweep.cluster.storage.record import StudyRecord
from groksweep.cluster.storage.study_folder import StudyFolder
from groksweep.cluster.tracking.tracker import Tracker
from groksweep.trainables.errors import InputError


@dataclass(frozen=True)
class Claim:
    folder: StudyFolder
    token: str

    def store(self, record: StudyRecord) -> None:
        with _needing_to_write(self.folder), writing(self.folder.path, self.token):
            self.folder.write(record)


@contextmanager
def claimed(folder: StudyFolder) -> Iterator[Claim]:
    with ExitStack() as stack:
        with _needing_to_write(folder):
            token = stack.enter_context(hold_study(folder.path))
            remove_leftovers(folder.path)
            with writing(folder.path, token):
                folder.finish_swaps()
        yield Claim(folder, token)


@contextmanager
def kept_current(
    folder: StudyFolder, record: StudyRecord, tracking_uri: str | None, warn: Callable[[str], None]
) -> Iterator[Tracker]:
    """Feed MLflow meanwhile, and write the tables at the end, however that comes."""
    tracker, in_a_hurry = Tracker(folder, record, tracking_uri, warn), True
    try:
        try:
            yield tracker
        except BaseException:
            with suppress(OSError):  # a more telling error is on its way
                write_tables(folder, tracker.record)
            raise
        in_a_hurry = False
        try:
            write_tables(folder, tracker.record)
        except OSError as error:
            raise cannot_write(error) from None
    finally:
        tracker.close(in_a_hurry=in_a_hurry)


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
