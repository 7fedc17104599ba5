"""No way of writing "never grokked" loses a run, and no unfinished run counts as censored."""

import io
import math

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from groksweep.analysis.errors import DataError
from groksweep.analysis.tables import read_table


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    """Return each run's (time, event), or None if it is left out. Lines end with a slash."""
    path = tmp_path_factory.mktemp("outcomes") / "runs"

    def outcomes(lines, time="t", **options):
        path.write_text(lines.replace(" / ", "\n") + "\n")
        event = "e" if "e" in lines.split(" / ")[0].split(",") else None
        table = read_table(path, time=time, **{"event": event, **options})
        pairs = zip(table.frame[time], table.frame[table.event], strict=True)
        return [None if math.isnan(t) and math.isnan(e) else (t, e) for t, e in pairs]

    return outcomes


@pytest.mark.parametrize("never", ["", "NA", "None", "inf", "1.8e308", "-1", "Never", "0"])
def test_a_run_without_a_time_needs_the_horizon(outcomes, never):
    lines = f"t,e,steps / 30,1,90 / {never},0,80"
    with pytest.raises(DataError, match=r"row 3.*--horizon"):
        outcomes(lines)
    assert outcomes(lines, horizon="100") == [(30, 1), (100, 0)]
    assert outcomes(lines, horizon="Steps") == [(30, 1), (80, 0)]
    if never != "0":
        assert outcomes(lines, horizon="steps", event=None) == [(30, 1), (80, 0)]


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ("t,e / 100,1 / 101,1 / 99999,0 / 40,0", [(100, 1), (100, 0), (100, 0), (40, 0)]),
        ("t,x / 100,a / 101,a", [(100, 1), (100, 0)]),
        ("t,e,x / 30,yes,a / ,,a", [(30, 1), (100, 0)]),
        ("t,e,x / 30,1,a / ,0,a / ,,a / inf,,a", [(30, 1), (100, 0), None, (100, 0)]),
        ('t / 30 / "" / inf', [(30, 1), (100, 0), (100, 0)]),
        ("t,outcome / ,censored / ,diverged / ,crashed", [(100, 0), (100, 0), None]),
        ("t,outcome / 30,grokked / 40,pending / ,pruned", [(30, 1), None, None]),
        ("t,State / ,finished / ,failed / ,running / 30,killed", [(100, 0), None, None, (30, 1)]),
        ("t,e,status / 30,1,done / ,0,crashed", [(30, 1), None]),
        ("t,status,tags.outcome / 30,FINISHED,grokked / ,KILLED,pending", [(30, 1), None]),
    ],
)
def test_with_a_horizon_of_100(outcomes, lines, expected):
    assert outcomes(lines, horizon=100) == expected


@pytest.mark.parametrize(
    ("lines", "horizon", "message"),
    [
        ("t,x / 30,a", None, "--event.*--horizon"),
        ("t,e,x / 30,yes,a / ,,a", None, "empty in row 3.*--horizon"),
        ("t,e / 30,1 / ,1", None, "no time in row 3"),
        ("t,e / 30,1 / inf,1", 100, "no time in row 3"),
        ("t,e / 30,1 / 100,", None, "'e' is empty in row 3"),
        ("t,e / 30,1 / 100,", 100, "'e' is empty in row 3"),
        ("t,e / 30,1 / -2,0", 100, "row 3: '-2' is a negative"),
        ("t,x / 30,a / 100,a", 100, "equals the horizon in row 3"),
        ("t,x / 30,a / 0,a", 100, "equals 0 in row 3"),
        ("t,h / 30, / NA,", "h", "'h'.* row 3"),
        ("t,e,h / 300,1,100", "h", "row 2.*same unit"),
        ("t / 30 /  / 40", 100, "Row 3 has no value"),
        ("t,status / 30,ok / ,failed", 100, "'failed' in row 3"),
        ("t,status / 30,finished / ,killed", 100, "'killed' in row 3"),
        *[("t,e / 30,1", horizon, "positive number") for horizon in (0, "-5", "inf", math.nan)],
    ],
)
def test_what_could_mean_two_things_is_refused(outcomes, lines, horizon, message):
    with pytest.raises(DataError, match=message):
        outcomes(lines, horizon=horizon)


def test_our_own_table_is_read_alike_by_any_of_its_columns():
    runs = pd.read_csv(
        io.StringIO(
            "outcome,time,event,horizon,grok_epoch\ngrokked,30,1,90,30\ncensored,90,0,90,\n"
            "diverged,90,0,90,\ncrashed,,,90,\npending,,,90,\npending,,,90,40\n"
        )
    )
    for time in ("time", "grok_epoch"):
        for event in ("event", None):
            frame = read_table(runs, time=time, event=event, horizon="horizon").frame
            assert frame.dropna(how="all").to_numpy().tolist() == [[30, 1], [90, 0], [90, 0]]
    grokked_so_far = runs[runs["event"] != 0]
    assert read_table(grokked_so_far, time="time", event="event").frame["time"].count() == 1


@given(
    times=st.lists(st.integers(1, 200).filter(lambda time: time != 100), min_size=1, max_size=8),
    never=st.sampled_from([None, math.inf, -1, "never", 101, "as it is"]),
    event=st.sampled_from(["e", None]),
)
def test_every_way_to_write_never_gives_the_capped_times(times, never, event):
    written = [time if time < 100 or never == "as it is" else never for time in times]
    runs = pd.DataFrame({"t": written, "e": [time < 100 for time in times]})
    frame = read_table(runs, time="t", event=event, horizon=100).frame
    assert frame.to_numpy().tolist() == [[min(time, 100), time < 100] for time in times]
