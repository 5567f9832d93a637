"""Masks in COCO's run-length strings: checked, measured and compared without drawing them."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from detbench.base import limits
from detbench.base.arrays import (
    Array,
    Bytes,
    Columns,
    Flags,
    Floats,
    GrowingTable,
    Ints,
    IntTable,
    group_offsets,
)
from detbench.base.errors import DetbenchError
from detbench.base.parallel import in_threads
from detbench.data.boxes import Boxes
from detbench.data.overlaps import Pairs, chained, shared_rectangles, union_ratio
from detbench.kernels.masks import CODES, FIRST_CODE, decode_masks, shared_pixels

_MASKS_AT_ONCE = 2_500

# Says where a row is, for a message.
Place = Callable[[int], str]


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
        """The `near` pairs that share pixels, with the number of those."""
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


def bounds_of(offsets: Ints) -> IntTable:
    return np.column_stack([offsets[:-1], offsets[1:]])


@dataclass(frozen=True, eq=False, repr=False)
class Encoded:
    """Masks as run-length text: each one's start and end in it, and its height and width."""

    text: Bytes
    bounds: IntTable
    sizes: Array

    @classmethod
    def of(cls, texts: Iterable[str | bytes], sizes: Any) -> Encoded:
        encoded = [
            text.encode(errors="replace") if isinstance(text, str) else text for text in texts
        ]
        bounds = bounds_of(np.cumsum([0, *map(len, encoded)]))
        return cls(np.frombuffer(b"".join(encoded), np.uint8), bounds, np.reshape(sizes, (-1, 2)))

    @classmethod
    def joined(cls, parts: Iterable[Encoded]) -> Encoded:
        table = GrowingTable()
        for part in parts:
            part.add_to(table)
        return cls(**table.columns())

    def add_to(self, table: GrowingTable) -> None:
        table.add(text=self.text, bounds=self.bounds + table.length("text"), sizes=self.sizes)

    def take(self, rows: Array | slice) -> Encoded:
        return Encoded(self.text, self.bounds[rows], self.sizes[rows])

    def texts(self) -> list[str]:
        text = self.text.data
        return [str(text[start:end], "utf-8", "replace") for start, end in self.bounds.tolist()]

    def columns(self) -> Columns:
        """The masks as the columns of a box table."""
        return {"mask": np.array(self.texts(), object), "mask_size": self.sizes.astype(np.int64)}

    def decode(self, place: Place) -> Masks:
        if (odd := ((self.sizes < 1) | (self.sizes > limits.MASK_SIDE)).any(axis=1)).any():
            raise DetbenchError(
                f"{place(int(odd.argmax()))}: the mask needs an image height and width of 1 to "
                f"{limits.MASK_SIDE:,}"
            )
        *parts, row = decode_masks(self.text, self.bounds, self.sizes)
        if row >= 0:
            raise DetbenchError(f"{place(row)}: the mask {_fault(self.take(np.array([row])))}")
        return Masks(*parts)

    def measures(self, place: Place) -> tuple[Array, Floats]:
        """Each mask's box, as x, y, width and height, and its area."""

        def measured(start: int) -> Array:
            part = self.take(slice(start, start + _MASKS_AT_ONCE))
            _, _, box, area = part.decode(lambda row: place(start + row))
            return np.column_stack([box[:, :2], box[:, 2:] - box[:, :2], area])

        starts = range(0, len(self.sizes) or 1, _MASKS_AT_ONCE)
        table = np.concatenate(in_threads(measured, starts))
        return table[:, :4].copy(), table[:, 4].copy()


def _fault(mask: Encoded) -> str:
    """The fault of a mask that cannot be decoded."""
    (text,), ((height, width),) = mask.texts(), mask.sizes.astype(int)
    if text.startswith(("b'", 'b"')):
        return "is written as Python's b'...'; write counts.decode() in place of str(counts)"
    if strays := [mark for mark in text if not 0 <= ord(mark) - FIRST_CODE < CODES]:
        return f"holds {strays[0]!r}, which is not a character of COCO's run-length strings"
    single = Encoded.of([text.replace("\\\\", "\\")], mask.sizes)
    is_escaped = decode_masks(single.text, single.bounds, single.sizes)[-1] < 0
    fault = f"has run lengths that do not add up to its image, {height} high and {width} wide"
    if is_escaped:
        return f"{fault}; its backslashes are doubled; write counts.decode()"
    return f"{fault}; is it cut short?"


class Side(NamedTuple):
    """A table of boxes with the mask of each row. `place` says where a row is, if that is bad."""

    boxes: Boxes
    masks: Encoded
    place: Place

    @classmethod
    def of(cls, boxes: Boxes, where: str) -> Side:
        """The side of a table that has its masks in its columns."""
        if len(boxes) and not ("mask" in boxes and "mask_size" in boxes):
            raise DetbenchError(f"{where}: masks need the columns mask and mask_size")
        masks = Encoded.of(boxes["mask"].tolist(), boxes["mask_size"])
        return cls(boxes, masks, lambda row: f"{where}, {boxes.row_word} {boxes.row[row]}")

    def decoded(self, frames: slice) -> tuple[int, Masks, Boxes]:
        """The first row of these frames, their masks, and a table of the masks' boxes."""
        rows = slice(*self.boxes.offsets[[frames.start, frames.stop]].tolist())
        masks = self.masks.take(rows).decode(lambda row: self.place(rows.start + row))
        frame = self.boxes.frame[rows] - frames.start
        table = Boxes(self.boxes.frames[frames], frame, (), frame, frame, {"box2d": masks.box})
        return rows.start, masks, table


def masks_of(boxes: Boxes, where: str) -> Masks:
    """The masks in a table's columns."""
    _, masks, place = Side.of(boxes, where)
    return masks.decode(place)


def shared_masks(
    first: Side, second: Side, groups: tuple[Ints, Ints] | None = None
) -> tuple[Pairs, Floats, Floats]:
    """The pixels that masks share, and the pixels of each side's masks. Frames must agree.

    With `groups`, only masks of the same group pair up.
    """

    def compared(frames: slice) -> tuple[Pairs, Ints, Ints]:
        (start, a, boxes), (other_start, b, others) = first.decoded(frames), second.decoded(frames)
        pairing = groups and (
            groups[0][start:][: len(boxes)],
            groups[1][other_start:][: len(others)],
        )
        shared = a.shared(b, shared_rectangles(boxes, others, groups=pairing))
        return (
            Pairs(shared.first + start, shared.second + other_start, shared.value),
            a.area,
            b.area,
        )

    # A few frames at a time, since spans take several times the memory of their text.
    batch = (first.boxes.offsets + second.boxes.offsets)[:-1] // _MASKS_AT_ONCE
    cuts = [0, *(np.flatnonzero(np.diff(batch)) + 1).tolist(), len(batch)]
    pairs, *areas = zip(*in_threads(compared, [*map(slice, cuts, cuts[1:])]), strict=True)
    first_area, second_area = (np.concatenate(parts).astype(float) for parts in areas)
    return chained(pairs), first_area, second_area


def mask_ious(first: Boxes, second: Boxes, *wheres: str) -> tuple[Pairs, Floats]:
    """The IoU of the masks that overlap, and the pixels of each in `first`. Frames must agree."""
    shared, *areas = shared_masks(Side.of(first, wheres[0]), Side.of(second, wheres[1]))
    _check_alike(first, second, wheres[0])
    return union_ratio(shared, *areas), areas[0]


def _check_alike(boxes: Boxes, labels: Boxes, where: str) -> None:
    """Refuse masks of another size than their image's labels, whose spans cannot be compared."""
    rows = np.flatnonzero(np.diff(labels.offsets)[boxes.frame])
    sizes, usual = boxes["mask_size"][rows], labels["mask_size"][labels.offsets[boxes.frame[rows]]]
    if (odd := (sizes != usual).any(axis=1)).any():
        first = odd.argmax()
        raise DetbenchError(
            f"{where}, {boxes.row_word} {boxes.row[rows[first]]}: the mask has the size "
            f"{sizes[first].tolist()}, and the labels of its image {usual[first].tolist()}"
        )
