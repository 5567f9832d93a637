"""Long JSON lists of plain records, read into arrays by compiled code that leaves the GIL free."""

from __future__ import annotations

import re
from collections.abc import Mapping
from functools import cache
from itertools import pairwise
from typing import Any, NamedTuple

import msgspec
import numpy as np

from detbench.base.arrays import Array
from detbench.base.parallel import in_threads
from detbench.kernels.scanning import LEAST_POWER, scan_json

TEXT = 0  # the width of a field that holds a text, or anything else that only names something
_BRACKETS = re.compile(rb"\s*\[")
_BETWEEN_RECORDS = re.compile(rb"}\s*(,)\s*{")
_PIECE_BYTES, _GREATEST_POWER = 1 << 21, 32


@cache
def _powers() -> Array:
    """Powers of ten, each as the nearest float and what that leaves over."""
    rows = []
    for power in range(LEAST_POWER, _GREATEST_POWER + 1):
        top, bottom = 10 ** max(power, 0), 10 ** max(-power, 0)
        near, far = (top / bottom).as_integer_ratio()
        rows.append((top / bottom, (top * far - near * bottom) / (bottom * far)))
    return np.array(rows)


class Scanned(NamedTuple):
    """A row for each record. An absent value is infinite, and null is NaN.

    texts: the distinct values of the text fields, whose columns hold places in this list.
    """

    values: Array
    texts: list[Any]


class Scanner:
    """`widths` gives each field's count of numbers; more than one stand in a list."""

    def __init__(self, widths: Mapping[str, int]) -> None:
        keys = [f'"{name}"'.encode() for name in widths]
        ends = np.cumsum([0, *(max(width, 1) for width in widths.values())])
        self._fields = (
            np.frombuffer(b"".join(keys), np.uint8),
            np.cumsum([0, *map(len, keys)]),
            ends,
            np.array([width == TEXT for width in widths.values()], np.int64),
            _powers(),
        )
        self.width = int(ends[-1])
        self.columns: dict[str, Any] = {
            name: slice(start, end) if end - start > 1 else start
            for name, (start, end) in zip(widths, pairwise(ends.tolist()), strict=True)
        }

    def _records(self, text: memoryview) -> Scanned | None:
        values, spans, failed = scan_json(np.frombuffer(text, np.uint8), *self._fields)
        if failed:
            return None
        try:
            listed = b",".join([text[start:end] for start, end in spans.tolist()])
            return Scanned(values, msgspec.json.decode(b"[" + listed + b"]"))
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            return None

    def scan(self, listing: Any) -> Scanned | None:
        """A whole list, from any buffer. None unless it is plain enough."""
        inner = _within_brackets(listing)
        return None if inner is None else self._records(inner)

    def scan_numbers(self, listing: Any, jobs: int | None = None) -> Array | None:
        """As `scan` for fields without texts, in pieces on several threads."""
        if (inner := _within_brackets(listing)) is None:
            return None
        # A cut anywhere but between records leaves pieces that the scan refuses.
        cuts = [-1]
        while cut := _BETWEEN_RECORDS.search(inner, cuts[-1] + _PIECE_BYTES):
            cuts.append(cut.start(1))
        pieces = [inner[start + 1 : end] for start, end in pairwise([*cuts, len(inner)])]
        parts = [part.values for part in in_threads(self._records, pieces, jobs) if part]
        return np.concatenate(parts) if len(parts) == len(pieces) else None


def _within_brackets(listing: Any) -> memoryview | None:
    text = memoryview(listing)
    tail = bytes(text[-64:])
    opening, end = _BRACKETS.match(text), len(text) - len(tail) + len(tail.rstrip()) - 1
    return text[opening.end() : end] if opening and tail.rstrip().endswith(b"]") else None
