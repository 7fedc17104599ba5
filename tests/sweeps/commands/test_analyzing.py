"""`groksweep.analyze` and the command take the same tables, and give the same numbers."""

import json
from pathlib import Path

import pandas as pd
import pytest

import groksweep
from groksweep import InputError


@pytest.fixture
def runs():
    return pd.DataFrame(
        {
            "params.decay": [1.0, 1.0, 1.0, 0.1, 0.1, 0.1],
            "Grok Step": [20, None, None, 50, 60, 70],
            "grokked": ["yes", "no", "no", "yes", "yes", "yes"],
            "steps": 110,
        }
    )


def numbers(result):
    return json.loads(json.dumps(result)) | {"warnings": len(result["warnings"])}


@pytest.mark.parametrize("outcome", [{"event": "grokked", "horizon": 110}, {"horizon": "steps"}])
def test_the_function_and_the_command_keep_the_runs_that_never_grokked(cli, runs, outcome):
    options = {"time": "grok_step", "arm": "decay", "control": 1, **outcome}
    result = groksweep.analyze(runs, **options)
    assert {name: arm["rmst"] for name, arm in result["arms"].items()} == {"1": 80, "0.1": 60}
    assert result["contrasts"]["0.1"]["time_ratio"]["value"] == pytest.approx(70 / 110)

    runs.to_csv("runs.csv")
    words = [f"--{key}={value}" for key, value in options.items()]
    printed = json.loads(cli("analyze", "runs.csv", "--json", *words).out)
    assert numbers(result) == numbers(printed)
    assert groksweep.analyze(Path("runs.csv"), **options) == printed


def test_without_a_horizon_the_function_refuses_them(runs):
    with pytest.raises(InputError, match=r"rows 1, 2.*--horizon"):
        groksweep.analyze(runs, time="grok_step", event="grokked")


def test_the_event_of_another_time_is_used_only_if_it_is_named():
    runs = pd.DataFrame({"time": [30, 50], "event": [1, 0], "memorized": [10, 20]})
    assert groksweep.analyze(runs, horizon=90)["events"] == 1
    assert groksweep.analyze(runs, time="memorized", horizon=90)["events"] == 2
    assert groksweep.analyze(runs, time="memorized", event="event", horizon=90)["events"] == 1


def test_the_types_of_a_frames_columns_do_not_matter(runs):
    options = {"time": "grok_step", "event": "grokked", "horizon": 110, "arm": "decay"}
    runs["grokked"] = runs["grokked"] == "yes"
    expected = groksweep.analyze(runs, **options)
    for other in (
        runs.convert_dtypes(),
        runs.convert_dtypes(dtype_backend="pyarrow"),
        runs.astype("float32"),
        runs.astype("category").set_axis(["same"] * 6),
        runs.astype(str),
    ):
        assert groksweep.analyze(other, **options) == expected
