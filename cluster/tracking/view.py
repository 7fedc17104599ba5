"""A study's page in MLflow: its main results, grouped by arm.

The view that is stored draws every run, since MLflow's own mean over runs can be wrong. The server
of `groksweep ui` makes the means true, and shows them: see `ui/pages.py`.
"""

import json
from typing import Any

from groksweep.cluster.views.columns import columns_of
from groksweep.trainables.record.study import StudyRecord

MOST_RUNS = 1_000
"""The runs that `groksweep ui` loads, and so charts, until "Load more" is pressed."""
COMPARED = "compared"
"""The metric that holds a run's answer to the study's own question."""

_MOST_FURTHER_EVENTS, _MOST_HIDDEN = 2, 16
"""So that the view fits its tag, which holds 5,000 characters."""
_VIEW = "byarm"
VIEW_TAG = f"mlflow.sharedViewState.{_VIEW}"
CONTROL_TAG = "groksweep.control"
_WORKFLOW = "workflowType=machine_learning"
_TITLES = {
    "kappa": "κ (condition number)",
    "val_accuracy": "Validation accuracy",
    "val_loss": "Validation loss",
    "val_perplexity": "Validation perplexity",
    "time": "{Unit}s to {event}, at most the horizon",
    "event": "Share of runs that {had}",
    "kappa_at_100": "κ at {unit} 100",
    "final_kappa": "κ at the end of training",
    "best_perplexity": "Best validation perplexity",
    "final_perplexity": "Final validation perplexity",
    "degradation": "Final perplexity over the best",
}

View = dict[str, Any]


def experiment_tags(record: StudyRecord) -> dict[str, str]:
    curves, results = _curves(record), _results(record)
    view: View = {
        "groupBy": {
            "aggregateFunction": "average",
            "groupByKeys": [{"mode": "param", "groupByData": "arm"}],
        },
        "useGroupedValuesInCharts": False,
        "runsHiddenMode": "SHOW_ALL",
        # Seed by seed, so that a page which holds only some of the runs has every arm alike.
        "orderByKey": "params.`seed`",
        "orderByAsc": True,
        "selectedColumns": ["tags.`outcome`", *(f"metrics.`{result}`" for result in results)],
        # Left to itself, MLflow would put the sixteen charts of single matrices first.
        "isAccordionReordered": True,
        "compareRunSections": [],
        "compareRunCharts": [],
    }
    for kind, titles in {"LINE": curves, "BAR": results}.items():
        for metric, title in titles.items():
            add_chart(view, metric, kind, title)
    # MLflow would draw each of the others as a curve of one point.
    others = [one.metric or one.name for one in columns_of(record) if one.true_at]
    view["compareRunCharts"] += [
        no_chart(one) for one in others[:_MOST_HIDDEN] if one not in results
    ]
    return {
        VIEW_TAG: json.dumps(view, separators=(",", ":")),
        CONTROL_TAG: record.control,
        "mlflow.experimentKind": "custom_model_development",
    }


def _curves(record: StudyRecord) -> dict[str, str]:
    """Each one's title, by its metric. A loop's measures may have any names."""
    arm = record.any_arm
    asked = [one.measure for one in (record.question, *arm.events.awaited[:1]) if one]
    measures = asked or ([] if arm.is_loop else [arm.kind.curve])
    if arm.has_kappa:
        measures.append("kappa")
    # Follow-ups measure by step.
    units = {
        one: "step" if one.partition("/")[0] in record.follow_ups else None for one in measures
    }
    return {one: f"{_TITLES.get(one, one)}, by {units[one] or record.unit}" for one in measures}


def _results(record: StudyRecord) -> dict[str, str]:
    """Only those that every finished run has: a mean of `grok_epoch` would leave out the slow."""
    arm, unit, titles = record.any_arm, record.unit, {}
    if record.question:
        titles[COMPARED] = f"Compared by {record.question.in_words(unit)}"
    first, *further = list(arm.named_events) or ["grok"]

    def title(result: str, event: str) -> str:
        had = "grokked" if event == "grok" else f"had “{event}”"
        return _TITLES[result].format(unit=unit, Unit=unit.capitalize(), event=event, had=had)

    for result in arm.kind.headline:
        is_of_event = result in ("time", "event")
        if arm.events.awaited if is_of_event else arm.has_kappa or "kappa" not in result:
            titles[result] = title(result, first)
    for event in further[:_MOST_FURTHER_EVENTS]:
        titles |= {f"{event}_{result}": title(result, event) for result in ("time", "event")}
    return titles


def add_chart(view: View, metric: str, kind: str, title: str) -> None:
    """MLflow heads a chart with its metric's key, so each gets a section to say what it is."""
    name, is_log = f"groksweep-{metric}", metric.endswith(("loss", "plexity", "kappa"))
    chart: View = {
        "uuid": f"{name}-chart",
        "metricSectionId": name,
        "type": kind,
        "metricKey": metric,
    }
    if kind == "LINE":
        scale = "log" if is_log else "linear"
        chart |= {"scaleType": scale, "xAxisKey": "step", "lineSmoothness": 0}
    view["compareRunCharts"].append(chart)
    view["compareRunSections"].append(
        {"uuid": name, "name": title, "display": True, "isReordered": True, "columns": 1}
    )


def no_chart(metric: str) -> dict[str, object]:
    """MLflow adds a chart for every metric that the view does not name."""
    return {"metricKey": metric, "deleted": True}


def page_by_arm(experiment_id: str) -> str:
    query = f"{_WORKFLOW}&compareRunsMode=CHART&viewStateShareKey={_VIEW}"
    return f"#/experiments/{experiment_id}/runs?{query}"


def page_of_report(experiment_id: str, run_id: str) -> str:
    return f"#/experiments/{experiment_id}/runs/{run_id}/artifacts/report.html?{_WORKFLOW}"
