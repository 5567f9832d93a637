"""MOTS text: a file for each sequence, of `frame id class height width mask`."""

from __future__ import annotations

import re

import numpy as np

from detbench.base import limits
from detbench.base.arrays import Array, dense_codes
from detbench.base.errors import DetbenchError
from detbench.formats.delimited import Rows, is_number
from detbench.formats.folders import Member
from detbench.formats.kitti import numbered_frames
from detbench.formats.mot import reject_high_frames
from detbench.formats.source import LoadedBoxes
from detbench.kernels.text import MOST_HEADER_LINES

_NUMBERS = ("frame", "id", "class", "height", "width")
_BY_SEMICOLONS = re.compile(r"\s*(\w+|[\d.]+(,\d+)?)\s*;")


def _fields(line: str) -> list[str]:
    """Split a line. A mask may hold semicolons, so they separate only if one follows field 1."""
    line = line.replace('"', "")
    if _BY_SEMICOLONS.match(line):
        return [part.strip().replace(",", ".") for part in line.split(";", len(_NUMBERS))]
    return line.replace(",", ".").split() if "\t" in line else line.replace(",", " ").split()


def _fault(fields: list[str]) -> str:
    if len(fields) > 6 and all(map(is_number, fields[3:7])):
        return "holds a box, not a mask: use `detbench mot` or `detbench kitti-tracking`"
    if len(fields) <= len(_NUMBERS) or not fields[5]:
        return f"has {len(fields)} fields, but a MOTS row is `{' '.join(_NUMBERS)} mask`"
    for number, (name, text) in enumerate(zip(_NUMBERS, fields, strict=False), 1):
        value = float(text) if is_number(text) else 0.5
        if not value.is_integer() or abs(value) >= limits.WHOLE_NUMBER:
            return f"field {number} ({name}) is {text[:40]!r}, not a whole number below 2^53"
    return ""


def _read_plain(lines: list[str]) -> tuple[Array, list[str], Array] | None:
    """The numbers, masks and line numbers, if every line is as the benchmark's own files are."""
    split = [line.rpartition(" ") for line in lines]
    heads = "\n".join([head for head, _, _ in split])
    masks = [mask for _, _, mask in split]
    if not re.fullmatch(r"(?:[0-9]{1,15}(?: [0-9]{1,15}){4}\n)+", heads + "\n") or not all(masks):
        return None
    if any(map("".join(masks).__contains__, '\t",')):
        return None
    numbers = np.fromstring(heads, np.int64, sep=" ").reshape(-1, len(_NUMBERS))
    return numbers, masks, np.arange(1, len(lines) + 1)


def _read_loose(lines: list[str], where: str) -> tuple[Array, list[str], Array, int]:
    """The outcome of `_read_plain` for any spelling, and the number of header lines."""
    numbers, masks, places, headers = [], [], list[int](), 0
    for place, line in enumerate(lines, 1):
        if not line.strip(' \t,;"'):
            continue
        fields = _fields(line)
        is_heading = not any(map(is_number, fields[:2]))
        if is_heading and not places and headers < MOST_HEADER_LINES:
            headers += 1
            continue
        if fault := _fault(fields):
            raise DetbenchError(f"{where}, line {place}: {fault}")
        numbers.append([float(field) for field in fields[: len(_NUMBERS)]])
        masks.append(fields[len(_NUMBERS)])
        places.append(place)
    if headers > 1 and not places:
        raise DetbenchError(f"{where} holds no row of `{' '.join(_NUMBERS)} mask`")
    table = np.array(numbers, np.int64).reshape(-1, len(_NUMBERS))
    return table, masks, np.array(places, np.int64), headers


def read_tracks(member: Member) -> LoadedBoxes:
    """Read one sequence. The masks are not checked here."""
    text = member.text()
    # Splitting at one character is several times as fast.
    lines = text.splitlines() if "\r" in text else text.rstrip("\n").split("\n")
    plain = _read_plain(lines)
    numbers, masks, line, headers = (*plain, 0) if plain else _read_loose(lines, member.where)
    rows = Rows([member], np.zeros_like(line), line, line, {0: numbers[:, 0]})
    rows.note_headers([member.where] * headers)
    reject_high_frames(rows)
    classes, label = dense_codes(numbers[:, 2])
    columns = {"id": numbers[:, 1], "mask": np.array(masks, object), "mask_size": numbers[:, 3:]}
    boxes = numbered_frames(numbers[:, 0], list(map(str, classes)), label, line, columns)
    return rows.as_read(boxes, member.where)
