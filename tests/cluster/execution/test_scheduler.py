"""Every run is handed out once, in packs that leave no worker idle, at a constant cost per run."""

from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from groksweep.cluster.execution.messages import Order, Recipe
from groksweep.cluster.execution.scheduler import MAX_LOST_TRIALS, Scheduler, StudyPolicy, packs
from groksweep.cluster.storage.study_folder import StudyFolder
from groksweep.trainables.record.progress import Stop
from groksweep.trainables.record.study import RunRecord

KEYS = {"a": "one", "b": "one", "c": "other", "d": None}
FIXED = SimpleNamespace(until_decided=False)


def orders_of(arms):
    return [
        Order(RunRecord(str(n), arm, n, Stop(1)), None, Recipe(b"", 1, pack_key=KEYS[arm]))
        for n, arm in enumerate(arms)
    ]


@given(arms=st.lists(st.sampled_from("abcd"), max_size=700), slots=st.integers(0, 9))
def test_packs_hold_every_run_once_share_a_key_and_leave_no_slot_empty(arms, slots):
    found = packs(orders_of(arms), slots)
    assert sorted(order.run.seed for pack in found for order in pack) == list(range(len(arms)))
    for pack in found:
        assert len({order.recipe.pack_key or order.run.run_id for order in pack}) == 1
        assert len(pack) <= 256
    assert len(found) >= min(slots, len(arms))


def test_a_gpu_gets_one_list_with_all_its_packs_whatever_trains_alone():
    orders = orders_of("acd" * 5)
    first, *others = packs(orders, slots=1, merges=True)
    assert ("".join(order.run.arm for order in first), len(others)) == ("aaaaaccccc", 5)
    assert [len(pack) for pack in packs(orders, slots=2, merges=True)[:3]] == [5, 5, 1]


def test_the_runs_of_a_trial_that_tune_gave_up_on_are_handed_out_again():
    orders, returned = orders_of("a"), []
    first = iter([orders[:]])
    scheduler = Scheduler(lambda ids: returned.extend(ids) or next(first, []), lambda due: [due])
    for _ in range(MAX_LOST_TRIALS + 1):
        assert (scheduler.next_pack(), returned) == (orders, [])
        scheduler.take_back(orders, is_lost=True)
    assert (scheduler.is_finished, returned) == (True, ["0"])


@pytest.mark.parametrize("runs", [1_000, 10_000])
def test_forks_follow_their_parents_and_each_run_costs_the_same_however_many(runs, tmp_path):
    work = []
    point = SimpleNamespace(commit_files=lambda: work.append("a look at the disk"))
    waits = {str(n): (str(n - 1), point) for n in range(1, runs, 2)}

    def pack(orders):
        work.extend(orders)
        return packs(orders, slots=2)

    policy = StudyPolicy(StudyFolder(tmp_path, "s"), FIXED, orders_of("d" * runs), waits, None)
    scheduler, ended = Scheduler(policy, pack), {}
    while taken := scheduler.next_pack():
        ended[taken[0].run.run_id] = len(ended)
        scheduler.take_back(taken)
    assert (len(ended), len(work)) == (runs, 1.5 * runs)
    assert all(ended[parent] < ended[fork] for fork, (parent, _) in waits.items())
