"""Ray finds GPUs that torch cannot use. The real command, with Ray's detectors mocked."""

import os

import pytest
import torch

from groksweep.cluster.storage.study_folder import StudyFolder
from groksweep.trainables.numerics.determinism import conditions
from tests.processes import run

MOCK = """
import sys
from pathlib import Path

if any(word.endswith("local_head") for word in sys.orig_argv):
    from ray._private import accelerators

    manager = accelerators.{manager}
    manager.get_current_node_num_accelerators = staticmethod(lambda: 1)
    manager.get_current_node_accelerator_type = staticmethod(lambda: "{kind}")
    detector_of = accelerators.get_accelerator_manager_for_resource
    vars(detector_of).clear()  # what it has found as Ray was imported
    Path(__file__).with_name("detector").write_text(detector_of("GPU").__name__)
"""


@pytest.mark.slow
@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a torch that finds no GPU")
@pytest.mark.parametrize(
    ("manager", "kind"),
    [("AppleGPUAcceleratorManager", "M2"), ("NvidiaGPUAcceleratorManager", "T4")],
)
def test_the_demo_trains_on_the_cpu(tmp_path, manager, kind):
    (mocks := tmp_path / "mocks").mkdir()
    (mocks / "sitecustomize.py").write_text(MOCK.format(manager=manager, kind=kind))
    if has_nvidias_driver := kind == "T4":
        (mocks / "nvidia-smi").touch(mode=0o755)
    paths = {
        name: os.pathsep.join(filter(None, [str(mocks), os.environ.get(name)]))
        for name in ("PATH", "PYTHONPATH")
    }
    done = run("run", "demo", "--quick", "--epochs=2", "--workers=1", cwd=tmp_path, **paths)
    assert (mocks / "detector").read_text() == manager
    is_told = "The runs train on the CPU, since NVIDIA's driver is here" in done.stderr
    assert is_told == (has_nvidias_driver and not torch.version.cuda)
    folder = StudyFolder(tmp_path / "results", "demo-quick")
    found = [state.commit.summary.conditions for state in folder.states(folder.read())]
    assert found == [conditions(torch.device("cpu"))] * 6
