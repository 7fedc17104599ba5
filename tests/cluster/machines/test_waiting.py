import subprocess
from types import SimpleNamespace

import pytest

from groksweep.cluster.machines.autoscaler import autoscaler_report
from tests.clusters import Cluster
from tests.tiny import SIZES

STATUS = """Active:
 1 head
Pending:
 (no pending nodes)
Recent failures:
 gpu: MaxSpotInstanceCountExceeded (latest_attempt: 12:00:01)

Resources
"""


def test_the_autoscalers_failures_are_passed_on(monkeypatch):
    monkeypatch.setattr(subprocess, "run", lambda *_, **__: SimpleNamespace(stdout=STATUS))
    assert autoscaler_report("127.0.0.1:1").endswith(
        "recent failures: gpu: MaxSpotInstanceCountExceeded (latest_attempt: 12:00:01)"
    )


@pytest.mark.long
def test_a_study_gives_up_on_a_gpu_that_does_not_come():
    with Cluster() as cluster:
        cluster.start_head()
        sizes = (f"--set={name}={value}" for name, value in SIZES.items())
        # KubeRay's autoscaler cannot be seen, so the study asks for a GPU and waits.
        hidden = {"KUBERAY_GEN_RAY_START_CMD": "--no-monitor"}
        options = "--quick", "--device=cuda", "--wait=3s", *sizes
        study = cluster.command("run", "demo", *options, **hidden).wait(1)
        assert "No node to train on has come in 0.05 min. The autoscaler reports" in study.stderr
        assert "has 1 node with 0 cores" in cluster.command("doctor").wait().stdout
