"""Condition numbers κ = σ_max / σ_min of a model's matrices."""

import math
from collections.abc import Mapping
from statistics import fmean
from typing import NamedTuple

import torch
from torch import Tensor

from groksweep.trainables.numerics.matrix_iterations import gram

SMALLEST_SINGULAR_VALUE = 1e-12
_LARGEST_BY_GRAM = 1e4


class Spectrum(NamedTuple):
    log10_kappa: float
    dropped: int
    """How many singular values were too small to count."""
    norm: float
    """Frobenius norm: a collapsed matrix can have a small κ."""


def spectrum(matrix: Tensor) -> Spectrum:
    """Measure one matrix in float64. κ is infinite if no singular value is left."""
    if not matrix.isfinite().all():
        return Spectrum(math.nan, 0, math.nan)
    sigma = torch.linalg.svdvals(matrix.detach().to("cpu", torch.float64))
    kept = sigma[sigma >= SMALLEST_SINGULAR_VALUE].log10()
    log10_kappa = float(kept[0] - kept[-1]) if len(kept) else math.inf
    return Spectrum(log10_kappa, len(sigma) - len(kept), float(sigma.norm()))


def spectra_of(matrices: Tensor) -> list[Spectrum]:
    """Measure (runs, rows, cols) in one call, since a GPU takes SVDs one by one and waits for each.

    The Gram matrix's eigenvalues give κ to a relative 10⁻¹⁶ κ². Where that is too rough, or a
    singular value may have to be dropped, the SVD is taken after all.
    """
    grams = gram(matrices.double())
    grams = grams.where(grams.isfinite().all(dim=(-2, -1), keepdim=True), 0)
    squares = torch.linalg.eigvalsh(grams).cpu()
    facts = torch.stack([squares[:, 0], squares[:, -1], squares.sum(dim=-1)], dim=-1).tolist()
    return [
        Spectrum(math.log10(largest / smallest) / 2, 0, math.sqrt(total))
        if smallest > max(largest / _LARGEST_BY_GRAM**2, 2 * SMALLEST_SINGULAR_VALUE**2)
        else spectrum(matrices[run])
        for run, (smallest, largest, total) in enumerate(facts)
    ]


def measure_kappa(weights: Mapping[str, Tensor], groups: Mapping[str, str]) -> dict[str, float]:
    """Measure the matrices named in `groups`, one by one, by group and together."""
    return _summary({name: spectrum(weights[name]) for name in groups}, groups)


def measure_kappas(
    weights: Mapping[str, Tensor], groups: Mapping[str, str]
) -> list[dict[str, float]]:
    """`measure_kappa` for each run along the leading axis."""
    by_run = zip(*(spectra_of(weights[name]) for name in groups), strict=True)
    return [_summary(dict(zip(groups, spectra, strict=True)), groups) for spectra in by_run]


def _summary(spectra: Mapping[str, Spectrum], groups: Mapping[str, str]) -> dict[str, float]:
    """Means are geometric, since one nearly singular matrix rules an arithmetic mean."""
    logs = {name: measured.log10_kappa for name, measured in spectra.items()}
    measures = {
        "kappa": 10 ** fmean(logs.values()),
        "kappa_arithmetic": fmean(10**log for log in logs.values()),
        "kappa_dropped": sum(measured.dropped for measured in spectra.values()),
    }
    for group in dict.fromkeys(groups.values()):
        measures[f"kappa_{group}"] = 10 ** fmean(logs[n] for n in logs if groups[n] == group)
    for name, measured in spectra.items():
        measures[f"matrix_kappa/{name}"] = 10**measured.log10_kappa
        measures[f"matrix_norm/{name}"] = measured.norm
    return measures
