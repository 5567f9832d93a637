"""Classifier metrics from the columns of a table."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from detbench.base.files import PathLike, short_name
from detbench.formats.table import read_columns
from detbench.results.result import Result
from detbench.scoring.statistics.classification import class_name, evaluate_classifier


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
    """Each of `score` is a column, or `CLASS=COLUMN`."""
    requests = [each.rpartition("=")[::2] for each in score]
    names = [label, *(column for _, column in requests), *([predicted] if predicted else [])]
    truth, *columns = read_columns(table, names)
    guesses = columns.pop().texts() if predicted else None
    classes = {class_name(text) for text in {*truth.texts(), *(guesses or ())}}
    owners = [named or _class_of(column, classes) for named, column in requests]
    scores: Any = None
    if len(columns) == 1:
        scores = columns[0].numbers()
        options["positive"] = options.get("positive") or owners[0]
    elif columns:
        pairs = zip(owners, columns, strict=True)
        scores = {owner or column.name: column.numbers() for owner, column in pairs}
    result = evaluate_classifier(truth.texts(), scores=scores, predicted=guesses, **options)
    return replace(result, inputs={"table": short_name(table)})
