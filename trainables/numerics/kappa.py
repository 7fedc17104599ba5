"""Condition numbers κ = σ_max / σ_min of a model's matrices."""

import math
from collections import defaultdict
from collections.abc import Mapping
from statistics import fmean
from typing import NamedTuple

import torch
from torch import Tensor

from groksweep.trainables.numerics.matrix_iterations import gram, tall

SMALLEST_SINGULAR_VALUE = 1e-12
_LARGEST_BY_GRAM = 1e4
_BATCHES_EIGENVALUES = torch.__version__ >= "2.12"
"""Before that, a GPU takes them one by one, and is slower than its host."""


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


def measure_kappa(weights: Mapping[str, Tensor], groups: Mapping[str, str]) -> dict[str, float]:
    """Measure the matrices named in `groups`, one by one, by group and together."""
    return measure_kappas({name: weights[name][None] for name in groups}, groups)[0]


def measure_kappas(
    weights: Mapping[str, Tensor], groups: Mapping[str, str]
) -> list[dict[str, float]]:
    """`measure_kappa` for each run along the leading axis. Matrices of one shape go together."""
    by_shape = defaultdict(list)
    for name in groups:
        by_shape[tall(weights[name]).shape].append(name)
    spectra: dict[str, list[Spectrum]] = {}
    for (runs, *_), names in by_shape.items():
        found = _spectra_of(torch.cat([tall(weights[name].detach()) for name in names]))
        spectra |= {name: found[i * runs : (i + 1) * runs] for i, name in enumerate(names)}
    by_run = zip(*(spectra[name] for name in groups), strict=True)
    return [_summary(dict(zip(groups, own, strict=True)), groups) for own in by_run]


def _spectra_of(matrices: Tensor) -> list[Spectrum]:
    """Measure (count, rows, cols) in one call, since a GPU takes SVDs one by one.

    The Gram matrix's eigenvalues give κ to a relative 10⁻¹⁶ κ². Where that is too rough, or a
    singular value may have to be dropped, the SVD is taken after all.
    """
    grams = gram(matrices.double()).nan_to_num(0, 0, 0)
    squares = torch.linalg.eigvalsh(grams if _BATCHES_EIGENVALUES else grams.cpu()).cpu()
    facts = torch.stack([squares[:, 0], squares[:, -1], squares.sum(dim=-1)], dim=-1).tolist()
    # An entry that is not finite has zeroed a row of the Gram matrix, which makes it rough too.
    spectra = [
        Spectrum(math.log10(largest / smallest) / 2, 0, math.sqrt(total))
        if smallest > max(largest / _LARGEST_BY_GRAM**2, 2 * SMALLEST_SINGULAR_VALUE**2)
        else None
        for smallest, largest, total in facts
    ]
    on_host = matrices if all(spectra) else matrices.cpu()
    return [found or spectrum(on_host[place]) for place, found in enumerate(spectra)]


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
