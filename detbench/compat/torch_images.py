"""The record that the torchmetrics drop-in keeps of each image, and its form as COCO objects."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import msgspec
import numpy as np
from pycocotools import mask
from pycocotools.coco import COCO

from detbench.base.arrays import as_array
from detbench.base.errors import DetbenchError
from detbench.data.boxes import name_array
from detbench.formats import bitmaps

_LENGTH_BYTES = 8


class Objects(msgspec.Struct, array_like=True):
    """One side of an image. Boxes are x, y, width and height; an area of 0 is not stated."""

    labels: list[int]
    boxes: list[list[float]] | None
    masks: list[dict[str, Any]] | None
    scores: list[float]
    crowds: list[float]
    areas: list[float]


class Image(msgspec.Struct, array_like=True):
    """Both sides of an image. `place` counts the images that its process was given before it."""

    place: int
    preds: Objects
    target: Objects

    def packed(self) -> bytearray:
        data = msgspec.msgpack.encode(self)
        return bytearray(len(data).to_bytes(_LENGTH_BYTES, "little") + data)


def unpacked(data: bytes) -> list[Image]:
    """The images of all processes, taking one from each in turn, as torchmetrics orders them."""
    images, start, decoder = [], 0, msgspec.msgpack.Decoder(Image)
    while start < len(data):
        body = start + _LENGTH_BYTES
        start = body + int.from_bytes(data[start:body], "little")
        images.append(decoder.decode(data[body:start]))
    return sorted(images, key=lambda image: image.place)


def _sized(boxes: Any, box_format: str) -> list[list[float]]:
    """Boxes as x, y, width and height, in the tensor's type, whose rounding can decide a match."""
    if not len(boxes) or not boxes.numel():
        return []
    if boxes.shape[1:] != (4,):
        raise DetbenchError(f"boxes must have shape (N, 4), not {tuple(boxes.shape)}")
    first, second = boxes[:, :2], boxes[:, 2:]
    if box_format == "cxcywh":
        first, second = first - 0.5 * second, first + 0.5 * second
    sides = second if box_format == "xywh" else second - first
    rows: list[list[float]] = np.hstack([as_array(first), as_array(sides)]).astype(float).tolist()
    return rows


def objects_of(item: Any, iou_types: Sequence[str], box_format: str, is_scored: bool) -> Objects:
    needed = ["labels", *({"bbox": "boxes", "segm": "masks"}[kind] for kind in iou_types)]
    if is_scored:
        needed.append("scores")
    if not isinstance(item, Mapping):
        raise DetbenchError(f"expected a dict of tensors, not {type(item).__name__}")
    for key in needed:
        if not hasattr(item.get(key), "detach") or not item[key].ndim:
            raise DetbenchError(f"{key!r} must be a tensor with a row for each object")
    labels = name_array(item["labels"], "labels").tolist()

    def numbers(key: str, is_read: bool) -> list[float]:
        given = as_array(item[key]) if is_read and key in item else np.zeros(len(labels))
        if given.shape != (len(labels),):
            raise DetbenchError(
                f"{key} has shape {given.shape}, but there are {len(labels)} labels"
            )
        values: list[float] = given.astype(float).tolist()
        return values

    boxes = _sized(item["boxes"].detach().cpu(), box_format) if "boxes" in needed else None
    masks = bitmaps.encoded(item["masks"]) if "masks" in needed else None
    for key, rows in (("boxes", boxes), ("masks", masks)):
        if rows is not None and len(rows) != len(labels):
            raise DetbenchError(f"{key} has {len(rows)} rows, but there are {len(labels)} labels")
    stated = numbers("iscrowd", not is_scored), numbers("area", not is_scored)
    return Objects(labels, boxes, masks, numbers("scores", is_scored), *stated)


def _annotations(objects: Objects, by_mask: bool) -> Iterator[dict[str, Any]]:
    for row, (label, area) in enumerate(zip(objects.labels, objects.areas, strict=True)):
        annotation = {
            "category_id": label,
            "score": objects.scores[row],
            "iscrowd": objects.crowds[row],
        }
        box = objects.boxes[row] if objects.boxes else []
        outline = objects.masks[row] if objects.masks else None
        if not area > 0:
            area = float(mask.area(outline)) if by_mask else box[2] * box[3]
        yield annotation | {"bbox": box, "segmentation": outline, "area": area}


def indexed(sides: Sequence[Objects], classes: list[int] | None, by_mask: bool) -> Any:
    """A `COCO` object. With no `classes` all objects are of one; `by_mask` decides the areas."""
    images, annotations = [], list[dict[str, Any]]()
    for image, objects in enumerate(sides):
        # With masks alone, torchmetrics lists no image that has none.
        if objects.boxes is None and not objects.masks:
            continue
        height, width = objects.masks[0]["size"] if objects.masks else (0, 0)
        images.append({"id": image, "height": height, "width": width})
        for annotation in _annotations(objects, by_mask):
            annotation["id"], annotation["image_id"] = len(annotations) + 1, image
            if classes is None:
                annotation["category_id"] = 0
            annotations.append(annotation)
    categories = [{"id": label} for label in ([0] if classes is None else classes)]
    coco = COCO()
    coco.dataset = {"images": images, "annotations": annotations, "categories": categories}
    coco.createIndex()
    return coco
