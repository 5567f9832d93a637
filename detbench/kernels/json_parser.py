"""Plain JSON records straight into a table of numbers, with no Python object for any value.

The scan gives up at whatever it is not sure of. A JSON library then decodes the text, or says
what is wrong with it.
"""

from __future__ import annotations

import numpy as np

from detbench.base.arrays import Array, Bytes, FloatTable, IntTable
from detbench.kernels.boundary import inlined, kernel
from detbench.kernels.tokens import (
    byte_at,
    decimal,
    is_at,
    matches,
    name_code,
    name_table,
    occurrences,
    word_at,
)

SPACE, QUOTE, COMMA, COLON = 32, 34, 44, 58
OPEN_LIST, BACKSLASH, CLOSE_LIST, OPEN, CLOSE = 91, 92, 93, 123, 125
NULL = np.frombuffer(b"null", np.uint8).copy()
BESIDE_TEXT = np.bincount([*b" \t\r\n,:[]{}"], minlength=256) > 0
OUTSIDE_TEXT = np.bincount([*b" \t\r\n,:+-.0123456789Eaeflnrstu"], minlength=256) > 0
FAILED = -1
# What a field holds, if not a count of numbers: a value that only names something, a long string,
# a record of further fields, or a list of such records, each of which takes a row of its own.
NAME, STRING, RECORD, RECORDS = 0, -1, -2, -3
# The columns of the table of fields. WITHIN is the field of the record that holds this one, or -1.
KEY_START, KEY_SIZE, HOLDS, COLUMN, WITHIN = range(5)


@inlined
def _skip_blanks(text: Bytes, at: int) -> int:
    while 0 < byte_at(text, at) <= SPACE:
        at += 1
    return at


@inlined
def _number(text: Bytes, at: int) -> tuple[float, int]:
    """The number or null at `at`, and where it ends."""
    if byte_at(text, at) == NULL[0]:
        return np.nan, at + len(NULL) if is_at(text, at, NULL, 0, len(NULL)) else FAILED
    value, end = decimal(text, at, True)
    return value, FAILED if np.isnan(value) else end


@inlined
def _plain_end(text: Bytes, at: int) -> int:
    """Within a string, the next quote or backslash, or else the end."""
    while at + 8 <= len(text):
        word = word_at(text, at)
        if matches(word, QUOTE) | matches(word, BACKSLASH):
            break
        at += 8
    while at < len(text) and byte_at(text, at) != QUOTE and byte_at(text, at) != BACKSLASH:
        at += 1
    return at


@inlined
def _value_end(text: Bytes, at: int) -> int:
    """Where a value of any kind ends. It is checked only so far that damage loses no record."""
    start, depth = at, 0
    while True:
        byte = byte_at(text, at)
        if byte == QUOTE:
            opens, at = byte_at(text, at - 1), _plain_end(text, at + 1)
            while byte_at(text, at) == BACKSLASH:
                at = _plain_end(text, at + 2)
            if not (BESIDE_TEXT[opens] and BESIDE_TEXT[byte_at(text, at + 1)]):
                return FAILED
        elif byte in (OPEN, OPEN_LIST):
            depth += 1
        elif not depth and (byte <= SPACE or byte in (COMMA, COLON, CLOSE, CLOSE_LIST)):
            return at if at > start and byte else FAILED
        elif byte in (CLOSE, CLOSE_LIST):
            depth -= 1
        elif not OUTSIDE_TEXT[byte]:
            return FAILED
        at += 1


@inlined
def _numbers(text: Bytes, at: int, values: FloatTable, row: int, column: int, size: int) -> int:
    """Read a number, or a list of `size`, into the row from `column` on. Returns where it ends."""
    for place in range(size):
        if size > 1:
            if byte_at(text, at) != (COMMA if place else OPEN_LIST):
                return FAILED
            at = _skip_blanks(text, at + 1)
        values[np.uint64(row), np.uint64(column + place)], at = _number(text, at)
        if at < 0:
            return FAILED
        at = _skip_blanks(text, at)
    return at if size == 1 else at + 1 if byte_at(text, at) == CLOSE_LIST else FAILED


@inlined
def _string(text: Bytes, at: int, strings: Bytes, used: int) -> tuple[int, int]:
    """Copy a string with no escape but of backslashes. Returns its end in both places."""
    if byte_at(text, at) != QUOTE:
        return FAILED, used
    while True:
        end = _plain_end(text, at + 1)
        for step in range(end - at - 1):
            strings[np.uint64(used + step)] = text[np.uint64(at + 1 + step)]
        used, at = used + end - at - 1, end + 1
        if byte_at(text, end) == QUOTE:
            return at, used
        if byte_at(text, at) != BACKSLASH:
            return FAILED, used
        strings[used], used = BACKSLASH, used + 1


@inlined
def _key(
    text: Bytes, at: int, keys: Bytes, fields: IntTable, within: int, last: int
) -> tuple[int, int]:
    """The field whose key stands at `at`, or -1, and where it ends. Most follow the `last`."""
    for step in range(last + 1, last + 1 + len(fields)):
        field = step - len(fields) * (step >= len(fields))
        own = fields[np.uint64(field)]
        if own[WITHIN] == within and is_at(text, at, keys, own[KEY_START], own[KEY_SIZE]):
            return field, at + own[KEY_SIZE]
    end = _plain_end(text, at + 1)
    # With an escape it might yet be one of the keys.
    return -1, end + 1 if byte_at(text, at) == byte_at(text, end) == QUOTE else FAILED


@inlined
def _scan(
    text: Bytes,
    keys: Bytes,
    fields: IntTable,
    values: FloatTable,
    slots: Array,
    spans: IntTable,
    strings: Bytes,
) -> tuple[int, int, int]:
    """The numbers of records, of names and of bytes of strings; or else `FAILED` first."""
    at, rows, names, used = _skip_blanks(text, 0), 0, 0, 0
    while at < len(text):
        if rows:
            at = _skip_blanks(text, at + 1) if byte_at(text, at) == COMMA else len(text)
        if byte_at(text, at) != OPEN:
            return FAILED, 0, 0
        field, within, filled, outer_filled = -1, -1, 0, 0
        row = outer_row = rows
        while byte_at(text, at) != CLOSE:
            field, end = _key(text, _skip_blanks(text, at + 1), keys, fields, within, field)
            at = _skip_blanks(text, max(end, 0))
            if end < 0 or byte_at(text, at) != COLON:
                return FAILED, 0, 0
            at = _skip_blanks(text, at + 1)
            if field < 0:
                end = _value_end(text, at)
            elif filled >> field & 1:
                # A key that comes twice could need more room than there is.
                return FAILED, 0, 0
            else:
                filled |= 1 << field
                holds, column = fields[np.uint64(field), HOLDS], fields[np.uint64(field), COLUMN]
                if holds > 0:
                    end = _numbers(text, at, values, row, column, holds)
                elif holds == NAME:
                    end = _value_end(text, at)
                    if end > 0:
                        values[row, column] = code = name_code(text, at, end, slots, spans, names)
                        names += code == names
                elif holds == STRING:
                    values[row, column] = used
                    end, used = _string(text, at, strings, used)
                    values[row, column + 1] = used
                elif holds == RECORD and byte_at(text, at) == OPEN:
                    within = field
                    continue
                elif holds == RECORDS and byte_at(text, at) == OPEN_LIST:
                    at = _skip_blanks(text, at + 1)
                    if byte_at(text, at) == OPEN:
                        within, outer_filled, rows = field, filled, rows + 1
                        row, values[rows, column] = rows, outer_row
                        continue
                    end = at + 1 if byte_at(text, at) == CLOSE_LIST else FAILED
                else:
                    end = FAILED
            if end < 0:
                return FAILED, 0, 0
            at = _skip_blanks(text, end)
            while byte_at(text, at) == CLOSE and within >= 0 and fields[within, HOLDS] == RECORD:
                at, within = _skip_blanks(text, at + 1), fields[within, WITHIN]
            if byte_at(text, at) == CLOSE and within >= 0:
                at = _skip_blanks(text, at + 1)
                if byte_at(text, at) == COMMA:
                    at = _skip_blanks(text, at + 1)
                    if byte_at(text, at) != OPEN:
                        return FAILED, 0, 0
                    field, filled, rows = within, outer_filled, rows + 1
                    row, values[rows, fields[within, COLUMN]] = rows, outer_row
                    continue
                if byte_at(text, at) != CLOSE_LIST:
                    return FAILED, 0, 0
                at, within, row, filled = _skip_blanks(text, at + 1), -1, outer_row, outer_filled
            if byte_at(text, at) != COMMA and byte_at(text, at) != CLOSE:
                return FAILED, 0, 0
        at, rows = _skip_blanks(text, at + 1), rows + 1
    return rows, names, used


@kernel(fields="F 5")
def scan_json(
    text: Bytes, keys: Bytes, fields: IntTable, width: int
) -> tuple[FloatTable, IntTable, Bytes, int]:
    """`text` holds records and the commas between them. `keys` holds the fields' quoted keys.

    Returns a row for each record, the start and end of each distinct name, the strings end to end,
    and the number of records or `FAILED`. An absent value is infinite and null is NaN. A name is
    its place among the distinct ones, and a string is its start and end among the strings.
    """
    most = occurrences(text, OPEN)
    values = np.full((most, width), np.inf)
    slots, spans = name_table(most * np.count_nonzero(fields[:, HOLDS] == NAME))  # type: ignore[arg-type]
    strings = np.empty(len(text) * (fields[:, HOLDS] == STRING).any(), np.uint8)
    rows, names, used = _scan(text, keys, fields, values, slots, spans, strings)
    return values[: max(rows, 0)], spans[:names], strings[:used], rows
