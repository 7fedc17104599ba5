"""A value arrives as it was written, and distinct levels of a grid are distinct arms."""

import json
import subprocess
import sys
from argparse import Namespace
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from groksweep import (
    Arm,
    Below,
    Epochs,
    InputError,
    Regularizer,
    Search,
    Settings,
    Steps,
    Study,
    grid,
)
from groksweep.cluster.search.arms import settings_of
from groksweep.sweeps.design.options import Options
from groksweep.sweeps.design.request import make_request
from groksweep.sweeps.design.search_rules import _dimension
from groksweep.trainables.record.search import Candidate
from tests.sweeping import swept
from tests.sweeps.design.test_options import passed, typed
from tests.tiny import TINY, Restless, tiny_study


def train(run, lr=0.1, sizes=(1, 2), tag: str | None = None, scale=float, **others):
    for _ in run.steps():
        run.log(loss=scale(1), noise=torch.rand(()))


def loop(arms, train=train, seeds=(0,)):
    events = {"fit": Below("loss", -9)}
    return Study(
        name="tiny", train=train, arms=arms, seeds=seeds, horizon=Steps(2), events=events,
        kappa=False,
    )  # fmt: skip


def received(study, options=None):
    return [one.given for one in make_request(study, options or Options()).settings.values()]


def times(factor):
    return lambda x: factor * x


@dataclass(frozen=True, kw_only=True)
class Tagged(Restless):
    anything: Any = None
    either: int | str | None = 0
    choice: Literal["none", "some"] | None = None
    items: tuple = ()
    sizes: list[int] = ()


TEXTS = st.sampled_from(["none", "None", "1.10", "007", "0,1", "true", "[1]", " a ", "", "1e3"])
VALUES = st.recursive(TEXTS | st.integers(0, 9) | st.none(), st.lists, max_leaves=4)


@settings(max_examples=40)
@given(st.sampled_from(["lr", "sizes", "tag", "other"]), VALUES)
def test_a_keyword_gets_what_was_written(name, value):
    for found in (
        received(loop([Arm("a", **{name: value})])),
        received(loop(grid(**{name: [value]}))),
        received(loop([Arm("a", **{name: 0})]), passed(Options, set={name: value})),
    ):
        assert repr(found) == repr([{name: value}])


@given(TEXTS)
def test_a_field_gets_the_text_that_was_written(text):
    changes = {"anything": text, "either": text, "choice": "none", "items": (text,)}
    study = Study(name="tiny", base=TINY, arms=[Arm("none", regularizer=Tagged())], control="none")
    (arm,) = make_request(study, passed(Options, set=changes)).settings.values()
    for part in (arm.regularizer, Tagged(**changes)):
        assert {name: getattr(part, name) for name in changes} == changes
    assert study.control == "none"


def test_text_is_read_where_a_field_can_hold_none():
    written = TINY.changed({"lr": "1e-2", "layers": "attn,mlp", "accuracy": "none"})
    assert written == TINY.changed({"lr": 0.01, "layers": ["attn", "mlp"], "accuracy": None})


@pytest.mark.parametrize(
    ("name", "text", "value"),
    [
        ("sizes", "[[1, 2], [3]]", ([1, 2], [3])),
        ("sizes", "(1, 2), (3, 4)", ((1, 2), (3, 4))),
        ("sizes", "[[1, 2]]", ([1, 2],)),
        ("sizes", "a, '1,2', none", ("a", "1,2", None)),
        ("other", "[[1, 2], [3]]", [[1, 2], [3]]),
        ("other", "'1.10'", "1.10"),
        ("other", "word", "word"),
        ("tag", "none", None),
        ("tag", "5", "5"),
    ],
)
def test_the_command_line_is_read_with_its_nested_lists(name, text, value):
    (found,) = received(loop([Arm("a", other=0)]), typed(Options, f"--set={name}={text}"))
    assert (found[name], type(found[name])) == (value, type(value))


def test_a_whole_number_for_a_float_is_the_same_run():
    whole, real = (Arm("a", lr=lr).settings(loop([Arm("a")]).base_settings) for lr in (1, 1.0))
    assert whole.run_id("a", 0) == real.run_id("a", 0)


@pytest.mark.parametrize(
    "levels",
    [
        [1.1, "1.1", "1.10"],
        [None, "None", "none"],
        [10**13, 10**13 + 1],
        [1 - 1e-13, 1 - 3e-13],
        [((1, 2), 3), (1, (2, 3))],
        ["0,1", "0+1"],
        ["x" * 200, "x" * 201],
        [{"a": 1, "b": 2}, {"a": 1, "b": 3}],
        [times(0.9), times(0.99)],
        [times(times(1)), times(times(2))],
        [partial(round, ndigits=1), partial(round, ndigits=2)],
        [lambda x: x + 1, lambda x: x - 1],
        [torch.relu, torch.nn.functional.relu],
        [torch.nn.Linear(2, 2), torch.nn.Linear(2, 3)],
    ],
)
def test_distinct_levels_are_distinct_arms(levels):
    arms = grid(other=[*levels, levels[0]])
    assert [arm.changes["other"] for arm in arms] == levels
    assert len({run.run_id for run in make_request(loop(arms), Options()).record.runs}) == len(arms)


def test_a_function_is_named_by_what_it_was_made_with():
    names = [arm.name for arm in grid(decay=[times(0.9), times(0.99), times(0.9)])]
    assert names == ["decay=<lambda>:factor=0.9", "decay=<lambda>:factor=0.99"]


def functions():
    return grid(scale=[times(2), times(3), lambda x: x + 4, lambda x: x + 5])


def test_each_function_trains_its_own_arm_under_a_lasting_id(tmp_path):
    study = loop(functions())
    for arm in study.arms:  # one by one, so that each could be given an earlier one's run
        folder = swept(tmp_path, study, arms=[arm.name]).folder
    runs = folder.read().runs
    rows = [folder.run_folder(run).history_file.read_text().splitlines()[-1] for run in runs]
    assert [json.loads(row)["loss"] for row in rows] == [2, 3, 5, 6]

    code = f"from {__name__} import *; print(make_request(loop(functions()), Options()))"
    root = Path(__file__).parents[3]
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=root, text=True)
    assert all(run.run_id in printed for run in runs)


@dataclass(frozen=True, kw_only=True)
class Shrink(Regularizer):
    how: Callable = abs

    def project(self, weight, context):
        return self.how(weight)


@pytest.mark.parametrize("pack_width", [1, 2])
def test_a_part_trains_with_the_function_in_its_field(tmp_path, pack_width):
    def weights(folder, *functions, **options):
        study = tiny_study(*grid(regularizer=Shrink(), how=functions), seeds=[0], horizon=Epochs(1))
        folder = swept(tmp_path / folder, study, pack_width=pack_width, **options).folder
        return [state.commit.summary.weights_sha256 for state in folder.states(folder.read())]

    half, most = weights("both", times(0.5), times(0.9))
    assert half != most
    assert weights("one", times(0.9)) == [most]
    with pytest.raises(InputError, match=r"factor = 0\.5"):
        weights("one", times(0.5))


def test_a_dict_or_a_module_is_set_in_every_arm():
    fixed = {"config": {"a": 1, "b": 2}, "net": torch.nn.Sequential(torch.nn.ReLU())}
    assert [arm.changes for arm in grid(lr=[1], **fixed)] == [{"lr": 1, **fixed}]


def test_numpy_values_serve_wherever_pythons_do():
    arms = grid(lr=np.array([1, 2]), tag=list(np.array(["1.10"])), sizes=np.eye(2, dtype=int)[:1])
    study = loop(arms, seeds=list(np.arange(2)))
    assert [arm.name for arm in arms] == [f"lr={lr} tag=1.10 sizes=1+0" for lr in (1, 2)]
    assert [type(value) for value in received(study)[0].values()] == [int, str, np.ndarray]
    assert json.dumps(study.seeds) == "[0, 1]"

    def made_of(number, text):
        part = Tagged(anything=[number(1)], either=text("a"), sizes=[number(2)], items=(number(3),))
        return Settings(regularizer=part, betas=[number(0), number(0)], batch_size=number(8))

    ours, theirs = made_of(int, str), made_of(np.int64, np.str_)
    assert (theirs.flat(), theirs.run_id("a", 0)) == (ours.flat(), ours.run_id("a", 0))
    space = Search(space={"lr": np.array([1, 2])}).space
    assert _dimension("lr", space["lr"], study.base_settings).choices == [1, 2]


def test_a_candidate_gets_its_tuple_back():
    start = loop([Arm("a")]).base_settings
    assert settings_of(Candidate("a", 1, {"sizes": [3]}), {"a": start}).given == {"sizes": (3,)}


def test_a_scripts_arguments_serve_as_settings_and_can_be_logged(tmp_path, capsys):
    def script(run, **keywords):
        run.log(vars(Namespace(**keywords)))
        for _ in run.steps():
            run.log(loss=torch.rand(()))

    args = Namespace(seed=7, device="cuda", name="1.0", lr=0.5, out=Path("out"), widths=[4, 8])
    folder = swept(tmp_path, loop([Arm("a", **vars(args))], script, seeds=[3])).folder
    run = folder.run_folder(folder.read().runs[0])
    first = json.loads(run.history_file.read_text().splitlines()[0])
    assert (first["lr"], first["own/seed"]) == (0.5, 3)
    assert "device=cpu, name=1.0, out=out, widths=[4, 8]" in capsys.readouterr().out
    assert len(loop(grid(**vars(args)), script).arms) == 2
    with pytest.raises(InputError, match="differ in seed"):
        loop(grid(seed=[1, 2]), script)
