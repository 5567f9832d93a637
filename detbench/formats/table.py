"""Tables with named columns, as CSV or Parquet."""

from __future__ import annotations

import csv
import io
import math
import re
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from detbench.base.arrays import Floats
from detbench.base.errors import DetbenchError, some
from detbench.base.files import PathLike
from detbench.formats.delimited import is_number
from detbench.formats.folders import Member, one_file

_UNIT_HEADINGS = (
    "frame",
    "frame_id",
    "image",
    "image_id",
    "file",
    "filename",
    "file_name",
    "sequence",
    "name",
    "id",
)
_EXTENSION = re.compile(r"\.(txt|xml|png|jpe?g)$", re.IGNORECASE)


class Column(NamedTuple):
    """A column's cells as text. `places` holds the line, or for Parquet the row, of each."""

    where: str
    name: str
    cells: list[str]
    places: Sequence[int]

    def _refuse(self, row: int, cause: str) -> DetbenchError:
        return DetbenchError(f"{self.where} {self.places[row]}: column {self.name!r} {cause}")

    def texts(self) -> list[str]:
        if "" in self.cells:
            raise self._refuse(self.cells.index(""), "is empty")
        return self.cells

    def numbers(self) -> Floats:
        for row, text in enumerate(self.texts()):
            if not is_number(text) or not math.isfinite(float(text)):
                advice = "; write a decimal point and no other mark" if "," in text else ""
                raise self._refuse(row, f"is {text[:40]!r}, not a finite number{advice}")
        return np.array(self.cells, np.float64)


def _csv_rows(member: Member) -> list[tuple[int, list[str]]]:
    """The rows that hold anything, with their line numbers."""
    text = unicodedata.normalize("NFC", member.text())
    # Decimal commas can outnumber the true separator, but they are not on every line.
    lines = [line for line in text[:20_000].splitlines() if line.strip()]
    separator = max(";\t,|", key=lambda mark: sum(mark in line for line in lines))
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    try:
        rows = [(reader.line_num, [cell.strip() for cell in row]) for row in reader]
    except csv.Error as error:
        raise DetbenchError(f"{member.where}, line {reader.line_num}: {error}") from error
    return [(line, cells) for line, cells in rows if any(cells)]


def _find(header: Sequence[str], name: str) -> list[int]:
    exact = [place for place, cell in enumerate(header) if cell == name]
    return exact or [p for p, cell in enumerate(header) if cell.casefold() == name.casefold()]


def _places(header: Sequence[str], names: Sequence[str], where: str) -> list[int]:
    for name in names:
        if len(found := _find(header, name)) != 1:
            fault = "several columns are named" if found else "there is no column"
            raise DetbenchError(f"{where}: {fault} {name!r}; the columns are {some(header, 12)}")
    return [_find(header, name)[0] for name in names]


def _parquet_columns(member: Member, names: Sequence[str]) -> list[Column]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        file = pq.ParquetFile(pa.BufferReader(member.read()))
        header = file.schema_arrow.names
        wanted = [header[place] for place in _places(header, names, member.where)]
        table = file.read(list(dict.fromkeys(wanted)))
        values = [table[name].to_pylist() for name in wanted]
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        raise DetbenchError(f"cannot read {member.where}: {error}") from error
    texts = [["" if value is None else str(value).strip() for value in each] for each in values]
    rows = range(1, len(table) + 1)
    return [Column(f"{member.where}, row", *pair, rows) for pair in zip(names, texts, strict=True)]


def read_columns(path: PathLike, names: Sequence[str]) -> list[Column]:
    """The named columns. In a CSV file, lines above the header are skipped."""
    member = one_file(path)
    if member.name.lower().endswith((".parquet", ".pq")):
        return _parquet_columns(member, names)
    rows = _csv_rows(member)
    if not rows:
        raise DetbenchError(f"{member.where} is empty")
    top = range(min(len(rows), 20))
    start = max(top, key=lambda at: sum(bool(_find(rows[at][1], name)) for name in names))
    header, body = rows[start][1], rows[start + 1 :]
    places = _places(header, names, member.where)
    for line, cells in body:
        if len(cells) <= max(places) or any(cells[len(header) :]):
            raise DetbenchError(
                f"{member.where}, line {line}: {len(cells)} cells under {len(header)} headings"
            )
    lines = [line for line, _ in body]
    return [
        Column(f"{member.where}, line", name, [cells[place] for _, cells in body], lines)
        for name, place in zip(names, places, strict=True)
    ]


def read_unit_table(path: PathLike) -> tuple[list[str], list[list[str]]]:
    """The header (blank if there is none) and the rows, with the frame or sequence first."""
    rows = [cells for _, cells in _csv_rows(one_file(path))]
    rows = [cells if len(cells) > 1 else cells[0].split() for cells in rows]
    header, unit = list[str](), 0
    for place, cells in enumerate(rows[:20]):
        headings = [cell.lower() for cell in cells]
        if found := [headings.index(name) for name in _UNIT_HEADINGS if name in headings]:
            header, rows, unit = cells, rows[place + 1 :], found[0]
            break
    # Columns with no heading are a spreadsheet's margin, or a data frame's index.
    others = [at for at in range(max(map(len, rows), default=0)) if at != unit]
    order = [unit, *(at for at in others if not header or "".join(header[at : at + 1]))]
    header, *rows = (["".join(cells[at : at + 1]) for at in order] for cells in [header, *rows])
    return header, [[_EXTENSION.sub("", name), *rest] for name, *rest in rows if name and any(rest)]
