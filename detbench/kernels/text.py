"""Loosely delimited text into a table of numbers, in one pass that keeps the line numbers."""

from __future__ import annotations

import numpy as np

from detbench.base.arrays import Bytes, FloatTable, Ints, IntTable
from detbench.kernels.boundary import inlined, kernel
from detbench.kernels.tokens import (
    LOWER_E,
    MINUS,
    PLUS,
    POINT,
    ZERO,
    byte_at,
    decimal,
    name_code,
    name_table,
    occurrences,
)

# Why a line was set aside.
HEADER, TOO_LONG, MIXED, EMPTY_FIELD, TOO_FEW, TOO_MANY = 1, 2, 3, 4, 5, 6
MOST_HEADER_LINES = 20

TAB, LINE_FEED, RETURN, SPACE, QUOTE, COMMA, SEMICOLON = 9, 10, 13, 32, 34, 44, 59
# Bytes that end a field, as the bit that stands for each kind of separator.
BLANK_GAP, COMMA_GAP, SEMICOLON_GAP, LINE_END = 1, 2, 4, 8
SEPARATOR = np.zeros(256, np.uint8)
SEPARATOR[[TAB, SPACE]] = BLANK_GAP
SEPARATOR[COMMA], SEPARATOR[SEMICOLON] = COMMA_GAP, SEMICOLON_GAP
SEPARATOR[[LINE_FEED, RETURN]] = LINE_END


@inlined
def _separator(text: Bytes, at: int) -> int:
    return np.int64(SEPARATOR[text[np.uint64(at)]])  # type: ignore[return-value]


@inlined
def _is_like_a_number(text: Bytes, start: int, end: int) -> bool:
    digits = False
    for at in range(start, end):
        byte = byte_at(text, at)
        if 0 <= byte - ZERO <= 9:
            digits = True
        elif not (byte in (PLUS, MINUS, POINT) or (digits and byte | 32 == LOWER_E)):
            return False
    return digits


@inlined
def _read_plain_line(
    text: Bytes, at: int, values: FloatTable, row: int, name_field: int
) -> tuple[int, int, int, bool, bool, int, int]:
    """As `_read_line`, for numbers with one byte between them. Any other line ends at -1."""
    fields, mark, name_start, name_end = 0, -1, 0, 0
    while True:
        if fields < len(values) and fields != name_field:
            value, at = decimal(text, at, False)
            if np.isnan(value):
                break
            values[np.uint64(fields), np.uint64(row)] = value
        else:
            start = at
            while not _separator(text, at):
                at += 1
            if at == start or byte_at(text, start) == QUOTE:
                break
            if fields == name_field:
                name_start, name_end = start, at
        fields += 1
        if byte_at(text, at) != mark:
            if _separator(text, at) == LINE_END and fields > 1:
                return at, fields, 0, True, False, name_start, name_end
            if mark >= 0 or not 0 < _separator(text, at) < LINE_END:
                break
            mark = byte_at(text, at)
        at += 1
    return -1, 0, 0, False, False, 0, 0


@inlined
def _read_line(
    text: Bytes, at: int, values: FloatTable, row: int, name_field: int
) -> tuple[int, int, int, bool, bool, int, int]:
    """Put the line's numbers in a row, with NaN for each that is unread.

    Returns the line's end, its number of fields, any fault in its separators, whether it has
    something like a number, whether one is unread or may be missing, and the start and end of its
    name.
    """
    fields, gaps, marks, mark, name_start, name_end = 0, 0, 0, BLANK_GAP, 0, 0
    empty, has_number, unread = False, False, False
    while True:
        kind = _separator(text, at)
        if kind == LINE_END:
            break
        if kind:
            if kind != BLANK_GAP:
                marks, mark = marks + 1, kind
            # Two tabs may align the columns, or stand around an empty cell.
            unread |= fields > 0 and byte_at(text, at) == TAB and byte_at(text, at + 1) == TAB
            at += 1
            continue
        empty |= marks > (fields > 0)
        gaps |= mark if fields else 0
        is_quoted, is_number = (
            byte_at(text, at) == QUOTE,
            fields < len(values) and fields != name_field,
        )
        start, marks, mark = at + is_quoted, 0, BLANK_GAP
        value, number_end = decimal(text, start, False) if is_number else (np.nan, start)
        end = number_end
        if is_quoted:
            while byte_at(text, end) != QUOTE and _separator(text, end) != LINE_END:
                end += 1
            at = end + (byte_at(text, end) == QUOTE)
            if end == start:
                marks, mark, empty, unread = 1, 0, empty or fields == 0, True
                continue
        else:
            while not _separator(text, end):
                end += 1
            at = end
        if is_number:
            if end != number_end or np.isnan(value):
                value, unread = np.nan, True
                has_number |= _is_like_a_number(text, start, end)
            else:
                has_number = True
            values[np.uint64(fields), np.uint64(row)] = value
        elif fields == name_field:
            name_start, name_end = start, end
        fields += 1
    fault = MIXED if gaps & (gaps - 1) else EMPTY_FIELD * empty
    return at, fields, fault, has_number, unread, name_start, name_end


@kernel(text="N", file_ends="F -> N")
def read_rows(
    text: Bytes,
    file_ends: Ints,
    width: int,
    name_field: int,
    least: int,
    most: int,
    longest: int,
    listed: int,
) -> tuple[FloatTable, IntTable, int, IntTable, IntTable]:
    """The first `width` fields of each row, from files that each end with a line feed.

    Returns [field, row] values; [(file, line, field count, start), row], where the line's start is
    -1 unless it needs a second look; the count of rows; the start and end of each distinct name,
    whose place is the value of `name_field`; and for each line set aside its file, line, field
    count, cause, start and end. Absent and unread values are NaN. Work stops after `listed` bad
    lines.
    """
    room = min(occurrences(text, LINE_FEED) + occurrences(text, RETURN), len(text) // least) + 1
    values, origin = np.empty((width, room)), np.empty((4, room), np.int64)
    slots, spans = name_table(room * (name_field >= 0))
    aside = np.empty((MOST_HEADER_LINES * len(file_ends) + listed, 6), np.int64)
    at, rows, names, set_aside, bad_lines = 0, 0, 0, 0, 0
    for file in range(len(file_ends)):
        line, headers_left = 0, MOST_HEADER_LINES
        while at < file_ends[file] and bad_lines < listed:
            line, start = line + 1, at
            read = _read_plain_line(text, start, values, rows, name_field)
            if read[0] < 0:
                read = _read_line(text, start, values, rows, name_field)
            end, fields, cause, has_number, unread, name_start, name_end = read
            at = end + 1 + (text[end] == RETURN and text[end + 1] == LINE_FEED)
            if end - start > longest:
                cause = TOO_LONG
            elif fields == 0:
                continue
            elif headers_left and not has_number:
                cause = HEADER
            elif not cause and not least <= fields <= most:
                cause = TOO_FEW if fields < least else TOO_MANY
            headers_left = headers_left - 1 if cause == HEADER else 0
            if cause:
                for column, value in enumerate((file, line, fields, cause, start, end)):
                    aside[set_aside, column] = value
                set_aside, bad_lines = set_aside + 1, bad_lines + (cause != HEADER)
                continue
            for field in range(fields, width):
                values[field, rows] = np.nan
            if name_field >= 0:
                code = name_code(text, name_start, name_end, slots, spans, names)
                values[name_field, rows], names = code, names + (code == names)
            origin[0, rows], origin[1, rows], origin[2, rows] = file, line, fields
            origin[3, rows], rows = start if unread else -1, rows + 1
    return values, origin, rows, spans[:names], aside[:set_aside]
