"""Seed a script, and tell its run of its files and its weights.

Before an optimizer changes the weights, the watcher reads what the script has logged. Only at a
step that could matter does it keep the weights, and wait for the run's word. So a run ends at
the same weights every time, and most steps cost no call.
"""

from __future__ import annotations

import atexit
import builtins
import io
import json
import math
import os
import random
import signal
import socket
import sys
import time
import traceback
import weakref
from collections.abc import Callable, Mapping
from contextlib import suppress
from fnmatch import fnmatch
from functools import partial, wraps
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from itertools import count
from pathlib import Path
from typing import Any

from .children import SCRATCH, watch_children
from .launcher import use_sources
from .records import RecordError, Records
from .trackers import Trackers
from .weights import Weights

ORDERS, SOCKET, WEIGHTS = "orders.json", "socket", "weights.pt"
"""Files in the scratch folder."""

_scratch = os.environ.get(SCRATCH, "")
_NESTED = "GROKSWEEP_NESTED"
_SECONDS_PER_CALL = 1.0
_LIBRARIES = ("site-packages", "dist-packages", "__pycache__")
_NOT_THE_USERS = (str(Path(os.__file__).parent), str(Path(__file__).parent), "<", "/proc/", "/sys/")
_SEEDING = {
    "random": ["seed"],
    "numpy.random": ["seed", "default_rng"],
    "torch": ["manual_seed"],
}
"""By module. The first function seeds its global generator."""


def install() -> None:
    orders = json.loads(Path(_scratch, ORDERS).read_bytes())
    watch_children(_scratch)
    files = _Files(orders["events"])
    use_sources(orders["sources"], files.opens)
    _write_line_by_line(orders["records"]["file"])
    # Workers of a pool would all draw the same numbers.
    is_a_helper = sys.argv[:1] == ["-c"] and _NESTED in os.environ
    os.environ[_NESTED] = "1"
    shift = orders["seed"] if orders["shift_seeds"] else 0
    seed = partial(_seed, None if is_a_helper else orders["seed"], shift)

    def patch_torch(torch: Any) -> None:
        seed(torch)
        files.watch(torch.serialization, "_open_zipfile_writer", 0)
        hooks = sys.modules["torch.optim.optimizer"]
        if hasattr(hooks, "register_optimizer_step_pre_hook") and os.getenv("RANK", "0") == "0":
            hooks.register_optimizer_step_pre_hook(_Training(torch, orders).before_update)

    seed(random)
    patches = Trackers(_scratch).patches()
    patches.update({"numpy.random": seed, "torch": patch_torch})
    patches["safetensors.torch"] = lambda module: files.watch(module, "serialize_file", 1)
    sys.meta_path.insert(0, _AfterImport(patches))


def _ask(subject: str, *arguments: object) -> Any:
    """Each call connects anew, so any thread or child process can make one."""
    with socket.socket(socket.AF_UNIX) as line:
        line.connect(f"{_scratch}/{SOCKET}")
        line.sendall(f"{json.dumps([subject, arguments])}\n".encode())
        with line.makefile("rb") as answer:
            return json.loads(answer.readline())


def _seed(seed: int | None, shift: int, module: Any) -> None:
    """Also tell the run of each line that seeds the module later. `shift` is added there."""
    names = _SEEDING[module.__name__]
    if seed is not None:
        getattr(module, names[0])(seed % 2**32 if module.__name__ == "numpy.random" else seed)
    told, process, unseeded = set(), os.getpid(), count(1)

    def telling(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(function)
        def seeding(*arguments: Any, **keywords: Any) -> Any:
            value = next(iter((*arguments, *keywords.values())), None)
            frames = traceback.walk_stack(sys._getframe(1))
            places = ((frame.f_code.co_filename, line) for frame, line in frames)
            place = next((one for one in places if _may_be_the_users(one[0])), None)
            is_the_users = place and os.getpid() == process
            if is_the_users and value is None and seed is not None and name == "default_rng":
                return function([seed, next(unseeded)])
            if not (place and is_the_users and isinstance(value, int)):
                return function(*arguments, **keywords)
            if place not in told:
                told.add(place)
                _ask("seeded", f"{Path(place[0]).name}, line {place[1]}", value + shift)
            return function(value + shift, *arguments[1:])

        return seeding

    for name in names:
        setattr(module, name, telling(name, getattr(module, name)))


def _may_be_the_users(path: str) -> bool:
    return not (path.startswith(_NOT_THE_USERS) or any(map(path.__contains__, _LIBRARIES)))


def _write_line_by_line(pattern: str) -> None:
    """Or else a step's line would be read when the weights are those of a later one."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(line_buffering=True)
    plain_open = io.open

    @wraps(plain_open)
    def opening(*arguments: Any, **keywords: Any) -> Any:
        file = plain_open(*arguments, **keywords)
        is_text = isinstance(file, io.TextIOWrapper) and isinstance(file.name, str)
        if is_text and file.writable() and fnmatch(os.path.realpath(file.name), pattern):
            file.reconfigure(line_buffering=True)
        return file

    if not pattern.startswith(_scratch):
        builtins.open = io.open = opening


class _AfterImport:
    """Applies each patch once its module has been imported, which it never does itself."""

    def __init__(self, patches: Mapping[str, Callable[[Any], None]]) -> None:
        self._patches = dict(patches)

    def find_spec(self, name: str, *_: Any, **__: Any) -> ModuleSpec | None:
        if (patch := self._patches.pop(name, None)) is None:
            return None
        try:
            spec = find_spec(name)
        finally:
            self._patches[name] = patch
        if spec and spec.loader and spec.origin:
            execute = spec.loader.exec_module

            def execute_and_patch(module: Any) -> None:
                execute(module)
                patch(module)

            vars(spec.loader)["exec_module"] = execute_and_patch
        return spec


class _Files:
    """Tells the run before a file is used, which notes an input and protects the user's own."""

    def __init__(self, events: list[str]) -> None:
        self._events, self._process = {"open", *events}, os.getpid()
        self._told: set[tuple[Any, ...]] = set()
        sys.addaudithook(self._on_event)

    def opens(self, file: Any, flags: int = os.O_RDONLY) -> None:
        self._on_event("open", (file, None, flags))

    def watch(self, module: Any, name: str, place: int) -> None:
        """For a function that writes the file at this `place` without Python's knowledge."""
        function = getattr(module, name)

        def watched(*arguments: Any, **keywords: Any) -> Any:
            self.opens(arguments[place], os.O_WRONLY | os.O_TRUNC)
            return function(*arguments, **keywords)

        setattr(module, name, watched)

    def _on_event(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event not in self._events or not (path := _path_of(arguments[0])):
            return
        if event != "open":
            call = event, path, *map(_path_of, arguments[1:2])
        elif arguments[2] & os.O_ACCMODE != os.O_RDONLY or os.getpid() == self._process:
            call = event, path, None, arguments[2]
        else:
            return  # a DataLoader's workers may read millions
        if call not in self._told and _may_be_the_users(path) and not path.startswith(_scratch):
            self._told.add(call)
            _ask("uses", *call)


def _path_of(file: Any) -> str | None:
    is_a_path = isinstance(file, (str, bytes, os.PathLike))
    return str(Path(os.fsdecode(file)).absolute()) if is_a_path else None


class _Training:
    def __init__(self, torch: Any, orders: Mapping[str, Any]) -> None:
        self._torch, self._file = torch, Path(_scratch, WEIGHTS)
        self._records, self._horizon = Records(**orders["records"]), orders["horizon"]
        self._weights = Weights(torch)
        self._optimizers: weakref.WeakSet[Any] = weakref.WeakSet()
        self._process = self._step = self._updates = self._updates_at_the_record = 0
        self._is_over = self._matters = False
        self._looks_at, self._calls_at = 0, 0.0
        self._awaited: list[tuple[str, int, float]] = []
        self._kept: dict[str, Any] | None = None

    def before_update(self, optimizer: Any, *_: Any) -> None:
        if not self._process:
            self._process, self._is_over = os.getpid(), not _ask("trains")
            atexit.register(self._finish)
        if self._is_over or os.getpid() != self._process:
            return
        if optimizer not in self._optimizers:
            self._optimizers.add(optimizer)
            self._weights.add(optimizer)
            if not self._updates:
                self._call(self._weights.copy(0), "began")
        self._catch_up()
        self._updates += 1
        if time.monotonic() > self._calls_at:
            self._call()

    def _catch_up(self) -> None:
        try:
            records = self._records.new()
        except RecordError:
            self._call()  # the run reads the same, and says so
            return
        for step, values in records:
            if step > self._step:
                if self._matters or step > self._horizon:
                    self._call(self._kept)
                self._step, self._matters, self._kept = step, False, None
            self._matters = self._matters or step >= self._looks_at or self._could_end(values)
        if records:
            # Rows that come in a heap say nothing of when they were measured.
            self._updates_at_the_record = self._updates if records[0][0] == self._step else 0
            self._kept = self._weights.copy(self._step) if self._matters else None

    def _could_end(self, values: Mapping[str, float]) -> bool:
        for name, sign, threshold in self._awaited:
            if name in values and sign * values[name] >= sign * threshold:
                return True
        return not math.isfinite(sum(values.values())) and not self._weights.are_finite()

    def _call(self, weights: dict[str, Any] | None = None, subject: str = "waits") -> None:
        if self._is_over:
            return
        if weights:
            self._torch.save(weights, self._file)
        answer = _ask(subject, bool(weights))
        self._calls_at = time.monotonic() + _SECONDS_PER_CALL
        if answer:
            self._looks_at, self._awaited = answer
            return
        self._tell_of_the_end()
        if self._process == os.getpid():
            if signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
                sys.exit(128 + signal.SIGTERM)  # unlike the signal, it lets files be closed
            os.kill(self._process, signal.SIGTERM)

    def _finish(self) -> None:
        if self._process == os.getpid() and not self._is_over:
            self._process = -1
            with suppress(OSError):  # the run may have let go
                self._catch_up()
                self._call(self._kept)
                if not self._is_over:
                    self._tell_of_the_end()

    def _tell_of_the_end(self) -> None:
        self._is_over = True
        self._torch.save(self._weights.copy(None), self._file)
        _ask("ended", self._updates, self._updates_at_the_record)
