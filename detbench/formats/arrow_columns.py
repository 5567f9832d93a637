"""Arrow tables from Parquet and Feather files, and their columns as arrays."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from detbench.base import limits
from detbench.base.arrays import Array, Ints
from detbench.base.errors import DetbenchError, first_few
from detbench.formats.folders import Member
from detbench.formats.recognise import looks_like

_PIECE = 1 << 28


@contextmanager
def reading(where: str) -> Iterator[None]:
    """Turn pyarrow's errors into ones that say where they arose."""
    import pyarrow as pa

    try:
        yield
    except (OSError, pa.ArrowException, UnicodeError) as error:
        raise DetbenchError(f"cannot read {where}: {error}") from error


def open_file(source: Any) -> Any:
    """A Parquet file whose pages are checked as they are read, if they have checksums."""
    import pyarrow.parquet as pq

    return pq.ParquetFile(source, page_checksum_verification=True)


def plain(column: Any) -> Any:
    """A column without its dictionary encoding, and without the views that Polars writes."""
    import pyarrow as pa

    is_coded = pa.types.is_dictionary(column.type)
    kind = column.type.value_type if is_coded else column.type
    whole = {"string_view": pa.large_string(), "binary_view": pa.large_binary()}.get(
        str(kind), kind
    )
    if is_coded:
        column = column.cast(pa.dictionary(column.type.index_type, whole))
    return column.cast(whole)


def encoded(column: Any) -> tuple[list[Any], Array]:
    """The distinct values of a column, and each row's index among them or -1."""
    coded = plain(column).combine_chunks().dictionary_encode()
    return coded.dictionary.to_pylist(), coded.indices.fill_null(-1).to_numpy()


class Table(NamedTuple):
    """An Arrow table with checked columns. Rows count from 0 in messages, as in a data frame."""

    arrow: Any
    where: str

    @property
    def size(self) -> int:
        return int(self.arrow.num_rows)

    def has(self, name: str) -> bool:
        return name in self.arrow.column_names

    def _column(self, name: str, if_empty: int | None = None) -> Any:
        names = self.arrow.column_names
        if names.count(name) != 1:
            fault = "two columns" if name in names else "no column"
            raise DetbenchError(f"{self.where} has {fault} {name!r}; it has {first_few(names, 16)}")
        column = self.arrow[name]
        column.validate(full=True)
        if column.null_count and if_empty is None:
            row = column.is_null().index(True).as_py()
            raise DetbenchError(f"{self.where}, row {row}: {name} is empty")
        return column.cast("double").fill_null(if_empty) if column.null_count else column

    def floats(self, name: str) -> Array:
        """A column as it is, with NaN for an empty cell."""
        with reading(f"column {name!r} of {self.where}"):
            return np.asarray(self.arrow[name].cast("double").to_numpy())

    def numbers(self, names: Sequence[str]) -> Array:
        """Columns of finite numbers, side by side."""
        table = np.empty((self.size, len(names)))
        for place, name in enumerate(names):
            with reading(f"column {name!r} of {self.where}"):
                table[:, place] = self._column(name).cast("double").to_numpy()
        if not np.isfinite(table).all():
            row, place = np.argwhere(~np.isfinite(table))[0]
            raise DetbenchError(f"{self.where}, row {row}: {names[place]} is {table[row, place]}")
        return table

    def whole(self, name: str, if_empty: int | None = None) -> Ints:
        import pyarrow as pa

        with reading(f"column {name!r} of {self.where}"):
            column = self._column(name, if_empty)
            if pa.types.is_floating(column.type):
                exact = min(2 ** (24 if column.type.bit_width < 64 else 53), limits.WHOLE_NUMBER)
                if (np.abs(column.to_numpy()) > exact).any():
                    raise DetbenchError(
                        f"{self.where}: {name} is stored as floats, which have lost its last "
                        "digits. Write it again from the source, as int64 throughout"
                    )
            return np.asarray(column.cast("int64").to_numpy())

    def names(self, name: str) -> tuple[list[str], Ints]:
        """The distinct texts of a column, and each row's index among them."""
        with reading(f"column {name!r} of {self.where}"):
            texts, index = encoded(plain(self._column(name)).cast("large_string"))
        return texts, index.astype(np.int64)

    def cells(self, name: str) -> list[str]:
        """A column of any type as text, with "" for an empty cell."""
        with reading(self.where):
            values = self.arrow[name].to_pylist()
        return ["" if value is None else str(value).strip() for value in values]


def read_feather(member: Member) -> Table:
    import pyarrow as pa

    data = b"".join(member.pieces(_PIECE))
    if not data.startswith(b"ARROW1"):
        kind = f"It looks like {kind}" if (kind := looks_like(member)) else "Use to_feather"
        raise DetbenchError(f"{member.where} is not a Feather table of version 2. {kind}")
    with reading(member.where):
        return Table(pa.ipc.open_file(pa.BufferReader(data)).read_all(), member.where)


def read_parquet(member: Member, choose: Callable[[list[str]], list[str]] | None = None) -> Table:
    """Read a whole file, or the columns that `choose` picks from the names of all."""
    import pyarrow as pa

    with reading(member.where):
        file = open_file(pa.BufferReader(member.read()))
        return Table(file.read(choose(file.schema_arrow.names) if choose else None), member.where)


def parquet_columns(path: str) -> list[str]:
    with reading(path), open_file(path) as file:
        return list(file.schema_arrow.names)
