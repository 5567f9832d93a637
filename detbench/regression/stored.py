"""The parts of a saved run: tables as Parquet, and boxes as tables. Reading checks them all."""

from __future__ import annotations

import io
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from detbench.base.arrays import Array, Columns, check_index, check_table, dense_codes
from detbench.core.ledger import Tables
from detbench.data.batch import Batch, Paired
from detbench.data.boxes import Boxes, text_array
from detbench.data.columns import column
from detbench.data.overlaps import Pairs

_BOX_FIELDS = ("frame", "label", "row")


class Scene(msgspec.Struct):
    """The facts of the tables `gt`, `results` and `overlaps/<name>`."""

    gt_classes: tuple[str, ...]
    result_classes: tuple[str, ...]
    overlaps: list[str]


class StoredSequence(msgspec.Struct):
    """The facts of the tables `sequences/<n>/gt` and `sequences/<n>/results`."""

    name: str
    length: int | None
    results_file: str
    gt_classes: tuple[str, ...]
    result_classes: tuple[str, ...]


class StoredReplay(msgspec.Struct):
    rules: Any
    slices: list[tuple[str, str, Any]]
    sequences: list[StoredSequence]


def to_parquet(columns: Mapping[str, Array]) -> bytes:
    """Axes after the first are stored as fixed-size lists."""

    def nested(values: Array) -> Any:
        array = pa.array(np.ascontiguousarray(values).ravel())
        for size in reversed(values.shape[1:]):
            array = pa.FixedSizeListArray.from_arrays(array, size)
        return array

    buffer = io.BytesIO()
    table = pa.table({name: nested(values) for name, values in columns.items()})
    # Dictionaries and statistics of numbers take a third of the time, and save nothing.
    texts = [name for name, values in columns.items() if values.dtype.kind in "OU"]
    options = {"use_dictionary": texts, "write_statistics": False, "write_page_checksum": True}
    pq.write_table(table, buffer, compression="zstd", **options)
    return buffer.getvalue()


def from_parquet(data: bytes) -> Columns:
    def flat(column: Any) -> Array:
        array, shape = column.combine_chunks(), [len(column)]
        while pa.types.is_fixed_size_list(array.type):
            shape, array = [*shape, array.type.list_size], array.flatten()
        values: Array = array.to_numpy(zero_copy_only=False)
        return values.reshape(shape)

    table = pq.ParquetFile(pa.BufferReader(data)).read()
    return {name: flat(table[name]) for name in table.column_names}


def _box_table(boxes: Boxes) -> Columns:
    return {field: getattr(boxes, field) for field in _BOX_FIELDS} | dict(boxes.columns)


def _boxes(columns: Columns, classes: tuple[str, ...], frames: Array | None = None) -> Boxes:
    """Without `frames`, the table holds each box's frame number and not an index."""
    frame, label, row = (columns.pop(field) for field in _BOX_FIELDS)
    check_table({"frame": frame, "row": row}, dict.fromkeys(("frame", "row"), (np.integer, ())))
    if frames is None:
        frames, frame = dense_codes(frame)
    check_index(frame, len(frames), "frame", rising=True)
    check_index(label, len(classes), "label")
    columns |= {name: text_array(v, name) for name, v in columns.items() if column(name).text}
    kinds = {name: object if column(name).text else np.number for name in columns}
    # A column that a reader works out for itself may hold flags.
    kinds |= {n: np.bool_ for n, v in columns.items() if v.dtype == bool and not column(n).given}
    check_table(columns, {name: (kind, column(name).shape) for name, kind in kinds.items()})
    return Boxes.build(frames, frame, classes, label, row, columns)


def pack_scene(paired: Paired) -> tuple[Scene, dict[str, Columns]]:
    tables = {"gt": _box_table(paired.gt), "results": _box_table(paired.results)}
    tables |= {f"overlaps/{name}": pairs._asdict() for name, pairs in paired.overlaps.items()}
    return Scene(paired.gt.classes, paired.results.classes, [*paired.overlaps]), tables


def unpack_scene(saved: Scene, table: Tables, frames: Array) -> Paired:
    gt = _boxes(table("gt"), saved.gt_classes, frames)
    results = _boxes(table("results"), saved.result_classes, frames)
    overlaps = {name: Pairs(**table(f"overlaps/{name}")) for name in saved.overlaps}
    for pairs in overlaps.values():
        check_index(pairs.first, len(results), "first", rising=True)
        check_index(pairs.second, len(gt), "second")
        check_table(pairs._asdict(), {"value": (np.float64, ())})
    return Paired(gt, results, overlaps)


def pack_sequences(batches: Sequence[Batch]) -> tuple[list[StoredSequence], dict[str, Columns]]:
    tables, sequences = {}, []
    for place, each in enumerate(batches):
        for side, boxes in (("gt", each.gt), ("results", each.results)):
            numbered = {"frame": boxes.frames[boxes.frame]}
            tables[f"sequences/{place}/{side}"] = _box_table(boxes) | numbered
        # Rules may go by the file's name, but the folder is nobody's business.
        file = each.results_where.rpartition("/")[2]
        sequences.append(
            StoredSequence(each.name, each.length, file, each.gt.classes, each.results.classes)
        )
    return sequences, tables


def unpack_sequences(saved: Sequence[StoredSequence], table: Tables) -> list[Batch]:
    return [
        Batch(
            _boxes(table(f"sequences/{place}/gt"), each.gt_classes),
            _boxes(table(f"sequences/{place}/results"), each.result_classes),
            each.name,
            each.length,
            results_where=each.results_file,
        )
        for place, each in enumerate(saved)
    ]
