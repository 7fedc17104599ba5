"""torch's global switches, which a script may set at its top or in its function."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from operator import attrgetter
from typing import Any, NamedTuple

import torch

DTYPE, MATMUL_PRECISION = "default dtype", "matmul precision"


class _Switch(NamedTuple):
    get: Callable[[], Any]
    set: Callable[[Any], object]
    usual: object


def _of_a_backend(path: str, usual: object) -> _Switch:
    owner, _, name = f"backends.{path}".rpartition(".")
    backend = attrgetter(owner)(torch)
    return _Switch(partial(getattr, backend, name), partial(setattr, backend, name), usual)


def _determinism() -> tuple[bool, bool]:
    is_on = torch.are_deterministic_algorithms_enabled()
    return is_on, torch.is_deterministic_algorithms_warn_only_enabled()


# Here and below, a switch that moves others comes before them.
_BACKENDS = {
    "cudnn.enabled": True,
    "cudnn.deterministic": False,
    "cudnn.benchmark": False,
    "cudnn.allow_tf32": True,
    "mkldnn.enabled": True,
    "mkldnn.deterministic": False,
    "fp32_precision": "none",
    "cudnn.fp32_precision": "none",
    "cuda.matmul.fp32_precision": "none",
    "cudnn.conv.fp32_precision": "tf32",
    "cudnn.rnn.fp32_precision": "tf32",
    "mkldnn.matmul.fp32_precision": "none",
    "mkldnn.conv.fp32_precision": "none",
    "mkldnn.rnn.fp32_precision": "none",
}
_SWITCHES = {
    DTYPE: _Switch(torch.get_default_dtype, torch.set_default_dtype, torch.float32),
    MATMUL_PRECISION: _Switch(
        torch.get_float32_matmul_precision, torch.set_float32_matmul_precision, "highest"
    ),
    "deterministic algorithms": _Switch(
        _determinism,
        lambda mode: torch.use_deterministic_algorithms(mode[0], warn_only=mode[1]),
        (False, False),
    ),
    "default device": _Switch(
        lambda: str(torch.get_default_device()),
        lambda device: torch.set_default_device(None if device == "cpu" else device),
        "cpu",
    ),
    "anomaly detection": _Switch(torch.is_anomaly_enabled, torch.set_anomaly_enabled, False),
    **{
        f"{kernel} attention": _Switch(
            getattr(torch.backends.cuda, f"{kernel}_sdp_enabled"),
            getattr(torch.backends.cuda, f"enable_{kernel}_sdp"),
            True,
        )
        for kernel in ("flash", "mem_efficient", "math", "cudnn")
    },
    **{path: _of_a_backend(path, usual) for path, usual in _BACKENDS.items()},
}


def torch_switches() -> dict[str, object]:
    """By name. An older switch is None once `fp32_precision` is set: torch refuses to read it."""
    return {name: _read(switch) for name, switch in _SWITCHES.items()}


def departures(switches: Mapping[str, object]) -> str:
    """Name those that can change a result and are not as torch starts."""
    harmless = ("default device", "anomaly detection")  # the first follows the machine
    return ", ".join(
        f"{name} {value}"
        for name, value in switches.items()
        if value not in (None, _SWITCHES[name].usual) and name not in harmless
    )


@contextmanager
def switched_to(switches: Mapping[str, object]) -> Iterator[None]:
    """Afterwards all are as before, so that nothing reaches the process's next run."""
    before = torch_switches()
    _set(switches)
    try:
        yield
    finally:
        _set(before)


def _read(switch: _Switch) -> object:
    with suppress(RuntimeError):
        return switch.get()
    return None


def _set(switches: Mapping[str, object]) -> None:
    for name, value in switches.items():
        if value is not None and _read(_SWITCHES[name]) != value:
            _SWITCHES[name].set(value)
