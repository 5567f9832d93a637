"""Masks in COCO's run-length strings: checked, measured and compared without drawing them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from detbench.base import limits
from detbench.base.arrays import Array, Flags, Floats, Ints, IntTable, group_offsets
from detbench.base.errors import DetbenchError
from detbench.data.boxes import Boxes
from detbench.data.overlaps import Pairs, chained, shared_rectangles, union_ratio
from detbench.kernels.shapes import FIRST_CODE, decode_masks, shared_pixels

_FRAMES_AT_ONCE = 500
_ALPHABET = bytes(range(FIRST_CODE, FIRST_CODE + 64))


class Masks(NamedTuple):
    """Each mask's spans of pixels, as first and one past the last, counted down the columns."""

    spans: IntTable
    offsets: Ints
    box: Array
    area: Ints

    def take(self, rows: Flags) -> Masks:
        lengths = np.diff(self.offsets)
        spans = np.compress(np.repeat(rows, lengths), self.spans, axis=0)
        return Masks(spans, np.r_[0, np.cumsum(lengths[rows])], self.box[rows], self.area[rows])

    def shared(self, other: Masks, near: Pairs) -> Pairs:
        """Those of the `near` pairs that share pixels, and how many."""
        sides = self.spans, self.offsets, other.spans, other.offsets
        pixels = shared_pixels(*sides, near.first, near.second)
        return near._replace(value=pixels).where(pixels > 0)

    def covered(self, group: Ints, others: Masks, other_group: Ints, groups: int) -> Floats:
        """Each mask's pixels in the union of the `others` of its group. Groups ascend."""
        owner = np.repeat(other_group, np.diff(others.offsets))
        spans = others.spans
        if len(spans) and (np.diff(other_group) == 0).any():
            # Groups lie far apart on one line, on which no span may begin before another has ended.
            shift = owner * limits.MASK_SIDE**2
            order = np.argsort(spans[:, 0] + shift, kind="stable")
            start, end = spans[order, 0] + shift, np.maximum.accumulate(spans[order, 1] + shift)
            start[1:] = np.maximum(start[1:], end[:-1])
            spans = np.column_stack([start - shift, end - shift])
        union = spans, group_offsets(owner, groups)
        return shared_pixels(self.spans, self.offsets, *union, np.arange(len(group)), group)


def _is_legible(text: str) -> bool:
    return text.isascii() and not text.encode().translate(None, _ALPHABET)


def _illegible(text: str) -> str:
    if text.startswith(("b'", 'b"')):
        return "is written as Python's b'...'; write counts.decode() in place of str(counts)"
    stray = next(each for each in text if not _is_legible(each))
    return f"holds {stray!r}, which is not a character of COCO's run-length strings"


def _decoded(texts: Sequence[str], joined: str, sizes: Array) -> tuple[Masks, int]:
    offsets = np.cumsum([0, *map(len, texts)])
    *parts, damaged = decode_masks(np.frombuffer(joined.encode(), np.uint8), offsets, sizes)
    return Masks(*parts), damaged


def decode(texts: Sequence[str], sizes: Array, place: Callable[[int], str]) -> Masks:
    """Sizes are height and width. `place` says where a row is, for the message if it is bad."""
    if (odd := ((sizes < 1) | (sizes > limits.MASK_SIDE)).any(axis=1)).any():
        raise DetbenchError(
            f"{place(int(odd.argmax()))}: the mask needs an image height and width of 1 to "
            f"{limits.MASK_SIDE:,}"
        )
    if not _is_legible(joined := "".join(texts)):
        row = next(row for row, text in enumerate(texts) if not _is_legible(text))
        raise DetbenchError(f"{place(row)}: the mask {_illegible(texts[row])}")
    masks, row = _decoded(texts, joined, sizes)
    if row < 0:
        return masks
    single = texts[row].replace("\\\\", "\\")
    is_escaped = _decoded([single], single, sizes[row : row + 1])[1] < 0
    cause = (
        "its backslashes are doubled; write counts.decode()" if is_escaped else "is it cut short?"
    )
    height, width = map(int, sizes[row])
    raise DetbenchError(
        f"{place(row)}: the mask has run lengths that do not add up to its image, {height} high "
        f"and {width} wide; {cause}"
    )


def masks_of(boxes: Boxes, where: str) -> Masks:
    """The masks in a table's columns."""
    if len(boxes) and not ("mask" in boxes and "mask_size" in boxes):
        raise DetbenchError(f"{where}: masks need the columns mask and mask_size")
    return decode(
        boxes["mask"].tolist(),
        boxes["mask_size"],
        lambda row: f"{where}, {boxes.row_word} {boxes.row[row]}",
    )


def mask_ious(first: Boxes, second: Boxes, *wheres: str) -> tuple[Pairs, Ints]:
    """The IoU of the masks that overlap, and the pixels of each in `first`. Frames must agree."""
    pairs, pixels = [], []
    # A few frames at a time, since spans take several times the memory of their text.
    for start in range(0, len(first.frames) or 1, _FRAMES_AT_ONCE):
        rows = [
            np.arange(*s.offsets[start:][: _FRAMES_AT_ONCE + 1][[0, -1]]) for s in (first, second)
        ]
        one, other = first.take(rows[0]), second.take(rows[1])
        a, b = masks_of(one, wheres[0]), masks_of(other, wheres[1])
        _check_alike(one, other, wheres[0])
        near = shared_rectangles(one.with_columns(box2d=a.box), other.with_columns(box2d=b.box))
        found = union_ratio(a.shared(b, near), a.area.astype(float), b.area.astype(float))
        pairs.append(Pairs(rows[0][found.first], rows[1][found.second], found.value))
        pixels.append(a.area)
    return chained(pairs), np.concatenate(pixels)


def _check_alike(boxes: Boxes, labels: Boxes, where: str) -> None:
    """Spans can be compared only within images of one size."""
    rows = np.flatnonzero(np.diff(labels.offsets)[boxes.frame])
    own, usual = boxes["mask_size"][rows], labels["mask_size"][labels.offsets[boxes.frame[rows]]]
    if (odd := (own != usual).any(axis=1)).any():
        at = odd.argmax()
        raise DetbenchError(
            f"{where}, {boxes.row_word} {boxes.row[rows[at]]}: the mask has the size "
            f"{own[at].tolist()}, and the labels of its image {usual[at].tolist()}"
        )
