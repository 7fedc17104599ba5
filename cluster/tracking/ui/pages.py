"""What the server of `groksweep ui` answers in MLflow's place: its page, and the charts' points."""

import json
import sqlite3
from contextlib import closing
from functools import partial
from importlib import resources
from pathlib import Path

import jinja2
from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, PlainTextResponse, Response
from starlette.routing import Route

from groksweep.cluster.tracking.colours import colours_by_name
from groksweep.cluster.tracking.ui.aligning import aligned_steps, drawn
from groksweep.cluster.tracking.view import (
    CONTROL_TAG,
    MOST_RUNS,
    VIEW_TAG,
    View,
    add_chart,
    no_chart,
)

_POINTS = "/ajax-api/2.0/mlflow/metrics/get-history-bulk-interval"
_MEANS = {"LINE": ": mean until a run stops", "BAR": ": mean of the finished runs"}
_NAMES = "attributes.`Run Name`"
_RUNS = """
    SELECT run_uuid, coalesce(value, run_uuid) AS arm, status
    FROM runs LEFT JOIN (SELECT * FROM params WHERE key = 'arm') USING (run_uuid)
"""
"""A run that a user has added is an arm of its own."""
_OF_STUDY = f"{_RUNS} WHERE experiment_id = :study AND lifecycle_stage = 'active'"
_ASKED = "run_uuid IN (SELECT value FROM json_each(:asked))"
_BESIDE = f"""{_RUNS} WHERE experiment_id IN (SELECT experiment_id FROM runs WHERE {_ASKED})
    AND (lifecycle_stage = 'active' OR {_ASKED})"""
"""The runs that are asked for, and the others of their studies."""
_CURVE = """SELECT step, CASE WHEN is_nan THEN 'NaN' ELSE value END, timestamp FROM metrics
    WHERE run_uuid = ? AND key = ? ORDER BY step, timestamp"""


def routes(database: Path) -> list[Route]:
    return [Route("/", partial(_page, database)), Route(_POINTS, partial(_points, database))]


def _page(database: Path, request: Request) -> Response:
    """MLflow's own, with a script that stores the studies' views in the browser."""
    with closing(_connect(database)) as store:
        tags = "SELECT experiment_id, value FROM experiment_tags WHERE key = ? ORDER BY 1"
        stored = store.execute(tags, (VIEW_TAG,)).fetchall()
        views = {study: _view_of_means(store, study, json.loads(view)) for study, view in stored}
    colours = colours_by_name([list(view["groupsExpanded"]) for view in views.values()])
    head = jinja2.Template(resources.files(__package__).joinpath("head.html").read_text("utf-8"))
    ours = head.render(views=views, colours=colours, most_runs=MOST_RUNS, points=_POINTS[1:])
    page = resources.files("mlflow.server").joinpath("js/build/index.html").read_text("utf-8")
    return HTMLResponse(
        page.replace("</head>", f"{ours}</head>"), headers={"Cache-Control": "no-store"}
    )


def _view_of_means(store: sqlite3.Connection, study: int, view: View) -> View:
    """Chart each arm's mean, of every metric that has a true one."""
    control = "SELECT value FROM experiment_tags WHERE experiment_id = :study AND key = :control"
    query = f"{_OF_STUDY} AND value NOT NULL ORDER BY arm IS NOT ({control}), start_time"
    arms = [arm for _, arm, _ in store.execute(query, {"study": study, "control": CONTROL_TAG})]
    # Folded, the arms are a legend beside the charts.
    view["groupsExpanded"] = {f"param.arm.{arm}": False for arm in arms}
    view["useGroupedValuesInCharts"] = True
    width = 170 + 8 * max(map(len, arms), default=0)  # in pixels, so that no name is cut
    view |= {"columnOrder": [_NAMES], "columnWidths": {_NAMES: width}}

    kinds = _kinds_of_chart(store, study)
    named = {chart["metricKey"] for chart in view["compareRunCharts"]}
    for metric, kind in kinds.items():
        if kind == "BAR" and metric not in named:
            add_chart(view, metric, kind, metric)
    charts = [one for one in view["compareRunCharts"] if "type" in one]
    charts = [one for one in charts if kinds.get(one["metricKey"]) == one["type"]]
    # MLflow adds the other curves by itself.
    left_out = {metric for metric in (*named, *kinds) if kinds.get(metric) != "LINE"}
    left_out -= {chart["metricKey"] for chart in charts}
    view["compareRunCharts"] = [*charts, *map(no_chart, sorted(left_out))]
    columns = {f"metrics.`{metric}`" for metric in left_out}
    view["selectedColumns"] = [one for one in view["selectedColumns"] if one not in columns]

    sections = {section["uuid"]: section for section in view["compareRunSections"]}
    view["compareRunSections"] = [sections[chart["metricSectionId"]] for chart in charts]
    for chart, section in zip(charts, view["compareRunSections"], strict=True):
        section["name"] += _MEANS[chart["type"]]
        if len(arms) > MOST_RUNS:
            section["name"] += ", of those loaded"
    return view


def _kinds_of_chart(store: sqlite3.Connection, study: int) -> dict[str, str | None]:
    """A curve is a line, and a single value a bar. None if an arm has it of only some runs."""
    query = f"""
        WITH own AS ({_OF_STUDY}),
        finished AS (SELECT arm, count(*) AS size FROM own WHERE status = 'FINISHED' GROUP BY arm),
        by_arm AS (
            SELECT key, sum(status = 'FINISHED') = size AS is_of_all, max(EXISTS(
                SELECT 1 FROM metrics
                WHERE run_uuid = latest.run_uuid AND key = latest.key AND step < latest.step
            )) AS is_curve
            FROM own CROSS JOIN latest_metrics AS latest USING (run_uuid)
            LEFT JOIN finished USING (arm) GROUP BY key, arm
        )
        SELECT key, CASE WHEN max(is_curve) THEN 'LINE' WHEN min(is_of_all) THEN 'BAR' END
        FROM by_arm GROUP BY key ORDER BY key
    """
    return dict(store.execute(query, {"study": study}))


def _points(database: Path, request: Request) -> Response:
    """The page asks for 100 runs at a time, so the steps go by all the runs of their studies."""
    query = request.query_params
    asked, metric = query.getlist("run_ids"), query.get("metric_key")
    try:
        span = [float(query[end]) for end in ("start_step", "end_step") if "start_step" in query]
    except (KeyError, ValueError):
        return PlainTextResponse("Give start_step and end_step together, as numbers.", 400)
    steps, arm_of, of_asked = {}, {}, {}
    with closing(_connect(database)) as store:
        for run, arm, _ in store.execute(_BESIDE, {"asked": json.dumps(asked)}).fetchall():
            if rows := store.execute(_CURVE, (run, metric)).fetchall():
                steps[run], arm_of[run] = {step for step, _, _ in rows}, arm
                if run in asked:
                    of_asked[run] = rows
    aligned, points = aligned_steps(steps, arm_of), []
    for run, rows in of_asked.items():
        stored = {step: (value, time) for step, value, time in rows}
        stopped = ("NaN", rows[-1][2])
        for step in drawn(aligned[run], *span):
            value, time = stored.get(step, stopped)
            points.append(
                {"run_id": run, "key": metric, "step": step, "value": value, "timestamp": time}
            )
    return JSONResponse({"metrics": points})


def _connect(database: Path) -> sqlite3.Connection:
    return sqlite3.connect(f"{database.absolute().as_uri()}?mode=rw", uri=True, timeout=30)
