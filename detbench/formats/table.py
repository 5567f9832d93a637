"""The cells of CSV files as people save them, and the small tables that options name."""

import csv
import io
import math
import re
import unicodedata
from collections.abc import Iterable, Sequence
from functools import partial
from itertools import zip_longest
from typing import NamedTuple

import numpy as np

from detbench.base.arrays import Floats
from detbench.base.errors import DetbenchError, first_few
from detbench.base.files import PathLike
from detbench.formats.arrow_columns import read_parquet
from detbench.formats.delimited import CONTROL, is_number
from detbench.formats.folders import Member, one_file
from detbench.formats.normalise import THOUSANDS

# These name the unit only in the first column, since elsewhere they are likely to be tags.
_FIRST_HEADINGS = ("sample", "sample_token", "scene")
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
# How NumPy, pandas and spreadsheets spell a missing value. "NA" and "none" can be real names.
MISSING = re.compile(r"(?i:[+-]?nan)|<NA>|NaT|#N/A|")
TOTALS = ("total", "totals", "grand total", "sum")
_WHOLE_WITH_COMMA = re.compile(r"^([+-]?[0-9]+),00?$")


class Column(NamedTuple):
    """A column's cells as text. `places` holds the line, or for Parquet the row, of each."""

    where: str
    name: str
    cells: list[str]
    places: Sequence[int]
    decimal_commas: bool = False  # whether the file's separator leaves the comma free for that

    def _refuse(self, row: int, cause: str) -> DetbenchError:
        return DetbenchError(f"{self.where} {self.places[row]}: column {self.name!r} {cause}")

    def texts(self) -> list[str]:
        for text in dict.fromkeys(self.cells):
            if MISSING.fullmatch(text):
                cause = f"is {text}, which stands for a missing value" if text else "is empty"
                raise self._refuse(self.cells.index(text), cause)
            if CONTROL.search(text):
                cause = f"is {text[:40]!r}, with a control character that makes it another name"
                raise self._refuse(self.cells.index(text), cause)
        if self.decimal_commas:
            return [_WHOLE_WITH_COMMA.sub(r"\1", text) for text in self.cells]
        return self.cells

    def numbers(self) -> Floats:
        cells = self._with_points() if self.decimal_commas else self.cells
        for row, text in enumerate(cells):
            if not is_number(text) or not math.isfinite(float(text)):
                written = self.cells[row][:40]
                advice = "; write a decimal point and no other mark" if "," in written else ""
                cause = f"is {written!r}, not a finite number{advice}" if text else "is empty"
                raise self._refuse(row, cause)
        return np.array(cells, np.float64)

    def _with_points(self) -> list[str]:
        """Commas as decimal points, unless they or a point could be marking thousands."""
        commas = [row for row, text in enumerate(self.cells) if "," in text]
        if commas and (
            any("." in text for text in self.cells)
            or all(THOUSANDS.fullmatch(self.cells[row]) for row in commas)
        ):
            raise self._refuse(
                commas[0],
                f"is {self.cells[commas[0]][:40]!r}, and the column does not show which mark is "
                "the decimal one; write a decimal point and no other mark",
            )
        return [text.replace(",", ".") for text in self.cells]


Rows = list[tuple[int, list[str]]]


def separator_of(text: str) -> str:
    # Decimal commas can outnumber the true separator, but they are not on every line.
    sample = [line for line in text[:20_000].splitlines() if line.strip()]
    return max(";\t,|", key=lambda mark: sum(mark in line for line in sample))


def csv_rows(member: Member) -> tuple[Rows, str]:
    """The rows that hold anything, with the lines that they start on, and the separator."""
    # Files that were joined keep their byte-order marks.
    text = unicodedata.normalize("NFC", member.text()).replace("\n\ufeff", "\n")
    lines = io.StringIO(text, newline="").readlines()
    separator = separator_of(text)
    parse = partial(csv.reader, delimiter=separator, skipinitialspace=True)
    reader, rows, done = parse(lines), Rows(), 0
    try:
        for row in reader:
            if reader.line_num > done + 1:
                # A stray quote swallows the rows below it, unless the parser is strict.
                list(parse(lines[done : reader.line_num], strict=True))
            rows.append((done + 1, [cell.strip() for cell in row]))
            done = reader.line_num
    except csv.Error as error:
        raise DetbenchError(
            f"{member.where}, line {done + 1}: {error}; is a quote on this line not closed?"
        ) from error
    return [(line, cells) for line, cells in rows if any(cells)], separator


def without_headers(header: list[str], rows: Rows, where: str) -> Rows:
    """The rows without the copies of the header that joining files leaves."""
    headings = [cell.casefold() for cell in header]
    named, body = set(headings) - {""}, Rows()
    if all(map(is_number, named)):
        # Under the headings 0 and 1, a row that repeats them is data.
        return rows
    for line, cells in rows:
        folded = [cell.casefold() for cell in cells]
        if not named.issubset(folded):
            body.append((line, cells))
        elif any(heading and heading != cell for heading, cell in zip_longest(headings, folded)):
            raise DetbenchError(f"{where}, line {line}: a second header, in another order")
    return body


def _check_no_total(rows: Rows, where: str) -> None:
    """Refuse a spreadsheet's last row that sums the others. A name that recurs above is data."""
    line, cells = rows[-1]
    word = next(filter(None, cells))
    if word.lower().rstrip(":") in TOTALS and not any(word in above for _, above in rows[:-1]):
        raise DetbenchError(
            f"{where}, line {line}: {word!r} looks like a row of totals; "
            "delete it or, if it is data, move it up"
        )


def _check_one_line(cells: Iterable[str], line: int, where: str) -> None:
    if any("\n" in cell or "\r" in cell for cell in cells):
        raise DetbenchError(
            f"{where}, line {line}: a quote on this line is closed only on a later one"
        )


def _find(header: Sequence[str], name: str) -> list[int]:
    exact = [place for place, cell in enumerate(header) if cell == name]
    return exact or [p for p, cell in enumerate(header) if cell.casefold() == name.casefold()]


def _places(header: Sequence[str], names: Sequence[str], where: str) -> list[int]:
    for name in names:
        if len(matches := _find(header, name)) != 1:
            fault = "several columns are named" if matches else "there is no column"
            raise DetbenchError(
                f"{where}: {fault} {name!r}; the columns are {first_few(header, 12)}"
            )
    return [_find(header, name)[0] for name in names]


def _parquet_columns(member: Member, names: Sequence[str]) -> list[Column]:
    def spelt(header: list[str]) -> list[str]:
        return [header[place] for place in _places(header, names, member.where)]

    table = read_parquet(member, lambda header: list(dict.fromkeys(spelt(header))))
    return [
        Column(f"{member.where}, row", name, table.cells(heading), range(1, table.size + 1))
        for name, heading in zip(names, spelt(table.arrow.column_names), strict=True)
    ]


def read_columns(path: PathLike, names: Sequence[str]) -> list[Column]:
    """The named columns. In a CSV file, lines above the header are skipped."""
    member = one_file(path)
    if member.name.lower().endswith((".parquet", ".pq")):
        return _parquet_columns(member, names)
    rows, separator = csv_rows(member)
    if not rows:
        raise DetbenchError(f"{member.where} is empty")
    top = range(min(len(rows), 20))
    start = max(top, key=lambda row: sum(bool(_find(rows[row][1], name)) for name in names))
    header = rows[start][1]
    body = without_headers(header, rows[start + 1 :], member.where)
    return columns_of(body, header, names, separator, member.where)


def columns_of(
    body: Rows, header: Sequence[str], names: Sequence[str], separator: str, where: str
) -> list[Column]:
    """The named columns of the rows below a header, each of which must have all its cells."""
    places = _places(header, names, where)
    if len(body) > 1:
        _check_no_total(body, where)
    for line, cells in body:
        if len(cells) <= max(places) or any(cells[len(header) :]):
            raise DetbenchError(
                f"{where}, line {line}: {len(cells)} cells under {len(header)} headings"
            )
        _check_one_line((cells[place] for place in places), line, where)
    lines, commas = [line for line, _ in body], separator in ";\t"
    return [
        Column(f"{where}, line", name, [cells[place] for _, cells in body], lines, commas)
        for name, place in zip(names, places, strict=True)
    ]


def _cell(cells: list[str], column: int) -> str:
    return cells[column] if column < len(cells) else ""


def read_unit_table(path: PathLike) -> tuple[list[str], list[list[str]]]:
    """The header (blank if there is none) and the rows, with the frame or sequence first."""
    member = one_file(path)
    lines = [(n, cells if len(cells) > 1 else cells[0].split()) for n, cells in csv_rows(member)[0]]
    header, unit = list[str](), 0
    for place, (_, cells) in enumerate(lines[:20]):
        headings = [cell.lower() for cell in cells]
        units = [headings.index(name) for name in _UNIT_HEADINGS if name in headings]
        if units := units or [0 for name in headings[:1] if name in _FIRST_HEADINGS]:
            header, lines, unit = (
                cells,
                without_headers(cells, lines[place + 1 :], member.where),
                units[0],
            )
            break
    for line, cells in lines:
        _check_one_line(cells[unit : unit + 1], line, member.where)
    rows = [cells for _, cells in lines]
    # Columns with no heading are a spreadsheet's margin, or a data frame's index.
    width = max(map(len, rows), default=0)
    headed = (column for column in range(width) if not header or _cell(header, column))
    order = [unit, *(column for column in headed if column != unit)]
    header, *rows = ([_cell(cells, column) for column in order] for cells in [header, *rows])
    return header, [[_EXTENSION.sub("", name), *rest] for name, *rest in rows if name and any(rest)]
