"""A Ray for this machine alone, run as a tethered process: it prints its address, then waits."""

import os
import sys
import threading
from pathlib import Path

from groksweep.cluster.machines.child_process import end_descendants, end_with_parent


def main(cores: int) -> None:
    end_with_parent()
    # Ray's processes inherit our standard streams, and must not hold the parent's pipe open.
    address_pipe = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    import ray

    try:
        ray.init(
            address="local",
            num_cpus=cores,
            include_dashboard=False,
            log_to_driver=False,
            # A worker that is let go between two follow-ups would have to import torch again.
            _system_config={"idle_worker_killing_time_threshold_ms": 120_000},
            _temp_dir=str(Path.cwd()),
        )
    except BaseException:
        end_descendants()
        raise
    print(ray.get_runtime_context().gcs_address, file=address_pipe, flush=True)
    threading.Event().wait()


if __name__ == "__main__":
    main(cores=int(sys.argv[1]))
