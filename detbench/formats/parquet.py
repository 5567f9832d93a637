"""Box tables as Parquet data sets, read one range of frames or sequences at a time.

docs/scale.md gives the schema.
"""

from __future__ import annotations

import os
import re
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from typing import IO, Any, NamedTuple

import numpy as np

from detbench.base.arrays import Array, Columns, Ints
from detbench.base.errors import DetbenchError
from detbench.base.files import PathLike
from detbench.data.boxes import Boxes, check_classes, text_array, whole_numbers
from detbench.data.columns import COLUMNS
from detbench.data.drives import SEPARATOR, scene_codes
from detbench.formats.arrow_columns import Table, encoded, open_file, plain, reading
from detbench.formats.folders import ARCHIVES, Folder, Member, files_under, open_folder

_MARK, _CHUNK = b"detbench crc32 ", 1 << 22
_SIZE = len(_MARK) + 8
METADATA_KEY = b"detbench"
# The key of frames whose names are distinct only within a sequence. No file has such a column.
FULL_NAME = "sequence+frame"
_USUAL = ("box2d", "box3d", "score", "id", "alpha", "truncation", "occlusion", "flag")
_ROW_GROUP = 1 << 16
# Spark and Hive keep unfinished work and markers under such names, and pyarrow.dataset skips them.
_SKIPPED = ("_", ".")
_OTHER_FORMATS = (".txt", ".xml", ".json", *ARCHIVES)


def _footer(file: IO[bytes]) -> tuple[int, bytes]:
    """Where the footer starts, and all from there on. A file ends in its length and `PAR1`."""
    end = file.seek(-8, os.SEEK_END)
    return file.seek(max(0, end - int.from_bytes(file.read(4), "little"))), file.read()


def _seal_of(file: IO[bytes], body: int, footer: bytes) -> bytes:
    checksum = file.seek(0)
    for start in range(0, body, _CHUNK):
        checksum = zlib.crc32(file.read(min(_CHUNK, body - start)), checksum)
    return _MARK + b"%08x" % zlib.crc32(footer, checksum)


def add_seal(path: PathLike) -> None:
    with open(path, "rb+") as file:
        start, footer = _footer(file)
        seal = _seal_of(file, start, footer)
        file.seek(start)
        file.write(seal + footer)


def check_seal(path: str) -> None:
    """Refuse a file that has changed since it was sealed. One without a seal passes."""
    with open(path, "rb") as file:
        start, footer = _footer(file)
        body = file.seek(max(0, start - _SIZE))
        seal = file.read(_SIZE)
        if seal.startswith(_MARK) and seal != _seal_of(file, body, footer):
            raise DetbenchError(f"{path} is damaged: it fails its checksum; convert it again")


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


def _is_converted(path: str) -> bool:
    with suppress(DetbenchError), reading(path), open_file(path) as file:
        return METADATA_KEY in (file.schema_arrow.metadata or {})
    return False


def _data_files(path: PathLike) -> list[Member]:
    """List the files. pyarrow's own search has no limit on depth, and hides what it skips."""
    where = os.fspath(path)
    if not os.path.isdir(where):
        with open_folder(where) as source:
            return source.members
    members = []
    for member in files_under(where):
        *folders, name = member.name.split("/")
        if any(folder.startswith(_SKIPPED) for folder in folders):
            continue
        if not name.startswith(_SKIPPED):
            members.append(member)
        elif name.endswith(".parquet") and _is_converted(member.where):
            raise DetbenchError(
                f"{member.where} holds converted boxes, but readers of Parquet skip a name that "
                "starts with _; rename it, or move it away"
            )
    files = Folder(where, members).ending(".parquet")
    others = [member.where for member in members if member.name.lower().endswith(_OTHER_FORMATS)]
    if files and others:
        raise DetbenchError(
            f"{where} holds both Parquet ({files[0].where}) and other data ({min(others)}); "
            "move one kind away, or give the path of the one that is meant"
        )
    return files


class Part(NamedTuple):
    """One file of a data set.

    partition: the columns that the names of its folders stand for.
    origin: the JSON that `convert` left in it, if any.
    """

    path: str
    partition: Mapping[str, str | None]
    columns: tuple[str, ...]
    origin: bytes


class Piece(NamedTuple):
    """One row group, with the least and greatest key in it."""

    path: str
    partition: Mapping[str, str | None]
    group: int
    low: Any
    high: Any

    def read(self, only: list[str] | None = None) -> Any:
        with reading(self.path), open_file(self.path) as file:
            return _row_group(file, self.group, self.partition, only)


@dataclass(frozen=True, eq=False, repr=False)
class Shard:
    """The rows whose key is from `low` to `high`, both included. With None it has no rows."""

    where: str
    key: str
    pieces: list[Piece]
    low: Any = None
    high: Any = None

    def between(self, low: Any, high: Any) -> Shard:
        pieces = [p for p in self.pieces if low is not None and p.high >= low and p.low <= high]
        # With no piece in range, one still supplies the columns.
        return Shard(self.where, self.key, pieces or self.pieces[:1], low, high)

    def table(self) -> Any:
        import pyarrow as pa
        import pyarrow.compute as pc

        tables = []
        for piece in self.pieces:
            table = piece.read()
            if self.key == FULL_NAME:
                names = _keys(table, FULL_NAME)
                table = table.drop_columns("frame").append_column("frame", names)
            if self.low is None:
                table = table.slice(0, 0)
            elif piece.low < self.low or piece.high > self.high:
                key = plain(table["frame" if self.key == FULL_NAME else self.key])
                within = pc.and_(pc.greater_equal(key, self.low), pc.less_equal(key, self.high))
                table = table.filter(within)
            tables.append(table)
        with reading(self.where):
            return pa.concat_tables(tables, promote_options="permissive") if tables else None

    def classes(self, path: str | None = None) -> list[str]:
        """The class names of the whole data set, or of one of its files."""
        import pyarrow.compute as pc

        names: set[str] = set()
        for piece in self.pieces:
            if path not in (None, piece.path):
                continue
            if "class" not in (table := piece.read(["class"])).column_names:
                raise DetbenchError(f"{self.where}: there is no column 'class'")
            with reading(piece.path):
                distinct = plain(table["class"]).unique()
                distinct = distinct.filter(pc.invert(distinct.is_null(nan_is_null=True)))
                names.update(distinct.cast("string").to_pylist())
        return sorted(names)


def _row_group(
    file: Any, group: int, partition: Mapping[str, str | None], only: list[str] | None = None
) -> Any:
    """A row group, with the columns that the names of its folders stand for."""
    import pyarrow as pa

    table = file.read_row_group(group, only, use_threads=False)
    rows = file.metadata.row_group(group).num_rows
    added = {name: pa.repeat(pa.scalar(v, pa.string()), rows) for name, v in partition.items()}
    columns = [plain(c) if "_view" in str(c.type) else c for c in table.columns]
    return pa.table(added | dict(zip(table.column_names, columns, strict=True)))


def _keys(table: Any, key: str) -> Any:
    import pyarrow as pa
    import pyarrow.compute as pc

    if key != FULL_NAME:
        return plain(table[key])
    sequence, frame = (plain(table[name]) for name in ("sequence", "frame"))
    # Padded, so that the frames sort by time and 7 has the name of "000007".
    width = 6 if pa.types.is_integer(frame.type) else 0
    frame = pc.utf8_lpad(frame.cast("string"), width, "0")
    return pc.binary_join_element_wise(sequence.cast("string"), frame, SEPARATOR)


def _partition(path: str) -> dict[str, str | None]:
    """The columns that the `name=value` folders in a path stand for."""
    import pyarrow as pa
    import pyarrow.dataset as ds

    # Left to infer the types, pyarrow would read the sequence 0001 as 1.
    schema = pa.schema(dict.fromkeys(re.findall(r"([^/=]+)=[^/]*/", path), pa.string()))
    return dict(ds.get_partition_keys(ds.HivePartitioning(schema).parse(path)))


def _part(member: Member) -> Part:
    where = os.path.abspath(member.where)
    with reading(where), open_file(where) as file:
        partition = _partition(member.name)
        origin = (file.schema_arrow.metadata or {}).get(METADATA_KEY, b"")
        return Part(where, partition, (*file.schema_arrow.names, *partition), origin)


def list_parts(path: PathLike) -> list[Part]:
    """The files of a data set, each checked against its seal."""
    parts = list(map(_part, _data_files(path)))
    for part in parts:
        with reading(part.path):
            check_seal(part.path)
    return parts


def first_part(path: PathLike) -> Part | None:
    """The first file of a data set, unchecked. None if there is none, or it cannot be read."""
    with suppress(DetbenchError):
        for member in _data_files(path)[:1]:
            return _part(member)
    return None


def has_own_columns(part: Part, as_tracks: bool, is_results: bool) -> bool:
    """Whether a file is in the data set's schema, so that no column goes by another name."""
    import pyarrow as pa

    from detbench.formats.column_names import meaning

    names = set(part.columns)
    if part.origin:
        # What was converted for tracking is a set of frames only once it has been read.
        return "sequence" in names if as_tracks else b'"of_sequences":true' not in part.origin
    shapes = (set(c.parts or [c.name]) for c in COLUMNS.values() if c.places)
    if not {"frame", "class"} <= names or not any(parts <= names for parts in shapes):
        return False
    meant = {meaning(name) for name in names - {"scene"}}
    if not as_tracks:
        return all(n in names or n not in meant for n in ["sequence", *["score"] * is_results])
    with reading(part.path), open_file(part.path) as file:
        kinds = {field.name: field.type for field in file.schema_arrow}
    is_id = "id" in kinds and (
        pa.types.is_integer(kinds["id"]) or pa.types.is_floating(kinds["id"])
    )
    return "sequence" in names and is_id and pa.types.is_integer(kinds.get("frame", pa.null()))


def first_boxes(part: Part) -> Array:
    """The 3D boxes of a file's first row group, with NaN where a row has none."""
    names = list(COLUMNS["box3d"].parts)
    with suppress(DetbenchError), reading(part.path), open_file(part.path) as file:
        if file.num_row_groups and set(names) <= set(part.columns):
            table = Table(_row_group(file, 0, {}, names), part.path)
            return np.column_stack([table.floats(name) for name in names])
    return np.zeros((0, len(names)))


def marks_frames(part: Part) -> bool:
    """Whether any row of a file marks a frame without boxes, by having no class."""
    if "class" in part.partition or "class" not in part.columns:
        return part.partition.get("class", "") is None
    with reading(part.path), open_file(part.path) as file:
        groups = (file.read_row_group(g, ["class"], False) for g in range(file.num_row_groups))
        return any(
            True in plain(g["class"]).is_null(nan_is_null=True).unique().to_pylist() for g in groups
        )


def whole_table(path: PathLike) -> Any:
    """All the rows of a data set as one table, which keeps the first file's metadata."""
    import pyarrow as pa

    parts, tables = list_parts(path), []
    for part in parts:
        with reading(part.path), open_file(part.path) as file:
            groups = range(file.num_row_groups)
            tables += [_row_group(file, group, part.partition) for group in groups]
            tables += [] if groups else [file.schema_arrow.empty_table()]
    with reading(os.fspath(path)):
        whole = pa.concat_tables(tables, promote_options="permissive")
    return whole.replace_schema_metadata({METADATA_KEY: parts[0].origin})


def survey(where: str, parts: Sequence[Part], key: str) -> tuple[Shard, Array, Ints]:
    """The whole data set as one shard, its sorted keys, and the number of rows of each."""
    import pyarrow.compute as pc

    pieces, keys, sizes = [], [], []
    needed = ["sequence", "frame"] if key == FULL_NAME else [key]
    for path, partition, columns, _ in parts:
        if missing := [name for name in needed if name not in columns]:
            hint = "; was it converted for detection?" if key == "sequence" else ""
            raise DetbenchError(f"{path}: there is no column {missing[0]!r}{hint}")
        with reading(path), open_file(path) as file:
            for group in range(file.num_row_groups):
                column = _keys(_row_group(file, group, partition, needed), key)
                if column.null_count:
                    raise DetbenchError(f"{path}: column {needed[0]!r} has empty cells")
                if len(column):
                    ends = pc.min_max(column).as_py().values()
                    pieces.append(Piece(path, partition, group, *ends))
                    counted = column.value_counts()
                    keys += counted.field("values").to_pylist()
                    sizes.append(counted.field("counts").to_numpy())
    if {type(value) for value in keys} not in (set(), {str}, {int}):
        raise DetbenchError(f"{where}: column {key!r} must be all text or all whole numbers")
    names, index = np.unique(np.array(keys, None if keys else np.int64), return_inverse=True)
    rows = np.bincount(index, np.concatenate([[], *sizes]), len(names)).astype(np.int64)
    return Shard(where, key, pieces), names, rows


class Wanted(NamedTuple):
    """The columns of boxes to read: the usual ones, and the `further` ones of a benchmark.

    used: those that a metric uses. Any other is read only if it is sound, for the labels' hash.
    """

    further: Sequence[str]
    used: frozenset[str]

    @property
    def parts(self) -> dict[str, tuple[str, ...]]:
        """Each with its columns in a file."""
        return {name: COLUMNS[name].parts or (name,) for name in (*_USUAL, *self.further)}


def to_boxes(table: Any, where: str, wanted: Wanted) -> Boxes:
    """The boxes of an Arrow table. A row with no class marks a frame without boxes."""
    from detbench.data.data_frames import box_rows

    if table is None:
        empty = np.zeros(0, np.int64)
        return Boxes.build(empty, empty, (), empty, empty, {"id": empty, "score": np.zeros(0)})
    names = set(table.column_names)
    parts = wanted.parts
    # Beside an image box, w and h alone are its sides, and no part of a 3D box.
    spare = {"w", "h"} if "x1" in names else set()
    present = [
        name
        for name in parts
        if names.issuperset(parts[name])
        or (name in wanted.used and (names - spare) & set(parts[name]))
    ]
    if not any(COLUMNS[name].places for name in present):
        present.append("box2d")
    needed = ["frame", "class", *(part for name in present for part in parts[name])]
    if missing := [name for name in needed if name not in names]:
        raise DetbenchError(f"{where}: there is no column {missing[0]!r}")
    with reading(where):
        frames, frame = encoded(table["frame"])
        rows = box_rows(table, where)
        classes, label = encoded(plain(table["class"]).take(rows).cast("string"))
    if (frame < 0).any() or {type(value) for value in frames} not in (set(), {str}, {int}):
        raise DetbenchError(f"{where}: column 'frame' must be all text or all whole numbers")
    check_classes(np.array(classes, str), label, rows + 1, where)

    def numbers(name: str, may_be_nan: bool) -> Array:
        values: Array = Table(table, where).floats(name)[rows]
        if (bad := np.isinf(values) if may_be_nan else ~np.isfinite(values)).any():
            name_of_frame = frames[frame[rows[bad.argmax()]]]
            raise DetbenchError(
                f"{where}, frame {name_of_frame}: {name} is empty or not a finite number"
            )
        return values

    def checked(name: str) -> Array:
        declared = COLUMNS[name]
        if declared.text:
            return text_array(plain(table[name]).to_numpy()[rows], f"{where}: {name}")
        by_part = [numbers(part, declared.may_be_nan) for part in parts[name]]
        values = np.column_stack(by_part) if declared.parts else by_part[0]
        return whole_numbers(values, f"{where}: {name}") if declared.whole else values

    columns = {}
    for name in present:
        with nullcontext() if name in wanted.used else suppress(DetbenchError):
            columns[name] = checked(name)
    listed = np.array(frames) if frames else np.zeros(0, np.int64)
    return Boxes.build(listed, frame[rows], classes, label, rows + 1, columns)


def scenes(table: Any) -> Ints | None:
    """Each row's scene, from a column `scene` or `sequence` of names or numbers; -1 if empty."""
    import pyarrow as pa

    for name in ("scene", "sequence"):
        if table is not None and name in table.column_names:
            if pa.types.is_nested(table[name].type):
                continue
            values, index = encoded(table[name])
            codes = scene_codes(map(str, values))
            # A whole number stands for itself, as it does in arrays.
            for place, value in enumerate(values):
                if isinstance(value, (int, float)) and value % 1 == 0 and abs(value) < 2**53:
                    codes[place] = value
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
def writing(path: PathLike, origin: bytes) -> Iterator[Any]:
    """Yield a function that appends tables to one Parquet file, which keeps this JSON."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    writers: list[Any] = []

    def append(table: Any) -> None:
        if not writers:
            schema = table.schema.with_metadata({METADATA_KEY: origin})
            writers.append(pq.ParquetWriter(path, schema, write_page_checksum=True))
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
    if os.path.isfile(path):
        add_seal(path)
