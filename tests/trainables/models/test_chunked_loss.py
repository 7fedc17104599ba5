import pytest
import torch
import torch.nn.functional as F
from torch.utils._python_dispatch import TorchDispatchMode

from groksweep.trainables.models import chunked_loss
from groksweep.trainables.models.chunked_loss import (
    GPU_ROWS,
    ROWS,
    TILE,
    chunked_cross_entropy,
    score,
)


def problem(rows, vocabulary, scale=1.0, dtype=torch.float64):
    draws = torch.Generator().manual_seed(rows)
    hidden, unembed = (torch.randn(n, 6, generator=draws, dtype=dtype) for n in (rows, vocabulary))
    targets = torch.randint(vocabulary, (rows,), generator=draws)
    targets[-1] = vocabulary - 1
    return scale * hidden, unembed, targets


def plain_loss(hidden, unembed, targets):
    return F.cross_entropy(hidden @ unembed.T, targets)


def loss_and_gradients(function, hidden, unembed, targets):
    leaves = [tensor.clone().requires_grad_() for tensor in (hidden, unembed)]
    loss = function(*leaves, targets)
    return loss, *torch.autograd.grad(0.3 * loss, leaves)


class Recorded(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.largest = self.multiplications = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        if isinstance(result, torch.Tensor):
            self.largest = max(self.largest, result.numel())
        if function.overloadpacket.__name__ in ("mm", "addmm_"):
            self.multiplications += result.numel() * len(args[-1])
        return result


@pytest.mark.parametrize(
    ("rows", "vocabulary"), [(1, 2), (7, TILE), (ROWS, TILE + 1), (2 * ROWS + 3, 2 * TILE + 77)]
)
@pytest.mark.parametrize("scale", [1.0, 1000.0])
def test_the_loss_and_its_gradients_equal_the_plain_ones(rows, vocabulary, scale):
    arguments = problem(rows, vocabulary, scale)
    torch.testing.assert_close(
        loss_and_gradients(chunked_cross_entropy, *arguments),
        loss_and_gradients(plain_loss, *arguments),
        rtol=1e-9,
        atol=1e-9,
    )


def test_float32_is_as_near_the_truth_as_its_precision():
    arguments = problem(ROWS + 5, 3 * TILE, dtype=torch.float32)
    truth = loss_and_gradients(plain_loss, *(t.double() for t in arguments[:2]), arguments[2])
    found = loss_and_gradients(chunked_cross_entropy, *arguments)
    torch.testing.assert_close(found, truth, rtol=1e-5, atol=1e-8, check_dtype=False)


def test_scores_without_gradients_are_those_of_each_row():
    hidden, unembed, targets = problem(ROWS + 9, 2 * TILE + 1)
    logits = hidden @ unembed.T
    targets[::2] = logits.argmax(dim=-1)[::2]
    losses, correct = score(hidden, unembed, targets)
    torch.testing.assert_close(losses, F.cross_entropy(logits, targets, reduction="none"))
    assert torch.equal(correct, logits.argmax(dim=-1) == targets)


def test_the_way_for_a_gpu_is_exact_too(monkeypatch):
    monkeypatch.setattr(chunked_loss, "_by_tiles", chunked_loss._by_rows)
    arguments = problem(GPU_ROWS + 3, 50)
    torch.testing.assert_close(
        loss_and_gradients(chunked_cross_entropy, *arguments),
        loss_and_gradients(plain_loss, *arguments),
    )


def test_under_autocast_the_products_are_bfloat16_and_the_results_float32():
    arguments = problem(GPU_ROWS + 3, 50, dtype=torch.float32)
    with torch.autocast("cpu", torch.bfloat16):
        found = loss_and_gradients(chunked_cross_entropy, *arguments)
    for ours, exact in zip(found, loss_and_gradients(plain_loss, *arguments), strict=True):
        assert ours.dtype == torch.float32
        assert 1e-6 < (ours - exact).norm() / exact.norm() < 0.02


def test_it_holds_one_chunk_of_logits_and_multiplies_three_times():
    rows, vocabulary = 4 * ROWS, 2 * TILE
    arguments = problem(rows, vocabulary)
    with Recorded() as recorded:
        loss_and_gradients(chunked_cross_entropy, *arguments)
    assert recorded.largest == ROWS * vocabulary
    assert recorded.multiplications == 3 * rows * vocabulary * 6
