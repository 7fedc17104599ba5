import json
import re
import shlex
import socket
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

import groksweep
from groksweep.cluster.storage.lock import hold_study
from groksweep.sweeps.design.catalog import BUILT_IN, find_study
from groksweep.sweeps.design.horizon import Steps
from groksweep.sweeps.design.options import Options
from groksweep.sweeps.design.request import make_request
from groksweep.sweeps.design.study import Arm
from tests.clusters import free_port
from tests.processes import Command
from tests.tiny import EASY, Restless, open_store, tiny_study, train, work

OWN_STUDY = """from groksweep import Arm, Study
STUDY = Study(
    name="own",
    arms=[Arm("a"), Arm("b", lr=0.01)],
)
"""


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("run comparision", "Unknown study 'comparision'. Did you mean 'comparison'?"),
        ("run missing.py", "Cannot read the study file missing.py"),
        ("run comparison --arms baseline,srp", "Unknown arm 'srp'. Did you mean 'srip'?"),
        ("run comparison --arms ,", "names no arm"),
        ("run comparison --set weight_decy=1", "Did you mean 'weight_decay'?"),
        ("run comparison --set min_epoch=1", "Did you mean 'min_epochs'?"),
        ("run comparison --set lr", "KEY=VALUE"),
        ("run comparison --set lr=fast", "lr is 'fast', but must be a finite number"),
        ("run comparison --set train_fraction=1.5", "must be below 1"),
        ("run comparison --set operation=divide --set p=10", "Try p=11"),
        ("run comparison --set min_epochs=-1", "min_epochs is -1"),
        ("run mediation --set strength=0.1", "The arms differ in strength"),
        ("run lambda_ablation --arms lambda_1,lambda_0.1 --set method=l2", "in their regularizer"),
        ("run comparison --seeds 0", "--seeds"),
        ("run comparison --seeds 1000000000000", "the limit is 10,000"),
        ("run comparison --epochs 2000000", "at most 1,000,000"),
        ("run comparison --epochs 3 --steps 3", "Give one of them"),
        ("run comparison --name ../elsewhere", "cannot name a study"),
        ("run comparison --name ''", "cannot name a study"),
        ("run comparison --workers 100000", "each needs a core"),
        ("run comparison --address ray://127.0.0.1:1", "has to run on a node of the cluster"),
        ("run comparison --tracking-uri ./mlruns", "names a folder"),
        ("run comparison --quik", "--quick"),
        ("plan comparison --arms svd", "Did you mean 'svb'?"),
        ("report comparison", "holds no results"),
        ("status comparison", "holds no results"),
        ("gcs coherence", "holds no results"),
        ("gcs coherence --dims 16", "15 neighbours cannot span 16"),
        ("run comparison --set gcs=true", "as in --set snapshot_every=50"),
        ("run comparison --set gcs=maybe", "must be true or false"),
        ("run coherence --set width=12", "only 12 coordinates"),
        ("run coherence --seeds 9000 --set snapshot_every=1", "snapshots need at least 163.3 TB"),
        ("run comparison --set snapshot_every=1 --set batch_size=1", "4.2 GB of snapshots in one"),
        ("ui", "holds no results"),
        ("analyze missing.csv --time t --event e", "missing.csv"),
    ],
)
def test_bad_input_exits_2_with_a_message_and_writes_nothing(cli, tmp_path, command, message):
    result = cli(*shlex.split(command), status=2)
    assert message in result.err
    assert result.out == ""
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("lr=0.01", "lr=", "own.py, line 4: "),
        ("lr=0.01", "lr=nope", "own.py, line 4: NameError"),
        ("lr=0.01", "rl=0.01", "line 2: In the arm 'b': Unknown setting 'rl'"),
        ('"b"', '"a"', "The arm 'a' is listed 2 times"),
        ('"b"', '"b,c"', "line 4: 'b,c' cannot name an arm"),
        ("name=", "seeds=[1, 1], name=", "The seed 1 is listed 2 times"),
        ("name=", "seeds=5, name=", "as range(5) does"),
        ("name=", "horizon=300, name=", "Write Epochs(n)"),
        ("name=", "control='c', name=", "Unknown arm 'c'"),
        ("STUDY = Study", "STUDY = dict", "does not say which study"),
    ],
)
def test_a_mistake_in_a_study_file_is_named(cli, old, new, message):
    Path("own.py").write_text(OWN_STUDY.replace(old, new))
    assert message in cli("run", "own.py", status=2).err


def test_a_dir_that_cannot_hold_results_is_refused(cli):
    Path("file").touch()
    assert "Choose another --dir" in cli("run", "comparison", "--dir", "file/x", status=2).err


def test_a_second_driver_is_refused(cli):
    with hold_study(Path("results/comparison")):
        assert "is being run by process" in cli("run", "comparison", status=2).err


def test_the_built_in_studies_have_the_papers_sizes(cli):
    studies = {name: find_study(name) for name in BUILT_IN}
    assert {name: len(study.arms) * len(study.seeds) for name, study in studies.items()} == {
        "demo": 30,
        "comparison": 100,
        "readings": 1120,
        "mediation": 125,
        "lambda_ablation": 30,
        "layer_ablation": 35,
        "intervention": 90,
        "language_model": 15,
        "coherence": 1,
        "coherence_activations": 3,
        "coherence_operations": 4,
        "coherence_depth": 3,
        "coherence_overfit": 2,
        "parity": 16,
        "orthograd": 16,
        "teacher_student": 24,
        "grokfast": 24,
    }
    listed = cli("list").out
    assert all(name in listed for name in BUILT_IN)


@pytest.mark.parametrize("name", [name for name in BUILT_IN if name != "language_model"])
def test_a_quick_preset_keeps_the_control_and_for_kappa_the_problem(name):
    quick, full = (make_request(find_study(name), Options(quick=q)) for q in (True, False))
    assert quick.name == f"{name}-quick"
    assert quick.record.control in quick.record.arms
    assert (quick.record.base == full.record.base) != name.startswith(("coherence", "grokfast"))
    assert ("gcs" in quick.follow_ups) == ("gcs" in full.follow_ups) == name.startswith("coherence")


def test_a_taken_name_is_ours_and_the_regularizers_field_has_a_prefix():
    @dataclass(frozen=True, kw_only=True)
    class Scheduled(Restless):
        schedule: str = "none"

    study = tiny_study(Arm("plain"), Arm("own", regularizer=Scheduled()))
    changes = {"schedule": "cosine", "regularizer.schedule": "steps"}
    arms = make_request(study, Options(set=changes)).settings
    assert arms["own"].regularizer.schedule == "steps"
    assert arms["own"].schedule == arms["plain"].schedule == "cosine"


def test_a_horizon_is_rounded_up_to_an_evaluation():
    def horizon(epochs, **changes):
        options = Options(epochs=epochs, set={"evaluate_every": 50, **changes})
        return make_request(tiny_study(), options).record.runs[0].stop.horizon

    assert [horizon(epochs) for epochs in (99, 101, 150)] == [99, 150, 150]
    assert horizon(101, grok_accuracy=None) == 101


def test_gcs_sizes_beyond_a_smaller_task_are_left_out():
    names = make_request(find_study("coherence"), Options(set={"p": 23})).follow_ups
    assert [name for name in names if name.endswith("d8")] == ["gcs_n100_k15_d8", "gcs_n400_k15_d8"]


def test_plan_gives_the_snapshots_disk_space(cli):
    # 81 snapshots of 58,880 parameters.
    assert "19.1 MB for snapshots" in cli("plan", "coherence", "--quick").out


def test_gcs_says_what_stored_results_lack(cli):
    train(Path("results"), tiny_study(), seeds=1)
    assert "has kept no snapshots" in cli("gcs", "tiny", status=2).err
    with open_store(Path("results"), tiny_study(), name="new", changes={"snapshot_every": 2}):
        pass
    assert "No run of 'new' has finished" in cli("gcs", "new", status=2).err
    assert "has only 49 pairs" in cli("gcs", "new", "--samples", 400, status=2).err


def test_options_shape_the_request():
    study = tiny_study(Arm("a"), Arm("b", method="l2", batch_size=24), seeds=[7, 3])
    options = Options(seeds=4, steps=10, set={"strength": "0.5", "lr": "0.1"})
    record = make_request(study, options).record
    assert [(r.arm, r.seed, r.stop.horizon) for r in record.runs] == [
        *(("a", seed, 4) for seed in (7, 3, 8, 9)),
        *(("b", seed, 10) for seed in (7, 3, 8, 9)),
    ]
    settings = [arm.settings for arm in record.arms.values()]
    assert [(s["lr"], s.get("strength")) for s in settings] == [(0.1, None), (0.1, 0.5)]


def test_plan_counts_what_is_done_and_writes_nothing(cli, tmp_path):
    small = {"p": "7", "width": "8"}
    options = [word for change in small.items() for word in ("--set", "=".join(change))]
    train(Path("results"), find_study("comparison"), seeds=1, horizon=Steps(2), changes=small)
    before = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}
    out = cli("plan", "comparison", "--seeds", 3, "--epochs", 2, *options).out
    assert "15 runs, 5 done, 10 to train" in out
    assert "Time: about" in out
    # Two commits of ten runs, each with the weight and two moments of 9,200 parameters.
    assert "up to 2.2 MB for checkpoints" in out
    assert before == {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}


def test_status_while_a_study_runs_and_after(cli):
    study = tiny_study(Arm("easy", **EASY), Arm("[red]"))
    with open_store(Path("results"), study) as (store, _, record):
        work(store, record.runs[0])
        work(store, record.runs[2], epochs=2)
        assert "tiny: running (process" in cli("status", "tiny").out
    out = cli("status", "tiny").out
    assert "tiny: unfinished, 1 of 4 runs done" in out
    assert "[red] seed 0 has a checkpoint at epoch 2." in out
    assert re.search(r"tiny unfinished 4 1 0 0 0 3 [\d.]+ kB$", " ".join(cli("status").out.split()))
    assert "Did you mean 'tiny'?" in cli("status", "tinny", status=2).err


def test_ui_names_a_port_that_is_taken(cli):
    train(Path("results"), tiny_study(), seeds=1)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert f"Port {port} cannot be used" in cli("ui", "--port", port, status=2).err


def test_ui_holds_its_port_while_mlflow_starts(cli):
    """Or a second one takes the same port, and its link opens the first one's results."""
    train(Path("results"), tiny_study(), seeds=1)
    port = free_port()
    with Command("ui", "--port", port, cwd=Path.cwd()) as first:
        first.wait_until(lambda: "Starting MLflow" in first.stderr)
        with pytest.raises(OSError, match="already in use"):
            socket.create_server(("127.0.0.1", port))


def test_analyze_prints_tables_or_one_object(cli):
    Path("t.csv").write_text(
        "Dose;Days;Done\n0;2;yes\n0;4;yes\n0;6;yes\n1,5;5;yes\n1,5;9;no\n1,5;9;no\n"
    )
    command = ("analyze", "t.csv", "--time", "days", "--event", "done", "--arm", "dose")
    result = json.loads(cli(*command, "--control", "0.0", "--json").out)
    assert (result["n"], result["events"], result["tau"]) == (6, 4, 9)
    assert (result["arms"]["0"]["median"], result["arms"]["1.5"]["median"]) == (4, None)
    assert result["contrasts"]["1.5"]["rmst_difference"] == pytest.approx(23 / 3 - 4)
    assert "not reached" in cli(*command).out


def test_analyze_gives_rs_values(cli, shared):
    reference = shared / "reference/statistics"
    expected = json.loads((reference / "expected.json").read_text())["gehan"]
    options = "--time time --event event --arm arm --control control --tau 23 --json"
    result = json.loads(cli("analyze", reference / "gehan.csv", *options.split()).out)
    for arm, values in expected["km"].items():
        for name in ("n", "events", "median", "rmst", "rmst_se"):
            assert result["arms"][arm][name] == pytest.approx(values[name], abs=1e-6)


def test_help_imports_nothing_heavy():
    script = "import sys, groksweep; groksweep.main; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"torch", "ray", "mlflow", "pandas", "numpy", "rich"} & set(modules)


def test_no_file_in_sweeps_hides_a_module_from_a_study_script():
    """`python sweeps/comparison.py` puts that folder first on the path."""
    names = [file.stem for file in Path(groksweep.__file__).parent.glob("sweeps/[!_]*")]
    script = "import importlib.util as u, sys; print([n for n in sys.argv[1:] if u.find_spec(n)])"
    assert "comparison" in names
    assert (
        subprocess.check_output([sys.executable, "-I", "-c", script, *names], text=True) == "[]\n"
    )


def test_a_users_package_may_have_the_name_of_one_of_our_folders(cli):
    Path("trainables").mkdir()
    Path("trainables/__init__.py").write_text(
        "from groksweep import Regularizer\n"
        "class Mine(Regularizer):\n"
        "    def project(self, weight, context):\n"
        "        return 0.5 * weight\n"
    )
    Path("mine.py").write_text(
        "from groksweep import *\nfrom trainables import Mine\n"
        "STUDY = Study(name='s', arms=[Arm('a', regularizer=Mine())])"
    )
    assert "0.5 * weight" in make_request(find_study("mine.py"), Options()).record.arms["a"].code


def test_a_regularizer_that_cannot_be_shipped_is_refused(cli):
    own = """import threading
from groksweep import Arm, Regularizer, Study
LOCK = threading.Lock()
class Locked(Regularizer):
    def project(self, weight, context):
        with LOCK:
            return weight
STUDY = Study(name="own", arms=[Arm("a", regularizer=Locked())])
"""
    Path("own.py").write_text(own)
    assert "Locked cannot be sent to the workers" in cli("run", "own.py", status=2).err
