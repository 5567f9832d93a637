"""Rewrite loosely delimited text with one separator and one column count, for the parser."""

from __future__ import annotations

import numpy as np

from detbench.base.arrays import Bytes, Flags, Ints, IntTable
from detbench.kernels.boundary import helper, kernel

# Why a line was set aside.
HEADER, TOO_LONG, MIXED, EMPTY_FIELD, TOO_FEW, TOO_MANY = 1, 2, 3, 4, 5, 6
MOST_HEADER_LINES = 20

TAB, LINE_FEED, RETURN, SPACE, QUOTE, COMMA, SEMICOLON = 9, 10, 13, 32, 34, 44, 59
PLUS, MINUS, POINT, ZERO, NINE, LOWER_E, UPPER_E = 43, 45, 46, 48, 57, 101, 69
# Bytes that end a field, as the bit that stands for each kind of separator.
BLANK_GAP, COMMA_GAP, SEMICOLON_GAP, LINE_END = 1, 2, 4, 8
SEPARATOR = np.zeros(256, np.uint8)
SEPARATOR[[TAB, SPACE]] = BLANK_GAP
SEPARATOR[COMMA], SEPARATOR[SEMICOLON] = COMMA_GAP, SEMICOLON_GAP
SEPARATOR[[LINE_FEED, RETURN]] = LINE_END


@helper
def _holds_number(row: Bytes, numeric: Flags) -> bool:
    """Whether a normalised row has something like a number where one belongs."""
    column, digits, others = 0, 0, 0
    for byte in row:
        if byte == TAB:
            if numeric[column] and digits and not others:
                return True
            column, digits, others = column + 1, 0, 0
        elif ZERO <= byte <= NINE:
            digits += 1
        elif not (byte in (PLUS, MINUS, POINT) or (digits and byte in (LOWER_E, UPPER_E))):
            others += 1
    return False


@kernel(text="N", file_ends="F -> N")
def normalise(
    text: Bytes, file_ends: Ints, numeric: Flags, least: int, most: int, longest: int, listed: int
) -> tuple[Bytes, IntTable, IntTable]:
    """Tab-separated rows of `len(numeric)` fields, where they came from, and the lines set aside.

    Every file in `text` ends with a line feed. The second array holds file, line and field count;
    the third adds the cause and the line's start and end. Work stops after `listed` bad lines.
    """
    width = len(numeric)
    rows = np.empty((len(text) // least + 1, 3), np.int64)
    out = np.empty(len(text) + (len(rows) + 1) * (width - least + 1) + width, np.uint8)
    aside = np.empty((MOST_HEADER_LINES * len(file_ends) + listed, 6), np.int64)
    # Unsigned indices spare the hot loop numba's test for negative ones.
    one, at, size = np.uint64(1), np.uint64(0), np.uint64(0)
    row_count, aside_count, bad_lines = 0, 0, 0
    for file in range(len(file_ends)):
        line, headers_left = 0, MOST_HEADER_LINES
        while np.int64(at) < file_ends[file] and bad_lines < listed:
            line += 1
            line_start, row_start = at, size
            fields, gaps, marks, mark, empty = 0, 0, 0, BLANK_GAP, False
            while True:
                kind = SEPARATOR[text[at]]
                if kind == LINE_END:
                    break
                if kind:
                    if kind != BLANK_GAP:
                        marks, mark = marks + 1, kind
                    at += one
                    continue
                empty = empty or marks > (fields > 0)
                gaps |= mark if fields else 0
                field_start, marks, mark = size, 0, BLANK_GAP
                if text[at] == QUOTE:
                    at += one
                    while text[at] != QUOTE and SEPARATOR[text[at]] != LINE_END:
                        out[size] = SPACE if text[at] == TAB else text[at]
                        at, size = at + one, size + one
                    at += np.uint64(text[at] == QUOTE)
                    if size == field_start:
                        mark = 0
                        empty = empty or fields == 0
                        marks = 1
                        continue
                else:
                    while not SEPARATOR[text[at]]:
                        out[size] = text[at]
                        at, size = at + one, size + one
                out[size] = TAB
                fields += 1
                size = size + one if fields <= width else field_start
            line_end = at
            at += np.uint64(2 if text[at] == RETURN and text[at + one] == LINE_FEED else 1)
            cause = 0
            if np.int64(line_end - line_start) > longest:
                cause = TOO_LONG
            elif fields == 0:
                continue
            elif headers_left and not _holds_number(out[row_start:size], numeric):
                cause = HEADER
            elif gaps & (gaps - 1):
                cause = MIXED
            elif empty:
                cause = EMPTY_FIELD
            elif not least <= fields <= most:
                cause = TOO_FEW if fields < least else TOO_MANY
            headers_left = headers_left - 1 if cause == HEADER else 0
            if cause:
                record = aside[aside_count]
                record[0], record[1], record[2], record[3] = file, line, fields, cause
                record[4], record[5] = line_start, line_end
                aside_count, bad_lines = aside_count + 1, bad_lines + (cause != HEADER)
                size = row_start
                continue
            for _ in range(fields, width):
                out[size] = TAB
                size += one
            out[size - one] = LINE_FEED
            rows[row_count, 0], rows[row_count, 1], rows[row_count, 2] = file, line, fields
            row_count += 1
    return out[:size], rows[:row_count], aside[:aside_count]
