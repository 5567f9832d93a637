"""Box tables as Parquet data sets, read one range of frames or sequences at a time.

docs/scale.md gives the schema.
"""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, NamedTuple
from urllib.parse import unquote

import numpy as np

from detbench.base.arrays import Array, Columns
from detbench.base.errors import DetbenchError
from detbench.base.files import PathLike
from detbench.data.boxes import Boxes, whole_numbers
from detbench.formats.sources import open_source

SPREAD = {"box2d": ("x1", "y1", "x2", "y2"), "box3d": ("x", "y", "z", "h", "w", "l", "yaw")}
_SINGLE = ("score", "id", "alpha", "truncation", "occlusion", "flag")
_ROW_GROUP = 1 << 16
_SAMPLE_STEP = 1000


def is_parquet(path: object) -> bool:
    """Whether this is a Parquet file, or a folder of them or of their partitions."""
    if not isinstance(path, (str, os.PathLike)):
        return False
    where = str(os.fspath(path))
    try:
        with os.scandir(where) as entries:
            # A data set has few other entries, and a folder of text may have thousands.
            names = [entry.name for entry in islice(entries, 50)]
    except OSError:
        names = [where]
    partitions = [os.path.join(where, name) for name in names if "=" in name and name != where]
    return any(name.endswith(".parquet") for name in names) or any(map(is_parquet, partitions[:1]))


@contextmanager
def _reading(where: str) -> Iterator[None]:
    import pyarrow as pa

    try:
        yield
    except (OSError, pa.ArrowException, UnicodeDecodeError) as error:
        raise DetbenchError(f"cannot read {where}: {error}") from error


class Piece(NamedTuple):
    """One row group, with the least and greatest key in it."""

    path: str
    partition: dict[str, str]
    group: int
    low: Any
    high: Any


@dataclass(frozen=True)
class Shard:
    """The rows whose key is at least `low` and below `high`; None is no bound."""

    where: str
    key: str
    pieces: list[Piece]
    low: Any = None
    high: Any = None

    def between(self, low: Any, high: Any) -> Shard:
        pieces = [
            piece
            for piece in self.pieces
            if (low is None or piece.high >= low) and (high is None or piece.low < high)
        ]
        # With no piece in range, one still supplies the columns.
        return replace(self, pieces=pieces or self.pieces[:1], low=low, high=high)

    def table(self) -> Any:
        import pyarrow as pa
        import pyarrow.compute as pc
        import pyarrow.parquet as pq

        tables = []
        for piece in self.pieces:
            with _reading(piece.path), pq.ParquetFile(piece.path) as file:
                table = _row_group(file, piece.group, piece.partition)
                for bound, test in ((self.low, pc.greater_equal), (self.high, pc.less)):
                    if bound is not None:
                        table = table.filter(test(_plain(table[self.key]), bound))
                tables.append(table)
        with _reading(self.where):
            return pa.concat_tables(tables, promote_options="permissive") if tables else None


def _row_group(file: Any, group: int, partition: dict[str, str], only: str | None = None) -> Any:
    """A row group, with the columns that the names of its folders stand for."""
    import pyarrow as pa

    table = file.read_row_group(group, only and [only], use_threads=False)
    rows = file.metadata.row_group(group).num_rows
    added = {name: pa.repeat(value, rows) for name, value in partition.items()}
    return pa.table(added | dict(zip(table.column_names, table.columns, strict=True)))


def _plain(column: Any) -> Any:
    import pyarrow as pa

    return column.cast(column.type.value_type) if pa.types.is_dictionary(column.type) else column


def survey(path: PathLike, key: str, distinct: bool = False) -> tuple[Shard, list[Any]]:
    """The whole data set as one shard, and a sample of its keys, or each `distinct` one."""
    import pyarrow.compute as pc
    import pyarrow.parquet as pq

    with open_source(path) as source:
        members = source.ending(".parquet")
    pieces, keys = [], []
    for member in members:
        each = os.path.abspath(member.where)
        folders = [name.split("=", 1) for name in member.name.split("/")[:-1] if "=" in name]
        partition = {name: unquote(value) for name, value in folders}
        with _reading(each), pq.ParquetFile(each) as file:
            if key not in [*file.schema_arrow.names, *partition]:
                raise DetbenchError(f"{each}: there is no column {key!r}")
            for group in range(file.num_row_groups):
                column = _plain(_row_group(file, group, partition, key)[key])
                if column.null_count:
                    raise DetbenchError(f"{each}: column {key!r} has empty cells")
                if len(column):
                    pieces.append(
                        Piece(each, partition, group, *pc.min_max(column).as_py().values())
                    )
                    sample = np.arange(0, len(column), _SAMPLE_STEP)
                    keys += (column.unique() if distinct else column.take(sample)).to_pylist()
    if {type(value) for value in keys} not in (set(), {str}, {int}):
        raise DetbenchError(f"{path}: column {key!r} must be all text or all whole numbers")
    return Shard(os.fspath(path), key, pieces), keys


def cut_points(keys: list[Any], rows: int) -> list[Any]:
    """Keys that cut the surveyed rows into ranges of about `rows` each, between open ends."""
    step = max(1, rows // _SAMPLE_STEP)
    return [None, *sorted(set(sorted(keys)[step::step])), None]


def _encoded(column: Any) -> tuple[list[Any], Array]:
    encoded = _plain(column).combine_chunks().dictionary_encode()
    return encoded.dictionary.to_pylist(), encoded.indices.fill_null(-1).to_numpy()


def to_boxes(table: Any, where: str) -> Boxes:
    """A row with no class marks a frame without boxes."""
    import pyarrow as pa

    if table is None:
        empty = np.zeros(0, np.int64)
        return Boxes.build(empty, empty, (), empty, empty, {"id": empty, "score": np.zeros(0)})
    names = set(table.column_names)
    geometry = [name for name, parts in SPREAD.items() if names.intersection(parts)] or ["box2d"]
    needed = ["frame", "class", *(part for name in geometry for part in SPREAD[name])]
    if missing := [name for name in needed if name not in names]:
        raise DetbenchError(f"{where}: there is no column {missing[0]!r}")
    with _reading(where):
        frames, frame = _encoded(table["frame"])
        classes, label = _encoded(table["class"].cast(pa.string()))
    if (frame < 0).any() or {type(value) for value in frames} not in (set(), {str}, {int}):
        raise DetbenchError(f"{where}: column 'frame' must be all text or all whole numbers")
    rows = np.flatnonzero(label >= 0)

    def numbers(name: str) -> Array:
        with _reading(f"column {name!r} of {where}"):
            values: Array = table[name].cast(pa.float64()).to_numpy()[rows]
        if not np.isfinite(values).all():
            at = frames[frame[rows[np.isfinite(values).argmin()]]]
            raise DetbenchError(f"{where}, frame {at}: {name} is empty or not a finite number")
        return values

    columns = {name: np.column_stack([numbers(part) for part in SPREAD[name]]) for name in geometry}
    columns |= {name: numbers(name) for name in _SINGLE if name in names}
    if "id" in columns:
        columns["id"] = whole_numbers(columns["id"], f"{where}: id")
    listed = np.array(frames) if frames else np.zeros(0, np.int64)
    return Boxes.build(listed, frame[rows], classes, label[rows], rows + 1, columns)


def from_boxes(boxes: Boxes, constants: Mapping[str, object] = {}) -> Any:
    """A table in the data set's schema, with `constants` as further columns."""
    import pyarrow as pa

    empty = np.flatnonzero(np.diff(boxes.offsets) == 0)
    frame = np.concatenate([boxes.frame, empty])
    order = np.argsort(frame, kind="stable")
    rows = pa.array(order, mask=order >= len(boxes))
    columns: Columns = {}
    for name, values in boxes.columns.items():
        columns |= (
            dict(zip(SPREAD[name], values.T, strict=True)) if name in SPREAD else {name: values}
        )
    table = {name: pa.repeat(value, len(frame)) for name, value in constants.items()}
    table["frame"] = pa.array(boxes.frames).take(frame[order])
    table["class"] = pa.array(boxes.classes, pa.string()).take(boxes.label).take(rows)
    return pa.table(table | {name: pa.array(v).take(rows) for name, v in columns.items()})


@contextmanager
def writing(path: PathLike) -> Iterator[Any]:
    """Yield a function that appends tables to one Parquet file."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    writers: list[Any] = []

    def append(table: Any) -> None:
        if not writers:
            writers.append(pq.ParquetWriter(path, table.schema))
        schema = writers[0].schema
        if table["class"].null_count < len(table) and set(table.column_names) != set(schema.names):
            raise DetbenchError("some files have columns, such as the score, that others lack")
        widened = pa.concat_tables([schema.empty_table(), table], promote_options="default")
        writers[0].write_table(widened.select(schema.names), _ROW_GROUP)

    try:
        yield append
    finally:
        for writer in writers:
            writer.close()
