"""The files of a Parquet data set: found, checked against their seals, and written.

docs/scale.md gives the schema.
"""

from __future__ import annotations

import os
import re
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import IO, Any, NamedTuple

import numpy as np

from detbench.base.arrays import Array
from detbench.base.errors import DetbenchError
from detbench.base.files import PathLike
from detbench.data.columns import COLUMNS
from detbench.formats.arrow_columns import Table, open_file, plain, reading
from detbench.formats.folders import ARCHIVES, Folder, Member, files_under, open_folder

_MARK, _CHUNK = b"detbench crc32 ", 1 << 22
_SIZE = len(_MARK) + 8
METADATA_KEY = b"detbench"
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


def row_group(
    file: Any, group: int, partition: Mapping[str, str | None], only: list[str] | None = None
) -> Any:
    """A row group, with the columns that the names of its folders stand for."""
    import pyarrow as pa

    table = file.read_row_group(group, only, use_threads=False)
    rows = file.metadata.row_group(group).num_rows
    added = {name: pa.repeat(pa.scalar(v, pa.string()), rows) for name, v in partition.items()}
    columns = [plain(c) if "_view" in str(c.type) else c for c in table.columns]
    return pa.table(added | dict(zip(table.column_names, columns, strict=True)))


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
            table = Table(row_group(file, 0, {}, names), part.path)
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
            tables += [row_group(file, group, part.partition) for group in groups]
            tables += [] if groups else [file.schema_arrow.empty_table()]
    with reading(os.fspath(path)):
        whole = pa.concat_tables(tables, promote_options="permissive")
    return whole.replace_schema_metadata({METADATA_KEY: parts[0].origin})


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
