"""Find how far a user's code can be fused: try it in a pack, and compare with runs alone."""

import io
import random
from collections.abc import Callable
from contextlib import redirect_stdout
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from groksweep.trainables.config.run_settings import RunSettings
from groksweep.trainables.config.settings import Settings
from groksweep.trainables.custom.user_code import Ownership, described, users_place
from groksweep.trainables.loop.learner import Learner
from groksweep.trainables.models.transformer import Transformer
from groksweep.trainables.numerics.determinism import repeatable
from groksweep.trainables.packs.cuda_graph import WARM_UP_CALLS, is_out_of_memory
from groksweep.trainables.packs.fused import Fused
from groksweep.trainables.packs.fused_hooks import UnfusableError
from groksweep.trainables.packs.shared_code import digest_of, is_known, shared_code_of
from groksweep.trainables.packs.streams import Lane
from groksweep.trainables.packs.ways import Way, pack_key, possible_ways, shared_own_parts
from groksweep.trainables.parts.interfaces import Examples

_ROWS, _STEPS, _EPOCHS = 32, 2, WARM_UP_CALLS + 2
"""An epoch has one evaluation, which then is replayed twice."""
_TOLERANCE = 1e-3
_STRAY_SHARE = 0.02
"""Where a gradient is only rounding error, an optimizer that normalizes it magnifies that."""
_CAUSES = {
    "data-dependent control flow": "branches on a tensor, or on context.step or context.lr",
    ".item()": "reads a tensor, or context.step or context.lr, as a Python number",
    "unhashable type: '_Number'": "looks context.step up in a set or a dict",
    "randomness": "draws from torch's global generator, as dropout does",
}

_CPU = torch.device("cpu")
_T = TypeVar("_T")
_found: dict[object, Way] = {}


def way_of(settings: RunSettings, device: torch.device = _CPU) -> Way:
    """The best that gives the results of runs alone. It is tried once in a process."""
    ways = possible_ways(settings)
    if not isinstance(settings, Settings) or ways[0].shares == "nothing":
        return ways[0]
    if not (parts := shared_own_parts(settings, ways[0])):
        return ways[0]
    code = digest_of(parts, Ownership(settings.own_parts))
    key = pack_key(settings, ways[0]), repr(settings.task), code, device.type
    if key not in _found:
        with repeatable(device, settings.threads), Lane(device) as lane, lane.current():
            _found[key] = _first_sound(ways, _without_rounding(settings), device)
    return _found[key]


def _first_sound(ways: list[Way], settings: Settings, device: torch.device) -> Way:
    reason = ways[0].reason
    for way in ways[:-1]:
        try:
            with redirect_stdout(io.StringIO()) as printed:
                return replace(_tried(way, settings, device, printed), reason=reason)
        except Exception as error:
            if is_out_of_memory(error):
                raise
            reason = _cause(error)
    return replace(ways[-1], reason=reason)


def _without_rounding(settings: Settings) -> Settings:
    """Or with less of it, so that it does not pass for a difference."""
    model = settings.model
    if isinstance(model, Transformer) and model.precision == "bfloat16":
        model = replace(model, precision="float32")
    return replace(settings, model=model, tf32=False, eps=max(settings.eps, 1e-3))


def _cause(error: Exception) -> str:
    if isinstance(error, UnfusableError):
        return str(error)
    for words, cause in _CAUSES.items():
        if words in str(error):
            return f"{users_place(error) or 'the code'} {cause}"
    return described(error).partition("\n")[0][:200]


@dataclass
class _Sample:
    """A run on a few of its examples."""

    settings: Settings
    learner: Learner
    train: Examples
    val: Examples

    @classmethod
    def of(cls, settings: Settings, seed: int, device: torch.device) -> "_Sample":
        """Its age depends on its seed, as ages differ in a pack."""
        splits = (split.take(slice(_ROWS)).to(device) for split in settings.data_of(seed))
        sample = cls(settings, Learner(settings, seed, device), *splits)
        for _ in range(1 + seed):
            sample.learner.step(sample.train.take(slice(sample.rows)), settings.lr)
        return sample

    @property
    def rows(self) -> int:
        return min(self.settings.batch_size, self.train.size)

    def batches(self) -> list[Examples]:
        if self.settings.task._has_fresh_batches:
            return [self.learner.fresh_batch(self.rows, ahead) for ahead in range(_STEPS)]
        places = torch.arange(self.rows, device=self.train.targets.device) + self.learner.steps
        return [self.train.take((places + 3 * step) % self.train.size) for step in range(_STEPS)]

    def rates(self) -> list[float]:
        return [self.settings.lr / (1 + (self.learner.steps + s) % 3) for s in range(_STEPS)]

    def scores(self) -> list[float]:
        return [self.learner.evaluate(split)[0] for split in (self.train, self.val)]


def _tried(way: Way, settings: Settings, device: torch.device, printed: io.StringIO) -> Way:
    alone, packed = ([_Sample.of(settings, seed, device) for seed in range(2)] for _ in range(2))
    starts = [sample.learner.parameters.clone() for sample in alone]
    fused = Fused(packed[0], way, len(packed), warn=lambda text: None)
    code = shared_code_of(fused.lender, way)
    _require_alike(code, way, [sample.learner for sample in packed])
    fused.seat(packed)
    shared = partial(_without_side_effects, printed)
    for _ in range(_EPOCHS):
        ours, theirs = _epoch_fused(fused, way, packed, shared), list(map(_epoch_alone, alone))
        _require_close("the loss", torch.tensor(ours), torch.tensor(theirs), stray_share=0)
    for one, other, start in zip(packed, alone, starts, strict=True):
        _require_same_state(one.learner, other.learner, start)
    _require_alike(code, way, [fused.lender, *(sample.learner for sample in (*alone, *packed))])
    if fused.lender.files.has_written:
        raise UnfusableError("the code writes a file")
    keeps_state = way.shares == "step" and bool(alone[0].learner.hook_tensors())
    return replace(way, keeps_state=keeps_state, code=code)


def _epoch_alone(sample: _Sample) -> list[float]:
    steps = list(zip(sample.batches(), sample.rates(), strict=True))
    return [*(float(sample.learner.step(batch, lr)) for batch, lr in steps), *sample.scores()]


def _epoch_fused(
    fused: Fused, way: Way, samples: list[_Sample], shared: Callable[..., Any]
) -> list[list[float]]:
    rates, rows = [sample.rates() for sample in samples], samples[0].rows
    fused.begin_epoch([Examples.joined(sample.batches()) for sample in samples], rates)
    if way.shares == "step":
        for _ in range(_STEPS):
            shared(partial(fused.step, rows))
        fused.hand_back(_STEPS)
        found: list[list[float]] = fused.objectives.tolist()
    else:
        found = [[] for _ in samples]
        for step in range(_STEPS):
            passes = shared(partial(fused.passes, rows))
            for place, (batch, passed) in enumerate(passes):
                objective = samples[place].learner.step(batch, rates[place][step], passed)
                found[place].append(float(objective))
        fused.judge([sample.learner.judged_parameters for sample in samples])
    if way.shares_scores:
        scores = [[row["train_loss"], row["val_loss"]] for row in shared(fused.scores)()]
    else:
        scores = [sample.scores() for sample in samples]
    return [own + more for own, more in zip(found, scores, strict=True)]


def _without_side_effects(printed: io.StringIO, work: Callable[[], _T]) -> _T:
    """One in shared code would happen once for all runs, and in a graph never again."""

    def generators() -> object:
        return random.getstate(), [np.ravel(one).tolist() for one in np.random.get_state()]

    before, length = generators(), printed.tell()
    result = work()
    if generators() != before:
        raise UnfusableError("the code draws from Python's or NumPy's global generator")
    if printed.tell() != length:
        raise UnfusableError("the code prints")
    return result


def _require_alike(code: str, way: Way, learners: list[Learner]) -> None:
    if not is_known(code):
        raise UnfusableError("the code holds an object whose state cannot be read")
    if any(shared_code_of(learner, way) != code for learner in learners):
        raise UnfusableError(
            "the code has state of its own, outside parameters, buffers and context.state"
        )


def _require_same_state(ours: Learner, theirs: Learner, start: Tensor) -> None:
    rounding = 8 * torch.finfo(start.dtype).eps * start.abs()
    moved = ours.parameters - start, theirs.parameters - start
    _require_close("the weights", *moved, rounding=rounding)
    buffers = theirs.network.untrained_state()
    for name, buffer in ours.network.untrained_state().items():
        _require_close(f"the buffer {name}", buffer.double(), buffers[name].double())


def _require_close(
    what: str,
    ours: Tensor,
    theirs: Tensor,
    stray_share: float = _STRAY_SHARE,
    rounding: Tensor | float = 0,
) -> None:
    allowed = _TOLERANCE * (theirs.abs() + theirs.abs().nanmean()) + rounding
    agrees = ((ours - theirs).abs() <= allowed) | ~(ours.isfinite() | theirs.isfinite())
    if (~agrees).sum() > stray_share * agrees.numel():
        raise UnfusableError(f"in a trial, {what} came out otherwise than in a run alone")
