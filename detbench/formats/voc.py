"""Pascal VOC's XML annotations, and its result files by class or by image."""

from __future__ import annotations

import math
import re
from collections.abc import Collection, Mapping
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np

from detbench.base.errors import DetbenchError
from detbench.data.boxes import Boxes
from detbench.formats.coco import Truth
from detbench.formats.delimited import RowFormat, Rows, is_number, parse
from detbench.formats.folders import Member

_CORNERS = ("xmin", "ymin", "xmax", "ymax")
BY_CLASS = RowFormat("VOC result", ("image", "score", *_CORNERS), 6, 6, text_field=0)
CLASS_FILE = re.compile(r"^(comp\d+.*?_)?det_[^_]+_")
BY_IMAGE = replace(BY_CLASS, fields=("class", "score", *_CORNERS))
_FLAGS = {"": 0.0, "false": 0.0, "true": 1.0, "unspecified": 0.0}


def _number(element: ElementTree.Element | None, tag: str, is_flag: bool = False) -> float:
    text = "" if element is None else (element.findtext(tag) or "").strip()
    if is_flag and text.lower() in _FLAGS:
        return _FLAGS[text.lower()]
    if not is_number(text) or not math.isfinite(float(text)):
        raise ValueError(f"<{tag}> is {text[:40]!r}, not a number")
    return float(text)


def _read_xml(member: Member) -> tuple[list[str], list[list[float]], list[float]]:
    """One image's class names, their rows of corners, difficult and occluded, and its size."""
    try:
        root = ElementTree.fromstring(member.read().lstrip())
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        raise DetbenchError(f"{member.where}: not valid XML: {error}") from error
    if root.tag.lower() != "annotation":
        raise DetbenchError(f"{member.where}: expected VOC's <annotation>, not <{root.tag}>")
    names, rows = [], []
    # Direct children only: a person's parts have a name and a box too.
    for place, item in enumerate(root.findall("object"), 1):
        name, box = (item.findtext("name") or "").strip(), item.find("bndbox")
        try:
            if not name:
                raise ValueError("<name> is missing")
            flags = [_number(item, tag, is_flag=True) for tag in ("difficult", "occluded")]
            rows.append([*(_number(box, tag) for tag in _CORNERS), *flags])
        except ValueError as error:
            raise DetbenchError(f"{member.where}, object {place}: {error}") from error
        names.append(name)
    sides = [root.findtext(f"size/{side}", "").strip() for side in ("width", "height")]
    return names, rows, [float(side) if is_number(side) else math.nan for side in sides]


def read_truth(files: Mapping[str, Member]) -> Truth:
    """The files come sorted by image name."""
    names, rows, sizes = zip(*map(_read_xml, files.values()), strict=True)
    frame = np.repeat(np.arange(len(files)), [len(each) for each in names])
    spelling = {name.casefold(): name for name in sorted({n for each in names for n in each})}
    index = {name: place for place, name in enumerate(sorted(spelling))}
    label = np.array([index[name.casefold()] for each in names for name in each], np.int64)
    table = np.array([row for each in rows for row in each]).reshape(-1, 6)
    columns = {"box2d": table[:, :4].copy(), "difficult": table[:, 4], "occlusion": table[:, 5]}
    classes, frames = [spelling[name] for name in index], np.array(list(files))
    boxes = Boxes.build(frames, frame, classes, label, np.arange(len(frame)), columns)
    return Truth(boxes, np.array(sizes), list(files), [])


def read_results(files: Mapping[str, Member], images: Collection[str]) -> tuple[Boxes, Rows]:
    """Files named after images hold one image each; any others hold one class each."""
    by_image = not files.keys().isdisjoint(images)
    rows = parse(list(files.values()), BY_IMAGE if by_image else BY_CLASS)
    rows.stop_at_problems()
    columns = {"score": rows.numbers[1], "box2d": rows.block(2, 3, 4, 5)}
    if by_image:
        frames = np.array(list(files))
        return Boxes.build(frames, rows.file, rows.names, rows.name, rows.line, columns), rows
    classes = [CLASS_FILE.sub("", stem) for stem in files]
    columns["position"] = np.arange(len(rows), dtype=float)
    boxes = Boxes.build(
        np.array(rows.names, str), rows.name, classes, rows.file, rows.line, columns
    )
    return replace(boxes, lists_empty_frames=False), rows
