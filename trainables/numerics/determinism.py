"""The conditions under which a run repeats to the bit."""

import platform
import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext

import torch

from groksweep.trainables.errors import MachineError
from groksweep.trainables.numerics.attention import repeatable_attention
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
        with keeping_global_generators(), repeatable_attention() if on_gpu else nullcontext():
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
    elif device.type != "cpu":  # a user's loop may pick any, such as Apple's "mps"
        processor = device.type
    else:
        processor = f"{platform.machine()} {torch.backends.cpu.get_cpu_capability()}"
        processor += " oneDNN" if prefers_onednn() else ""
    return {"torch": str(torch.__version__), "processor": processor}


def watch_use_of(device: torch.device) -> Callable[[], torch.device]:
    """Return a function that gives `device` once it has been used, and until then the CPU."""

    def allocations() -> int:
        return int(torch.cuda.memory_stats(device).get("allocation.all.allocated", 0))

    if device.type != "cuda":
        return lambda: device
    before = allocations()
    return lambda: device if allocations() > before else torch.device("cpu")


def why_gpus_are_unusable() -> str | None:
    """None if they are usable, or there are none. It takes none of their memory."""
    if torch.cuda.is_available():
        return _too_old_a_gpu()
    if torch.cuda.device_count():  # which is found without the driver's help
        try:
            torch.cuda.init()
        except RuntimeError as error:
            cause = str(error).partition(". ")[0]
            return (
                f"torch {torch.__version__} cannot use the GPU: {cause}. Update the driver, or "
                "install a build of torch for an older CUDA."
            )
    elif shutil.which("nvidia-smi") and not torch.version.cuda:
        return (
            f"NVIDIA's driver is here, but torch {torch.__version__} has no CUDA. To use the GPU, "
            "install a CUDA build of torch."
        )
    return None


def usable(device: torch.device | str) -> torch.device:
    """Raises `MachineError` for a GPU on which torch cannot compute."""
    if torch.device(device).type == "cuda" and (cause := _why_no_kernel_runs()):
        raise MachineError(f"the run was given a GPU, but {cause} Or use --device cpu.")
    return torch.device(device)


def _too_old_a_gpu() -> str | None:
    """torch calls it available all the same, and fails at its first kernel."""
    names = " ".join(torch.cuda.get_arch_list())
    built_for = [int(number) for number in re.findall(r"(?:sm|compute)_(\d+)", names)]
    for index in range(torch.cuda.device_count() if built_for else 0):
        major, minor = torch.cuda.get_device_capability(index)
        if 10 * major + minor < min(built_for):
            return (
                f"torch {torch.__version__} needs a GPU of compute capability "
                f"{min(built_for) / 10} or more, and {torch.cuda.get_device_name(index)} has "
                f"{major}.{minor}. Install a build of torch for an older CUDA, or leave that GPU "
                "out of CUDA_VISIBLE_DEVICES."
            )
    return None


def _why_no_kernel_runs() -> str | None:
    if not torch.cuda.is_available():
        return why_gpus_are_unusable() or (
            f"torch {torch.__version__} finds none there. Install a CUDA build of torch and its "
            "driver."
        )
    try:
        float(torch.ones(2, device="cuda").sum())
    except RuntimeError as error:
        if "out of memory" in str(error):
            raise
        return _too_old_a_gpu() or (
            f"torch {torch.__version__} cannot compute on it: {str(error).splitlines()[0]}. "
            "Install a build of torch that supports this GPU."
        )
    return None
