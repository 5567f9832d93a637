"""A Parquet data set, read one range of frames or sequences at a time."""

from __future__ import annotations

import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from detbench.base.arrays import Array, Ints, group_offsets
from detbench.base.errors import DetbenchError
from detbench.data.drives import SEPARATOR
from detbench.formats.arrow_columns import encoded, open_file, plain, reading
from detbench.formats.parquet import Part, row_group

# The key of frames whose names are distinct only within a sequence. No file has such a column.
FULL_NAME = "sequence+frame"
_HELD_ROWS = 1 << 21


class Piece(NamedTuple):
    """One row group, with the least and greatest key in it."""

    path: str
    partition: Mapping[str, str | None]
    group: int
    low: Any
    high: Any

    def read(self, only: list[str] | None = None) -> Any:
        with reading(self.path), open_file(self.path) as file:
            return row_group(file, self.group, self.partition, only)


class _RecentRowGroups:
    """The row groups that were read last, each with its rows by sequence.

    Other programs put a million rows in one group, which would be read again for every sequence.
    """

    def __init__(self) -> None:
        self._groups: dict[tuple[str, int], tuple[Any, dict[Any, Ints]]] = {}
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return _RecentRowGroups, ()

    def rows(self, piece: Piece, sequence: Any) -> Any:
        with self._lock:
            place = piece.path, piece.group
            if place not in self._groups:
                while sum(len(table) for table, _ in self._groups.values()) > _HELD_ROWS:
                    del self._groups[next(iter(self._groups))]
                names, index = encoded((table := piece.read())["sequence"])
                ends = group_offsets(index, len(names))[1:-1]
                rows = np.split(np.argsort(index, kind="stable"), ends)
                self._groups[place] = table, dict(zip(names, rows, strict=True))
            table, by_sequence = self._groups[place]
        return table.take(by_sequence.get(sequence, np.zeros(0, np.int64)))


@dataclass(frozen=True, eq=False, repr=False)
class Shard:
    """The rows whose key is from `low` to `high`, both included. With None it has no rows."""

    where: str
    key: str
    pieces: list[Piece]
    low: Any = None
    high: Any = None
    recent: _RecentRowGroups = field(default_factory=_RecentRowGroups)

    def between(self, low: Any, high: Any) -> Shard:
        pieces = [p for p in self.pieces if low is not None and p.high >= low and p.low <= high]
        # With no piece in range, one still supplies the columns.
        return replace(self, pieces=pieces or self.pieces[:1], low=low, high=high)

    def table(self) -> Any:
        import pyarrow as pa
        import pyarrow.compute as pc

        tables = []
        for piece in self.pieces:
            if self.key == "sequence" and self.low == self.high and piece.low != piece.high:
                tables.append(self.recent.rows(piece, self.low))
                continue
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
                column = _keys(row_group(file, group, partition, needed), key)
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
