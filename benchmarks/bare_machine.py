"""For `make gpu-check`, on a machine that has only torch, NumPy, safetensors and pytest."""

import copy
from importlib.util import find_spec

from groksweep.trainables.config.run_settings import RunSettings


def copy_code_without_cloudpickle() -> None:
    """Runs then share their classes and globals, which the code in these checks does not change."""
    if find_spec("cloudpickle") is None:
        RunSettings._fresh = lambda settings, value: copy.deepcopy(value)
