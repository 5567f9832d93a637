"""Box tables as Parquet data sets, read one range of frames or sequences at a time.

docs/scale.md gives the schema.
"""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple
from urllib.parse import unquote

import numpy as np

from detbench.base.arrays import Array, Columns, Ints
from detbench.base.errors import DetbenchError
from detbench.base.files import PathLike
from detbench.data.boxes import Boxes, text_array, whole_numbers
from detbench.data.columns import COLUMNS
from detbench.data.ego import scene_codes
from detbench.formats.folders import ARCHIVES, Folder, Member, files_under, open_folder

_USUAL = ("box2d", "box3d", "score", "id", "alpha", "truncation", "occlusion", "flag")
_ROW_GROUP = 1 << 16
# Spark and Hive keep unfinished work and markers under such names, and pyarrow.dataset skips them.
_SKIPPED = ("_", ".")
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"
_OTHER_FORMATS = (".txt", ".xml", ".json", *ARCHIVES)


def is_parquet(path: object) -> bool:
    """Whether this is a Parquet file, or a folder of them or of their partitions."""
    if not isinstance(path, (str, os.PathLike)):
        return False
    where = str(os.fspath(path))
    try:
        names = [name for name in os.listdir(where) if ".parquet" in name or "=" in name]
    except OSError:
        return where.endswith(".parquet")
    return any(
        name.endswith(".parquet") or ("=" in name and is_parquet(os.path.join(where, name)))
        for name in names
        if not name.startswith(_SKIPPED)
    )


def _data_files(path: PathLike) -> list[Member]:
    where = os.fspath(path)
    if not os.path.isdir(where):
        with open_folder(where) as source:
            return source.members
    members = [
        member
        for member in files_under(where)
        if not any(part.startswith(_SKIPPED) for part in member.name.split("/"))
    ]
    files = Folder(where, members).ending(".parquet")
    others = [member.where for member in members if member.name.lower().endswith(_OTHER_FORMATS)]
    if files and others:
        raise DetbenchError(
            f"{where} holds both Parquet ({files[0].where}) and other data ({min(others)}); "
            "move one kind away, or give the path of the one that is meant"
        )
    return files


@contextmanager
def reading(where: str) -> Iterator[None]:
    import pyarrow as pa

    try:
        yield
    except (OSError, pa.ArrowException, UnicodeError) as error:
        raise DetbenchError(f"cannot read {where}: {error}") from error


class Piece(NamedTuple):
    """One row group, with the least and greatest key in it."""

    path: str
    partition: Mapping[str, str | None]
    group: int
    low: Any
    high: Any

    def read(self, only: str | None = None) -> Any:
        import pyarrow.parquet as pq

        with reading(self.path), pq.ParquetFile(self.path) as file:
            return _row_group(file, self.group, self.partition, only)


@dataclass(frozen=True, eq=False, repr=False)
class Shard:
    """The rows whose key is from `low` to `high`, both included. With None it has no rows."""

    where: str
    key: str
    pieces: list[Piece]
    metadata: Mapping[bytes, bytes]
    low: Any = None
    high: Any = None

    def between(self, low: Any, high: Any) -> Shard:
        pieces = [p for p in self.pieces if low is not None and p.high >= low and p.low <= high]
        # With no piece in range, one still supplies the columns.
        return Shard(self.where, self.key, pieces or self.pieces[:1], {}, low, high)

    def table(self) -> Any:
        import pyarrow as pa
        import pyarrow.compute as pc

        tables = []
        for piece in self.pieces:
            table = piece.read()
            if self.low is None:
                table = table.slice(0, 0)
            elif piece.low < self.low or piece.high > self.high:
                key = _plain(table[self.key])
                within = pc.and_(pc.greater_equal(key, self.low), pc.less_equal(key, self.high))
                table = table.filter(within)
            tables.append(table)
        with reading(self.where):
            return pa.concat_tables(tables, promote_options="permissive") if tables else None

    def classes(self) -> list[str]:
        found: set[object] = set()
        for piece in self.pieces:
            if "class" not in (table := piece.read("class")).column_names:
                raise DetbenchError(f"{self.where}: there is no column 'class'")
            found.update(_plain(table["class"]).unique().drop_null().to_pylist())
        return sorted(map(str, found))


def _row_group(
    file: Any, group: int, partition: Mapping[str, str | None], only: str | None = None
) -> Any:
    """A row group, with the columns that the names of its folders stand for."""
    import pyarrow as pa

    table = file.read_row_group(group, only and [only], use_threads=False)
    rows = file.metadata.row_group(group).num_rows
    added = {name: pa.repeat(pa.scalar(v, pa.string()), rows) for name, v in partition.items()}
    # Polars writes views, which few of pyarrow's functions take.
    whole = {"string_view": pa.large_string(), "binary_view": pa.large_binary()}
    columns = [c.cast(whole[str(c.type)]) if str(c.type) in whole else c for c in table.columns]
    return pa.table(added | dict(zip(table.column_names, columns, strict=True)))


def _plain(column: Any) -> Any:
    import pyarrow as pa

    return column.cast(column.type.value_type) if pa.types.is_dictionary(column.type) else column


def survey(path: PathLike, key: str) -> tuple[Shard, Array, Ints]:
    """The whole data set as one shard, its sorted keys, and the number of rows of each."""
    import pyarrow.compute as pc
    import pyarrow.parquet as pq

    pieces, keys, sizes, metadata = [], [], [], dict[bytes, bytes]()
    for member in _data_files(path):
        each = os.path.abspath(member.where)
        folders = [name.split("=", 1) for name in member.name.split("/")[:-1] if "=" in name]
        partition = {name: None if v == _NULL_PARTITION else unquote(v) for name, v in folders}
        with reading(each), pq.ParquetFile(each) as file:
            if key not in [*file.schema_arrow.names, *partition]:
                hint = "; was it converted for detection?" * (key == "sequence")
                raise DetbenchError(f"{each}: there is no column {key!r}{hint}")
            metadata |= file.schema_arrow.metadata or {}
            for group in range(file.num_row_groups):
                column = _plain(_row_group(file, group, partition, key)[key])
                if column.null_count:
                    raise DetbenchError(f"{each}: column {key!r} has empty cells")
                if len(column):
                    pieces.append(
                        Piece(each, partition, group, *pc.min_max(column).as_py().values())
                    )
                    counted = column.value_counts()
                    keys += counted.field("values").to_pylist()
                    sizes.append(counted.field("counts").to_numpy())
    if {type(value) for value in keys} not in (set(), {str}, {int}):
        raise DetbenchError(f"{path}: column {key!r} must be all text or all whole numbers")
    names, index = np.unique(np.array(keys, None if keys else np.int64), return_inverse=True)
    rows = np.bincount(index, np.concatenate([[], *sizes]), len(names)).astype(np.int64)
    return Shard(os.fspath(path), key, pieces, metadata), names, rows


def _encoded(column: Any) -> tuple[list[Any], Array]:
    encoded = _plain(column).combine_chunks().dictionary_encode()
    return encoded.dictionary.to_pylist(), encoded.indices.fill_null(-1).to_numpy()


def to_boxes(table: Any, where: str, further: Sequence[str]) -> Boxes:
    """The usual and the `further` columns. A row with no class marks a frame without boxes."""
    import pyarrow as pa

    if table is None:
        empty = np.zeros(0, np.int64)
        return Boxes.build(empty, empty, (), empty, empty, {"id": empty, "score": np.zeros(0)})
    names = set(table.column_names)
    parts = {name: COLUMNS[name].parts or (name,) for name in (*_USUAL, *further)}
    present = [name for name in parts if names.intersection(parts[name])]
    present += [] if any(COLUMNS[name].places for name in present) else ["box2d"]
    needed = ["frame", "class", *(part for name in present for part in parts[name])]
    if missing := [name for name in needed if name not in names]:
        raise DetbenchError(f"{where}: there is no column {missing[0]!r}")
    with reading(where):
        frames, frame = _encoded(table["frame"])
        classes, label = _encoded(table["class"].cast(pa.string()))
    if (frame < 0).any() or {type(value) for value in frames} not in (set(), {str}, {int}):
        raise DetbenchError(f"{where}: column 'frame' must be all text or all whole numbers")
    rows = np.flatnonzero(label >= 0)

    def numbers(name: str, may_be_nan: bool) -> Array:
        with reading(f"column {name!r} of {where}"):
            values: Array = table[name].cast(pa.float64()).to_numpy()[rows]
        if (bad := np.isinf(values) if may_be_nan else ~np.isfinite(values)).any():
            at = frames[frame[rows[bad.argmax()]]]
            raise DetbenchError(f"{where}, frame {at}: {name} is empty or not a finite number")
        return values

    columns = {}
    for name in present:
        declared = COLUMNS[name]
        if declared.text:
            columns[name] = text_array(_plain(table[name]).to_numpy()[rows], f"{where}: {name}")
            continue
        found = [numbers(part, declared.may_be_nan) for part in parts[name]]
        values = np.column_stack(found) if declared.parts else found[0]
        columns[name] = whole_numbers(values, f"{where}: {name}") if declared.whole else values
    listed = np.array(frames) if frames else np.zeros(0, np.int64)
    return Boxes.build(listed, frame[rows], classes, label[rows], rows + 1, columns)


def scenes(table: Any) -> Ints | None:
    """Each row's scene, from a column `scene` or `sequence` of names or numbers; -1 if empty."""
    import pyarrow as pa

    for name in ("scene", "sequence"):
        if table is not None and name in table.column_names:
            if pa.types.is_nested(table[name].type):
                continue
            values, index = _encoded(table[name])
            codes = scene_codes(map(str, values))
            # A whole number stands for itself, as it does in arrays.
            for at, value in enumerate(values):
                if isinstance(value, (int, float)) and value % 1 == 0 and abs(value) < 2**53:
                    codes[at] = value
            return np.asarray(np.append(codes, -1)[index])
    return None


def from_boxes(boxes: Boxes, constants: Mapping[str, object] = {}) -> Any:
    """A table in the data set's schema, with `constants` as further columns."""
    import pyarrow as pa

    empty = np.flatnonzero(np.diff(boxes.offsets) == 0)
    frame = np.concatenate([boxes.frame, empty])
    order = np.argsort(frame, kind="stable")
    rows = pa.array(order, mask=order >= len(boxes))
    columns: Columns = {}
    for name, values in boxes.columns.items():
        parts = COLUMNS[name].parts
        columns |= dict(zip(parts, values.T, strict=True)) if parts else {name: values}
    table = {name: pa.repeat(value, len(frame)) for name, value in constants.items()}
    table["frame"] = pa.array(boxes.frames).take(frame[order])
    table["class"] = pa.array(boxes.classes, pa.string()).take(boxes.label).take(rows)
    for name, values in columns.items():
        table[name] = pa.array(values, pa.string() if values.dtype == object else None).take(rows)
    return pa.table(table)


@contextmanager
def writing(path: PathLike, metadata: Mapping[bytes, bytes]) -> Iterator[Any]:
    """Yield a function that appends tables to one Parquet file."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    writers: list[Any] = []

    def append(table: Any) -> None:
        if not writers:
            writers.append(pq.ParquetWriter(path, table.schema.with_metadata(metadata)))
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
