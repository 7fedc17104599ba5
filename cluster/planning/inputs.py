"""Whether today's code and data still give stored runs, where the settings and the source agree.

All that trusts a stored run asks here: a study for its own, the trash, a donor, a state that is
kept for forks, and a search.
"""

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import PurePath
from typing import NamedTuple

from groksweep.analysis.words import listing
from groksweep.cluster.machines.slots import Machines
from groksweep.cluster.planning.replaying import Replayer
from groksweep.cluster.storage.run_folder import Commit, RunFolder
from groksweep.trainables.own_code.own_files import OwnFiles
from groksweep.trainables.record.checkpoint import Checkpoint
from groksweep.trainables.record.progress import Row
from groksweep.trainables.record.study import ArmRecord, RunRecord
from groksweep.trainables.replay import FIRST_SECONDS, Likeness, Replay, was_on_a_cpu
from groksweep.trainables.runs import Lineage

COMES_OUT_OTHERWISE = "comes out otherwise when it is trained again"
_SECONDS_FOR_ALL_ARMS = 6.0


class StoredRun(NamedTuple):
    arm: ArmRecord
    """As it is stored."""
    run: RunRecord
    folder: RunFolder
    commit: Commit
    fork_point: RunFolder | None = None
    """Where the state may be kept that it was forked from."""


@dataclass
class Findings:
    changes: list[str] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)
    """What could not be checked. A study keeps its own runs then, and says so."""
    can_be_shared: bool = True
    to_accept: dict[str, str] = field(default_factory=dict)
    """The `accepted_files` with which today's inputs would pass."""

    def add(self, other: "Findings") -> None:
        self.changes += (one for one in other.changes if one not in self.changes)
        self.doubts += (one for one in other.doubts if one not in self.doubts)
        self.can_be_shared &= other.can_be_shared
        self.to_accept |= other.to_accept


class Inputs(Replayer):
    """Every run's files and split are compared, and one run of each stored arm is replayed."""

    def __init__(self, lineages: Mapping[str, Lineage], machines: Machines) -> None:
        super().__init__(may_use_a_gpu=machines.device != "cpu")
        self.lineages = lineages
        self._files = {arm: OwnFiles(one.own_parts) for arm, one in lineages.items()}
        self._replayed: dict[tuple[str, int], tuple[ArmRecord, Findings, dict[str, str]]] = {}
        self._doubted: defaultdict[str, dict[str, None]] = defaultdict(dict)

    @property
    def warnings(self) -> list[str]:
        return [
            f"Warning: the stored runs of {listing(arms)} are kept, but today's code and data may "
            f"not give them: {doubt}"
            for doubt, arms in self._doubted.items()
        ]

    def keep(self, name: str, findings: Findings) -> None:
        """Note that the arm of this `name` goes on with the runs that these are of."""
        for doubt in findings.doubts:
            self._doubted[doubt][name] = None

    def check(self, name: str, runs: Sequence[StoredRun], *, accepts: bool = False) -> Findings:
        """Compare the runs of one stored arm with what the arm of this `name` is asked to do."""
        found = Findings()
        if not (runs and name in self.lineages and self.lineages[name].own_parts):
            return found
        for stored in runs:
            found.add(self._of_files(name, stored, {}))
        if found.changes and not accepts:
            return found
        # The arm is held with its findings, so that its id is not used again.
        if (key := (name, id(runs[0].arm))) not in self._replayed:
            self._replayed[key] = runs[0].arm, *self._of_replays(name, runs)
        _, replayed, read = self._replayed[key]
        found = Findings()
        for stored in runs:
            found.add(self._of_files(name, stored, read))
        found.add(replayed)
        return found

    def _of_files(self, name: str, stored: StoredRun, replays_files: dict[str, str]) -> Findings:
        """A file may be elsewhere now, as after a move. The replay shows where it is read from."""
        summary, seed, found = stored.commit.summary, stored.run.seed, Findings()
        then, now = dict(summary.files), self._files[name].digests_now(summary.files)
        elsewhere = defaultdict(list)
        for file in replays_files.keys() - then.keys():
            elsewhere[PurePath(file).name].append(replays_files[file])
        for file in then.keys() - replays_files.keys():
            if digests := elsewhere[PurePath(file).name]:
                now[file] = then[file] if then[file] in digests else min(digests)
        if summary.split:
            then[split := f"split for seed {seed}"] = summary.split
            now[split] = self.lineages[name].settings.split_digest(seed)
        for file, digest in then.items():
            if file not in now:
                found.doubts.append(f"{file}, which they have read, cannot be found.")
            elif stored.arm.accepted_files.get(digest, digest) != now[file]:
                found.changes.append(f"another {file}, which its code uses")
                found.to_accept[digest] = now[file]
        found.can_be_shared = not (found.changes or found.doubts)
        return found

    def _of_replays(self, name: str, runs: Sequence[StoredRun]) -> tuple[Findings, dict[str, str]]:
        """Also return the files that were read."""
        lineage, found, read = self.lineages[name], Findings(), dict[str, str]()
        accepted = runs[0].arm.accepted_files
        stored = max(runs, key=lambda s: (_key(s, None) in accepted, s.commit.age > lineage.age))
        has_forked = lineage.parent is not None and stored.commit.age > lineage.age
        state = _state_after_its_fork(stored, lineage.age) if has_forked else None
        # Without a state to begin from, a fork's own settings show only in the whole run.
        is_whole = has_forked and not state and stored.commit.seconds <= _SECONDS_FOR_ALL_ARMS
        if has_forked and not (state or is_whole):
            found.doubts.append("no state is kept from which to check what follows the fork.")
            found.can_be_shared = False
        for start in [None, state] if state else [None]:
            replayed = self._replay_from(start, lineage, stored, is_whole=is_whole)
            if isinstance(replayed, str):
                found.doubts.append(f"a trial of it failed here. {replayed}")
                found.can_be_shared = False
                continue
            found.add(_judged(replayed, stored, start))
            read |= replayed.sample.summary.files if replayed.sample else {}
        return found, read

    def _replay_from(
        self, start: Checkpoint | None, lineage: Lineage, stored: StoredRun, *, is_whole: bool
    ) -> Replay | str:
        summary = stored.commit.summary
        rows: Iterable[Row] = stored.folder.history(stored.commit)
        if accepted := stored.arm.accepted_files.get(_key(stored, start)):
            rows, summary = json.loads(accepted), replace(summary, weights_sha256="")
            is_whole = False
        seconds = min(FIRST_SECONDS, _SECONDS_FOR_ALL_ARMS / len(self.lineages))
        return self.replay(
            lineage, stored.run, rows, summary, is_whole=is_whole, resume=start, seconds=seconds
        )


def _judged(replayed: Replay, stored: StoredRun, start: Checkpoint | None) -> Findings:
    key, summary = _key(stored, start), stored.commit.summary
    is_rounded = replayed.likeness is Likeness.CLOSE and replayed.repeats
    # On a GPU, the exact numbers depend on the pack anyway.
    is_as_good = is_rounded and not was_on_a_cpu(summary)
    found = Findings(can_be_shared=replayed.likeness is Likeness.IDENTICAL or is_as_good)
    if replayed.sample:
        found.to_accept[key] = json.dumps(_last_values(replayed.sample.rows))
    if replayed.likeness is Likeness.DIFFERENT:
        change = f"seed {stored.run.seed} {COMES_OUT_OTHERWISE}, {replayed.difference}"
        if stored.arm.accepted_on and key not in stored.arm.accepted_files:
            found.doubts.append(f"since a change was accepted, {change}.")
        else:
            found.changes.append(change)
    elif replayed.likeness is Likeness.UNKNOWN:
        place = "" if was_on_a_cpu(summary) else " that was trained on a GPU"
        found.doubts.append(f"a run{place} is {replayed.likeness}.")
    return found


def _state_after_its_fork(stored: StoredRun, age: int) -> Checkpoint | None:
    """The earliest that is kept, and from which the run has trained on."""
    folder, last = stored.folder, stored.commit
    places = [(stored.fork_point, age), *((folder, one) for one in reversed(folder.ages()))]
    for place, at in places:
        commit = place.commit_at(at) if place and age <= at < last.age else None
        if not (place and commit) or commit.summary.unsaved:
            continue
        if folder.history(last).begins_with(commit.history) and (found := place.checkpoint(commit)):
            return found
    return None


def _key(stored: StoredRun, start: Checkpoint | None) -> str:
    """Among the `accepted_files`: once a change is accepted, later replays have to match that."""
    return f"seed {stored.run.seed} from {start.summary.progress.age if start else 0}"


def _last_values(rows: list[Row]) -> list[Row]:
    """The first row, which rounding has not reached, and the last that has each measure."""
    last = {name: place for place, row in enumerate(rows) for name in row}
    return [rows[place] for place in sorted({0, *last.values()})] if rows else []
