"""Sort runs into packs, and train those side by side, in as much memory as there is."""

import gc
import math
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import NamedTuple
from weakref import WeakKeyDictionary

import torch

from groksweep.trainables.loop.training import Run
from groksweep.trainables.models.transformer import Transformer
from groksweep.trainables.numerics.determinism import repeatable
from groksweep.trainables.own_code.user_code import described
from groksweep.trainables.packs.cuda_graph import is_out_of_memory
from groksweep.trainables.packs.fusion_modes import FusionMode, pack_key, shared_code_of
from groksweep.trainables.packs.pack import Pack, Stops
from groksweep.trainables.packs.streams import MAX_LANES
from groksweep.trainables.packs.trial import fusion_mode_of
from groksweep.trainables.parts.interfaces import EVALUATED_AT_ONCE
from groksweep.trainables.record.progress import Stop

_USABLE_MEMORY = 0.8


def usable_bytes(device: torch.device, sharers: int = 1) -> float:
    """Of the free memory, if `sharers` processes divide it."""
    if device.type != "cuda":
        return math.inf
    gc.collect()  # the runs of the process's last packs
    torch.cuda.empty_cache()
    free, total = torch.cuda.mem_get_info(device)
    return _USABLE_MEMORY * min(free, total / sharers)


def bytes_per_run(run: Run) -> int:
    """A generous estimate. Two batch sizes have a graph each, and evaluation has its own."""
    settings = run.settings
    model, batch = settings.model, settings.largest_batch
    if isinstance(model, Transformer):
        activations = model.activation_count(settings.task.vocabulary, batch)
    else:
        activations = 2 * max(batch, EVALUATED_AT_ONCE) * sum(map(sum, settings.shapes.values()))
    numbers = 3 * activations + 16 * settings.parameter_count
    examples = sum(part.nbytes for part in (*run.train, *run.val))
    return run.learner.parameters.element_size() * numbers + 4 * examples


class _Seat(NamedTuple):
    key: object
    mode: FusionMode
    size: int


class Packs:
    """Its runs have one device. `attending` surrounds the user's code of a single run.

    Attributes:
        width: the most runs that train at once. Running out of memory halves it.
        notices: what the user should be told. The caller empties it.
        failures: the runs whose own code has failed, and which cannot go on. Likewise.
    """

    def __init__(
        self,
        width: int,
        memory: float = math.inf,
        attending: Callable[[Run], AbstractContextManager[object]] = nullcontext,
    ) -> None:
        self.width, self._memory, self._attending = width, memory, attending
        self.notices: list[str] = []
        self.failures: dict[Run, Exception] = {}
        self.live: dict[object, Pack] = {}
        self._seats: WeakKeyDictionary[Run, _Seat] = WeakKeyDictionary()

    def admit(self, run: Run) -> bool:
        """Whether the run can train in a pack."""
        if run not in self._seats:
            mode = fusion_mode_of(run.settings, run.device)
            if (key := pack_key(run.settings, mode)) is None or not _is_as_tried(run, mode):
                return False
            examples = tuple((part.shape, part.dtype) for part in (*run.train, *run.val))
            self._seats[run] = _Seat((key, examples), mode, bytes_per_run(run))
        return True

    def can_trust(self, run: Run) -> bool:
        """Not once its code has changed something that the pack has a copy of."""
        return _is_as_tried(run, self._seats[run].mode)

    def has_room(self, runs: Collection[Run]) -> bool:
        """For one more like the last."""
        seats = [self._seats[run] for run in runs]
        needed = sum(seat.size for seat in [*seats, *seats[-1:]])
        is_within = needed <= self._memory and len({seat.key for seat in seats}) <= MAX_LANES
        return len(runs) < self.width and is_within

    def advance(self, stops: Stops, seconds: float = math.inf) -> None:
        """Train the first unfinished runs until one of them ends or fails, or for `seconds`."""
        deadline = time.monotonic() + seconds
        waiting = {run: stop for run, stop in stops.items() if not stop.reached(run.progress)}
        while waiting:
            first, width = next(iter(waiting)), self.width
            with repeatable(first.device, first.settings.threads):
                self._train_one_epoch(self._sorted(waiting))
            has_ended = any(stop.reached(run.progress) for run, stop in waiting.items())
            is_late = time.monotonic() >= deadline and self.width == width
            if has_ended or self.failures or is_late:
                return

    def notice(self, text: str) -> None:
        if text not in self.notices:
            self.notices.append(text)

    @contextmanager
    def turn_of(self, run: Run) -> Iterator[None]:
        try:
            with self._attending(run) if run.settings.own_parts else nullcontext():
                yield
        except Exception as error:
            self.failures[run] = error

    def makes_room_after(self, error: Exception, runs: int) -> bool:
        """Whether a run that could not be built beside so many others should be tried later."""
        if is_worth_it := runs > 0 and is_out_of_memory(error):
            self._narrow(runs)
        return is_worth_it

    def close(self, kept: Collection[object] = ()) -> None:
        for key in self.live.keys() - kept:
            pack = self.live.pop(key)
            pack.release()
            pack.lane.close()

    def _narrow(self, runs: int) -> None:
        self.width = max(1, runs // 2)
        self.notice(f"Out of memory, so the packs go on with {self.width} at once.")

    def _sorted(self, stops: Stops) -> dict[Pack, Stops]:
        by_key: defaultdict[object, dict[Run, Stop]] = defaultdict(dict)
        for run in list(stops)[: self.width]:
            if not self.admit(run):
                raise ValueError("This run trains alone.")
            if (key := self._seats[run].key) in by_key or len(by_key) < MAX_LANES:
                by_key[key][run] = stops[run]
        self.close(kept=by_key.keys())
        for key, (first, *_) in by_key.items():
            if key not in self.live:
                self.live[key] = Pack(self._seats[first].mode, first.device, self)
        return {self.live[key]: own for key, own in by_key.items()}

    def _train_one_epoch(self, packs: dict[Pack, Stops]) -> None:
        epochs = {pack: pack.epoch(stops) for pack, stops in packs.items()}
        runs, lacks_memory, failed = sum(map(len, packs.values())), False, []
        for is_reading in (False, True):  # the device gets all its work before any is read
            for pack, epoch in epochs.items():
                try:
                    with pack.lane.current(joins=is_reading):
                        next(epoch, None)
                except Exception as error:
                    failed.append(pack)
                    is_narrowest = runs == 1 and (pack.fused is None or pack.fused.size == 1)
                    if is_out_of_memory(error) and not is_narrowest:
                        lacks_memory = True
                    else:
                        pack.set_back()
                        cause = described(error).partition("\n")[0]
                        self.notice(f"A pack goes on run by run for now, after this: {cause}")
        if lacks_memory or any(map(is_out_of_memory, self.failures.values())):
            self._narrow(runs)
            failed = list(packs)
        for pack in failed:  # outside the handler, whose traceback holds the step's tensors
            pack.release()
        for pack in failed:
            begun = (run for run in packs[pack] if run.is_within_unit and run not in self.failures)
            pack.train_alone({run: packs[pack][run] for run in begun})


def _is_as_tried(run: Run, mode: FusionMode) -> bool:
    return not run.has_edited_examples and shared_code_of(run.learner, mode) == mode.code
