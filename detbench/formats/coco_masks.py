"""COCO's polygons and run-length masks, checked and brought into one form."""

from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any

import msgspec
import numpy as np

from detbench.base.arrays import Array, Ints, group_offsets
from detbench.base.errors import DetbenchError
from detbench.base.limits import MASK_SIDE, OUTLINE_PIXELS
from detbench.base.parallel import in_threads
from detbench.data.boxes import Boxes
from detbench.data.masks import Encoded, Place, bounds_of
from detbench.kernels.polygons import polygon_flips, united_text

_FILLED_AT_ONCE, _CROSSINGS_AT_ONCE = 1_000, 10 * OUTLINE_PIXELS


class RunLengths(msgspec.Struct, gc=False):
    size: tuple[int, int]
    counts: str | list[int]


Outline = list[list[float]] | RunLengths


def with_text_counts(document: Any) -> Any:
    """The document with its run lengths as text, as in JSON. pycocotools hands out bytes."""
    entries = document.get("annotations") if isinstance(document, dict) else document
    for entry in entries if isinstance(entries, list) else ():
        outline = entry.get("segmentation") if isinstance(entry, dict) else None
        if isinstance(outline, dict) and isinstance(outline.get("counts"), bytes):
            outline["counts"] = outline["counts"].decode(errors="replace")
    return document


def entries_of(where: str, before: int = 0) -> Place:
    """Name the rows of a JSON list in messages, counting on from `before`."""
    return lambda row: f"{where}: entry {before + row} (from 0)"


def _refuse(bad: Any, place: Place, cause: str) -> None:
    if bad.any():
        raise DetbenchError(f"{place(int(bad.argmax()))} {cause}")


def check_sizes(sizes: Array, image_sizes: Array, place: Place) -> None:
    """Check masks' heights and widths against their images' widths and heights, or NaN."""
    if (unlike := sizes != image_sizes[:, ::-1]).any():
        unlike = unlike.any(axis=1) & ~np.isnan(image_sizes).any(axis=1)
        size = ", ".join(f"{side:.0f}" for side in sizes[unlike.argmax()])
        unlike &= ~np.isnan(sizes[:, 0])
        _refuse(unlike, place, f"has a mask of size [{size}], unlike its image")
    if not (fits := (sizes >= 1) & (sizes <= MASK_SIDE)).all():
        _refuse(~fits.all(axis=1), place, f"needs an image width and height of 1 to {MASK_SIDE:,}")


def _filled(outlines: Sequence[Any], sizes: Array, place: Place) -> Encoded:
    """Lists of polygons, and run lengths that are lists of numbers, as text."""
    pixels = sizes[:, 0] * sizes[:, 1]
    polygons, drawn, counted = list[list[float]](), list[int](), dict[int, Ints]()
    for row, outline in enumerate(outlines):
        if isinstance(outline, list):
            for polygon in outline:
                if len(polygon) >= 6:
                    polygons.append(polygon[:-1] if len(polygon) & 1 else polygon)
                    drawn.append(row)
        elif sum(outline.counts) == int(pixels[row]) and min(outline.counts) >= 0:
            counted[row] = np.cumsum(outline.counts, dtype=np.int64)
        else:
            raise DetbenchError(f"{place(row)} has run lengths that do not add up to its image")
    owner = np.array([*drawn, *counted], np.int64)
    offsets = np.cumsum([0, *map(len, polygons)]) // 2
    corners = np.fromiter(chain.from_iterable(polygons), float, 2 * offsets[-1]).reshape(-1, 2)
    rows = np.repeat(np.array(drawn, np.int64), np.diff(offsets))
    if not (near := np.abs(corners) <= 2 * MASK_SIDE).all():
        raise DetbenchError(
            f"{place(rows[near.all(axis=1).argmin()])} has a polygon far outside any image"
        )
    # Filling takes memory for every column that an edge crosses.
    before = np.arange(-1, len(corners) - 1)
    before[offsets[:-1]] = offsets[1:] - 1
    runs = np.minimum(np.abs(corners[:, 0] - corners[before, 0]), sizes[rows, 1])
    crossings = np.bincount(rows, runs, len(sizes))
    cause = f"has polygons that go over {OUTLINE_PIXELS:,} px from side to side, which is the limit"
    _refuse(crossings > OUTLINE_PIXELS, place, cause)
    if crossings.sum() > _CROSSINGS_AT_ONCE:
        halves = slice(len(sizes) // 2), slice(len(sizes) // 2, None)
        return Encoded.joined([_filled(outlines[half], sizes[half], place) for half in halves])
    flips, ends = polygon_flips(corners, offsets, sizes[drawn])
    ends = np.cumsum([0, *np.diff(ends).tolist(), *map(len, counted.values())])
    parts = bounds_of(ends)[np.argsort(owner, kind="stable")], group_offsets(owner, len(sizes))
    text, ends = united_text(np.concatenate([flips, *counted.values()]), *parts, pixels)
    return Encoded(text, bounds_of(ends), sizes)


def encode(outlines: Sequence[Outline | None], image_sizes: Array, place: Place) -> Encoded:
    """Each outline as run-length text. What is text already is checked when it is decoded."""
    sizes, texts = image_sizes[:, ::-1].copy(), dict[int, str]()
    for row, outline in enumerate(outlines):
        if outline is None:
            raise DetbenchError(f"{place(row)} has no segmentation")
        if isinstance(outline, RunLengths):
            sizes[row] = [max(-(2**63), min(side, 2**63)) for side in outline.size]
            if isinstance(outline.counts, str):
                texts[row] = outline.counts
    check_sizes(sizes, image_sizes, place)
    sizes, given = sizes.astype(np.int64), np.array([*texts], np.int64)
    others = np.delete(np.arange(len(sizes)), given)

    def filled(start: int) -> Encoded:
        rows = others[start : start + _FILLED_AT_ONCE]
        chosen = [outlines[row] for row in rows.tolist()]
        return _filled(chosen, sizes[rows], lambda index: place(rows[index]))

    parts = in_threads(filled, range(0, len(others), _FILLED_AT_ONCE))
    whole = Encoded.joined([Encoded.of(texts.values(), sizes[given]), *parts])
    return whole.take(np.argsort(np.concatenate([given, others]), kind="stable"))


def from_dicts(masks: Sequence[Any]) -> Encoded:
    """Masks from the dicts that pycocotools encodes."""
    sizes = np.array([mask["size"] for mask in masks], np.int64)
    return Encoded.of([mask["counts"] for mask in masks], sizes)


def of_rows(boxes: Boxes, masks: Encoded | Mapping[Any, list[Any]]) -> Encoded:
    """The mask of each box. `masks` is in source order, or has pycocotools' dicts by frame."""
    if isinstance(masks, Encoded):
        return masks.take(boxes.row)
    frames = boxes.frames[boxes.frame].tolist()
    return from_dicts([masks[frame][row] for frame, row in zip(frames, boxes.row, strict=True)])
