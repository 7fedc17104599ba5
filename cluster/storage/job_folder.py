"""Keep results out of the copy that `ray job submit --working-dir` runs in, which Ray deletes."""

import os
from pathlib import Path


def lasting(folder: Path) -> Path:
    """In such a job, a relative path starts at home, as it does under `ray submit`."""
    is_job = "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ
    if is_job and "working_dir_files" in Path.cwd().parts:
        return Path.home() / folder.expanduser()
    return folder
