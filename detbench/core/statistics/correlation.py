"""Pearson, Spearman and Kendall correlation, as in scipy.stats, which is slow to import."""

from __future__ import annotations

import math
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from detbench.base.arrays import Array, Floats, Ints
from detbench.base.errors import DetbenchError
from detbench.base.notes import Note
from detbench.core.ledger import Metrics, defined
from detbench.core.metrics import Metric, MetricSpecs
from detbench.core.run import Run, TableRows
from detbench.core.text import Cell, Sheet, number
from detbench.data.boxes import finite_array
from detbench.kernels.ranks import count_inversions

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

KINDS = ("pearson", "spearman", "kendall")
_EXACT_UP_TO = 33
_UNDERFLOW = 200  # 1 / 200! is 0 as a float
METRIC_SPECS = MetricSpecs(
    {name: Metric("higher", "number") for name in KINDS}
    | {f"{name}_p": Metric("neither", "number") for name in KINDS}
)


def _ranks(values: Floats) -> tuple[Array, Array, Array]:
    """Each value's place among the distinct ones, its mean rank, and the size of each tie."""
    _, place, ties = np.unique(values, return_inverse=True, return_counts=True)
    return place, (np.cumsum(ties) - (ties - 1) / 2)[place], ties.astype(float)


def _chance_of(r: float, rows: int) -> float:
    """Twice the incomplete beta function I((1 - |r|) / 2; a, a), by its power series."""
    a = rows / 2 - 1
    # The terms fall at least as exp(-n² / 4a) at first, and by half each in the end.
    n = np.arange(20 * math.sqrt(a) + 80)
    series = 1 + np.cumprod((2 * a + n) / (a + 1 + n) * (1 - abs(r)) / 2).sum()
    scale = math.exp(math.lgamma(a + 0.5) - math.lgamma(a + 1)) / math.sqrt(math.pi)
    return min(float(((1 - r) * (1 + r)) ** a * scale * series), 1.0)


def _linear(x: Floats, y: Floats) -> tuple[float, float]:
    a, b = (centred / np.abs(centred).max() for centred in (x - x.mean(), y - y.mean()))
    r = float(np.clip((a * b).sum() / math.sqrt((a * a).sum() * (b * b).sum()), -1, 1))
    return r, _chance_of(r, len(x)) if len(x) > 2 else math.nan


def _share_of_orders(size: int, inversions: int) -> float:
    """The share of all orders of this many things that have at most these inversions."""
    shares = np.append(1.0, np.zeros(inversions))
    for step in range(2, min(size, _UNDERFLOW) + 1):
        shares = np.convolve(shares, np.full(step, 1 / step))[: inversions + 1]
    return float(shares.sum())


def _kendall(x: Ints, y: Ints, x_ties: Floats, y_ties: Floats) -> tuple[float, float]:
    size, joint = len(x), np.sort(x * len(y_ties) + y)
    discordant, pairs = count_inversions(joint % len(y_ties), len(y_ties)), size * (size - 1) / 2
    ties = x_ties, y_ties, np.unique(joint, return_counts=True)[1]
    in_x, in_y, in_both = (float((t * (t - 1)).sum()) / 2 for t in ties)
    surplus = pairs - in_x - in_y + in_both - 2 * discordant
    tau = float(np.clip(surplus / math.sqrt(pairs - in_x) / math.sqrt(pairs - in_y), -1, 1))
    fewer = int(min(discordant, pairs - discordant))
    if not in_x and not in_y and (size <= _EXACT_UP_TO or fewer <= 1):
        return tau, min(2 * _share_of_orders(size, fewer), 1.0)
    triples = [(t * (t - 1) * (t - 2)).sum() for t in ties[:2]]
    lost = sum((t * (t - 1) * (2 * t + 5)).sum() for t in ties[:2])
    variance = (2 * pairs * (2 * size + 5) - lost) / 18 + in_x * in_y / pairs
    variance += triples[0] * triples[1] / (18 * pairs * (size - 2))
    return tau, math.erfc(abs(surplus) / math.sqrt(2 * variance))


def correlations(x: Floats, y: Floats) -> Metrics:
    """Each coefficient and, under `<name>_p`, its two-sided p-value. Kendall's is tau-b."""
    figures = [(math.nan, math.nan)] * len(KINDS)
    if len(x) > 1 and x.min() < x.max() and y.min() < y.max():
        places, ranks, ties = zip(_ranks(x), _ranks(y), strict=True)
        with np.errstate(all="ignore"):
            figures = [_linear(x, y), _linear(*ranks), _kendall(*places, *ties)]
        # Any two points lie on a line.
        figures[0] = figures[0] if len(x) > 2 else (figures[0][0], 1.0)
    return {
        key: defined(value)
        for name, pair in zip(KINDS, figures, strict=True)
        for key, value in zip((name, f"{name}_p"), pair, strict=True)
    }


def _of_rows(x: Floats, y: Floats, rows: Ints) -> Metrics:
    values = correlations(x[rows], y[rows])
    return {f"all/{name}": values[name] for name in KINDS}


def score_correlation(x: ArrayLike, y: ArrayLike) -> Run:
    """The run that holds the three correlations of two columns."""
    first, second = finite_array(x, "x"), finite_array(y, "y")
    if len(first) != len(second):
        raise DetbenchError(f"x has {len(first)} values and y has {len(second)}")
    values = correlations(first, second)
    notes = []
    if None in values.values():
        message = "A correlation needs two columns that both vary, and a p-value enough rows."
        notes.append(Note("undefined", message))
    rows: list[list[Cell]] = [
        [name, *(number(values[key]) for key in (name, f"{name}_p"))] for name in KINDS
    ]
    sheet = Sheet(f"Correlation, rows: {len(first):,}", ["kind", "coefficient", "p-value"], rows)
    return Run(
        {"protocol": "correlate", "rows": len(first)},
        {f"all/{name}": value for name, value in values.items()},
        tuple(notes),
        sheets=(sheet,),
        headline=tuple(f"all/{name}" for name in KINDS),
        matches=TableRows(partial(_of_rows, first, second)),
    )
