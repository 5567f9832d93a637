"""Plain JSON records straight into a table of numbers, with no Python object for any value.

The scan gives up at whatever it is not sure of. A JSON library then decodes the text, or says
what is wrong with it.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from detbench.base.arrays import Array, Bytes, FloatTable, Ints
from detbench.kernels.boundary import helper, kernel

SPACE, QUOTE, PLUS, COMMA, MINUS, POINT, ZERO, COLON = 32, 34, 43, 44, 45, 46, 48, 58
OPEN_LIST, BACKSLASH, CLOSE_LIST, OPEN, CLOSE, LOWER_E = 91, 92, 93, 123, 125, 101
NULL = np.frombuffer(b"null", np.uint8).copy()
BESIDE_TEXT = np.bincount([*b" \t\r\n,:[]{}"], minlength=256) > 0
OUTSIDE_TEXT = np.bincount([*b" \t\r\n,:+-.0123456789Eaeflnrstu"], minlength=256) > 0
LEAST_POWER = -64  # that of the first row of `powers`
_MOST_DIGITS, _EXACT_POWER, _EXACT = 18, 22, 1 << 53
_SPLITTER, _DOUBT = 2.0**27 + 1, 2.0**-95
FAILED = -1


@helper
def _byte(text: Bytes, at: int) -> int:
    """0 past the end. Unsigned indices spare numba's test for negative ones."""
    return np.int64(text[np.uint64(at)]) if at < len(text) else 0  # type: ignore[return-value]


@helper
def _skip_blanks(text: Bytes, at: int) -> int:
    while 0 < _byte(text, at) <= SPACE:
        at += 1
    return at


@helper
def _scaled(digits: int, power: int, powers: FloatTable) -> float:
    """digits * 10^power, correctly rounded; NaN if twice a float's precision cannot tell."""
    high = float(digits)
    if digits <= _EXACT and -_EXACT_POWER <= power <= 0:
        return float(high / powers[-power - LEAST_POWER, 0])
    if not 0 <= power - LEAST_POWER < len(powers):
        return np.nan
    scale, rest = powers[power - LEAST_POWER, 0], powers[power - LEAST_POWER, 1]
    # Dekker's product: `error` is exactly what rounding took from `product`.
    product, a, b = high * scale, _SPLITTER * high, _SPLITTER * scale
    a, b = a - (a - high), b - (b - scale)
    error = ((a * b - product) + a * (scale - b) + (high - a) * b) + (high - a) * (scale - b)
    error += high * rest + (digits - int(high)) * scale
    low = product + (error - product * _DOUBT)
    return float(low) if low == product + (error + product * _DOUBT) else np.nan


@helper
def _number(text: Bytes, at: int, powers: FloatTable) -> tuple[float, int]:
    """The number or null at `at`, and where it ends."""
    if _byte(text, at) == NULL[0]:
        return np.nan, at + len(NULL) if _equal(text, at, NULL, 0, len(NULL)) else FAILED
    negative = _byte(text, at) == MINUS
    at += negative
    digits, power, first = 0, 0, at
    while 0 <= _byte(text, at) - ZERO <= 9 and digits < 10 ** (_MOST_DIGITS - 1):
        digits, at = 10 * digits + _byte(text, at) - ZERO, at + 1
    if at == first or (at > first + 1 and _byte(text, first) == ZERO):
        return np.nan, FAILED
    if _byte(text, at) == POINT:
        first = at = at + 1
        while 0 <= _byte(text, at) - ZERO <= 9 and digits < 10 ** (_MOST_DIGITS - 1):
            digits, at = 10 * digits + _byte(text, at) - ZERO, at + 1
        if at == first:
            return np.nan, FAILED
        power = first - at
    elif negative and not digits and _byte(text, at) | 32 != LOWER_E:
        negative = False  # -0 is a whole number, which has no sign
    if _byte(text, at) | 32 == LOWER_E:
        sign, exponent = -1 if _byte(text, at + 1) == MINUS else 1, 0
        first = at = at + 1 + (sign < 0 or _byte(text, at + 1) == PLUS)
        while 0 <= _byte(text, at) - ZERO <= 9 and at < first + 3:
            exponent, at = 10 * exponent + _byte(text, at) - ZERO, at + 1
        power += sign * exponent if at > first else 1000
    # A digit too many is left where it is, and no caller expects one there.
    value = _scaled(digits, power, powers)
    return -value if negative else value, FAILED if np.isnan(value) else at


@helper
def _equal(text: Bytes, at: int, other: Bytes, start: int, size: int) -> bool:
    for step in range(size):  # noqa: SIM110
        if _byte(text, at + step) != other[np.uint64(start + step)]:
            return False
    return True


@helper
def _value_end(text: Bytes, at: int) -> int:
    """Where a value of any kind ends. It is checked only so far that damage loses no record."""
    start, depth = at, 0
    while True:
        byte = _byte(text, at)
        if byte == QUOTE:
            opens, at = _byte(text, at - 1), at + 1
            while _byte(text, at) != QUOTE and at < len(text):
                at += 1 + (_byte(text, at) == BACKSLASH)
            if not (BESIDE_TEXT[opens] and BESIDE_TEXT[_byte(text, at + 1)]):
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


@helper
def _numbers(text: Bytes, at: int, row: Array, powers: FloatTable) -> int:
    """Read a number, or a list of as many as `row` holds. Returns where that ends."""
    listed = len(row) > 1
    for place in range(len(row)):
        if listed:
            if _byte(text, at) != (COMMA if place else OPEN_LIST):
                return FAILED
            at = _skip_blanks(text, at + 1)
        row[place], at = _number(text, at, powers)
        if at < 0:
            return FAILED
        at = _skip_blanks(text, at)
    return at + listed if not listed or _byte(text, at) == CLOSE_LIST else FAILED


@helper
def _field(text: Bytes, at: int, keys: Bytes, key_offsets: Ints, guess: int) -> int:
    """Which of the quoted `keys` stands at `at`, or -1. Records mostly keep one order."""
    fields = len(key_offsets) - 1
    for step in range(fields):
        field = guess + step - fields * (guess + step >= fields)
        start = key_offsets[field]
        if _equal(text, at, keys, start, key_offsets[field + 1] - start):
            return field
    return -1


@kernel(keys="K", key_offsets="F+1 -> K", columns="F+1", is_text="F", powers="P 2")
def scan_json(
    text: Bytes, keys: Bytes, key_offsets: Ints, columns: Ints, is_text: Ints, powers: FloatTable
) -> tuple[Array, Array, int]:
    """`text` holds records and the commas between them. Field f fills `columns[f]` up to the next.

    Returns a row for each record, the start and end of each distinct text, and 0 or `FAILED`. An
    absent value is infinite, null is NaN, and a text is its place among the distinct ones.
    """
    most = 0
    for byte in text:
        most += byte == OPEN
    values = np.full((most, columns[-1]), np.inf)
    spans, slots = np.empty((most * is_text.sum(), 2), np.int64), 2
    while slots < 2 * len(spans):
        slots *= 2
    known, rows, distinct = np.full(slots, -1, np.int64), 0, 0
    at: Any = _skip_blanks(text, 0)
    while at < len(text):
        if rows:
            at = _skip_blanks(text, at + 1) if _byte(text, at) == COMMA else len(text)
        if _byte(text, at) != OPEN:
            return values, spans, FAILED
        field, filled = -1, 0
        while _byte(text, at) != CLOSE:
            at = _skip_blanks(text, at + 1)
            field = _field(text, at, keys, key_offsets, field + 1)
            end = at + key_offsets[field + 1] - key_offsets[field] if field >= 0 else FAILED
            if field < 0 and _byte(text, at) == QUOTE:
                end = _value_end(text, at)
                for place in range(at, end):
                    # With an escape it might yet be one of the keys.
                    end = FAILED if text[place] == BACKSLASH else end
            if end < 0 or _byte(text, _skip_blanks(text, end)) != COLON:
                return values, spans, FAILED
            at = _skip_blanks(text, _skip_blanks(text, end) + 1)
            if field >= 0 and not is_text[field]:
                end = _numbers(text, at, values[rows, columns[field] : columns[field + 1]], powers)
            else:
                end = _value_end(text, at)
            # A key that comes twice could need more room than there is.
            if end < 0 or (field >= 0 and filled >> field & 1):
                return values, spans, FAILED
            filled |= 1 << field if field >= 0 else 0
            if field >= 0 and is_text[field]:
                slot = 0
                for place in range(at, end):
                    slot = (slot * 65599 + text[np.uint64(place)]) & 0xFFFFFFFFFF
                slot = (slot ^ (slot >> 17)) & (slots - 1)
                while known[slot] >= 0:
                    start, size = (
                        spans[known[slot], 0],
                        spans[known[slot], 1] - spans[known[slot], 0],
                    )
                    if size == end - at and _equal(text, at, text, start, size):
                        break
                    slot = (slot + 1) & (slots - 1)
                if known[slot] < 0:
                    known[slot], spans[distinct, 0], spans[distinct, 1] = distinct, at, end
                    distinct += 1
                values[rows, columns[field]] = known[slot]
            at = _skip_blanks(text, end)
            if _byte(text, at) not in (COMMA, CLOSE):
                return values, spans, FAILED
        at, rows = _skip_blanks(text, at + 1), rows + 1
    return values[:rows], spans[:distinct], 0
