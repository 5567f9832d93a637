"""Classifier metrics, which equal scikit-learn's wherever they are defined."""

from __future__ import annotations

import math
import zlib
from collections import Counter
from collections.abc import Iterable, Mapping
from functools import partial
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np

from detbench.base import limits
from detbench.base.arrays import Array, Columns, Ints, IntTable, divide
from detbench.base.errors import DetbenchError, expect, first_few
from detbench.base.notes import Note
from detbench.core.ledger import Metrics, defined
from detbench.core.metrics import SCORE, Metric, MetricSpecs, escape
from detbench.core.run import Run, TableRows
from detbench.core.statistics import separation
from detbench.core.text import Cell, Sheet
from detbench.data.boxes import finite_array
from detbench.formats.delimited import is_number
from detbench.formats.table import MISSING

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

METRIC_SPECS = MetricSpecs(
    SCORE.of("accuracy precision recall f1 fbeta roc_auc average_precision ks")
    | Metric("lower", "ratio").of("fpr")
    | Metric("higher", "number").of("mcc")
    | Metric("lower", "number").of("log_loss"),
    default_keys=["all/*"],
)
_YES_AND_NO = (("1", "0"), ("1", "-1"), ("true", "false"), ("yes", "no"), ("positive", "negative"))
_AVERAGES = ("macro", "micro", "weighted")
_SUM_TOLERANCE = 1e-3
_PERHAPS_MISSING = ("na", "n/a", "null", "None")


def class_name(value: object) -> str:
    """A label as text, with 3.0 and 3 the same."""
    text = str(value).strip()
    if value is None or MISSING.fullmatch(text):
        raise DetbenchError("a label or prediction is missing: empty, None, NaN or NA")
    if is_number(text) and "." in text and float(text).is_integer():
        return str(int(float(text)))
    return text.lower() if text.lower() in ("true", "false") else text


def _names(values: ArrayLike, what: str) -> list[str]:
    array = np.asarray(values, dtype=object if isinstance(values, (list, tuple)) else None)
    if array.ndim != 1 or not len(array):
        raise DetbenchError(f"{what} must be a flat list with at least one row")
    return [class_name(value) for value in array.tolist()]


def _as_digits(names: list[str]) -> list[str]:
    return [{"true": "1", "false": "0"}.get(name, name) for name in names]


def _binary_classes(seen: list[str], positive: object) -> tuple[str, str]:
    """The positive and the negative class that one score column stands between."""
    keys = {name.casefold(): name for name in reversed(seen)}
    if len(keys) > 2:
        raise DetbenchError(
            f"one score column serves two classes, not {len(keys)} ({first_few(keys.values())}); "
            "give a score column for each class"
        )
    usual = next((pair for pair in _YES_AND_NO if keys.keys() <= set(pair)), None)
    if positive is None and usual is None:
        raise DetbenchError(
            f"say with --positive which class the score is for: {first_few(keys.values())}"
        )
    yes = class_name(positive) if positive is not None or not usual else usual[0]
    others = [name for key, name in keys.items() if key != yes.casefold()]
    if len(others) > 1:
        raise DetbenchError(f"the positive class {yes!r} is not among {first_few(keys.values())}")
    spare = next((name for name in usual or () if name != yes.casefold()), f"not {yes}")
    return keys.get(yes.casefold(), yes), others[0] if others else spare


def score_classifier(
    labels: ArrayLike,
    scores: ArrayLike | Mapping[Any, ArrayLike] | None,
    predicted: ArrayLike | None,
    positive: object,
    threshold: float,
    beta: float,
) -> Run:
    """The run of a classifier. `detbench.evaluate_classifier` describes the arguments."""
    if scores is None and predicted is None:
        raise DetbenchError("give scores (--score), predictions (--predicted) or both")
    expect("threshold", threshold, Real, "a number")
    expect("beta", beta, Real, "a number")
    if not (0 < beta < 1e100 and math.isfinite(threshold)):
        raise DetbenchError("beta must be above 0, and the threshold a finite number")
    true_names = _names(labels, "labels")
    pred_names = None if predicted is None else _names(predicted, "predicted")
    if {"0", "1"} & {*true_names, *(pred_names or ())}:
        true_names, pred_names = _as_digits(true_names), pred_names and _as_digits(pred_names)
    # Of several spellings of a class, the commonest comes first and names it.
    seen = [name for name, _ in Counter([*true_names, *(pred_names or ())]).most_common()]
    columns = _score_columns(scores)
    settings: dict[str, object] = {"protocol": "classify", "beta": beta}
    binary = None
    if list(columns) == [""]:
        binary = _binary_classes(seen, positive)
        columns = {binary[0]: columns[""]}
        settings |= {"positive": binary[0], "threshold": threshold if pred_names is None else None}
    for length in [*map(len, columns.values()), len(pred_names or true_names)]:
        if length != len(true_names):
            raise DetbenchError(
                f"there are {len(true_names)} labels, but a column of {length} rows"
            )
    spelling = {name.casefold(): name for name in [*columns, *(binary or ()), *seen[::-1]]}
    classes = sorted(spelling.values(), key=lambda n: (float(n) if is_number(n) else math.inf, n))
    if len(classes) > limits.CLASSIFIER_CLASSES:
        raise DetbenchError(f"{len(classes):,} classes; the limit is {limits.CLASSIFIER_CLASSES:,}")
    index = {name.casefold(): place for place, name in enumerate(classes)}

    def coded(names: Iterable[str]) -> Ints:
        return np.array([index[name.casefold()] for name in names], np.int64)

    y_true = coded(true_names)
    by_class = dict(zip(coded(columns).tolist(), columns.values(), strict=True))
    if columns and not binary and len(by_class) < len(classes):
        lacking = first_few(name for place, name in enumerate(classes) if place not in by_class)
        raise DetbenchError(
            f"there is no score column for {lacking}; name each column's class, with "
            "--score CLASS=COLUMN or a dict of class to scores"
        )
    if pred_names is not None:
        y_pred = coded(pred_names)
    elif binary:
        yes, no = coded(binary)
        y_pred = np.where(columns[binary[0]] >= threshold, yes, no)
    else:
        y_pred = np.argmax([by_class[place] for place in range(len(classes))], axis=0)

    ranked, curves = _from_scores(y_true, by_class, classes)
    metrics, size = _from_predictions(y_true, y_pred, classes, beta) | ranked, len(classes)
    matrix = np.bincount(y_true * size + y_pred, minlength=size * size).reshape(size, size)
    notes = _notes(metrics)
    if pred_names and len(classes) > 2 and set(y_true).isdisjoint(y_pred):
        message = (
            f"No prediction ({first_few(dict.fromkeys(pred_names))}) is a class of the labels."
        )
        notes.insert(0, Note("class-not-labelled", message))
    if odd := [name for name in classes if {name, name.lower()}.intersection(_PERHAPS_MISSING)]:
        message = (
            f"{first_few(odd)} is scored as a class. If it marks a missing value, drop those rows."
        )
        notes.insert(0, Note("missing-as-class", message))
    if binary:
        notes.insert(0, Note("positive-class", f"A high score stands for the class {binary[0]}."))
    checksum = zlib.crc32("\n".join(sorted(map(str.casefold, true_names))).encode(errors="replace"))
    return Run(
        settings | {"rows": len(true_names), "ground_truth": f"{checksum:08x}"},
        metrics,
        tuple(notes),
        sheets=_sheets(metrics, classes, matrix, beta),
        headline=tuple(
            key for key in ("all/accuracy", "macro/f1", "all/roc_auc") if key in metrics
        ),
        details={"confusion": separation.confusion_section(classes, matrix)},
        plain_curves=curves,
        matches=TableRows(partial(_of_rows, y_true, y_pred, by_class, classes, beta)),
    )


def _score_columns(scores: Any) -> dict[str, Array]:
    """Columns by class; a lone one has the name ""."""
    if scores is None:
        return {}
    if isinstance(scores, Mapping):
        return {class_name(k): finite_array(v, f"scores[{k!r}]") for k, v in scores.items()}
    shape = np.asarray(scores, dtype=object if isinstance(scores, list) else None).shape
    if shape[1:] == (1,):
        return {"": finite_array(scores, "scores", 1)[:, 0]}
    if len(shape) == 2:
        return {str(k): v for k, v in enumerate(finite_array(scores, "scores", shape[1]).T)}
    return {"": finite_array(scores, "scores")}


def _from_predictions(y_true: Ints, y_pred: Ints, classes: list[str], beta: float) -> Metrics:
    rows, hits = len(y_true), y_true[y_true == y_pred]
    tp, labelled, predicted = (
        np.bincount(v, None, len(classes)) * 1.0 for v in (hits, y_true, y_pred)
    )
    spread = (rows**2 - (predicted**2).sum()) * (rows**2 - (labelled**2).sum())
    mcc = divide(rows * len(hits) - (labelled * predicted).sum(), math.sqrt(spread))
    metrics: Metrics = {"all/accuracy": len(hits) / rows, "all/mcc": defined(mcc.item())}
    parts = {"precision": (tp, predicted), "recall": (tp, labelled)}
    for field, weight in ({"f1": 1.0} | ({} if beta == 1 else {"fbeta": beta**2})).items():
        parts[field] = (1 + weight) * tp, weight * labelled + predicted
    names = [escape(name) for name in classes]
    for field, (top, bottom) in parts.items():
        values = divide(top, bottom).tolist()
        metrics |= {f"{name}/{field}": defined(v) for name, v in zip(names, values, strict=True)}
    # An average counts an undefined class as 0, so that never predicting it costs.
    for average, weights in zip(_AVERAGES, (labelled + predicted > 0, None, labelled), strict=True):
        for field, (top, bottom) in parts.items():
            pooled = divide(top.sum(), bottom.sum(), 0)
            mean = pooled if weights is None else np.average(divide(top, bottom, 0), None, weights)
            metrics[f"{average}/{field}"] = float(mean)
    rates = divide(predicted - tp, rows - labelled).tolist()
    return metrics | {f"{name}/fpr": defined(v) for name, v in zip(names, rates, strict=True)}


def _of_rows(
    y_true: Ints,
    y_pred: Ints,
    scores: dict[int, Array],
    classes: list[str],
    beta: float,
    rows: Ints,
) -> Metrics:
    ranked = _from_scores(
        y_true[rows], {place: column[rows] for place, column in scores.items()}, classes
    )[0]
    return _from_predictions(y_true[rows], y_pred[rows], classes, beta) | ranked


def _from_scores(
    y_true: Ints, columns: dict[int, Array], classes: list[str]
) -> tuple[Metrics, dict[str, Columns]]:
    """The metrics and curves of scores. Several columns are each scored against the rest."""
    metrics: Metrics = {}
    curves: dict[str, Columns] = {}
    for place, column in sorted(columns.items()):
        name = "all" if len(columns) == 1 else escape(classes[place])
        values, class_curves = separation.separation(y_true == place, column)
        metrics |= {f"{name}/{k}": v for k, v in values.items() if name == "all" or k != "log_loss"}
        curves |= {f"{name}/{kind}": curve for kind, curve in class_curves.items()}
    if len(columns) > 1:
        for field in ("roc_auc", "average_precision", "ks"):
            known = [v for name in classes if (v := metrics[f"{escape(name)}/{field}"]) is not None]
            metrics[f"all/{field}"] = float(np.mean(known)) if known else None
        table = np.column_stack([columns[place] for place in sorted(columns)])
        sums = table.sum(axis=1, keepdims=True)
        metrics["all/log_loss"] = None
        if separation.are_probabilities(table.ravel()) and np.abs(sums - 1).max() < _SUM_TOLERANCE:
            metrics["all/log_loss"] = separation.log_loss(
                (table / sums)[np.arange(len(y_true)), y_true]
            )
    return metrics, curves


def _notes(metrics: Metrics) -> list[Note]:
    reasons = {
        "precision": "the class is never predicted; averages count it as 0",
        "recall": "the class has no labels; averages count it as 0 if it is predicted",
        "f1": "the class is neither labelled nor predicted",
        "fpr": "every label is of the class",
        "mcc": "the labels or the predictions are all of one class",
        "roc_auc": "it needs positive and negative labels",
        "ks": "it needs positive and negative labels",
        "average_precision": "it needs a positive label",
        "log_loss": "the scores are not probabilities (0 to 1, adding up to 1 over classes)",
    }
    notes = []
    for field, reason in reasons.items():
        if keys := [k for k, value in metrics.items() if value is None and k.endswith(f"/{field}")]:
            notes.append(Note("undefined", f"{first_few(keys)} is undefined: {reason}."))
    return notes


def _sheets(
    metrics: Metrics, classes: list[str], matrix: IntTable, beta: float
) -> tuple[Sheet, ...]:
    fields = ["precision", "recall", "f1", *(["fbeta"] if beta != 1 else []), "fpr"]
    sizes = matrix.sum(axis=1).tolist()
    named = [*zip(classes, map(escape, classes), sizes, strict=True)]
    named += [(f"{name} average", name, sum(sizes)) for name in _AVERAGES]
    rows: list[list[Cell]] = [
        [name, size, *(metrics.get(f"{key}/{field}", "") for field in fields)]
        for name, key, size in named
    ]
    overall = {key: value for key, value in metrics.items() if key.startswith("all/")}
    summary = [[METRIC_SPECS.cell(key, value) for key, value in overall.items()]]
    return (
        separation.confusion_sheet(classes, matrix),
        Sheet("By class, in per cent", ["class", "labels", *fields], rows),
        Sheet("Overall, in per cent but for mcc and log_loss", [k[4:] for k in overall], summary),
    )
