"""The real driver, scheduler, store and worker in this process, without Ray and MLflow."""

from contextlib import contextmanager
from functools import partial
from types import SimpleNamespace
from unittest import mock

from groksweep.cluster.execution import life_cycle
from groksweep.cluster.execution.scheduler import Scheduler, packs
from groksweep.cluster.execution.store import Store
from groksweep.cluster.execution.worker import Worker, WorkerConfig
from groksweep.cluster.machines.slots import Slots
from groksweep.sweeps.commands import removing
from groksweep.sweeps.commands.dry_run import dry_run
from groksweep.sweeps.commands.run import reserved_sweep
from groksweep.sweeps.design.options import Options


class Counting:
    """The worker's line to the store. It counts the units of age that are trained."""

    def __init__(self, store):
        self.store, self.unwanted, self.trained, self._ages = store, store.heartbeat, 0, {}

    def ask(self, method, *arguments):
        answer = getattr(self.store, method)(*arguments)
        if method == "begin" and answer:
            self._ages[arguments[0]] = (
                answer.checkpoint.summary.progress.age if answer.checkpoint else 0
            )
        if method == "commit":
            age = arguments[2].summary.progress.age
            self.trained += age - self._ages[arguments[0]]
            self._ages[arguments[0]] = age
        return answer


def swept(results, study, *, pack_width=1, trains_on="cpu", **options):
    """Return the `folder`, the `notices`, and how many epochs or steps were `trained`."""
    done = SimpleNamespace(notices=[], trained=0, needed_ray=False)
    packing = {"pack_width": pack_width} if pack_width > 1 else {}

    def train(sweep, work, claim, tracker, watcher):
        store = Store(sweep.folder.live(), claim.token, work.record, dict(work.recipes))
        line = Counting(store)
        seconds = sweep.machines.save_every or 60
        terms = WorkerConfig(device=trains_on, commit_seconds=seconds, pack_width=pack_width)
        pool = SimpleNamespace(slots=Slots(trains_on), slots_up=1, drop=store.drop)
        policy = work.policy(pool, mock.Mock(), claim, tracker)
        scheduler = Scheduler(policy, partial(packs, slots=1, merges=trains_on == "cuda"))
        while pack := scheduler.next_pack():
            worker = Worker(line, [order.run.run_id for order in pack], terms)
            while not worker.is_done:
                worker.work()
            scheduler.take_back(pack)
        assert scheduler.is_finished
        assert scheduler.failure is None
        done.trained, done.needed_ray = line.trained, True
        done.notices += store.news(False).notices

    with (
        mock.patch.object(life_cycle, "_train", train),
        mock.patch.object(life_cycle, "Tracker", _Untracked),
        reserved_sweep(study, Options(dir=results, device="cpu", **packing, **options)) as sweep,
    ):
        dry_run(sweep)
        sweep.run(mock.Mock(notice=done.notices.append))
    done.folder = sweep.folder.live()
    return done


@contextmanager
def without_views():
    """`rm` then updates neither the report nor MLflow, which take seconds."""
    with mock.patch.multiple(removing, Tracker=_Untracked, current_report=mock.DEFAULT):
        yield


class _Untracked:
    page = None

    def __init__(self, folder, record, *others):
        self.record = record

    def follow(self, record):
        self.record = record

    def close(self, *, in_a_hurry):
        pass
