"""For `make gpu-check`, on a machine that has only torch, NumPy, safetensors and pytest."""

import copy
import sys
from importlib.util import find_spec
from types import ModuleType

from groksweep.trainables.numerics import lapack


def do_without_missing_libraries() -> None:
    if not (find_spec("scipy") and find_spec("threadpoolctl")):
        lapack.takes_cpu_methods = lambda tensor: False  # the CPU then iterates, as a GPU does
    if find_spec("cloudpickle") is None:
        # Runs then share their classes and globals, which the code in these checks does not change.
        module = ModuleType("groksweep.trainables.own_code.code_copy")
        vars(module).update(
            fresh_copy=lambda value, parts: copy.deepcopy(value),
            fresh_copy_with_definitions=lambda value, parts: (copy.deepcopy(value), []),
        )
        sys.modules[module.__name__] = module
