"""Scores of plain columns: a classifier's metrics, and correlations."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from numpy.typing import ArrayLike

from detbench.api.result import Result
from detbench.base.files import PathLike, short_name
from detbench.core.statistics.classification import class_name, score_classifier
from detbench.core.statistics.correlation import score_correlation
from detbench.formats.table import read_columns


def evaluate_classifier(
    labels: ArrayLike,
    *,
    scores: ArrayLike | Mapping[Any, ArrayLike] | None = None,
    predicted: ArrayLike | None = None,
    positive: object = None,
    threshold: float = 0.5,
    beta: float = 1.0,
) -> Result:
    """Score predictions, scores or both against the true labels.

    scores: one column for the `positive` of two classes, a column for each class by name, or a
        matrix whose columns are the classes 0, 1, 2 and so on.
    predicted: by default a score of at least `threshold` is positive, or the best score wins.
    beta: reports `fbeta` beside `f1`, weighing recall this many times as much as precision.
    """
    return Result.of(score_classifier(labels, scores, predicted, positive, threshold, beta))


def correlate(x: ArrayLike, y: ArrayLike) -> Result:
    """Measure how closely two equally long columns of numbers move together."""
    return Result.of(score_correlation(x, y))


def _class_of(column: str, classes: set[str]) -> str | None:
    """The class that a column such as `p_cat` is named after: the longest that fits."""
    fitting = [c for c in classes if re.search(rf"(^|[\W_]){re.escape(c)}$", column, re.IGNORECASE)]
    return max(sorted(fitting), key=len, default=None)


def classify_table(
    table: PathLike,
    *,
    label: str,
    score: Sequence[str] = (),
    predicted: str | None = None,
    **options: Any,
) -> Result:
    """Score a classifier from a table's columns. Each of `score` is a column, or `CLASS=COLUMN`."""
    requests = [request.rpartition("=")[::2] for request in score]
    names = [label, *(column for _, column in requests), *([predicted] if predicted else [])]
    gt, *columns = read_columns(table, names)
    guesses = columns.pop().texts() if predicted else None
    classes = {class_name(text) for text in {*gt.texts(), *(guesses or ())}}
    owners = [named or _class_of(column, classes) for named, column in requests]
    scores: Any = None
    if len(columns) == 1:
        scores = columns[0].numbers()
        options["positive"] = options.get("positive") or owners[0]
    elif columns:
        pairs = zip(owners, columns, strict=True)
        scores = {owner or column.name: column.numbers() for owner, column in pairs}
    result = evaluate_classifier(gt.texts(), scores=scores, predicted=guesses, **options)
    return replace(result, inputs={"table": short_name(table)})
