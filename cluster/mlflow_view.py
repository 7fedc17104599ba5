"""The page of MLflow's UI that `groksweep ui` links to: the main results, grouped by arm."""

import json

from trainables.progress import Unit

_VIEW = "byarm"
_SECTION = "groksweep"
_SHOWN = {
    "epoch": ("κ and grokking", "val_accuracy", ("time", "event", "kappa_at_100", "final_kappa")),
    "step": (
        "κ and perplexity",
        "val_perplexity",
        ("best_perplexity", "final_perplexity", "degradation", "final_kappa"),
    ),
}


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


def experiment_tags(unit: Unit) -> dict[str, str]:
    title, curve, results = _SHOWN[unit]
    state = {
        "groupBy": {
            "aggregateFunction": "average",
            "groupByKeys": [{"mode": "param", "groupByData": "arm"}],
        },
        "runsHiddenMode": "SHOW_ALL",
        # Left to itself, MLflow would put the sixteen charts of single matrices first.
        "isAccordionReordered": True,
        "compareRunSections": [
            {"uuid": _SECTION, "name": title, "display": True, "isReordered": True}
        ],
        "compareRunCharts": [
            _chart("kappa", "LINE", scale="log"),
            _chart(curve, "LINE", scale="log" if curve == "val_perplexity" else "linear"),
            *(_chart(result, "BAR") for result in results),
        ],
    }
    return {
        f"mlflow.sharedViewState.{_VIEW}": json.dumps(state),
        "mlflow.experimentKind": "custom_model_development",
    }


def page_by_arm(experiment_id: str) -> str:
    query = f"workflowType=machine_learning&compareRunsMode=CHART&viewStateShareKey={_VIEW}"
    return f"#/experiments/{experiment_id}/runs?{query}"


def page_of_report(experiment_id: str, run_id: str) -> str:
    return f"#/experiments/{experiment_id}/runs/{run_id}/artifacts/report.html"
