import re
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from groksweep import Above, Arm, Fork, InputError, Settings, Steps, Study
from groksweep.sweeps.design.options import Options
from groksweep.sweeps.design.request import make_request
from groksweep.trainables.command.program import Program

FLAGS = """
import argparse
parser = argparse.ArgumentParser()
parser.add_argument("--weight-decay", type=float)
parser.add_argument("-s", "--seed", type=int, default=42)
parser.add_argument("--bias", action="store_true")
parser.add_argument("--sizes", nargs="+")
args, _ = parser.parse_known_args()
"""
CONSTANTS = """# é
LR, name = 1e-3, "é"; width: int = 8
BETAS = (
    0.9,
    0.99,
)
USE_BIAS = True
SEED = 0
twice = 2 * LR
last_line = __import__("sys")._getframe().f_lineno
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("flags.py").write_text(FLAGS)
    Path("constants.py").write_text(CONSTANTS)
    Path("hydra_app.py").write_text("import hydra\n@hydra.main()\ndef main(config): ...\n")


@pytest.mark.parametrize(
    ("command", "given", "added"),
    [
        ("python flags.py", {"weight_decay": 0.1}, "--weight-decay 0.1 --seed 7"),
        ("python -u -X dev flags.py", {"weight_decay": -1e-05}, "--weight-decay=-1e-05 --seed 7"),
        ("python flags.py --seed=1", {"bias": True, "sizes": [1, 2]}, "--bias --sizes 1 2"),
        ("uv run python -m flags --seed 1", {"bias": "false"}, ""),
        ("python hydra_app.py", {"model.sizes": [1, 2]}, "model.sizes=[1,2]"),
        ("./solver", {"lr": 0.1}, "--lr 0.1"),
    ],
)
def test_a_setting_is_added_as_the_script_takes_it(command, given, added):
    assert Program(command).call(given, 7, 100).arguments == [*command.split(), *added.split()]


def test_placeholders_are_filled_in_and_other_braces_stay():
    program = Program("""./solver n={steps} {seed} a.b={a.b} '{"k": 1}' ${dir} {{seed}}""")
    words = ["n=100", "7", "a.b={seed} $(x); y", '{"k": 1}', "${dir}", "{seed}"]
    assert program.call({"a.b": "{seed} $(x); y"}, 7, 100).arguments[1:] == words
    assert Program(str(program)).words == program.words


@settings(max_examples=50, deadline=None, derandomize=True)
@given(text=st.text(), number=st.floats(allow_nan=False))
def test_constants_take_any_value_and_every_line_keeps_its_number(text, number):
    values = {"lr": number, "name": text, "width": 16, "betas": (0.5, 0.6), "use_bias": "false"}
    call, names = Program("python constants.py").call(values, 7, 100), {}
    exec(call.sources["constants.py"], names)
    found = [names[name] for name in ("twice", "name", "width", "BETAS", "USE_BIAS", "SEED")]
    assert found == [2 * number, text, 16, (0.5, 0.6), False, 7]
    assert (names["last_line"], call.arguments) == (10, ["python", "constants.py"])


def test_the_code_is_the_script_and_its_modules_without_their_comments():
    files = {
        "pkg/__init__.py": "",
        "pkg/__main__.py": "import json, torch\ndef main():\n    from . import model\n",
        "pkg/model.py": '"""A model."""\nfrom shared.sizes import WIDTH  # of all layers\n',
        "shared/sizes.py": "WIDTH = 8\n",
        "run.sh": "cd . && python flags.py\n",
    }
    for name, text in files.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(text)
    code = Program("python -m pkg").code
    assert set(code) == files.keys() - {"run.sh"}
    assert code["pkg/model.py"] == "from shared.sizes import WIDTH"
    assert list(Program("bash run.sh").code) == ["run.sh", "flags.py"]


def test_hydras_configurations_are_kept_with_the_code(tmp_path):
    Path("conf/model").mkdir(parents=True)
    Path("conf/model/small.yaml").touch()
    Path("app.py").write_text("import hydra\nmain = hydra.main(config_path='conf')\n")
    assert Program("python app.py").files == [
        tmp_path / "app.py",
        tmp_path / "conf/model/small.yaml",
    ]


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"arms": [Arm("a", weight_decy=1)]}, "no flag --weight_decy.*mean 'weight-decay'"),
        ({"command": "python constants.py", "arms": [Arm("a", widht=1)]}, "mean 'width'"),
        ({"command": "python flags.py {step}"}, "has {step}, which is not set.*mean 'steps'"),
        ({"command": "python flags.py > log"}, "runs without a shell"),
        ({"command": "python 'flags.py"}, "cannot be split"),
        ({"command": ""}, "is empty"),
        ({"command": "python train.py"}, "There is no train.py"),
        ({"command": None, "metrics": "log.csv"}, "the study has none"),
        ({"metrics": "/tmp/log.csv"}, "relative path"),
        ({"metrics": r"acc (?P<acc>\S+)"}, "re.compile"),
        ({"metrics": re.compile(r"acc (?P<ac>\S+)")}, "no group for the event.*mean 'ac'"),
        ({"arms": [Arm("a", seed=1)]}, "seed is no setting"),
        ({"arms": [Arm("a", sizes=print)]}, "numbers, text and lists"),
        ({"arms": [Arm("a"), Arm("b", fork=Fork("a", step=1))]}, "cannot go on from a checkpoint"),
        ({"base": Settings(lr=0.5)}, "would never see"),
        ({"command": "./solver {steps}", "arms": [Arm("a", steps=3)]}, "is the horizon"),
        ({"train": print}, "no `train`"),
    ],
)
def test_a_mistake_is_refused_before_anything_runs(fields, message):
    usual = {"command": "python flags.py", "arms": [Arm("a")], "events": {"e": Above("acc", 1)}}
    with pytest.raises(InputError, match=message):
        make_request(Study(name="s", horizon=Steps(9), **usual | fields), Options())
