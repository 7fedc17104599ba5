"""The launch files, against the validators that need no cloud, Kubernetes or Slurm controller."""

import os
import re
import shutil
import socket
import subprocess
import threading
import tomllib

import botocore.session
import kubernetes_validate
import pytest
import ray
import yaml
from botocore.validate import validate_parameters
from ray.autoscaler._private.kuberay.autoscaling_config import (
    _derive_autoscaling_config_from_ray_cr,
)
from ray.autoscaler._private.util import prepare_config, validate_config

from groksweep.cluster.machines.autoscaler import AutoscalerLimits
from groksweep.cluster.machines.slots import Capacity
from groksweep.sweeps.commands.cli import run
from tests.clusters import ROOT, free_port

LAUNCHER_FILES = ("cluster.yaml", "cluster/own_machines.yaml")
SLURM = ROOT / "cluster/slurm.sbatch"


@pytest.fixture(autouse=True)
def no_network(monkeypatch):
    def refuse(*arguments):
        if threading.current_thread() is not threading.main_thread():
            raise OSError("no network")  # a thread that an earlier test left behind
        pytest.fail(f"a validator tried to reach {arguments}")

    monkeypatch.setattr(socket.socket, "connect", refuse)
    monkeypatch.setattr(socket, "getaddrinfo", refuse)


def launcher_config(name):
    return prepare_config(yaml.safe_load((ROOT / name).read_text()))


def needed_to_install():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    linked = [path.resolve().name for path in ROOT.glob("src/groksweep/*") if path.is_symlink()]
    files = {"src", "pyproject.toml", "constraints.txt", project["project"]["readme"]}
    return files | {*project["project"]["license-files"], *linked}


@pytest.mark.parametrize("name", LAUNCHER_FILES)
def test_the_launcher_accepts_it_and_it_ships_the_project(name):
    config = launcher_config(name)
    validate_config(config)
    assert config["auth_mode"] == "token"
    assert "--dashboard-host=127.0.0.1" in config["head_start_ray_commands"][-1]
    assert "0.0.0.0" not in str(config)
    assert set(config["file_mounts"].values()) == needed_to_install()
    for key in (key for key in config if key.endswith("_commands")):
        subprocess.run(["bash", "-n", "-c", "\n".join(config[key])], check=True)


def test_ec2_accepts_the_node_types_and_gpus_scale_from_zero():
    config = launcher_config("cluster.yaml")
    request = (
        botocore.session.get_session().get_service_model("ec2").operation_model("RunInstances")
    )
    for kind in config["available_node_types"].values():
        machine = kind["node_config"]
        validate_parameters(machine | {"MinCount": 1, "MaxCount": 1}, request.input_shape)
        assert machine["InstanceType"] in request.input_shape.members["InstanceType"].enum
        assert machine["SecurityGroupIds"], "the launcher's own group opens SSH to the world"
        assert kind["min_workers"] == 0
    head, gpu = (kind["node_config"] for kind in config["available_node_types"].values())
    assert "InstanceMarketOptions" not in head
    assert gpu["InstanceMarketOptions"] == {"MarketType": "spot"}
    assert AutoscalerLimits.of(config) == AutoscalerLimits((Capacity(0), *[Capacity(4, 1)] * 8))
    results = f".efs.{config['provider']['region']}.amazonaws.com:/ ~/results"
    assert config["head_start_ray_commands"][0].endswith(results)


def test_kubernetes_and_rays_autoscaler_accept_the_kuberay_job():
    claim, job = yaml.safe_load_all((ROOT / "cluster/kuberay.yaml").read_text())
    cluster = job["spec"]["rayClusterSpec"]
    groups = [cluster["headGroupSpec"], *cluster["workerGroupSpecs"]]
    pods = [{"apiVersion": "v1", "kind": "Pod", **group["template"]} for group in groups]
    for resource in (claim, *pods):
        kubernetes_validate.validate(resource, kubernetes_validate.latest_version(), strict=True)
    names = {"name": "groksweep", "namespace": "default"}
    config = _derive_autoscaling_config_from_ray_cr({"metadata": names, "spec": cluster})
    assert AutoscalerLimits.of(config) == AutoscalerLimits((Capacity(0), *[Capacity(4, 1)] * 8))
    assert (cluster["rayVersion"], cluster["authOptions"]) == (ray.__version__, {"mode": "token"})
    assert cluster["headGroupSpec"]["serviceType"] == "ClusterIP"

    options = run.make_context("run", job["spec"]["entrypoint"].split()[2:]).params
    (mount,) = pods[0]["spec"]["containers"][0]["volumeMounts"]
    (volume,) = pods[0]["spec"]["volumes"]
    assert (str(options["dir"]), options["device"]) == (mount["mountPath"], "cuda")
    assert volume["persistentVolumeClaim"]["claimName"] == claim["metadata"]["name"]
    copied = re.findall(r"^COPY (.*) \S+$", (ROOT / "cluster/Dockerfile").read_text(), re.M)
    assert set(" ".join(copied).split()) == needed_to_install()


@pytest.mark.skipif(not shutil.which("shellcheck"), reason="needs shellcheck")
def test_shellcheck_accepts_the_slurm_script():
    check = subprocess.run(["shellcheck", SLURM], capture_output=True, text=True)
    assert check.returncode == 0, check.stdout


@pytest.mark.skipif(not shutil.which("sbatch"), reason="needs sbatch")
def test_sbatch_accepts_the_slurm_scripts_options(tmp_path):
    def first_complaint(text):
        options = re.findall(r"^#SBATCH .*\n", text, re.M)
        # It reads them in order. The last is wrong, so that it never looks for a controller.
        job = "".join(["#!/bin/bash\n", *options, "#SBATCH --the-end\n"])
        environment = {**os.environ, "SLURM_CONF": str(tmp_path / "slurm.conf")}
        ending = subprocess.run(
            ["sbatch"], input=job.encode(), env=environment, capture_output=True
        )
        return ending.stderr.decode().splitlines()[0]

    (tmp_path / "slurm.conf").write_text(
        f"ClusterName=test\nSlurmctldHost=127.0.0.1\nSlurmctldPort={free_port()}\n"
        "SelectType=select/cons_tres\n"
    )
    assert "--the-end" in first_complaint(SLURM.read_text())
    assert "--signal" in first_complaint(SLURM.read_text().replace("B:USR1", "B:URS1"))
