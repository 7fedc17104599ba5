"""`groksweep doctor`: whether this machine can run a study, and what to do where it cannot."""

import os
import platform
import sqlite3
from collections.abc import Callable
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement
from rich.filesize import decimal

from groksweep.analysis.words import count, listing
from groksweep.cluster.errors import SweepError
from groksweep.cluster.machines.memory import WORKER_BYTES, free_memory
from groksweep.cluster.machines.slots import Capacity, Machines, chosen_address, usable_cores
from groksweep.cluster.machines.version import code_hash, installed_version
from groksweep.cluster.planning.disk import free_bytes
from groksweep.cluster.storage.lock import check_locks
from groksweep.cluster.tracking.client import DATABASE, checked_uri, client_for, database_of
from groksweep.cluster.tracking.own_database import known_revisions, revision_of
from groksweep.cluster.tracking.uri_secrets import cause_of, without_password
from groksweep.sweeps.design.options import Options
from groksweep.trainables.errors import InputError

_LEAST_DISK = 10**9
_LEAST_MEMORY = 4 * WORKER_BYTES


def check_up(options: Options) -> int:
    """It changes nothing. Return the exit status."""
    results = Path(options.dir).expanduser().absolute()
    checks: dict[str, Callable[[], str]] = {
        "versions": _versions,
        "machine": _machine,
        "GPU": _gpu,
        "results": lambda: _folder(results),
        "MLflow": lambda: _tracking(options.tracking_uri, results),
        "cluster": lambda: _cluster(options.address),
    }
    problems = 0
    for name, check in checks.items():
        try:
            verdict, text = "ok", check()
        except (InputError, SweepError, OSError) as problem:
            way_out = ". Choose another --dir." if isinstance(problem, OSError) else ""
            verdict, text, problems = "PROBLEM", f"{problem}{way_out}", problems + 1
        print(f"{verdict:8}{name:10}{text}", flush=True)
    return int(problems > 0)


def _versions() -> str:
    unmet = []
    for need in map(Requirement, metadata.requires("groksweep") or ()):
        version = installed_version(need.name)
        is_met = version[0].isdigit() and need.specifier.contains(version, prereleases=True)
        if need.marker is None and not is_met:
            unmet.append(f"{need} (found: {version})")
    if unmet:
        raise InputError(f"groksweep needs {listing(unmet)}. Install it again, with pip.")
    libraries = (f"{n} {installed_version(n)}" for n in ("groksweep", "torch", "ray", "mlflow"))
    return f"Python {platform.python_version()}, {', '.join(libraries)}; code {code_hash()}"


def _machine() -> str:
    if (free := free_memory()) < _LEAST_MEMORY:
        raise InputError(
            f"{decimal(free)} of memory is free, and Ray with one worker takes about "
            f"{decimal(_LEAST_MEMORY)}. Close other programs, or ask the scheduler for more."
        )
    cores = count(usable_cores(), "core")
    return f"{platform.system()} on {platform.machine()}, {cores}, {decimal(free)} of memory free"


def _gpu() -> str:
    """Each GPU takes the check that a worker makes, with the default settings."""
    import torch

    from groksweep.trainables.config.settings import Settings
    from groksweep.trainables.numerics.determinism import usable, why_gpus_are_unusable
    from groksweep.trainables.packs.trial import check_gpu

    if cause := why_gpus_are_unusable():
        raise InputError(f"{cause} Until then, runs train on the CPU.")
    if not torch.cuda.is_available():
        return "none with CUDA, so runs train on the CPU"
    for index in range(torch.cuda.device_count()):
        try:
            with torch.cuda.device(index):
                notice = check_gpu(Settings(), usable(torch.device("cuda", index)))
        except RuntimeError as error:
            raise InputError(f"GPU {index}: {str(error).splitlines()[0]}") from None
        if notice:
            raise InputError(f"{notice} That is sound, but slower.")
    names = map(torch.cuda.get_device_name, range(torch.cuda.device_count()))
    return f"{listing(names)}, with CUDA {torch.version.cuda}; a trial gave the CPU's results"


def _folder(results: Path) -> str:
    existing = next(path for path in (results, *results.parents) if path.exists())
    if not (existing.is_dir() and os.access(existing, os.W_OK)):
        raise InputError(f"Cannot write to {existing}. Choose another --dir.")
    check_locks(existing)
    if (free := free_bytes(existing)) < _LEAST_DISK:
        raise InputError(f"{existing} has only {decimal(free)} free. Make room, or use --dir.")
    return f"{results} has locks, and {decimal(free)} free"


def _tracking(given: str | None, results: Path) -> str:
    uri = checked_uri(given, results)
    database = results / DATABASE if uri is None else database_of(uri)
    if database is not None:
        return _database(database, is_own=uri is None)
    assert uri is not None
    try:
        client_for(uri).search_experiments(max_results=1)
    except Exception as error:
        raise InputError(
            without_password(f"{uri} does not answer: {cause_of(error, uri)}. ")
            + "Check the address and your credentials, or leave the tracking URI out."
        ) from None
    return without_password(f"{uri} answers")


def _database(database: Path, *, is_own: bool) -> str:
    if not database.exists():
        return f"{database} will be made"
    try:
        is_current = revision_of(database) == known_revisions()[0]
    except sqlite3.Error as error:
        raise InputError(f"Cannot read {database}: {error}. Move it away: it is rebuilt.") from None
    if not (is_current or is_own):
        raise InputError(f"{database} is another MLflow's. Use that one, or `mlflow db upgrade`.")
    if not is_current:
        return f"{database} is another MLflow's. The next command keeps a copy, and fits it"
    return f"{database} fits this MLflow"


def _cluster(option: str | None) -> str:
    if (address := chosen_address(option)) is None:
        return "none, so a study starts a private Ray on this machine"
    Machines(address).check()
    from groksweep.cluster.machines.connection import ray_session

    with ray_session(address):
        from groksweep.cluster.machines.nodes import Nodes

        alive = Nodes(is_ours=False).alive
    cores, gpus, _ = Capacity.of(alive)
    size = f"{count(len(alive), 'node')} with {count(cores, 'core')} and {count(gpus, 'GPU')}"
    return f"{address} has {size} up, all with this code"
