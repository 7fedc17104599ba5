"""The one place that keeps Ray and MLflow from calling out to the network, as both do by default.

Each reads its variables when it is imported, so they are set before that.
"""

import os
import site
from pathlib import Path

MLFLOW = {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_MODEL_CATALOG_URI": ""}

RAY = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_USAGE_STATS_REPORT_URL": "disabled:"}

LOCAL_RAY = RAY | {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
"""With this, the node's address is loopback."""


def head_environment(scratch: Path) -> dict[str, str]:
    """Return the environment for starting a Ray head on this machine.

    Even with usage statistics off, the head asks the cloud providers' metadata addresses where it
    runs, unless its home holds `ray_bootstrap_config.yaml`. So it gets a home of its own.
    """
    home = scratch / "home"
    home.mkdir()
    (home / "ray_bootstrap_config.yaml").write_text("{}\n")
    return {**os.environ, **LOCAL_RAY, "HOME": str(home), "PYTHONUSERBASE": site.getuserbase()}
