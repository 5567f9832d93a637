"""Long JSON lists of plain records, read into arrays by compiled code that leaves the GIL free."""

from __future__ import annotations

import codecs
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import msgspec
import numpy as np

from detbench.base.arrays import Array, Bytes
from detbench.kernels.json_parser import FAILED, RECORD, scan_json
from detbench.kernels.json_parser import NAME as NAME
from detbench.kernels.json_parser import STRING as STRING

PIECE_BYTES = 1 << 22
_BRACKETS = re.compile(rb"\s*\[")
_BETWEEN_RECORDS = re.compile(rb"}\s*(,)\s*{")


class Scanned(NamedTuple):
    """A row for each record. An absent value is infinite, and null is NaN.

    texts: the distinct values of the `NAME` fields, whose columns hold places in this list.
    strings: those of the `STRING` fields end to end. Their two columns hold a start and an end.
    """

    values: Array
    texts: list[Any]
    strings: Bytes = np.zeros(0, np.uint8)


class Scanner:
    """A field holds a `NAME`, a `STRING`, so many numbers, or a record of fields like those.

    More numbers than one stand in a list. `columns` tells where each field's values go.
    """

    def __init__(self, fields: Mapping[str, int | Mapping[str, int]]) -> None:
        self.columns: dict[str, Any] = {}
        self.width, keys, table = 0, bytearray(), list[tuple[int, ...]]()

        def add(name: str, holds: int, within: int) -> None:
            width = {NAME: 1, STRING: 2, RECORD: 0}.get(holds, holds)
            table.append((len(keys), len(name) + 2, holds, self.width, within))
            keys.extend(f'"{name}"'.encode())
            self.columns[name] = slice(self.width, self.width + width) if width > 1 else self.width
            self.width += width

        for name, holds in fields.items():
            place = len(table)
            add(name, holds if isinstance(holds, int) else RECORD, -1)
            for inner, own in () if isinstance(holds, int) else holds.items():
                add(inner, own, place)
        self._fields = np.frombuffer(keys, np.uint8), np.array(table), self.width

    def scan(self, listing: Any) -> Scanned | None:
        """A whole list, from any buffer. None unless it is plain enough."""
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
    open_files, end = _BRACKETS.match(text), len(text) - len(tail) + len(tail.rstrip()) - 1
    return text[open_files.end() : end] if open_files and tail.rstrip().endswith(b"]") else None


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
