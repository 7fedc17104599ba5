"""Make a stored study's arms again, from the copies of its code and the settings on record."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from dataclasses import replace
from pathlib import Path

from groksweep.cluster.follow_ups.stored import stored_parts
from groksweep.cluster.storage.differences import is_same
from groksweep.cluster.storage.provenance import SOURCES
from groksweep.cluster.storage.study_folder import StudyFolder
from groksweep.sweeps.corpus.preparation import prepared
from groksweep.sweeps.design.catalog import study_in
from groksweep.sweeps.design.study import Study
from groksweep.trainables.config.run_settings import RunSettings
from groksweep.trainables.errors import InputError
from groksweep.trainables.own_code.folder_listing import SCRATCH_PREFIX, entries_of
from groksweep.trainables.own_code.working_folder import ABOVE
from groksweep.trainables.record.events import parsed
from groksweep.trainables.record.study import ArmRecord, Invocation, RunRecord, StudyRecord
from groksweep.trainables.runs import Lineage


def invocation_of(record: StudyRecord, run: RunRecord) -> Invocation | None:
    """The one that trained it. If that kept no modules, the first later one that did."""
    later = [one for one in record.invocations[run.invocation or 0 :] if one.copy]
    return next((one for one in later if one.digests), later[0] if later else None)


@contextmanager
def loaded_from_copies(
    folder: StudyFolder, record: StudyRecord, invocation: Invocation | None
) -> Iterator[Study | None]:
    """Load the copies in a scratch folder that shows them in the place of today's files.

    All else around them is as it is here, so that the code finds its data.
    """
    if invocation is None or invocation.copy is None or invocation.file is None:
        yield None
        return
    copy, name = (folder.path / invocation.copy).resolve(), Path(invocation.file).name
    if not copy.is_relative_to(folder.path.resolve() / SOURCES) or not copy.is_file():
        raise InputError(f"The copy of the study's file, {invocation.copy}, is missing.")
    with tempfile.TemporaryDirectory(prefix=SCRATCH_PREFIX) as scratch:
        root = Path(scratch).resolve()
        here, home = (
            root.joinpath(*place.resolve().parts[1:])
            for place in (Path.cwd(), Path(invocation.folder).expanduser())
        )
        for place in (here, home):
            place.mkdir(parents=True, exist_ok=True)
        source, target = copy.parent, home
        while invocation.digests and source.is_dir() and target.is_relative_to(root):
            shutil.copytree(source, target, dirs_exist_ok=True)
            source, target = source / ABOVE, target.parent
        shutil.copyfile(copy, home / name)
        for shown in [root, *filter(Path.is_dir, root.rglob("*"))]:
            for entry in entries_of(Path(root.anchor) / shown.relative_to(root)):
                if not (shown / entry.name).exists() and entry.name != "__pycache__":
                    (shown / entry.name).symlink_to(entry)
        with chdir(here):
            yield study_in(home / name, record.study)


def stored_lineage(study: Study | None, record: StudyRecord, run: RunRecord) -> Lineage:
    """Raise `InputError` unless it gives the run's id, which is made of all its settings."""
    if study and record.design["quick"] and study.quick.base:
        study = replace(study, base=study.quick.base)

    def lineage(name: str, arm: ArmRecord) -> Lineage:
        if record.tuned_by and name in record.tuned_by.by_name:
            name = record.tuned_by.by_name[name].arm
        settings = _as_stored(_written(study, name, arm), arm).to_horizon(run.stop.horizon)
        if arm.fork is None:
            return Lineage(settings)
        return Lineage(settings, lineage(arm.fork.arm, arm.fork.parent), arm.fork.age)

    found = lineage(run.arm, record.arms[run.arm])
    if found.run_id(run.arm, run.seed, run.stop.horizon) != run.run_id:
        raise InputError("Its stored code gives other settings than it was trained with.")
    found.prepare([run.seed])
    return found


def _written(study: Study | None, name: str, arm: ArmRecord) -> RunSettings:
    """The arm as its file has it. One of built-in parts alone needs no file."""
    if study and any(one.name == name for one in study.arms):
        return study.arm_settings([name])[name]
    if arm.code or arm.other_code or arm.is_loop:
        raise InputError(
            "Its code is in no stored file, as with a study from a notebook. Put the study into "
            "a file, and give that to `groksweep run` once."
        )
    return stored_parts(arm)


def _as_stored(settings: RunSettings, arm: ArmRecord) -> RunSettings:
    """Options may have changed what the file says, and so may a search."""
    stored = arm.asked_settings
    events = {name: parsed(text) for name, text in arm.named_events.items()}
    settings = settings.watching(events, has_kappa=arm.has_kappa)
    for names in (stored.keys() & {"method"}, stored.keys()):  # a method brings its own settings
        now = settings.flat()
        changed = [
            n for n in names if settings.takes(n) and not is_same(stored[n], now.get(n, ...))
        ]
        settings = settings.restored({name: stored[name] for name in changed})
    return prepared({"": settings})[""]
