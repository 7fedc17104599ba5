"""The page of MLflow's UI that `groksweep ui` links to: the main results, grouped by arm."""

import json
from collections.abc import Iterable
from functools import partial
from itertools import islice

from groksweep.trainables.record.kinds import Kind

PAGE_SIZE = 100
"""The runs that MLflow's page loads, and so charts, until its "Load more" is pressed."""

_MAX_TAG_LENGTH = 5_000  # on older servers
_VIEW = "byarm"
_WORKFLOW = "workflowType=machine_learning"
_SECTION = "groksweep"
_TITLES = {
    "kappa": "κ (condition number), by {unit}",
    "val_accuracy": "Validation accuracy, by {unit}",
    "val_loss": "Validation loss, by {unit}",
    "val_perplexity": "Validation perplexity, by {unit}",
    "time": "Mean {unit}s to grok, at most the horizon",
    "event": "Share of runs that grokked",
    "kappa_at_100": "κ at {unit} 100",
    "final_kappa": "κ at the end of training",
    "best_perplexity": "Best validation perplexity",
    "final_perplexity": "Final validation perplexity",
    "degradation": "Final perplexity over the best",
}


def _section(metric: str, unit: str) -> dict[str, object]:
    """This page heads a chart with its metric's key, so each gets a section to say what it is."""
    title = _TITLES[metric].format(unit=unit) if metric in _TITLES else f"{metric}, by {unit}"
    name = f"{_SECTION}-{metric}"
    return {"uuid": name, "name": title, "display": True, "isReordered": True, "columns": 1}


def _chart(metric: str, kind: str, scale: str = "linear") -> dict[str, object]:
    return {
        "uuid": f"{_SECTION}-chart-{metric}",
        "metricSectionId": f"{_SECTION}-{metric}",
        "type": kind,
        "metricKey": metric,
        "selectedMetricKeys": [metric],
        "scaleType": scale,
        "xAxisKey": "step",
        "lineSmoothness": 0,
        "isGenerated": False,
        "deleted": False,
    }


def experiment_tags(
    kind: Kind, arms: Iterable[str], curve: str | None = None, *, has_kappa: bool = True
) -> dict[str, str]:
    """`curve` is the measure to chart, if not the kind's usual one."""
    curve = curve or kind.curve
    results = [result for result in kind.headline if has_kappa or "kappa" not in result]
    charts = [
        _chart(curve, "LINE", scale="log" if curve.endswith(("loss", "plexity")) else "linear"),
        *([_chart("kappa", "LINE", scale="log")] if has_kappa and curve != "kappa" else []),
        *(_chart(result, "BAR") for result in results),
    ]
    state: dict[str, object] = {
        "groupBy": {
            "aggregateFunction": "average",
            "groupByKeys": [{"mode": "param", "groupByData": "arm"}],
        },
        "runsHiddenMode": "SHOW_ALL",
        # Seed by seed, so that a page which holds only some of the runs has every arm alike.
        "orderByKey": "params.`seed`",
        "orderByAsc": True,
        "selectedColumns": ["tags.`outcome`", *(f"metrics.`{result}`" for result in results)],
        # Left to itself, MLflow would put the sixteen charts of single matrices first.
        "isAccordionReordered": True,
        "compareRunSections": [_section(str(one["metricKey"]), kind.unit) for one in charts],
        "compareRunCharts": charts,
    }
    # Folded, the arms are a legend beside the charts. As many as the tag has room for.
    folded = dict.fromkeys((f"param.arm.{arm}" for arm in islice(arms, PAGE_SIZE)), False)
    compact = partial(json.dumps, separators=(",", ":"))
    while len(view := compact(state | {"groupsExpanded": folded})) > _MAX_TAG_LENGTH and folded:
        folded.popitem()
    return {
        f"mlflow.sharedViewState.{_VIEW}": view,
        "mlflow.experimentKind": "custom_model_development",
    }


def page_by_arm(experiment_id: str) -> str:
    query = f"{_WORKFLOW}&compareRunsMode=CHART&viewStateShareKey={_VIEW}"
    return f"#/experiments/{experiment_id}/runs?{query}"


def page_of_report(experiment_id: str, run_id: str) -> str:
    return f"#/experiments/{experiment_id}/runs/{run_id}/artifacts/report.html?{_WORKFLOW}"
