"""The manual's examples and the shipped studies with parts of their own, small and in float64."""

import importlib.util
import sys
from dataclasses import replace
from functools import cache
from pathlib import Path

import pytest

from groksweep.trainables.packs.trial import way_of
from tests.gpu.comparing import assert_matches_alone_and_resumes, is_captured

ROOT = Path(__file__).parents[2]
TRANSFORMER = {"p": 7, "width": 8, "heads": 2, "mlp_width": 16, "batch_size": 16}
PARITY = {"width": 8, "train_examples": 64, "val_examples": 16}
BUILT = "fused up to the gradient: {} builds a torch optimizer"


@cache
def study_in(path):
    spec = importlib.util.spec_from_file_location(f"example_{Path(path).stem}", ROOT / path)
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except ModuleNotFoundError as error:
        if error.name not in ("click", "cloudpickle"):
            raise
        pytest.skip(f"{path} needs {error.name}, which `make gpu-check` does not ask for")
    return module.STUDY


@pytest.mark.parametrize(
    ("path", "arm", "sizes", "way"),
    [
        ("docs/examples/own_parts.py", 0, {"n": 3, "width": 4}, "fused"),
        ("docs/examples/own_parts.py", 1, {"n": 3, "width": 4}, BUILT.format("NAdam")),
        ("docs/examples/sam.py", 1, TRANSFORMER, BUILT.format("SAM")),
        ("docs/examples/stay_close.py", 2, TRANSFORMER, "fused"),
        ("docs/examples/fresh_batches.py", 1, PARITY, "fused"),
        ("docs/examples/fresh_batches.py", 2, PARITY, "fused"),
        ("sweeps/teacher_student.py", 2, {"width": 8, "points": 10}, "fused"),
        ("sweeps/grokfast.py", 3, {"p": 5, "width": 8, "heads": 2}, "fused"),
    ],
    ids=lambda value: Path(value).stem[:16] if isinstance(value, str) else "",
)
def test_it_trains_in_a_captured_pack_as_it_does_alone(gpu, in_float64, path, arm, sizes, way):
    study = study_in(path)
    settings = study.arms[arm].settings(study.base).changed(sizes | {"eps": 1e-4})
    if hasattr(settings.model, "precision"):
        settings = replace(settings, model=replace(settings.model, precision="float64"))
    assert str(way_of(settings, gpu)) == way
    assert is_captured(assert_matches_alone_and_resumes(settings, gpu))
