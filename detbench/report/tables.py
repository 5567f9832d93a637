"""Long tables of results, comparisons and histories: in Arrow, or written as CSV or Parquet."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from functools import wraps
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from detbench.analysis import object_tables
from detbench.analysis.causes import Outcomes, choose_view
from detbench.analysis.identities import identity_table
from detbench.analysis.object_tables import Cutoff, taken
from detbench.analysis.suspects import suspect_table
from detbench.base.arrays import Array, Columns
from detbench.base.errors import DetbenchError, expect, expect_path
from detbench.base.files import PathLike, replacing
from detbench.benchmarks.registry import metric_specs_of
from detbench.core.diff.metrics import frames_table, objects_table
from detbench.core.metrics import MetricSpecs
from detbench.core.run import (
    DetectionMatches,
    DiffMatches,
    Run,
    detection_ledger,
    expect_result,
    refuse_for_tracking,
    refuse_reduced,
)
from detbench.core.text import spreadsheet_text
from detbench.core.tracking.outcomes import IDENTITY, NO_ID, SOURCE_ROWS, in_time_order
from detbench.pipeline.assemble import batches_of
from detbench.regression.cutoffs import operating_points
from detbench.regression.regressed_items import changed_objects

if TYPE_CHECKING:
    from detbench.regression.comparison import RunComparison

_ERRORS = ("miss", "false_positive", "switch", "lost", "new", "renamed")
_NO_BOXES = "this result keeps no boxes; those of shards, classifiers and JSON files never do"


def _arrow_column(values: Array, for_spreadsheet: bool) -> Any:
    if values.dtype.kind not in "OU":
        is_null = values == NO_ID if values.dtype.kind == "i" else np.isnan(values)
        return pa.array(values, mask=is_null)
    texts = pa.array(values, pa.string()).dictionary_encode()
    names = texts.dictionary.to_pylist()
    names = [spreadsheet_text(name) for name in names] if for_spreadsheet else names
    return pa.array(names, pa.string()).take(texts.indices)


def as_arrow(table: Columns, for_spreadsheet: bool = False) -> pa.Table:
    """A table in Arrow, where NaN, `NO_ID` and None become null."""
    return pa.table({name: _arrow_column(table[name], for_spreadsheet) for name in table})


def _by_key(keys: Sequence[str], specs: MetricSpecs, **figures: Sequence[float | None]) -> Columns:
    parts = [specs.parts_of(key) for key in keys]
    names = dict.fromkeys(["class", *(key for named in parts for key in named), "metric", "slice"])
    table = {"key": np.array(keys, object)} | {n: np.array(v, float) for n, v in figures.items()}
    return table | {name: np.array([named.get(name) for named in parts], object) for name in names}


def _metrics(result: Run) -> Columns:
    values = list(result.metrics.values())
    return _by_key(list(result.metrics), metric_specs_of(result.signature), value=values)


def _objects(result: Run, *, view: str | None = None, cutoff: Cutoff = None) -> Columns:
    refuse_for_tracking(result, view=view, cutoff=cutoff)
    if isinstance(result.matches, DiffMatches):
        return objects_table(result.matches.pairing)
    if result.outcomes is not None:
        table, sequences = in_time_order(result.outcomes), batches_of(result)
        if sequences and SOURCE_ROWS[0] in table:
            return table | object_tables.tracking_details(table, sequences)
        return table
    if not result.boxes:
        raise DetbenchError(_NO_BOXES)
    return object_tables.detection_objects(Outcomes.of(result, view), cutoff)


def _frames(result: Run, *, view: str | None = None, cutoff: Cutoff = None) -> Columns:
    refuse_for_tracking(result, view=view, cutoff=cutoff)
    if isinstance(result.matches, DiffMatches):
        return frames_table(result.matches.pairing)
    if result.outcomes is not None:
        return object_tables.tracking_frames(result.outcomes)
    refuse_reduced(result, "counts by frame")
    if not isinstance(result.matches, DetectionMatches):
        raise DetbenchError(_NO_BOXES)
    ledger = detection_ledger(result, "counts by frame")
    return object_tables.detection_frames(ledger, choose_view(ledger, view), cutoff)


def _identities(result: Run) -> Columns:
    if result.outcomes is None:
        raise DetbenchError("identities need the result of a tracking benchmark, with its boxes")
    return identity_table(result.outcomes)


# The wrapping lends it the names of the options.
@wraps(operating_points)
def _cutoffs(result: Run, **options: Any) -> Columns:
    return operating_points(result, **options).table


def _changes(comparison: RunComparison) -> Columns:
    changes, fields = comparison.changes, ("baseline", "candidate", "delta", "low", "high")
    figures = {name: [getattr(change, name) for change in changes.values()] for name in fields}
    return _by_key(list(changes), comparison.metric_specs, **figures)


def _checks(comparison: RunComparison) -> Columns:
    types = dict.fromkeys(("rule", "metric", "status", "message"), object)
    return {
        name: np.array([getattr(check, name) for check in comparison.checks], kind)
        for name, kind in (types | {"limit": float, "widened": bool, "skipped": bool}).items()
    }


def _changed_objects(comparison: RunComparison) -> Columns:
    if comparison.where is None:
        raise DetbenchError("there is no baseline to compare the objects with")
    baseline, candidate = comparison.runs
    return changed_objects(baseline, candidate, comparison.where.view, comparison.cutoff)


Kinds = Mapping[str, Callable[..., Any]]
OF_RESULTS: Kinds = {
    "metrics": _metrics,
    "objects": _objects,
    "frames": _frames,
    "cutoffs": _cutoffs,
    "identities": _identities,
    "suspects": suspect_table,
}
OF_COMPARISONS: Kinds = {"changes": _changes, "checks": _checks, "objects": _changed_objects}


def table_of(subject: object, kinds: Kinds, kind: str, options: Mapping[str, Any]) -> pa.Table:
    if not isinstance(kind, str) or kind not in kinds:
        raise DetbenchError(f"kind must be one of {', '.join(kinds)}, not {kind!r}")
    known = list(inspect.signature(kinds[kind]).parameters)[1:]
    if unknown := options.keys() - known:
        has = ", ".join(known) or "none"
        raise DetbenchError(f"the table {kind!r} has no option {min(unknown)}; it has {has}")
    return as_arrow(kinds[kind](subject, **options))


def history_table(history: PathLike, *, entry: str | None = None) -> pa.Table:
    """A row for each metric of each nightly run, oldest first, pruned runs included.

    entry: only this "model/dataset".
    """
    from detbench.regression.history import History

    expect_path("history", history)
    expect("entry", entry, (str, type(None)), "a string")
    texts = dict.fromkeys(("entry", "status", "commit"), pa.string())
    schema = pa.schema({"run": pa.int64(), "recorded": pa.timestamp("s", "UTC"), **texts})
    runs, figures = [], [as_arrow(_metrics(Run({}, {})))]
    for record in History(history).of_entry(entry):
        recorded = datetime.fromisoformat(record.recorded.replace("Z", "+00:00"))
        run = {"run": record.id, "recorded": recorded, "entry": record.entry}
        run |= {"status": record.status, "commit": record.labels.get("commit")}
        metrics = as_arrow(_metrics(Run(record.signature, record.metrics)))
        # A run that could not be scored has one row, with no key.
        figures.append(metrics if len(metrics) else pa.Table.from_pylist([{}], metrics.schema))
        runs.append(pa.Table.from_pylist([run], schema).take([0] * len(figures[-1])))
    left = pa.concat_tables([schema.empty_table(), *runs])
    right = pa.concat_tables(figures, promote_options="default")
    return pa.table([*left.columns, *right.columns], [*left.column_names, *right.column_names])


def write_table(table: Columns | list[Columns], path: PathLike) -> None:
    """Write a table, or several as one: Parquet if the name says so, and otherwise CSV."""
    from pyarrow import csv, parquet

    as_csv = not str(path).lower().endswith(".parquet")
    parts = [as_arrow(part, as_csv) for part in (table if isinstance(table, list) else [table])]
    whole = pa.concat_tables(parts, promote_options="permissive")
    with replacing(path) as scratch, scratch.open("wb") as file:
        (csv.write_csv if as_csv else parquet.write_table)(whole, file)


def write_objects(
    result: Run,
    path: PathLike,
    *,
    view: str | None = None,
    cutoff: Cutoff = None,
    errors_only: bool = False,
) -> None:
    """Write the table "objects": Parquet if the name ends in .parquet, and otherwise CSV.

    view, cutoff: for detection, the matching and the least score, as in `Result.table`.
    errors_only: only the misses, false positives and switches; in tracking without the boxes.
    """
    expect_result(result)
    expect("errors_only", errors_only, bool, "True or False")
    table = _objects(result, view=view, cutoff=cutoff)
    if errors_only and result.outcomes is not None:
        table = {
            name: table[name] for name in result.outcomes if name not in (*SOURCE_ROWS, IDENTITY)
        }
    write_table(taken(table, np.isin(table["outcome"], _ERRORS)) if errors_only else table, path)


def write_curves(result: Run, path: PathLike) -> None:
    refuse_reduced(result, "curves")
    curves = (result.ledger.curves() if result.ledger else {}) | dict(result.plain_curves)
    tables = [
        {"curve": np.full(len(next(iter(curve.values()))), name, object), **curve}
        for name, curve in curves.items()
    ]
    write_table(tables or [{"curve": np.zeros(0, object)}], path)
