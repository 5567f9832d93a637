"""Pearson, Spearman and Kendall correlation. SciPy does the arithmetic."""

from __future__ import annotations

import warnings
from typing import TYPE_CHECKING

from detbench.base.arrays import Floats
from detbench.base.errors import DetbenchError
from detbench.data.boxes import finite_array
from detbench.results.ledger import Metrics
from detbench.results.metrics import Meanings, Metric
from detbench.results.result import Note, Result, defined
from detbench.results.sheets import Cell, Sheet, number

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

KINDS = ("pearson", "spearman", "kendall")
MEANINGS = Meanings(
    {name: Metric("higher", "number") for name in KINDS}
    | {f"{name}_p": Metric("neither", "number") for name in KINDS}
)


def correlations(x: Floats, y: Floats) -> Metrics:
    """Each coefficient and, under `<name>_p`, its two-sided p-value. Kendall's is tau-b."""
    from scipy import stats

    values: Metrics = {}
    varied = len(x) > 1 and x.min() < x.max() and y.min() < y.max()
    for name, test in zip(KINDS, (stats.pearsonr, stats.spearmanr, stats.kendalltau), strict=True):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            pair = [defined(float(each)) for each in test(x, y)] if varied else [None, None]
        values[name], values[f"{name}_p"] = pair
    return values


def correlate(x: ArrayLike, y: ArrayLike) -> Result:
    """How closely two equally long columns of numbers move together."""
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
    return Result(
        {"protocol": "correlate", "rows": len(first)},
        {f"all/{name}": value for name, value in values.items()},
        tuple(notes),
        sheets=(sheet,),
        headline=tuple(f"all/{name}" for name in KINDS),
    )
