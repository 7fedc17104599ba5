import re
from dataclasses import dataclass, replace

import pytest
import torch
from torch import nn

from groksweep.cluster.machines import memory
from groksweep.cluster.machines.memory import RAY_BYTES, WORKER_BYTES, MemoryNeed
from groksweep.cluster.machines.slots import Capacity, Machines, Slots
from groksweep.sweeps.design.request import Options, make_request
from groksweep.trainables.config.settings import Settings
from groksweep.trainables.errors import InputError
from groksweep.trainables.loop import memory as estimation
from groksweep.trainables.loop.learner import Learner
from groksweep.trainables.loop.memory import footprint
from groksweep.trainables.models.own_model import Model
from groksweep.trainables.probe import Trial, probe
from groksweep.trainables.record.progress import Stop
from tests.tiny import TINY
from tests.tiny_corpus import language_study, write_corpus

GB = 10**9
FULL = {"batch_size": 10**7}
HUGE = Settings().changed({"p": 1009, **FULL})


@dataclass(frozen=True, kw_only=True)
class Wide(Model):
    def build(self, task):
        layers = nn.Embedding(task.vocabulary, 4), nn.Flatten(), nn.Linear(8, 512), nn.GELU()
        return nn.Sequential(*layers, nn.Linear(512, task.vocabulary))


def allocators_peak(settings):
    """Of a whole step, by torch's profiler, which listens to the allocator itself."""
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        train, _ = settings.task.data_of(0)
        learner = Learner(settings, 0, torch.device("cpu"))
        learner.step(train.take(slice(settings.batch_size)), settings.lr)
    events = (event for event in profile.kineto_results.events() if event.name() == "[memory]")
    changes = [event.nbytes() for event in sorted(events, key=lambda event: event.start_ns())]
    return int(torch.tensor(changes).cumsum(0).max())


def language_model(folder):
    write_corpus(folder, {"train.txt": "w1 w2 w3 " * 4000, "valid.txt": "w1 w2 " * 50})
    changes = {"context": 64, "batch_size": 128}
    return make_request(language_study(folder), Options(set=changes)).settings["baseline"]


@pytest.mark.parametrize(
    "make",
    [
        lambda _: TINY.changed({"p": 199, **FULL}),
        lambda _: TINY.changed({"p": 199, "layer_norm": False, **FULL}),
        lambda _: TINY.changed({"p": 199, "depth": 2, "micro_batch_size": 8000, **FULL}),
        lambda _: Settings(model=Wide()).changed({"p": 131, **FULL}),
        language_model,
    ],
    ids=["transformer", "folded", "in parts", "own", "language"],
)
def test_small_batches_foretell_the_peak_of_a_large_one(tmp_path, monkeypatch, make):
    monkeypatch.setattr(estimation, "_ENOUGH_GROWTH", 1 << 20)
    settings = make(tmp_path / "corpus")
    estimate = footprint(settings)
    assert estimate.step_rows <= min(settings.batch_size, settings.task.train_size) / 4
    assert estimate.peak == pytest.approx(allocators_peak(settings), rel=0.2)


def test_a_huge_batch_is_refused_and_timed_without_being_taken(monkeypatch):
    batches, step = [], Learner.step
    monkeypatch.setattr(
        Learner, "step", lambda self, batch, lr: batches.append(batch.size) or step(self, batch, lr)
    )
    monkeypatch.setattr(estimation, "_ENOUGH_GROWTH", 4 << 20)
    monkeypatch.setattr(memory, "free_memory", lambda: 3 * GB)
    machines, need = Machines(device="cpu"), MemoryNeed.of({"small": TINY, "huge": HUGE})
    with pytest.raises(InputError, match="'huge'") as refusal:
        need.require_room(machines)
    probe(HUGE).cost(Trial(0, Stop(1), torch.device("cpu")))
    assert max(batches) < HUGE.task.train_size / 100

    part = int(re.search(r"micro_batch_size=(\d+)", str(refusal.value))[1])
    assert part > 1000
    MemoryNeed.of({"huge": replace(HUGE, micro_batch_size=part)}).require_room(machines)
    need.require_room(Machines(address="auto"))  # the driver's machine does not train


@pytest.mark.parametrize(("free", "at_once"), [(100, 8), (10, 3), (4, 1)])
def test_only_runs_that_fit_together_are_started_together(monkeypatch, free, at_once):
    monkeypatch.setattr(memory, "free_memory", lambda: free * GB + RAY_BYTES)
    need = MemoryNeed({"a": TINY}, {"a": 3 * GB - WORKER_BYTES})
    for slots in (Slots("cpu"), Slots("cpu", limit=8)):
        assert need.fitted_here(slots, is_ray_up=False).on([Capacity(8)]) == at_once


def test_a_gpu_is_shared_only_by_runs_that_fit_on_it(monkeypatch):
    monkeypatch.setattr(memory, "_gpu_bytes", lambda: 7 * GB)
    slots = MemoryNeed({"a": TINY}, {"a": 3 * GB}).fitted_here(Slots("cuda", 4), is_ray_up=True)
    assert slots.workers_per_gpu == 2


def test_on_a_cluster_the_nodes_memory_decides():
    need, slots = MemoryNeed({"a": TINY}, {"a": 3 * GB - WORKER_BYTES}), Slots("cpu")
    head, small, large = Capacity(0, 0, 99 * GB), Capacity(8, 0, 2 * GB), Capacity(8, 0, 7 * GB)
    fitted = need.fitted_to_nodes(slots, [head, small, large], can_grow=False)
    assert (fitted.resources["memory"], fitted.on([head, small, large])) == (3 * GB, 2)
    assert need.fitted_to_nodes(slots, [head, small], can_grow=True) == slots
    with pytest.raises(InputError, match="micro_batch_size"):
        need.fitted_to_nodes(slots, [head, small], can_grow=False)


@pytest.mark.parametrize(
    ("line", "folder", "names", "unlimited"),
    [
        ("0::", "", ("memory.max", "memory.current", "inactive_file"), "max"),
        (
            "4:memory:",
            "memory",
            ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
            2**63,
        ),
    ],
)
def test_the_limit_of_an_enclosing_cgroup_counts(
    tmp_path, monkeypatch, line, folder, names, unlimited
):
    (tmp_path / "own").write_text(f"2:cpu:/elsewhere\n{line}/job/step\n")
    for group, limit in (("job", 5000), ("job/step", unlimited)):
        (path := tmp_path / folder / group).mkdir(parents=True)
        (path / names[0]).write_text(f"{limit}\n")
        (path / names[1]).write_text("3000\n")
        (path / "memory.stat").write_text(f"anon 2500\n{names[2]} 400\n")
    monkeypatch.setattr(memory, "_OWN_GROUPS", tmp_path / "own")
    monkeypatch.setattr(memory, "_GROUPS", tmp_path)
    assert memory.free_memory() == 2400
