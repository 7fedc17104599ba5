"""Where a study came from, each time that it was run: its file, its commit and the command."""

import subprocess
from collections.abc import Container
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path

from groksweep.cluster.storage.atomic import write_if_changed
from groksweep.cluster.storage.study_folder import StudyFolder
from groksweep.trainables.credentials import without_secrets
from groksweep.trainables.record.redaction import fingerprint
from groksweep.trainables.record.study import Invocation, StudyRecord

SOURCES = "sources"
_GIT_SECONDS = 10


@dataclass(frozen=True)
class Provenance:
    invocation: Invocation
    source: bytes | None

    @classmethod
    def of(cls, file: Path | None, command: str) -> "Provenance":
        now = datetime.now().astimezone().isoformat(timespec="seconds")
        invocation = Invocation(now, without_secrets(command))
        if file is None or not file.is_file():
            return cls(invocation, None)
        text = without_secrets(file.read_text("utf-8", errors="surrogateescape"))
        copy = f"{SOURCES}/{fingerprint(text)[:8]}-{file.name}"
        commit, is_dirty = _git_state(file.resolve())
        invocation = replace(
            invocation, file=file.name, copy=copy, git_commit=commit, git_dirty=is_dirty
        )
        return cls(invocation, text.encode(errors="surrogateescape"))

    def added_to(
        self, folder: StudyFolder, record: StudyRecord, due: Container[str], *, is_news: bool
    ) -> StudyRecord:
        """Unless it has nothing to do, and is the last one over again. `due` are run ids."""
        new, place = self.invocation, len(record.invocations)
        runs = [replace(r, invocation=place) if r.run_id in due else r for r in record.runs]
        is_repeated = any(
            replace(last, at=new.at, command=new.command) == new for last in record.invocations[-1:]
        )
        if is_repeated and not (due or is_news):
            return record
        if new.copy and self.source is not None:
            write_if_changed(folder.path / new.copy, self.source)
        return replace(record, runs=runs, invocations=[*record.invocations, new])


def _git_state(file: Path) -> tuple[str | None, bool | None]:
    """Neither, without git or a commit, or for an ignored file such as an installed one."""

    def git(*arguments: str) -> str:
        command = ["git", "--no-optional-locks", "-C", str(file.parent), *arguments]
        ended = subprocess.run(command, capture_output=True, check=True, timeout=_GIT_SECONDS)
        return ended.stdout.decode(errors="replace").strip()

    try:
        commit = git("rev-parse", "HEAD")
        changes = "status", "--porcelain"
        own = git(*changes, "--ignored", "--untracked-files=all", "--", f":(literal){file.name}")
        others = git(*changes, "--untracked-files=no", "--", ":/*.py")
    except (OSError, subprocess.SubprocessError):
        return None, None
    return (None, None) if own.startswith("!!") else (commit, bool(own or others))
