"""Protocol Buffers' wire format, scanned for a few fields. No byte is read unchecked."""

from __future__ import annotations

import numpy as np

from detbench.base.arrays import Array, Bytes, Ints, IntTable
from detbench.kernels.boundary import helper, kernel
from detbench.kernels.digest import FIRST_FACTOR, SECOND_FACTOR

VARINT, EIGHT_BYTES, DELIMITED, FOUR_BYTES = 0, 1, 2, 5
# A schema has a row for each field number below FIELDS of each message, and these columns.
FIELDS = 16
WIRE, SLOT, DETAIL = range(3)
# Why a scan stopped.
PAUSED, DAMAGED, FOREIGN = range(3)
_MOST_DEPTH = 8


@helper
def _varint(data: Bytes, at: int, end: int) -> tuple[int, int]:
    """The number and the place after it, which is -1 if it passes `end` or ten bytes."""
    value, shift = 0, 0
    while at < end and shift < 70:
        byte = int(np.int64(data[np.uint64(at)]))
        value, shift, at = value | (byte & 127) << shift, shift + 7, at + 1
        if byte < 128:
            return value, at
    return 0, -1


@helper
def _fixed(data: Bytes, at: int, size: int) -> int:
    value = 0
    for place in range(size):
        value |= int(np.int64(data[np.uint64(at + place)])) << 8 * place
    return value


@kernel(schema="S 3")
def scan_records(
    data: Bytes, start: int, schema: IntTable, blank: Ints, most: int
) -> tuple[Array, int, int]:
    """A row for each record from `start` on, the place where the scan stopped, and why.

    Message 0 of the schema is the file's. Its field 1 is the records, and its other known fields
    are skipped. The scan pauses at an unknown one, at one that `data` does not hold whole, and
    after `most` rows. A row starts as `blank`, and a field with a slot writes to it:
    a number its bits, a text its start and end, and a message 1. `DETAIL` is the index of a
    message, or the greatest value of an enum; a value outside an enum counts as absent.
    """
    table, rows = np.empty((most, len(blank)), np.int64), 0
    ends, messages = np.empty(_MOST_DEPTH, np.int64), np.empty(_MOST_DEPTH, np.int64)
    at, end, depth, message, record = start, len(data), 0, 0, start
    while True:
        while depth and at == end:
            depth -= 1
            end, message = ends[depth], messages[depth]
        if not depth:
            record = at
            if rows == most:
                return table, record, PAUSED
        tag, after = _varint(data, at, min(end, at + 5))
        wire, field, value, size = tag & 7, tag >> 3, 0, 0
        if after >= 0 and (wire == VARINT or wire == DELIMITED):  # noqa: SIM109
            value, after = _varint(data, after, min(end, after + 5) if wire else end)
            size = value if wire else 0
        else:
            size = 8 if wire == EIGHT_BYTES else 4 if wire == FOUR_BYTES else -1
        is_whole = after >= 0 and 0 <= size <= end - after and 0 < field < 1 << 29
        entry = message * FIELDS + (field if field < FIELDS else 0)
        wanted = schema[entry, WIRE]
        if not depth and not (is_whole and wanted == wire):
            return table[:rows], record, PAUSED
        if not is_whole or (wanted >= 0 and wanted != wire):
            return table[:0], record, FOREIGN if is_whole else DAMAGED
        slot, detail, at = schema[entry, SLOT], schema[entry, DETAIL], after + size
        if not depth and detail:
            for column in range(len(blank)):
                table[rows, column] = blank[column]
            rows += 1
        if slot < 0:
            continue
        if wire == EIGHT_BYTES:
            table[rows - 1, slot] = _fixed(data, after, 8)
        elif wire == FOUR_BYTES:
            table[rows - 1, slot] = _fixed(data, after, 4)
        elif wire == DELIMITED and detail:
            ends[depth], messages[depth], table[rows - 1, slot] = end, message, 1
            depth, message, end, at = depth + 1, detail, at, after
        elif wire == DELIMITED:
            table[rows - 1, slot], table[rows - 1, slot + 1] = after, at
        elif not detail:
            table[rows - 1, slot] = value
        elif value & 0xFFFFFFFF <= detail:
            table[rows - 1, slot] = value & 0xFFFFFFFF


@kernel(starts="N", ends="N")
def text_codes(data: Bytes, starts: Ints, ends: Ints) -> Ints:
    """A number for each text: its value if it is a plain decimal, or else a negative hash.

    Both stay below 2^53 in size, so that they pass through float64.
    """
    codes = np.empty(len(starts), np.int64)
    for row in range(len(starts)):
        start, end = starts[row], ends[row]
        number = 0 if 0 < end - start < 16 and (data[start] != 48 or end - start == 1) else -1
        for at in range(start, end if number == 0 else start):
            digit = int(np.int64(data[at])) - 48
            number = 10 * number + digit if number >= 0 and 0 <= digit <= 9 else -1
        state = np.uint64(end - start)
        for at in range(start, end if number < 0 else start, 8):
            word = _fixed(data, at, 8) if at + 8 <= end else _fixed(data, at, end - at)
            state = (state + np.uint64(word)) * FIRST_FACTOR
            state = (state ^ (state >> np.uint64(29))) * SECOND_FACTOR
            state ^= state >> np.uint64(32)
        codes[row] = number if number >= 0 else -1 - np.int64(state >> np.uint64(12))
    return codes
