"""CSV, JSON records, Feather, Parquet and data frames, each as a `NamedTable`."""

import csv
import json
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from detbench.base.arrays import Floats, Ints
from detbench.base.errors import DetbenchError, encodable
from detbench.base.parallel import thread_count
from detbench.formats import arrow_columns, table
from detbench.formats.column_names import names_boxes
from detbench.formats.folders import Member
from detbench.formats.normalise import THOUSANDS, is_number
from detbench.formats.source import stem_of

_HEAD_BYTES, _MOST_TITLES, _LONGEST_LIST = 1 << 16, 20, 16
_DECIMAL_COMMA = re.compile(r"[+-]?[0-9]*,[0-9]+")
_PART = re.compile(r"""(?:['"](\w+)['"]: *)?(-?[0-9]+\.?[0-9]*(?:e[+-]?[0-9]+)?)(?![\w'"(.])""")
_NESTED = re.compile(rf"[\[({{] *(?:{_PART.pattern}[, ]*){{2,{_LONGEST_LIST}}}[\])}}]")
_WORDS = {"true": "1", "false": "0"}
# keras-retinanet's table has no header, and a detector's may add the score.
_WITHOUT_HEADER = ("filename", "x1", "y1", "x2", "y2", "class", "score")


class Cells(NamedTuple):
    """Some columns of a table.

    texts: the distinct values of each, and each row's index among them. An empty cell has "".
    numbers: with NaN for an empty cell.
    places: each row's line, or its position.
    """

    texts: dict[str, tuple[list[str], Ints]]
    numbers: dict[str, Floats]
    places: Ints


class NamedTable(NamedTuple):
    """A table whose columns are read once it is known which are wanted.

    read: given the headings of text and those of numbers, their cells.
    metadata: what detbench noted in a table that it made itself.
    """

    where: str
    headings: list[str]
    read: Callable[[Collection[str], Collection[str]], Cells]
    row_word: str = "row"
    metadata: bytes = b""


def _coded(column: Any) -> tuple[list[str], Ints]:
    values, index = arrow_columns.encoded(column)
    texts = ["" if value is None or value != value else str(value) for value in values]
    is_empty = index < 0
    if is_empty.any():
        return [*texts, ""], np.where(is_empty, len(texts), index).astype(np.int64)
    return texts, index.astype(np.int64)


def _numbers(column: table.Column) -> Floats:
    """Cells of text as numbers, with NaN for the missing ones."""
    is_flag = all(cell.lower() in _WORDS for cell in column.cells if cell)
    cells = [_WORDS.get(cell.lower(), cell) for cell in column.cells] if is_flag else column.cells
    filled = [row for row, cell in enumerate(cells) if not table.MISSING.fullmatch(cell)]
    values = np.full(len(cells), np.nan)
    places = [column.places[row] for row in filled]
    values[filled] = column._replace(cells=[cells[row] for row in filled], places=places).numbers()
    return values


def _flattened(name: str, column: Any) -> Iterable[tuple[str, Any]]:
    """A column, or its parts: a record's as box.x1, and a short list's as bbox[0]."""
    kind = column.type
    if pa.types.is_struct(kind):
        for field, part in zip(kind, column.flatten(), strict=True):
            yield from _flattened(f"{name}.{field.name}", part)
    elif (
        pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)
    ):
        lengths = pc.list_value_length(column)
        width = pc.max(lengths).as_py() or 0
        # A list that is cut short counts as empty, which is refused where it is a box.
        whole = pc.if_else(pc.equal(lengths, width), column, pa.scalar(None, kind))
        for place in range(width if width <= _LONGEST_LIST else 0):
            yield f"{name}[{place}]", pc.list_element(whole, place)
    elif not pa.types.is_nested(kind):
        yield name, column


def of_arrow(
    columns: Iterable[tuple[str, Any]], where: str, metadata: bytes = b"", first_row: int = 0
) -> NamedTable:
    """A table of Arrow columns. Its rows count from 0 in messages, as in a data frame."""
    with arrow_columns.reading(where):
        flat = [part for name, column in columns for part in _flattened(name, column)]
    by_name = dict(flat)
    if len(sizes := {len(column) for column in by_name.values()}) > 1:
        raise DetbenchError(f"{where}: its columns differ in length")
    places = np.arange(max(sizes, default=0)) + first_row

    def as_numbers(name: str) -> Floats:
        column = arrow_columns.plain(by_name[name])
        with suppress(pa.ArrowException):
            return np.asarray(column.cast(pa.float64()).to_numpy())
        cells = ["" if value is None else str(value).strip() for value in column.to_pylist()]
        return _numbers(table.Column(f"{where}, row", name, cells, places.tolist()))

    def as_text(name: str) -> tuple[list[str], Ints]:
        column = by_name[name]
        if pa.types.is_timestamp(column.type):
            column = column.cast(pa.timestamp("us", column.type.tz), safe=False).cast(pa.int64())
        return _coded(column)

    def read(texts: Collection[str], numbers: Collection[str]) -> Cells:
        with arrow_columns.reading(where):
            return Cells(
                {n: as_text(n) for n in texts}, {n: as_numbers(n) for n in numbers}, places
            )

    return NamedTable(where, [name for name, _ in flat], read, "row", metadata)


def _as_arrow(values: Any) -> Any:
    """Any column as an Arrow one. Values of mixed kinds become text."""
    if isinstance(values, pa.ChunkedArray):
        return values
    if hasattr(values, "to_arrow"):
        return pa.chunked_array([values.to_arrow()])
    if getattr(values, "ndim", 1) > 1 or hasattr(values, "detach"):
        values = values.tolist()
    try:
        array = pa.array(values, from_pandas=True)
    except (pa.ArrowException, OverflowError, UnicodeError):
        array = pa.array(
            [None if value is None else encodable(str(value)) for value in values], pa.string()
        )
    return array if isinstance(array, pa.ChunkedArray) else pa.chunked_array([array])


def of_records(records: Sequence[Mapping[str, Any]], where: str) -> NamedTable:
    names = dict.fromkeys(chain.from_iterable(records))
    columns = ((str(name), _as_arrow([row.get(name) for row in records])) for name in names)
    return of_arrow(columns, where)


def _metadata(arrow: Any) -> bytes:
    return bytes((arrow.schema.metadata or {}).get(b"detbench", b""))


def of_arrow_table(arrow: Any, where: str) -> NamedTable:
    return of_arrow(zip(arrow.column_names, arrow.columns, strict=True), where, _metadata(arrow))


def of_data_frame(given: Any, where: str) -> NamedTable:
    """A pandas or Polars frame, an Arrow table, a dict of columns or a list of records."""
    if isinstance(given, pa.Table):
        return of_arrow_table(given, where)
    if isinstance(given, list):
        if not all(isinstance(row, Mapping) for row in given):
            raise DetbenchError(f"{where}: a list must hold a dict for each box")
        return of_records(given, where)
    # py-motmetrics keeps the frame and the id in pandas' index.
    if any(getattr(getattr(given, "index", None), "names", ())):
        given = given.reset_index(allow_duplicates=True)
    items = given.items() if hasattr(given, "items") else ((n, given[n]) for n in given.columns)
    try:
        return of_arrow([(str(name), _as_arrow(values)) for name, values in items], where)
    except TypeError as error:
        raise DetbenchError(f"{where}: each column must hold a value for each box") from error


def _loaded(text: str, where: str) -> Any:
    # Python's own parser takes the NaN and Infinity that it writes.
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise DetbenchError(f"{where}: not valid JSON: {error}") from error


def of_json(member: Member) -> NamedTable:
    """A list of records, or JSON Lines."""
    text, where = member.text(), member.where
    if text.lstrip().startswith("["):
        return of_data_frame(_loaded(text, where), where)
    lines = ((number, line) for number, line in enumerate(text.split("\n"), 1) if line.strip())
    return of_data_frame(
        [_loaded(line, f"{where}, line {number}") for number, line in lines], where
    )


def _cells(line: str, separator: str) -> list[str]:
    with suppress(csv.Error):
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
        return [cell.strip() for cell in cells]
    return []


def _header_line(lines: Sequence[list[str]], stated: Collection[str]) -> int | None:
    """The first line that names the boxes' columns, or else the first that looks like a header."""
    wanted = {heading.casefold() for heading in stated if not heading.isdigit()}
    for place, cells in enumerate(lines):
        if names_boxes(cells) or (wanted and wanted <= {cell.casefold() for cell in cells}):
            return place
    for place, cells in enumerate(lines):
        if sum(map(bool, cells)) >= 4:
            return None if any(map(is_number, cells)) else place
    return None


def _numbered_headings(first: list[str], stated: Collection[str]) -> list[str]:
    """The headings of a table without any: 1, 2, 3 and so on, unless its rows tell."""
    is_boxes = len(first) in (6, 7) and stem_of(first[0]) != first[0].rpartition("/")[2]
    if is_boxes and not stated and not is_number(first[5]):
        return list(_WITHOUT_HEADER[: len(first)])
    return [str(number) for number in range(1, len(first) + 1)]


def _quick_cells(
    data: bytes, headings: list[str], separator: str, point: str, skipped: int,
    texts: Collection[str], numbers: Collection[str],
) -> Cells | None:  # fmt: skip
    """The cells as pyarrow parses them, or None if the file is not as a program writes it."""
    from pyarrow import csv as arrow_csv

    kinds = dict.fromkeys(numbers, pa.float64())
    kinds |= dict.fromkeys(texts, pa.dictionary(pa.int32(), pa.string()))
    if len(kinds) < len(texts) + len(numbers):
        return None
    places = {name: str(headings.index(name)) for name in kinds}
    try:
        arrow = arrow_csv.read_csv(
            pa.BufferReader(data),
            arrow_csv.ReadOptions(
                use_threads=thread_count() > 1,
                skip_rows=skipped,
                column_names=list(map(str, range(len(headings)))),
            ),
            arrow_csv.ParseOptions(delimiter=separator, ignore_empty_lines=False),
            arrow_csv.ConvertOptions(
                column_types={places[name]: kind for name, kind in kinds.items()},
                include_columns=list(places.values()),
                null_values=[""],
                decimal_point=point,
            ),
        )
    except pa.ArrowException:
        return None
    # A quote that is left open makes one row of several lines.
    if len(arrow) + skipped != data.count(b"\n") + (not data.endswith(b"\n")):
        return None
    coded = {name: _coded(arrow[places[name]]) for name in texts}
    for values, _ in coded.values():
        if any('"' in text or text.strip().casefold().startswith(table.TOTALS) for text in values):
            return None
    floats = {name: arrow[places[name]].to_numpy() for name in numbers}
    return Cells(coded, floats, np.arange(len(arrow)) + skipped + 1)


def _careful_cells(
    member: Member, headings: list[str], skipped: int, has_header: bool,
    texts: Collection[str], numbers: Collection[str],
) -> Cells:  # fmt: skip
    """The cells of a file as people and spreadsheets save it. Errors name the line."""
    rows, separator = table.csv_rows(member)
    rows = [(line, cells) for line, cells in rows if line > skipped]
    rows = table.without_headers(headings, rows, member.where) if has_header else rows
    names = [*texts, *numbers]
    columns = table.columns_of(rows, headings, names, separator, member.where)
    by_name = dict(zip(names, columns, strict=True))
    coded = {n: _coded(pa.chunked_array([by_name[n].cells], pa.string())) for n in texts}
    floats = {name: _numbers(by_name[name]) for name in numbers}
    return Cells(coded, floats, np.array([line for line, _ in rows], np.int64))


def _parts(heading: str, cell: str) -> dict[str, str]:
    """The numbers in a cell such as [1, 2] or {'x1': 1}, under the headings box[0] or box.x1."""
    found = enumerate(_PART.findall(cell))
    return {f"{heading}.{key}" if key else f"{heading}[{i}]": value for i, (key, value) in found}


def _with_parts(flat: NamedTable, nested: Mapping[str, str]) -> NamedTable:
    """A CSV table with columns for the lists and dicts that pandas writes as text.

    nested: the first cell of each such column.
    """
    whole = {part: name for name, cell in nested.items() for part in _parts(name, cell)}

    def read(texts: Collection[str], numbers: Collection[str]) -> Cells:
        parts = whole.keys() & {*texts, *numbers}
        cells = flat.read({*texts, *map(whole.__getitem__, parts)} - parts, set(numbers) - parts)
        for name in {whole[part] for part in parts}:
            values, index = cells.texts[name]
            by_value = [_parts(name, value) for value in values]
            # A cell of another form counts as empty, which is refused where it is a box.
            form = _parts(name, nested[name]).keys()
            for part in parts & form:
                column = [found[part] if found.keys() == form else "nan" for found in by_value]
                cells.texts[part], cells.numbers[part] = (
                    (column, index),
                    np.array(column, float)[index],
                )
        return Cells({n: cells.texts[n] for n in texts}, cells.numbers, cells.places)

    return flat._replace(
        headings=[*(h for h in flat.headings if h not in nested), *whole], read=read
    )


def of_csv(member: Member, stated: Collection[str]) -> NamedTable:
    """Delimited text. Lines above the header are skipped. `stated` are headings that it has."""
    data = member.read().removeprefix(b"\xef\xbb\xbf")
    head = data[:_HEAD_BYTES].decode(errors="replace")
    if "\ufffd" in head[:-3] or "\0" in head:
        member.text()
    separator = table.separator_of(head)
    if sum(separator in line for line in head.splitlines()) < len(head.split("\n")) // 2:
        # Columns that are aligned with spaces, under a header that NumPy starts with "# ".
        rows = (line.removeprefix("#").split() for line in member.text().splitlines())
        separator, data = "\t", "\n".join(map("\t".join, rows)).encode()
        head = data[:_HEAD_BYTES].decode(errors="replace")
    member = member._replace(unpack=lambda: data)
    lines = [_cells(line, separator) for line in re.split(r"\r\n|\r|\n", head)]
    header = _header_line(lines[:_MOST_TITLES], stated)
    if header is None:
        skipped, first = 0, next((cells for cells in lines if any(cells)), [])
        headings = _numbered_headings(first, stated)
    else:
        skipped, headings = header + 1, lines[header]
    commas = filter(_DECIMAL_COMMA.fullmatch, chain.from_iterable(lines[skipped:]))
    is_decimal = separator in ";\t" and not all(map(THOUSANDS.fullmatch, commas))

    def read(texts: Collection[str], numbers: Collection[str]) -> Cells:
        point = "," if is_decimal else "."
        quick = _quick_cells(data, headings, separator, point, skipped, texts, numbers)
        has_header = header is not None
        return quick or _careful_cells(member, headings, skipped, has_header, texts, numbers)

    flat = NamedTable(member.where, [h for h in headings if h], read, "line")
    first = next((cells for cells in lines[skipped:] if any(cells)), [])
    nested = {h: cell for h, cell in zip(headings, first, strict=False) if _NESTED.fullmatch(cell)}
    return _with_parts(flat, nested) if nested else flat


def of_file(member: Member, stated: Collection[str]) -> NamedTable:
    """A table in whichever of these formats the file starts like."""
    start = next(iter(member.pieces(256)), b"").removeprefix(b"\xef\xbb\xbf").lstrip()
    if start.startswith(b"PAR1"):
        return of_arrow_table(arrow_columns.read_parquet(member).arrow, member.where)
    if start.startswith(b"ARROW1"):
        return of_arrow_table(arrow_columns.read_feather(member).arrow, member.where)
    return of_json(member) if start.startswith((b"[", b"{")) else of_csv(member, stated)
