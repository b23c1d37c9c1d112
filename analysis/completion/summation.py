"""Sums a falling function over a range of integers far too long to visit."""

import math
from collections.abc import Callable
from functools import cache

import numpy as np

from gradwave.analysis.completion.scenario import Floats

_NODES = 16


def sum_falling(function: Callable[[Floats], Floats], length: float, tolerance: float) -> float:
    """f(0) + f(1) + ..., for a smooth f that falls, and is negligible from `length` on.

    Panels double in width from 0, so that detail is seen at every scale. Each is summed by Gauss
    quadrature for sums, and halved until that changes it by less than `tolerance`. The narrowest panels
    are summed term by term, so no Euler-Maclaurin correction is needed.

    >>> round(sum_falling(lambda t: np.exp(-t / 1e6), length=4e7, tolerance=1e-6), 3)
    1000000.5
    """
    if length <= 2 * _NODES:
        return float(function(np.arange(math.ceil(length), dtype=float)).sum())
    edges = np.append(0, _NODES * 2.0 ** np.arange(math.ceil(math.log2(length / _NODES)) + 1))
    heights = function(edges)
    starts, widths = edges[:-1], np.diff(edges)
    flat = widths * (heights[:-1] - heights[1:]) <= tolerance / _NODES
    total = (widths * heights[1:])[flat].sum()
    starts, widths = starts[~flat], widths[~flat]
    sums = _panel_sums(function, starts, widths)
    unsettled = widths > _NODES
    while unsettled.any():
        total += sums[~unsettled].sum()
        wholes, starts, widths = sums[unsettled], starts[unsettled], widths[unsettled] / 2
        starts, widths = np.append(starts, starts + widths), np.tile(widths, 2)
        sums = _panel_sums(function, starts, widths)
        changed = np.abs(sums.reshape(2, -1).sum(axis=0) - wholes) > tolerance
        unsettled = np.tile(changed, 2) & (widths > _NODES)
    return float(total + sums.sum())


def _panel_sums(function: Callable[[Floats], Floats], starts: Floats, widths: Floats) -> Floats:
    if not starts.size:
        return starts
    nodes, weights = np.stack([_gauss_rule(width) for width in widths.tolist()], axis=1)
    values = function((starts[:, None] + nodes).ravel()).reshape(nodes.shape)
    sums: Floats = (values * weights).sum(axis=1)
    return sums


@cache
def _gauss_rule(width: float) -> Floats:
    """Nodes and weights that sum any polynomial of degree below 2 * _NODES over 0, 1, ..., width - 1.

    They come from the recurrence of the discrete Chebyshev polynomials, by the Golub-Welsch method.
    """
    degree = np.arange(1, _NODES)
    coupling = degree / 2 * np.sqrt((1 - (degree / width) ** 2) / (4 * degree**2 - 1))
    roots, vectors = np.linalg.eigh(np.diag(coupling, -1))
    return np.array([(width - 1) / 2 + width * roots, width * vectors[0] ** 2])
