"""Whether today's code and data still give stored runs, where the settings and the source agree.

All that trusts a stored run asks here: a study for its own, the trash, a donor, a state that is
kept for forks, and a search.
"""

import json
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import cache, partial
from itertools import islice
from pathlib import PurePath
from typing import Any, NamedTuple

import torch

from groksweep.analysis.words import listing
from groksweep.cluster.machines.slots import Machines
from groksweep.cluster.machines.trials import Attempt, as_in_a_worker, silently, trying_on
from groksweep.cluster.storage.run_folder import Commit, RunFolder
from groksweep.trainables.own_code.own_files import OwnFiles
from groksweep.trainables.record.checkpoint import Checkpoint
from groksweep.trainables.record.progress import Row
from groksweep.trainables.record.study import ArmRecord, RunRecord
from groksweep.trainables.replay import (
    FIRST_SECONDS,
    MOST_FIRST_ROWS,
    Likeness,
    Replay,
    Sample,
    expects_bits,
    is_a_result,
    replay,
    was_on_a_cpu,
)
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


class Inputs:
    """Every run's files and split are compared, and one run of each stored arm is replayed."""

    def __init__(
        self,
        lineages: Mapping[str, Lineage],
        has_gpu: bool,
        worker_on: Callable[[torch.device], Attempt],
    ) -> None:
        self.lineages = lineages
        self._has_gpu, self._worker_on = has_gpu, worker_on
        self._files = {arm: OwnFiles(one.own_parts) for arm, one in lineages.items()}
        self._replayed: dict[tuple[str, int], tuple[ArmRecord, Findings, dict[str, str]]] = {}
        self._doubted: defaultdict[str, dict[str, None]] = defaultdict(dict)

    @classmethod
    @contextmanager
    def of(cls, lineages: Mapping[str, Lineage], machines: Machines) -> Iterator["Inputs"]:
        has_own_code = any(one.own_parts for one in lineages.values())
        has_gpu = has_own_code and machines.device != "cpu" and torch.cuda.is_available()
        with ExitStack() as stack:
            worker_on = cache(lambda device: stack.enter_context(as_in_a_worker(device)))
            yield cls(lineages, has_gpu, worker_on)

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
            replayed = self._replay(lineage, stored, start, is_whole=is_whole)
            if isinstance(replayed, str):
                found.doubts.append(f"a trial of it failed here. {replayed}")
                found.can_be_shared = False
                continue
            found.add(_judged(replayed, lineage, stored, start))
            read |= replayed.sample.summary.files if replayed.sample else {}
        return found, read

    def _replay(
        self, lineage: Lineage, stored: StoredRun, start: Checkpoint | None, *, is_whole: bool
    ) -> Replay | str:
        """This process is quicker. But only one that is like a worker can show a difference."""
        summary, history = stored.commit.summary, stored.folder.history(stored.commit)
        if accepted := stored.arm.accepted_files.get(_key(stored, start)):
            rows: list[Row] = json.loads(accepted)
            summary, is_whole = replace(summary, weights_sha256=""), False
        else:
            later = (
                row for row in history if not start or row[summary.progress.unit] > _age(start)
            )
            rows = list(later if is_whole else islice(later, MOST_FIRST_ROWS))
        device = torch.device("cuda" if self._has_gpu and not was_on_a_cpu(summary) else "cpu")
        seconds = min(FIRST_SECONDS, _SECONDS_FOR_ALL_ARMS / len(self.lineages))

        def tried(attempt: Attempt) -> Replay | str:
            run = lineage, stored.run.seed, stored.run.stop, rows, summary
            options = {"is_whole": is_whole, "device": device, "resume": start, "seconds": seconds}
            found = attempt(partial(_silent_replay, *run, **options), lineage.own_parts)
            assert isinstance(found, Replay | str)
            return found

        here = None
        if device.type == "cpu":
            with trying_on(device) as attempt:
                here = tried(attempt)
            if isinstance(here, str) or here.likeness is Likeness.IDENTICAL:
                return here
            if here.is_same and not (here.repeats and expects_bits(lineage, summary, device)):
                return here
        lineage.prepare([stored.run.seed])
        while isinstance(found := tried(self._worker_on(device)), Replay):
            # A measure that differs in every process is one of the process, such as its memory.
            if not (here and here.sample and found.measure and found.now is not None):
                break
            theirs = (row for row in here.sample.rows if row[found.unit] == found.age)
            is_steady = next(theirs, {}).get(found.measure, found.now) == found.now
            if is_steady or is_a_result(found.measure, lineage):
                break
            rows = [{k: value for k, value in row.items() if k != found.measure} for row in rows]
        return found


def _silent_replay(*arguments: Any, **options: Any) -> Replay:
    with silently():
        found = replay(*arguments, **options)
    if found.sample is None:
        return found
    return replace(found, sample=Sample(found.sample.rows, Checkpoint(found.sample.summary, b"")))


def _judged(
    replayed: Replay, lineage: Lineage, stored: StoredRun, start: Checkpoint | None
) -> Findings:
    key, summary = _key(stored, start), stored.commit.summary
    is_rounded = replayed.likeness is Likeness.CLOSE and replayed.repeats
    # On a GPU, the exact numbers depend on the pack anyway.
    is_as_good = is_rounded and not was_on_a_cpu(summary)
    found = Findings(can_be_shared=replayed.likeness is Likeness.IDENTICAL or is_as_good)
    if replayed.sample:
        found.to_accept[key] = json.dumps(_last_values(replayed.sample.rows))
    if replayed.likeness is Likeness.DIFFERENT:
        change = f"seed {stored.run.seed} {COMES_OUT_OTHERWISE}: {replayed.difference}"
        if stored.arm.accepted_on and key not in stored.arm.accepted_files:
            found.doubts.append(f"since a change was accepted, {change}.")
        else:
            found.changes.append(change)
    elif replayed.likeness is Likeness.UNKNOWN:
        place = "" if was_on_a_cpu(summary) else " that was trained on a GPU"
        found.doubts.append(f"a run{place} is {replayed.likeness}.")
    elif is_rounded and expects_bits(lineage, summary, "cpu") and not stored.arm.accepted_on:
        found.doubts.append("they come out nearly the same, and no longer to the bit.")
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
    return f"seed {stored.run.seed} from {_age(start)}"


def _age(start: Checkpoint | None) -> int:
    return start.summary.progress.age if start else 0


def _last_values(rows: list[Row]) -> list[Row]:
    """The first row, which rounding has not reached, and the last that has each measure."""
    last = {name: place for place, row in enumerate(rows) for name in row}
    return [rows[place] for place in sorted({0, *last.values()})] if rows else []
