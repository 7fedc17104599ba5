"""A Ray for this machine alone, run as a child process: it prints its address, then waits."""

import os
import sys
import threading
from pathlib import Path

from groksweep.cluster.machines.child_process import end_descendants, end_with_parent

_SYSTEM_CONFIG = {
    # A worker that is let go between two follow-ups would have to import torch again.
    "idle_worker_killing_time_threshold_ms": 120_000,
    # One for each core, and none of use: ours need the driver's variables from their start.
    "enable_worker_prestart": False,
    "prestart_worker_first_driver": False,
}


def main(cores: int, gpus: int = 0) -> None:
    """Left to itself, Ray would also count GPUs that torch cannot use, such as Apple's."""
    end_with_parent()
    # Ray's processes inherit our standard streams, and must not hold the parent's pipe open.
    address_pipe = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    import ray

    _leave_out_unused_helpers()
    try:
        ray.init(
            address="local",
            num_cpus=cores,
            num_gpus=gpus,
            include_dashboard=False,
            log_to_driver=False,
            _system_config=_SYSTEM_CONFIG,
            _temp_dir=str(Path.cwd()),
        )
    except BaseException:
        end_descendants()
        raise
    print(ray.get_runtime_context().gcs_address, file=address_pipe, flush=True)
    threading.Event().wait()


def _leave_out_unused_helpers() -> None:
    """Each takes over a second to start, and `ray.init` has no option to do without them.

    A Ray that names them otherwise starts them after all, and works as well.
    """
    from ray._private.node import Node

    # The autoscaler, the relay of workers' output, and the reporter of usage statistics.
    for starter in ("start_monitor", "start_log_monitor", "start_api_server"):
        setattr(Node, starter, lambda *arguments, **options: None)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
