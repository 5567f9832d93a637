"""Pick records out of a JSON list by the text under one key, without decoding the rest."""

from __future__ import annotations

from typing import Any

import numpy as np

from detbench.base.arrays import Bytes, Flags, Ints
from detbench.kernels.boundary import helper, kernel

SPACE, QUOTE, COMMA, BACKSLASH, OPEN, CLOSE = 32, 34, 44, 92, 123, 125
# The slots of a sieve. A text that shares a wanted one's slot is picked too, which does no harm.
SLOTS = 1 << 22


@helper
def _slot(text: Bytes, start: Any, end: Any) -> int:
    state = 0
    for at in range(start, end):
        state = (state * 65599 + text[at]) & 0xFFFFFFFFFF
    return (state ^ (state >> 18)) & (SLOTS - 1)


@kernel(ends="W -> N", text="N")
def sieve(text: Bytes, ends: Ints) -> Flags:
    """The slots of the texts that end at these places."""
    wanted = np.zeros(SLOTS, np.bool_)
    for index in range(len(ends)):
        wanted[_slot(text, ends[index - 1] if index else 0, ends[index])] = True
    return wanted


@helper
def _equal(text: Bytes, start: Any, key: Bytes) -> bool:
    for at in range(len(key)):  # noqa: SIM110
        if text[start + at] != key[at]:
            return False
    return True


@helper
def _closing(text: Bytes, at: Any, depth: int) -> tuple[Any, int]:
    """Past the brace that brings the depth to 0, or else the end. Quotes cost no branch here."""
    one, end, quoted = np.uint64(1), np.uint64(len(text)), False
    while at < end and depth:
        byte = text[at]
        at, quoted = at + one, quoted ^ (byte == QUOTE)
        if (byte >= OPEN) | (byte == BACKSLASH):
            if byte == BACKSLASH:
                at += one
            elif not quoted:
                depth += (byte == OPEN) - np.int64(byte == CLOSE)
    return at, depth


@kernel(wanted=str(SLOTS))
def pick_records(text: Bytes, key: Bytes, wanted: Flags) -> tuple[Bytes, Ints, int, int]:
    """`text` starts between two records of a list, and may end anywhere.

    Returns the picked records, each followed by a comma; their places among the whole records;
    the number of those; and where the rest begins. A record is picked unless its value under
    `key` is plainly not wanted.
    """
    out, rows = np.empty(len(text) + len(text) // 2, np.uint8), np.empty(len(text) // 2, np.int64)
    # Unsigned indices spare the hot loop numba's test for negative ones.
    one, at, size, end = np.uint64(1), np.uint64(0), np.uint64(0), np.uint64(len(text))
    picked, records = 0, 0
    while True:
        while at < end and (text[at] <= SPACE or text[at] == COMMA):
            at += one
        start, depth, keep, after_key = at, 1, True, False
        if at == end or text[at] != OPEN:
            break
        at += one
        while at < end and depth:
            byte = text[at]
            at += one
            if byte == QUOTE:
                first, escaped = at, False
                while at < end and text[at] != QUOTE:
                    if text[at] == BACKSLASH:
                        escaped = True
                        at += one
                    at += one
                if at >= end:
                    break
                if after_key:
                    keep = escaped or wanted[_slot(text, np.int64(first), np.int64(at))]
                    at, depth = _closing(text, at + one, depth)
                    break
                is_key = depth == 1 and np.int64(at - first) == len(key)
                after_key = is_key and _equal(text, np.int64(first), key)
                at += one
            elif byte == COMMA:
                after_key = False
            elif byte == OPEN:
                depth, after_key = depth + 1, False
            elif byte == CLOSE:
                depth -= 1
        if depth:
            break
        if keep:
            for place in range(start, at):
                out[size] = text[place]
                size += one
            out[size], rows[picked] = COMMA, records
            size, picked = size + one, picked + 1
        records += 1
    return out[: np.int64(size)], rows[:picked], records, np.int64(start)  # type: ignore[return-value]
