"""Ray's command line, able to start a worker node whose address is loopback.

The variable that keeps a node on loopback also makes `ray start` turn workers down, and without
it Ray swaps 127.0.0.1 for the machine's outer address. The node's processes keep the variable.
"""

import sys

from ray._private import ray_constants, services
from ray.scripts.scripts import main

if __name__ == "__main__":
    if sys.argv[1] == "start" and "--head" not in sys.argv:
        services.node_ip_address_from_perspective = lambda address=None: "127.0.0.1"
        ray_constants.ENABLE_RAY_CLUSTER = True
    main()
