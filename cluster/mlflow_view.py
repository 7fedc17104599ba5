"""The page of MLflow's UI that `groksweep ui` links to: κ and grokking, grouped by arm."""

import json

_VIEW = "byarm"
_SECTION = "groksweep"
_RESULTS = ("time", "event", "kappa_at_100", "final_kappa")


def _chart(metric: str, kind: str, scale: str = "linear") -> dict[str, object]:
    return {
        "uuid": f"{_SECTION}-{metric}",
        "metricSectionId": _SECTION,
        "type": kind,
        "metricKey": metric,
        "selectedMetricKeys": [metric],
        "scaleType": scale,
        "xAxisKey": "step",
        "lineSmoothness": 0,
        "isGenerated": False,
        "deleted": False,
    }


_STATE = {
    "groupBy": {
        "aggregateFunction": "average",
        "groupByKeys": [{"mode": "param", "groupByData": "arm"}],
    },
    "runsHiddenMode": "SHOW_ALL",
    # Left to itself, MLflow would put the sixteen charts of single matrices first.
    "isAccordionReordered": True,
    "compareRunSections": [
        {"uuid": _SECTION, "name": "κ and grokking", "display": True, "isReordered": True}
    ],
    "compareRunCharts": [
        _chart("kappa", "LINE", scale="log"),
        _chart("val_accuracy", "LINE"),
        *(_chart(result, "BAR") for result in _RESULTS),
    ],
}

EXPERIMENT_TAGS = {
    f"mlflow.sharedViewState.{_VIEW}": json.dumps(_STATE),
    "mlflow.experimentKind": "custom_model_development",
}


def page_by_arm(experiment_id: str) -> str:
    query = f"workflowType=machine_learning&compareRunsMode=CHART&viewStateShareKey={_VIEW}"
    return f"#/experiments/{experiment_id}/runs?{query}"
