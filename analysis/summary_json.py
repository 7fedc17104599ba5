"""Each estimator's result in the form that `groksweep analyze --json` promises."""

from typing import Any

from groksweep.analysis.inference.estimate import Estimate
from groksweep.analysis.mediation.baron_kenny import BaronKenny
from groksweep.analysis.serializing import plain
from groksweep.analysis.survival.contrasts import TimeContrast
from groksweep.analysis.survival.cox import Cox, CoxTerm
from groksweep.analysis.survival.kaplan_meier import ArmSurvival

Json = dict[str, Any]


def arm_json(arm: ArmSurvival) -> Json:
    return {
        "n": arm.n,
        "events": arm.events,
        "median": arm.median.value if arm.median else None,
        "median_low": arm.median.low if arm.median else None,
        "median_high": arm.median.high if arm.median else None,
        "rmst": arm.rmst.value,
        "rmst_se": arm.rmst_se,
        "grok_rate": plain(arm.grok_rate),
    }


def contrast_json(contrast: TimeContrast) -> Json:
    """Its `low`, `high` and `p` are those of the difference in restricted means."""
    return {**plain(contrast), **_flat("rmst_difference", contrast.rmst_difference)}


def cox_json(model: Cox | None) -> Json | None:
    if model is None:
        return None
    return {
        "n": model.n,
        "events": model.events,
        "clusters": model.clusters,
        "terms": {name: _term_json(term) for name, term in model.terms.items()},
        "concordance": model.concordance,
        "proportional_hazards": plain(model.proportional_hazards),
    }


def baron_kenny_json(paths: BaronKenny | None) -> Json | None:
    if paths is None:
        return None
    return {
        "a": paths.a.value,
        "b": paths.b.value,
        "c": paths.c.value,
        "c_prime": paths.c_prime.value,
        "indirect": paths.indirect.value,
        "sobel_p": paths.sobel.p,
        "bootstrap_low": paths.indirect.low,
        "bootstrap_high": paths.indirect.high,
        "n": paths.n,
    }


def _flat(name: str, estimate: Estimate | None) -> Json:
    if estimate is None:
        return dict.fromkeys((name, "low", "high", "p"))
    return {name: estimate.value, "low": estimate.low, "high": estimate.high, "p": estimate.p}


def _term_json(term: CoxTerm) -> Json:
    return {
        **_flat("hazard_ratio", term.hazard_ratio),
        "p": term.p,
        "level": term.level,
        "reference": term.reference,
        "proportional_hazards": plain(term.proportional_hazards),
    }
