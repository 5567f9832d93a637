"""Numbers and names in raw text, for the kernels that read JSON and delimited rows."""

from __future__ import annotations

from typing import Any

import numpy as np

from detbench.base.arrays import Bytes, Ints, IntTable
from detbench.kernels.boundary import helper, inlined

PLUS, MINUS, POINT, ZERO, LOWER_E = 43, 45, 46, 48, 101
# A word is eight bytes of text as one number. These hold one byte eight times.
_ONES, _LOW_BITS = np.uint64(0x0101010101010101), np.uint64(0x7F7F7F7F7F7F7F7F)
_ZEROS, _PAST_NINES = np.uint64(0x3030303030303030), np.uint64(0x4646464646464646)
_LEAST_POWER, _GREATEST_POWER, _EXACT_POWER, _EXACT = -64, 32, 22, 1 << 53
_SPLITTER, _DOUBT = 2.0**27 + 1, 2.0**-95


def _power_of_ten(power: int) -> tuple[float, float]:
    """The nearest float, and what that leaves over."""
    top, bottom = 10 ** max(power, 0), 10 ** max(-power, 0)
    near, far = (top / bottom).as_integer_ratio()
    return top / bottom, (top * far - near * bottom) / (bottom * far)


_POWERS = np.array([_power_of_ten(power) for power in range(_LEAST_POWER, _GREATEST_POWER + 1)])


@inlined
def byte_at(text: Bytes, at: int) -> int:
    """0 past the end. Unsigned indices spare numba's test for negative ones."""
    return np.int64(text[np.uint64(at)]) if at < len(text) else 0  # type: ignore[return-value]


@inlined
def word_at(text: Bytes, at: int) -> Any:
    """The first byte is the lowest. The compiler makes one load of this. 0 near the end."""
    word = np.uint64(0)
    if at + 8 <= len(text):
        for place in range(8):
            word |= np.uint64(text[np.uint64(at + place)]) << np.uint64(8 * place)
    return word


@inlined
def matches(word: Any, byte: int) -> Any:
    """The top bit of each byte of the word that equals `byte`."""
    unlike = word ^ (_ONES * np.uint64(byte))
    return ~(((unlike & _LOW_BITS) + _LOW_BITS) | unlike | _LOW_BITS)


@inlined
def occurrences(text: Bytes, byte: int) -> int:
    total, whole = 0, len(text) & ~7
    for at in range(0, whole, 8):
        flags = matches(word_at(text, at), byte) >> np.uint64(7)
        total += np.int64(flags * _ONES >> np.uint64(56))  # type: ignore[assignment]
    for at in range(whole, len(text)):
        total += text[at] == byte
    return total


@inlined
def is_at(text: Bytes, at: int, other: Bytes, start: int, size: int) -> bool:
    """Whether `size` bytes of `other`, from `start`, stand in `text` at `at`."""
    if at + size > len(text):
        return False
    if 8 <= size <= 16:
        last = size - 8
        return bool(
            (word_at(text, at) == word_at(other, start))
            & (word_at(text, at + last) == word_at(other, start + last))
        )
    for step in range(size):  # noqa: SIM110
        if text[np.uint64(at + step)] != other[np.uint64(start + step)]:
            return False
    return True


@helper
def name_table(most: int) -> tuple[Ints, IntTable]:
    """Room for `name_code` to keep this many names."""
    slots = 2
    while slots < 2 * most:
        slots *= 2
    return np.zeros(slots, np.int64), np.empty((most, 2), np.int64)


@inlined
def name_code(text: Bytes, start: int, end: int, slots: Ints, spans: IntTable, known: int) -> int:
    """A name's row in `spans`, which holds `known` names. A new one is put after them."""
    slot = 0
    for at in range(start, end):
        slot = (slot * 65599 + text[np.uint64(at)]) & 0xFFFFFFFFFF
    slot = (slot ^ (slot >> 17)) & (len(slots) - 1)
    while slots[slot]:
        code: int = slots[slot] - 1
        size = spans[code, 1] - spans[code, 0]
        if size == end - start and is_at(text, start, text, spans[code, 0], size):
            return code
        slot = (slot + 1) & (len(slots) - 1)
    slots[slot], spans[known, 0], spans[known, 1] = known + 1, start, end
    return known


@inlined
def _eight_digits(word: Any) -> int:
    """Their value, or -1 if the word holds anything else."""
    values = word - _ZEROS
    if ((word + _PAST_NINES) | values) & ~_LOW_BITS:
        return -1
    twos = (values * np.uint64(10) + (values >> np.uint64(8))) & np.uint64(0x00FF00FF00FF00FF)
    fours = (twos * np.uint64(100) + (twos >> np.uint64(16))) & np.uint64(0x0000FFFF0000FFFF)
    eight = (fours * np.uint64(10_000) + (fours >> np.uint64(32))) & np.uint64(0xFFFFFFFF)
    return np.int64(eight)  # type: ignore[return-value]


@inlined
def _with_digits(text: Bytes, at: int, digits: int) -> tuple[int, int]:
    """`digits` and those at `at` as one number, of 18 digits at most, and where that ends."""
    while 0 <= byte_at(text, at) - ZERO <= 9 and digits < 10**17:
        digits, at = 10 * digits + byte_at(text, at) - ZERO, at + 1
    return digits, at


@inlined
def _scaled(digits: int, tail: float, power: int) -> float:
    """(digits + tail) * 10^power, correctly rounded; NaN if twice a float's precision is not."""
    high = float(digits)
    if digits <= _EXACT and -_EXACT_POWER <= power <= 0:
        return float(high / _POWERS[np.uint64(-power - _LEAST_POWER), 0])
    if not _LEAST_POWER <= power <= _GREATEST_POWER:
        return np.nan
    row = np.uint64(power - _LEAST_POWER)
    scale, rest = _POWERS[row, 0], _POWERS[row, 1]
    # Dekker's product: `error` is exactly what rounding took from `product`.
    product, a, b = high * scale, _SPLITTER * high, _SPLITTER * scale
    a, b = a - (a - high), b - (b - scale)
    error = ((a * b - product) + a * (scale - b) + (high - a) * b) + (high - a) * (scale - b)
    error += high * rest + ((digits - int(high)) + tail) * scale
    low = product + (error - product * _DOUBT)
    return float(low) if low == product + (error + product * _DOUBT) else np.nan


@inlined
def decimal(text: Bytes, at: int, in_json: bool) -> tuple[float, int]:
    """The number at `at`, exactly as `float` or a JSON library reads it, and where it ends.

    NaN if there is none, or its last bit is in doubt. A whole part of more than 18 digits ends at
    a digit, which no caller takes for the end of a number.
    """
    negative = byte_at(text, at) == MINUS
    first = at + (negative or (not in_json and byte_at(text, at) == PLUS))
    digits, at = _with_digits(text, first, 0)
    whole, power, tail = at - first, 0, 0.0
    if in_json and (not whole or (whole > 1 and byte_at(text, first) == ZERO)):
        return np.nan, at
    if byte_at(text, at) == POINT:
        first = at = at + 1
        while digits < 10**10:
            eight = _eight_digits(word_at(text, at))
            if eight < 0:
                break
            digits, at = 10**8 * digits + eight, at + 8
        digits, at = _with_digits(text, at, digits)
        power, weight = first - at, 0.1
        while 0 <= byte_at(text, at) - ZERO <= 9:
            tail, weight, at = tail + weight * (byte_at(text, at) - ZERO), weight / 10, at + 1
        if at == first and (in_json or not whole):
            return np.nan, at
    elif not whole:
        return np.nan, at
    elif byte_at(text, at) | 32 != LOWER_E and digits <= _EXACT:
        # In JSON -0 is a whole number, which has no sign.
        is_signed = negative and (digits > 0 or not in_json)
        return -float(digits) if is_signed else float(digits), at
    if byte_at(text, at) | 32 == LOWER_E:
        sign = -1 if byte_at(text, at + 1) == MINUS else 1
        first = at + 1 + (sign < 0 or byte_at(text, at + 1) == PLUS)
        exponent, at = _with_digits(text, first, 0)
        power = power + sign * exponent if at > first else _GREATEST_POWER + 1
    value = _scaled(digits, tail, power)
    return -value if negative else value, at
