"""Oriented boxes in COCO's JSON, as Detectron2, Ultralytics and CVAT write them."""

import math
from typing import Any

import msgspec
import numpy as np

from detbench.base.errors import DetbenchError
from detbench.formats import coco, outlines
from detbench.formats.column_names import Request
from detbench.formats.folders import Folder
from detbench.formats.labelling_tools import Records, decoded
from detbench.formats.outlines import Points
from detbench.formats.source import Origin, stem_of, unnamed_category


class _Entry(msgspec.Struct):
    image_id: coco.Id
    category_id: coco.Id
    file_name: str | None = None
    bbox: list[float] = []
    poly: list[float] = []
    segmentation: Any = None
    attributes: dict[str, Any] = {}
    score: float | None = None
    iscrowd: int | bool = 0


def _outline(entry: _Entry) -> Points | None:
    if len(entry.poly) == 8:
        return np.reshape(entry.poly, (4, 2))
    if len(entry.bbox) == 5:
        # Detectron2 gives the centre, the size, and degrees anticlockwise.
        centre, half = np.array(entry.bbox[:2]), np.array(entry.bbox[2:4]) / 2
        upright = outlines.rectangle(*(centre - half), *(centre + half))
        return outlines.turned(upright, centre, -entry.bbox[4])
    if len(entry.bbox) == 4 and isinstance(turn := entry.attributes.get("rotation"), int | float):
        # CVAT gives the upright box, and degrees clockwise about its centre.
        left, top, width, height = entry.bbox
        upright = outlines.rectangle(left, top, left + width, top + height)
        return outlines.turned(upright, upright.mean(axis=0), turn)
    polygons = entry.segmentation
    if isinstance(polygons, list) and len(polygons) == 1 and np.shape(polygons[0]) == (8,):
        return np.array(polygons[0], float).reshape(4, 2)
    return None


def read(folder: Folder, request: Request) -> Records:
    """A document of labels, or a list of results."""
    files = folder.members if folder.is_one_file else folder.ending(".json")
    if len(files) > 1:
        raise DetbenchError(f"{folder.where} holds several JSON files; give one of them")
    saved: Any = decoded(files[0], list[_Entry] | coco.Wrapped[_Entry], "COCO's format")
    document = coco.Wrapped(saved) if isinstance(saved, list) else saved
    frames = {image.id: stem_of(image.file_name or str(image.id)) for image in document.images}
    names = zip(document.categories, coco.class_names(document.categories), strict=True)
    classes = {unnamed_category(category.id): name for category, name in names}
    angles = [abs(entry.bbox[4]) for entry in document.annotations if len(entry.bbox) == 5]
    if 0 < max(angles, default=0) <= math.tau:
        raise DetbenchError(
            f"{folder.where}: every bbox ends in an angle below 2 pi, so these are not degrees, as "
            "in Detectron2, and tools count radians in different ways. Write the four corners as "
            "`poly`"
        )
    rows: list[dict[str, Any]] = [{"frame": name} for name in frames.values()]
    for place, entry in enumerate(document.annotations):
        if (outline := _outline(entry)) is None:
            raise DetbenchError(
                f"{folder.where}: entry {place} (from 0) has no oriented box: no poly, no bbox of "
                "five numbers, no rotation and no polygon of four corners"
            )
        number = unnamed_category(entry.category_id)
        frame = frames.get(entry.image_id, entry.file_name or entry.image_id)
        about = {"frame": frame, "class": classes.get(number, number), "score": entry.score}
        rows.append(about | {"difficult": int(entry.iscrowd)} | outlines.record(outline))
    ids = {name: key for key, name in frames.items() if isinstance(key, int)}
    origin = Origin(lists_empty=bool(frames), numbering={"": classes} if classes else {})
    return Records(rows, origin, image_ids=ids)
