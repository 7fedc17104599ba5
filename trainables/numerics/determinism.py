"""The conditions under which a run repeats to the bit."""

import platform
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from groksweep.trainables.errors import MachineError
from groksweep.trainables.numerics.products import prefers_onednn
from groksweep.trainables.numerics.random_streams import keeping_global_generators


@contextmanager
def repeatable(device: torch.device, threads: int = 1, *, flushes: bool = True) -> Iterator[None]:
    """Fix what would change the rounding, and leave the caller's generators as they were."""
    callers_threads = torch.get_num_threads()
    torch.set_num_threads(threads)
    # Strong penalties drive weights into the denormal range, where some CPUs are 100 times slower.
    torch.set_flush_denormal(flushes)
    on_gpu = device.type == "cuda"
    was_deterministic = torch.are_deterministic_algorithms_enabled()
    only_warned = torch.is_deterministic_algorithms_warn_only_enabled()
    if on_gpu:
        torch.use_deterministic_algorithms(True, warn_only=True)
        # That mode would spend a kernel on filling each new tensor.
        torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]
    try:
        with keeping_global_generators():
            yield
    finally:
        if on_gpu:
            torch.use_deterministic_algorithms(was_deterministic, warn_only=only_warned)
        torch.set_flush_denormal(False)
        torch.set_num_threads(callers_threads)


def conditions(device: torch.device) -> dict[str, str]:
    """Describe what else must match for two machines to give the same bits."""
    if device.type == "cuda":
        processor = torch.cuda.get_device_name(device)
    else:
        processor = f"{platform.machine()} {torch.backends.cpu.get_cpu_capability()}"
        processor += " oneDNN" * prefers_onednn()
    return {"torch": str(torch.__version__), "processor": processor}


def why_gpus_are_unusable() -> str | None:
    """None if they are usable, or there are none. They are counted without the driver's help."""
    if torch.cuda.device_count() and not torch.cuda.is_available():
        try:
            torch.cuda.init()
        except RuntimeError as error:
            cause = str(error).partition(". ")[0]
            return (
                f"torch {torch.__version__} cannot use the GPU: {cause}. Update the driver, or "
                "install a build of torch for an older CUDA."
            )
    return None


def usable(device: torch.device | str) -> torch.device:
    if torch.device(device).type == "cuda" and not torch.cuda.is_available():
        cause = why_gpus_are_unusable() or (
            f"torch {torch.__version__} finds none there. Install a CUDA build of torch and its "
            "driver."
        )
        raise MachineError(f"the run was given a GPU, but {cause} Or use --device cpu.")
    return torch.device(device)
