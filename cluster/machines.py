"""Where a sweep is asked to run, and what can be checked about that before Ray starts."""

import math
import socket
from dataclasses import dataclass
from typing import Literal
from urllib.parse import urlsplit

from trainables.errors import InputError

RUNS_PER_GPU = 4
"""At most. A small model leaves a GPU mostly idle, so several share one if there are cores."""


@dataclass(frozen=True)
class Slots:
    """How many runs train at once, and what each asks Ray for."""

    count: int
    device: Literal["cpu", "cuda"]
    resources: dict[str, float]


@dataclass(frozen=True)
class Machines:
    address: str | None = None
    """Of a running Ray cluster. None starts a Ray on this machine."""
    workers: int | None = None
    device: Literal["auto", "cpu", "cuda"] = "auto"
    runs_per_gpu: int = RUNS_PER_GPU

    def check(self) -> None:
        """Refuse at once what Ray would wait for without end."""
        if self.address is None:
            self.local_slots()
        elif self.address != "auto":
            _check_address(self.address)

    def local_slots(self) -> Slots:
        import torch

        return self.slots(usable_cores(), torch.cuda.device_count())

    def slots(self, cores: int, gpus: int) -> Slots:
        where = "this process" if self.address is None else f"the cluster at {self.address}"
        if self.device == "cuda" and not gpus:
            raise InputError(f"--device is cuda, but {where} has no GPU. Leave the option out.")
        if cores < 1:
            raise InputError(f"No run can start: {where} offers no CPU. Add a node that has one.")
        if self.workers is not None and self.workers > cores:
            raise InputError(
                f"--workers is {self.workers}, but each needs a core, and {where} may use "
                f"{cores}. Use --workers {cores}, or leave the option out."
            )
        if not gpus or self.device == "cpu":
            return Slots(self.workers or cores, "cpu", {"CPU": 1})
        count = self.workers or min(cores, gpus * self.runs_per_gpu)
        # Ray counts in ten-thousandths, and a third rounded up would not fit three times.
        share = math.floor(10_000 / math.ceil(count / gpus)) / 10_000
        return Slots(count, "cuda", {"CPU": 1, "GPU": share})


def usable_cores() -> int:
    """Count the cores within this process's affinity mask and its container's quota."""
    from joblib import cpu_count

    return int(cpu_count())


def _check_address(address: str) -> None:
    if "://" in address:
        raise InputError(
            f"The Ray address {address} cannot be used: the driver has to run on a node of the "
            "cluster, because it writes the results there. Run it on one, with HOST:PORT or auto."
        )
    try:
        parts = urlsplit(f"//{address}")
        if not parts.hostname or not parts.port:
            raise ValueError("it is not of the form HOST:PORT")
        socket.create_connection((parts.hostname, parts.port), timeout=5).close()
    except (OSError, ValueError) as error:
        raise InputError(
            f"No Ray cluster answers at {address!r}: {getattr(error, 'strerror', None) or error}. "
            "Correct --address or RAY_ADDRESS, or leave both out to run on this machine."
        ) from None
