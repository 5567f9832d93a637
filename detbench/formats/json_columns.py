"""Long JSON lists of records: cut into pieces, scanned by compiled code, or decoded by msgspec.

The scan leaves the GIL free, but takes only plain records. msgspec decodes whatever it declines.
"""

import codecs
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import chain
from typing import Any, NamedTuple, TypeVar

import msgspec
import numpy as np

from detbench.base.arrays import Array, Bytes, Ints
from detbench.base.errors import DetbenchError
from detbench.kernels.json_parser import FAILED, QUOTE, RECORD, RECORDS, scan_json
from detbench.kernels.json_parser import NAME as NAME
from detbench.kernels.json_parser import STRING as STRING

Part = TypeVar("Part")

_LONGEST_ENTRY = 1 << 24
_BRACKETS = re.compile(rb"\s*\[")
_BETWEEN_RECORDS = re.compile(rb"}\s*(,)\s*{")
_NAN = re.compile(rb"NaN(?<=[\s:,\[]NaN)(?=\s*[,\]}])")
_INFINITY = re.compile(rb"-?Infinity(?=\s*[,\]}])")
# `decode_json` hands NaN and Infinity to msgspec as these types.
_STAND_INS = {"`null`": "NaN or null", "`bool`": "an infinite number or a boolean"}
_MESSAGE = re.compile(
    r"(?P<cause>.*?)(?:(?<=, got )(?P<got>`\w+`))?(?: \(byte (?P<byte>\d+)\))?"
    r"(?: - at `(?P<path>(?:\$\[(?P<entry>\d+)\])?(?P<field>.*))`)?$",
    re.DOTALL,
)


class Fault(NamedTuple):
    """The parts of one of msgspec's error messages.

    got: the JSON type of a value that does not fit.
    path: where that value is. In a list, this is the index `entry` and the path `field` in that.
    byte: where the text stops being JSON.
    """

    cause: str
    got: str
    path: str
    entry: int | None
    field: str
    byte: int | None


def parse_error(error: BaseException) -> Fault:
    """Take msgspec's message apart. A new release of it may change the wording."""
    parts = next(_MESSAGE.finditer(str(error))).groupdict("")
    entry, byte = (int(parts[name]) if parts[name] else None for name in ("entry", "byte"))
    cause = parts["cause"] + _STAND_INS.get(parts["got"], parts["got"])
    return Fault(cause, parts["got"].strip("`"), parts["path"], entry, parts["field"], byte)


def decode_json(text: bytes, kind: Any, strict: bool = True, nan: bytes = b"null") -> Any:
    """Decode JSON that may hold NaN and Infinity, as Python writes it.

    They are read as `nan` and `true`, so only a field that is read can mind them. An error that
    remains then has the error in the text as written for its cause.
    """
    try:
        return msgspec.json.decode(text, type=kind, strict=strict)
    except msgspec.DecodeError as first_error:
        # A string may not hold a tab, so one that is changed by mistake is refused, not misread.
        mended = _INFINITY.sub(b"true\t", text) if b"Infinity" in text else text
        if (mended := _NAN.sub(nan + b"\t", mended)) == text:
            raise
        try:
            return msgspec.json.decode(mended, type=kind, strict=strict)
        except msgspec.DecodeError as error:
            raise error from first_error


class Scanned(NamedTuple):
    """A row for each record. An absent value is infinite, and null is NaN.

    texts: the distinct values of the `NAME` fields, whose columns hold places in this list.
    strings: those of the `STRING` fields end to end. Their two columns hold a start and an end.
    """

    values: Array
    texts: list[Any]
    strings: Bytes = np.zeros(0, np.uint8)


class Scanner:
    """The compiled scan for some fields. `columns` tells where each field's values go.

    A field holds a `NAME`, a `STRING`, so many numbers, or a record of fields like those. More
    numbers than one stand in a list. A field of the outermost record may also hold a list of
    records, written as `[fields]`. Each of those takes a row, in which the list's own column has
    the outermost record's row.
    """

    def __init__(self, fields: Mapping[str, Any]) -> None:
        self.columns: dict[str, Any] = {}
        self.width, keys, table = 0, bytearray(), list[tuple[int, ...]]()

        def add(own: Mapping[str, Any], within: int) -> None:
            for name, held in own.items():
                is_list = isinstance(held, list)
                holds = held if isinstance(held, int) else RECORDS if is_list else RECORD
                width = {NAME: 1, STRING: 2, RECORD: 0, RECORDS: 1}.get(holds, holds)
                table.append((len(keys), len(name) + 2, holds, self.width, within))
                keys.extend(f'"{name}"'.encode())
                self.columns[name] = (
                    slice(self.width, self.width + width) if width > 1 else self.width
                )
                self.width += width
                if not isinstance(held, int):
                    add(held[0] if is_list else held, len(table) - 1)

        add(fields, -1)
        self._fields = np.frombuffer(keys, np.uint8), np.array(table), self.width

    def scan(self, listing: Any) -> Scanned | None:
        """Scan a whole list, from any buffer. None unless it is plain enough."""
        if (text := _within_brackets(listing)) is None:
            return None
        values, spans, strings, rows = scan_json(np.frombuffer(text, np.uint8), *self._fields)
        if rows == FAILED:
            return None
        try:
            listed = b",".join([text[start:end] for start, end in spans.tolist()])
            return Scanned(values, msgspec.json.decode(b"[" + listed + b"]"), strings)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            return None


def _within_brackets(listing: Any) -> memoryview | None:
    text = memoryview(listing)
    tail = bytes(text[-64:])
    opening, end = _BRACKETS.match(text), len(text) - len(tail) + len(tail.rstrip()) - 1
    return text[opening.end() : end] if opening and tail.rstrip().endswith(b"]") else None


def list_pieces(pieces: Iterator[bytes]) -> Iterator[bytes] | None:
    """The pieces of a file, or None if it does not start as a JSON list does."""
    start = next(pieces, b"")
    return chain([start], pieces) if _BRACKETS.match(start.removeprefix(codecs.BOM_UTF8)) else None


def short_lists(pieces: Iterable[bytes]) -> Iterator[bytes]:
    """A JSON list as short lists. A cut anywhere but between entries leaves invalid JSON."""
    held: list[Any] = []
    for piece in pieces:
        if held and (cut := _BETWEEN_RECORDS.search(piece)):
            yield b"".join([*held, piece[: cut.start(1)], b"]"])
            held = [b"[", memoryview(piece)[cut.end(1) :]]
        else:
            held.append(piece if held else piece.removeprefix(codecs.BOM_UTF8))
    yield b"".join(held)


def entry_commas(listing: bytes) -> Ints:
    """The places of the commas between the entries of a list, which may be cut short anywhere."""
    text = np.frombuffer(listing.replace(b"\\\\", b"  ").replace(b'\\"', b"  "), np.uint8)
    places = np.flatnonzero(np.isin(text, [*b'"{}[],']))
    places = places[~np.logical_xor.accumulate(text[places] == QUOTE)]
    marks = text[places]
    depth: Ints = np.cumsum(np.isin(marks, [*b"{["])) - np.cumsum(np.isin(marks, [*b"}]"]))
    return np.asarray(places[(marks == ord(",")) & (depth == 1)])


def decode_unscanned(
    lists: Iterable[tuple[bytes, Part | None]], decode: Callable[[bytes], Part]
) -> Iterator[Part]:
    """The parts of a long list. Each of its `short_lists` comes with its scan, or is decoded."""
    held = b""
    for text, part in lists:
        if held or part is None:
            if held:
                text, held = held[:-1] + b"," + text[1:], b""
            try:
                part = decode(text)
            except DetbenchError as error:
                # The cut may have fallen within an entry, which then waits for the next piece.
                commas = entry_commas(text)
                held = b"[" + text[commas[-1] + 1 :] if len(commas) else text
                problem = error
                if len(held) > _LONGEST_ENTRY:
                    raise
                if not len(commas):
                    continue
                part = decode(text[: commas[-1]] + b"]")
        yield part
    if held:
        raise problem
