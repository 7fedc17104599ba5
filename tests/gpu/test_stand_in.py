"""Each test plants a fault that a GPU would show, and that the stand-in must show too."""

import gc

import pytest
import torch

from groksweep.trainables.packs.cuda_graph import Replayed
from groksweep.trainables.packs.streams import Lane


def replayed(work, gpu, calls=5):
    warnings = []
    with Lane(gpu) as lane, lane.current():
        graph = Replayed(work, gpu, warnings.append)
        return [float(graph()) for _ in range(calls)], graph.is_captured, warnings


def test_a_tensor_left_on_the_cpu_is_refused(gpu):
    ones = torch.ones(3, device=gpu)
    with pytest.raises(RuntimeError, match="same device"):
        ones + torch.arange(3)
    with pytest.raises(RuntimeError, match="same device"):
        torch.vmap(lambda row: row * torch.ones(3))(ones[None])
    with pytest.raises(TypeError, match="numpy"):
        ones.numpy()
    assert (ones * torch.tensor(2.0)).cpu().numpy().tolist() == [2, 2, 2]


def test_a_generator_of_the_cpu_is_refused_and_the_global_ones_are_apart(gpu):
    with pytest.raises(RuntimeError, match="generator"):
        torch.empty(3, device=gpu).normal_(generator=torch.Generator())
    before = torch.get_rng_state()
    torch.randn(3, device=gpu)
    assert torch.get_rng_state().equal(before)


def test_each_call_does_its_work_once_and_draws_anew(gpu):
    total = torch.zeros((), device=gpu)
    assert replayed(lambda: total.add_(1), gpu) == ([1, 2, 3, 4, 5], True, [])
    assert len(set(replayed(lambda: torch.rand((), device=gpu), gpu)[0])) == 5


def test_a_number_of_the_host_freezes_in_a_graph(gpu):
    one, rates = torch.ones((), device=gpu), iter(range(1, 9))
    assert replayed(lambda: one * next(rates), gpu)[0] == [1, 2, 3, 3, 3]


def test_state_that_is_bound_anew_stops_in_a_graph(gpu):
    state = {"total": torch.zeros((), device=gpu)}

    def work():
        state["total"] = state["total"] + 1
        return state["total"]

    assert replayed(work, gpu)[0] == [1, 2, 3, 3, 3]


@pytest.mark.parametrize(
    "waiting",
    [float, lambda t: t.cpu(), lambda t: torch.tensor([1.0], device=t.device), lambda t: t[t > 0]],
)
def test_work_that_waits_stays_eager_with_one_warning(gpu, waiting):
    total = torch.zeros((), device=gpu)
    results, is_captured, warnings = replayed(lambda: [waiting(total), total.add_(1)][1], gpu)
    assert (results, is_captured, len(warnings)) == ([1, 2, 3, 4, 5], False, 1)


def test_a_capture_that_fails_has_done_nothing(counting):
    total, calls = torch.zeros((), device="cuda"), []

    def work():
        calls.append(total.add_(1))
        return float(total) if len(calls) == 3 else total

    results, is_captured, (warning,) = replayed(work, total.device)
    assert (results, is_captured, "not permitted" in warning) == ([1, 2, 3, 4, 5], False, True)


def test_a_capture_that_fails_leaves_the_other_graphs_of_its_stream_whole(counting):
    total, calls = torch.zeros((), device="cuda"), []

    def failing():
        calls.append(None)
        return float(total) if len(calls) == 3 else total

    with Lane(total.device) as lane, lane.current():
        good, bad = (Replayed(work, total.device, str) for work in (lambda: total.add_(1), failing))
        for _ in range(4):
            good(), bad()
            gc.collect()
        assert (float(total), good.is_captured, bad.is_captured) == (4, True, False)
        del bad
        with pytest.raises(RuntimeError, match="illegal memory access"):
            good()


def test_a_recurrent_layer_moves_the_weights_that_it_is_handed(gpu):
    layer = torch.nn.GRU(2, 2).to(gpu)
    weights = {name: weight.detach().clone() for name, weight in layer.named_parameters()}
    places = [weight.data_ptr() for weight in weights.values()]
    torch.func.functional_call(layer, weights, torch.ones(1, 2, device=gpu))
    assert set(places).isdisjoint(weight.data_ptr() for weight in weights.values())


def test_launches_are_counted_but_not_views(counting):
    rows = torch.empty(4, 4, device="cuda").zero_()
    torch._foreach_copy_(list(rows[:2]), list(rows[2:]))
    torch._foreach_copy_(list(rows.T[:2]), list(rows.T[2:]))
    rows.tolist()
    assert counting.counts == {"launches": 1 + 1 + 2 + 1, "waits": 1}
