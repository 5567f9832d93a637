"""Long tables as CSV or Parquet: the outcome of every box, and every point of every curve."""

from __future__ import annotations

from typing import Any

import numpy as np

from detbench.analysis.causes import Outcomes
from detbench.base.arrays import Array, Columns
from detbench.base.errors import DetbenchError
from detbench.base.files import PathLike, replacing
from detbench.results.result import Result
from detbench.results.text import spreadsheet_text
from detbench.scoring.tracking.outcomes import NO_ID, in_time_order

_ERRORS = ("miss", "false_positive")


def _arrow_column(values: Array, for_spreadsheet: bool) -> Any:
    import pyarrow as pa

    if values.dtype.kind not in "OU":
        return pa.array(
            values, mask=values == NO_ID if values.dtype.kind == "i" else np.isnan(values)
        )
    texts = pa.array(values, pa.string()).dictionary_encode()
    names = texts.dictionary.to_pylist()
    names = [spreadsheet_text(name) for name in names] if for_spreadsheet else names
    return pa.array(names, pa.string()).take(texts.indices)


def _write(tables: list[Columns], path: PathLike) -> None:
    import pyarrow as pa
    from pyarrow import csv, parquet

    as_csv = not str(path).lower().endswith(".parquet")
    parts = [pa.table({k: _arrow_column(v, as_csv) for k, v in table.items()}) for table in tables]
    table = pa.concat_tables(parts, promote_options="permissive")
    with replacing(path) as scratch, scratch.open("wb") as file:
        (csv.write_csv if as_csv else parquet.write_table)(table, file)


def write_objects(
    result: Result, path: PathLike, *, view: str | None = None, errors_only: bool = False
) -> None:
    """Write what became of every box: Parquet if the name ends in .parquet, and otherwise CSV.

    view: for detection, the matching to describe, as in `explain`.
    errors_only: only the misses, false positives and switches.
    """
    if result.objects is not None:
        table = in_time_order(result.objects, errors_only)
    elif result.paired:
        table = Outcomes.of(result, view).table()
        if errors_only:
            wrong = np.isin(table["outcome"], _ERRORS)
            table = {name: column[wrong] for name, column in table.items()}
    else:
        raise DetbenchError("this result keeps no boxes, as when it was scored in shards")
    _write([table], path)


def write_curves(result: Result, path: PathLike) -> None:
    curves = (result.ledgers[""].curves() if result.ledgers else {}) | dict(result.plain_curves)
    tables = [
        {"curve": np.full(len(next(iter(curve.values()))), name, object), **curve}
        for name, curve in curves.items()
    ]
    _write(tables or [{"curve": np.zeros(0, object)}], path)
