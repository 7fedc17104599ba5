"""What `groksweep ui` gives MLflow's page to draw. test_browser.py has the page itself."""

import json
import math
import re
import shutil
from collections import defaultdict
from itertools import combinations
from statistics import mean
from urllib.parse import urlencode

import pytest
from hypothesis import given
from hypothesis import strategies as st
from starlette.requests import Request

from groksweep import Arm, Steps, Study
from groksweep.cluster.tracking.client import DATABASE, client_for, sqlite_uri
from groksweep.cluster.tracking.colours import colours_by_name
from groksweep.cluster.tracking.tracker import open_mirror
from groksweep.cluster.tracking.ui.aligning import MOST_STEPS, aligned_steps, drawn
from groksweep.cluster.tracking.ui.pages import routes
from tests.charted import WAVERING, contrast
from tests.sweeping import swept
from tests.tiny import history
from tests.tracking import catch_up, synced


@pytest.fixture(scope="module")
def wavering(tmp_path_factory, empty_database):
    results = tmp_path_factory.mktemp("wavering")
    shutil.copy(empty_database, results)
    folder = swept(results, WAVERING).folder
    assert catch_up(folder) == []
    return folder


def answer(folder, path, **query):
    (route,) = (one for one in routes(folder.results / DATABASE) if one.path.endswith(path))
    return route.endpoint(
        Request({"type": "http", "query_string": urlencode(query, True).encode()})
    )


def mean_of(folder, runs, **span):
    """MLflow's mean by step, with each run asked for alone, as the 101st is."""
    values = defaultdict(list)
    for run in runs:
        body = answer(folder, "interval", run_ids=run, metric_key="score", **span).body
        for point in json.loads(body)["metrics"]:
            values[point["step"]].append(float(point["value"]))
    return {step: mean(own) for step, own in values.items() if not math.isnan(sum(own))}


@pytest.mark.parametrize("span", [{}, {"start_step": 300, "end_step": 1_200}])
def test_any_two_or_three_runs_have_their_true_mean(wavering, span):
    remotes = open_mirror(wavering, wavering.read(), None).remotes
    curves = {
        remotes[state.run.run_id].id: {
            row["step"]: row["score"] for row in history(wavering, state)[1:]
        }
        for state in wavering.states(wavering.read())
    }
    for group in (*combinations(curves, 2), list(curves)[:3], list(curves)[3:]):
        means = mean_of(wavering, group, **span)
        assert means == pytest.approx({s: mean(curves[run][s] for run in group) for s in means})
        end = min(span.get("end_step", math.inf), *(max(curves[run]) for run in group))
        assert (min(means), max(means) > 0.9 * end) == (span.get("start_step", 1), True)


def test_half_a_range_is_refused_and_an_unknown_run_has_no_points(wavering):
    assert (
        answer(wavering, "interval", run_ids="x", metric_key="y", start_step=1).status_code == 400
    )
    assert mean_of(wavering, ["' OR 1 --"]) == {}


@given(st.lists(st.tuples(st.sampled_from("abc"), st.sets(st.integers(0, 12), min_size=1))))
def test_an_arms_runs_are_drawn_at_the_same_steps_with_no_gap_before_their_end(runs):
    steps, arms = ({place: run[part] for place, run in enumerate(runs)} for part in (1, 0))
    aligned = aligned_steps(steps, arms)
    for run, own in steps.items():
        assert all(aligned[run] == aligned[other] for other in arms if arms[other] == arms[run])
        assert all(step in own or step > max(own) for step in aligned[run])


def test_arms_that_log_at_other_steps_keep_them_and_a_long_curve_keeps_its_end():
    steps = {"a": range(7, 70_000, 7), "b": range(9, 900, 9)}
    aligned = aligned_steps(steps, {"a": "a", "b": "b"})
    assert aligned == {run: list(own) for run, own in steps.items()}
    points = drawn(aligned["a"])
    assert (len(points) <= MOST_STEPS, points[-1]) == (True, 69_993)


def any_names(run, size=1):
    for step in run.steps():
        run.log(reward=step * size + run.seed)
    run.log(held_out=size, **{"luck": 1} if run.seed else {})


def test_only_what_has_a_true_mean_is_charted(results, tmp_path):
    arms = [Arm("</script>"), Arm("large", size=2)]
    study = Study(name="any", train=any_names, arms=arms, seeds=range(2), horizon=Steps(3))
    folder = swept(results, study).folder
    catch_up(folder)
    page = answer(folder, "/").body.decode()
    (view,) = json.JSONDecoder().raw_decode(page.partition("colours] = [")[2])[0].values()
    charts = {chart["metricKey"]: chart.get("type") for chart in view["compareRunCharts"]}
    assert {metric for metric, kind in charts.items() if kind} == {"held_out"}
    assert ("luck" in charts, "reward" in charts) == (True, False)  # MLflow adds what is not named
    assert len(view["compareRunSections"]) == 1
    assert len(re.findall("</script>", page)) == len(re.findall("<script", page))


def test_on_a_server_runs_have_their_arms_colour_until_a_user_picks_one(
    results, tmp_path, wavering
):
    uri = sqlite_uri(results / DATABASE)
    synced(wavering, uri)
    client = client_for(uri)
    picked = client.search_runs(["1"])[0].info.run_id
    client.set_tag(picked, "mlflow.runColor", "#123456")
    synced(wavering, uri)
    found = {
        (r.data.params["arm"], r.data.tags["mlflow.runColor"]) for r in client.search_runs(["1"])
    }
    assert found == {("steady", "#808080"), ("quick", "#0072B2"), ("quick", "#123456")}


@given(st.lists(st.lists(st.integers(0, 40).map(str), unique=True), max_size=4))
def test_no_two_arms_of_a_study_share_a_colour_whatever_other_studies_name_theirs(studies):
    colours = colours_by_name(studies)
    assert all(len({colours[arm] for arm in arms}) == len(arms) for arms in studies)


def test_every_colour_shows_on_the_light_page_and_on_the_dark_one():
    colours = set(colours_by_name([list(map(str, range(1_000)))]).values())
    assert len(colours) == 1_000
    assert min(contrast(one, page) for one in colours for page in ("#FFFFFF", "#11171C")) > 2
