"""Metrics and table rows by class, as several benchmarks lay them out."""

from collections.abc import Iterable, Sequence

import numpy as np

from detbench.base.arrays import Array, Columns
from detbench.core.detection.ledger import DetectionLedger
from detbench.core.ledger import Ledger, Metrics
from detbench.core.metrics import escape
from detbench.core.text import Cell


def blank_in_slice(values: Array, labels: Array, is_slice: bool) -> Array:
    """The values, with NaN where a slice has no labels.

    The official evaluators then give their worst values, which in a slice would read as failure.
    """
    return np.asarray(values + np.where(is_slice & (labels == 0), np.nan, 0))


def class_metrics(overall: Columns, names: Iterable[str], by_class: Columns) -> Columns:
    """The keys `all/field` and `class/field`. The first axis of `by_class` is the class."""
    metrics = {f"all/{field}": values for field, values in overall.items()}
    for index, name in enumerate(map(escape, names)):
        metrics |= {f"{name}/{field}": values[index] for field, values in by_class.items()}
    return metrics


def class_rows(
    ledger: DetectionLedger, metrics: Metrics, fields: Sequence[str], with_mean: bool = False
) -> list[list[Cell]]:
    """A table's row for each class: its name, its number of labels, and these metrics."""
    specs, names = ledger.rules.metric_specs, ledger.rules.class_names
    heads = [(name, escape(name), ledger.label_count(index, 0)) for index, name in enumerate(names)]
    if with_mean:
        heads.append(("mean", "all", ledger.all_labels))
    return [
        [name, labels, *(specs.cell(field, metrics[f"{prefix}/{field}"]) for field in fields)]
        for name, prefix, labels in heads
    ]


def absent_classes(ledger: Ledger) -> list[str]:
    """The classes of which no label counts."""
    return [name for name, presence in ledger.by_class().items() if not presence.labels]
