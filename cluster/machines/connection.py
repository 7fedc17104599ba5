"""Join a Ray cluster, or start one on this machine, quietly."""

import gc
import logging
import os
import secrets
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, chdir, contextmanager
from pathlib import Path
from subprocess import Popen

from groksweep.cluster.errors import SweepError
from groksweep.cluster.machines.child_process import dependent_process, last_words
from groksweep.cluster.machines.offline import LOCAL_RAY, RAY, head_environment
from groksweep.cluster.machines.process import keeping_handlers
from groksweep.cluster.machines.slots import this_machine
from groksweep.trainables.cache import cache_folder
from groksweep.trainables.errors import InputError
from groksweep.trainables.own_code.watchdog import PATIENCE
from groksweep.trainables.packs.trial import TRUST_GPU

_DRIVER_ENVIRONMENT = {
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0",
    "RAY_AIR_NEW_OUTPUT": "0",  # the new output prints a banner even when told to be silent
    "RAY_OVERRIDE_JOB_RUNTIME_ENV": "1",  # or a job that sets one of our variables is refused
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    # Tune's experiment state is scratch, and saving it takes longer with every trial.
    "TUNE_GLOBAL_CHECKPOINT_S": str(10**9),
}
WORKER_ENVIRONMENT = {
    "CUBLAS_WORKSPACE_CONFIG": ":4096:8",  # makes cuBLAS repeatable
    "PYTHONHASHSEED": "0",  # or a user's `enumerate(set(text))` would differ between workers
}
_PASSED_ON = (PATIENCE, TRUST_GPU)
_SETTLING_SECONDS = 0.5
_LONGEST_TEMP_PATH = 22
"""Ray's socket paths add over 80 characters to it, and may have 103 in all."""


class LocalRay(ExitStack):
    """A Ray for this machine alone. It ends when this is closed, and can then be started again."""

    _head: tuple[Path, Popen[bytes]] | None = None

    def start(self) -> tuple[Path, Popen[bytes]]:
        """Return its scratch folder and its process at once, while it comes up."""
        if self._head is None:
            self._head = self.enter_context(_head_process())
            self.callback(delattr, self, "_head")
        return self._head

    def ready(self) -> tuple[Path, str]:
        """Wait until it is up, and return its scratch folder and its address."""
        scratch, head = self.start()
        import ray.tune  # noqa: F401 (takes seconds, which pass while the head starts)

        assert head.stdout is not None
        if not (address := head.stdout.readline().decode().strip()):
            raise SweepError(f"Ray did not start: {last_words(scratch)}")
        return scratch, address


@contextmanager
def ray_session(address: str | None, local: LocalRay | None = None) -> Iterator[Path]:
    """Connect this process to Ray, and yield a scratch folder. Only our own Ray is shut down."""
    if "ray" in sys.modules and sys.modules["ray"].is_initialized():
        raise InputError(
            "This process is connected to Ray already, and groksweep connects by itself. Call "
            "ray.shutdown() first. To use a cluster, give its address."
        )
    os.environ.update(_DRIVER_ENVIRONMENT | (RAY if address else LOCAL_RAY))
    worker_environment = dict(WORKER_ENVIRONMENT)
    worker_environment |= {name: os.environ[name] for name in _PASSED_ON if name in os.environ}
    runtime: dict[str, object] = {"env_vars": worker_environment}
    with ExitStack() as stack:
        if address:
            scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="groksweep-")))
        else:
            scratch, address = stack.enter_context(local or LocalRay()).ready()
            worker_environment["HOME"] = str(Path.home())  # for the runs' caches and credentials
            worker_environment["GROKSWEEP_CACHE"] = str(cache_folder())  # it may be relative

        import ray

        stack.callback(_disconnect)
        try:
            with _without_users_folders(scratch), keeping_handlers():  # Ray takes over SIGTERM
                ray.init(
                    address=address,
                    log_to_driver=False,
                    logging_level=logging.CRITICAL,
                    runtime_env=runtime,
                )
        except (ConnectionError, RuntimeError, ray.exceptions.AuthenticationError) as error:
            raise InputError(
                f"Cannot join the Ray cluster at {address}: {' '.join(str(error).split())} "
                "Start the study on one of its nodes, with its token and its versions of Ray and "
                "Python. Or use --address local to run on this machine alone."
            ) from None
        yield scratch


def _disconnect() -> None:
    """Ray ends the whole process if any thread calls it while it shuts down.

    That may be a finalizer, run by a collection in MLflow's thread, or a reply to Tune's last call.
    """
    import ray

    gc.collect()
    time.sleep(_SETTLING_SECONDS)
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        ray.shutdown()
    finally:
        if was_collecting:
            gc.enable()


@contextmanager
def _head_process() -> Iterator[tuple[Path, Popen[bytes]]]:
    # The token keeps this machine's other users out, and is never written to a file.
    os.environ["RAY_AUTH_MODE"] = "token"
    os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))
    parent = tempfile.gettempdir() if len(tempfile.gettempdir()) <= _LONGEST_TEMP_PATH else "/tmp"
    scratch = Path(tempfile.mkdtemp(prefix="groksweep-", dir=parent))
    environment = head_environment(scratch) | _DRIVER_ENVIRONMENT
    cores, gpus, _ = this_machine()
    with dependent_process(
        "groksweep.cluster.machines.local_head", [str(cores), str(gpus)], scratch, environment
    ) as head:
        yield scratch, head


@contextmanager
def _without_users_folders(empty_folder: Path) -> Iterator[None]:
    """Hide the working folder and the script's from Ray, which puts both first on workers' paths.

    A user's own `tokenizers.py` or `random.py` in either would replace the library there.
    """
    script, sys.argv[0] = sys.argv[0], str(empty_folder / "driver")
    try:
        with chdir(empty_folder):
            yield
    finally:
        sys.argv[0] = script
