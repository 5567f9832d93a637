"""Labels as XML: Pascal VOC's file for each image, and CVAT's one file for all."""

from __future__ import annotations

import io
import math
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

import numpy as np

from detbench.base.errors import DetbenchError, first_few, pluralise
from detbench.base.notes import Note
from detbench.formats import outlines
from detbench.formats.folders import Member
from detbench.formats.normalise import is_number
from detbench.formats.source import ImageLabels, from_lists, stem_of

if TYPE_CHECKING:
    from xml.etree.ElementTree import Element

_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_FLAGS = {"": 0.0, "false": 0.0, "true": 1.0, "unspecified": 0.0}


def number_in(text: str, name: str, is_flag: bool = False) -> float:
    if text.isascii() and text.isdigit() and len(text) < 16:
        return float(text)
    text = text.strip()
    if is_flag and text.lower() in _FLAGS:
        return _FLAGS[text.lower()]
    if not is_number(text) or not math.isfinite(float(text)):
        raise ValueError(f"<{name}> is {text[:40]!r}, not a number")
    return float(text)


def size_in(sides: Iterable[str]) -> list[float]:
    """The sides of an image, with NaN for any that is no number."""
    return [float(side) if is_number(side.strip()) else math.nan for side in sides]


def parse_xml(member: Member) -> Element:
    from xml.etree import ElementTree

    data = member.read().lstrip()
    try:
        return ElementTree.fromstring(data)
    except (LookupError, ValueError) as error:
        declared = re.search(rb"encoding=.([\w-]+)", data[:200])
        encoding = declared[1].decode() if declared else "another encoding"
        message = f"{member.where}: it is declared as {encoding}; save it as UTF-8"
        raise DetbenchError(message) from error
    except ElementTree.ParseError as error:
        # Text in another encoding has its own message.
        member.text()
        raise DetbenchError(f"{member.where}: not valid XML: {error}") from error


def _read_xml(member: Member) -> tuple[list[str], list[list[float]], list[float]]:
    """One image's class names, their rows of corners, difficult and occluded, and its size."""
    root = parse_xml(member)
    if root.tag.lower() != "annotation":
        raise DetbenchError(f"{member.where}: expected VOC's <annotation>, not <{root.tag}>")
    names, rows = [], []
    # Direct children only: a person's parts have a name and a box too.
    for place, item in enumerate(root.findall("object"), 1):
        name, box = item.findtext("name", "").strip(), item.find("bndbox")
        try:
            if not name or box is None:
                raise ValueError(f"<{'bndbox' if name else 'name'}> is missing")
            flags = [
                number_in(item.findtext(tag, ""), tag, True) for tag in ("difficult", "occluded")
            ]
            rows.append([*(number_in(box.findtext(tag, ""), tag) for tag in _CORNERS), *flags])
        except ValueError as error:
            raise DetbenchError(f"{member.where}, object {place}: {error}") from error
        names.append(name)
    size = root.find("size")
    sides = ("", "") if size is None else (size.findtext("width", ""), size.findtext("height", ""))
    return names, rows, size_in(sides)


def read_gt(files: Mapping[str, Member]) -> ImageLabels:
    """Read the files, which come sorted by image name."""
    names, rows, sizes = zip(*map(_read_xml, files.values()), strict=True)
    return from_lists(list(files), names, rows, sizes)


def is_cvat(member: Member) -> bool:
    from xml.etree import ElementTree

    try:
        _, root = next(ElementTree.iterparse(io.BytesIO(member.read().lstrip()), ["start"]))
    except (ElementTree.ParseError, LookupError, ValueError):
        # The reader says what is wrong with it.
        root = parse_xml(member)
    return bool(root.tag == "annotations")


def outline_of(shape: Element) -> outlines.Points:
    """The corners of CVAT's polygon, or of its box, which turns clockwise about its centre."""
    if shape.tag == "polygon":
        points = [number_in(part, "points") for part in re.split("[;,]", shape.get("points", ""))]
        return np.reshape(points, (-1, 2))
    sides = (number_in(shape.get(name, ""), name) for name in ("xtl", "ytl", "xbr", "ybr"))
    upright, degrees = outlines.rectangle(*sides), number_in(shape.get("rotation", "0"), "rotation")
    return outlines.turned(upright, upright.mean(axis=0), degrees % 180)


def _row(shape: Element) -> list[float]:
    difficult = shape.findtext("attribute[@name='difficult']", "")
    flags = {"difficult": difficult, "occluded": shape.get("occluded", "")}
    box = outlines.bounds(outline_of(shape))
    return box + [number_in(text, name, is_flag=True) for name, text in flags.items()]


def read_cvat(member: Member) -> ImageLabels:
    root = parse_xml(member)
    listed = root.findall("image")
    images = {stem_of(image.get("name", "")): image for image in listed}
    if len(images) < len(listed) or not listed:
        twice = [image.get("name") for image in listed if image not in images.values()]
        fault = f"results go by name, and {first_few(twice)} is not the only picture so named"
        fault = f"{fault}; export each folder apart" if listed else "it lists no image"
        raise DetbenchError(f"{member.where}: {fault}")
    stems, names, rows = sorted(images), [], []
    kinds = Counter(shape.tag for image in listed for shape in image)
    for stem in stems:
        shapes = [shape for shape in images[stem] if shape.tag in ("box", "polygon")]
        try:
            rows.append(list(map(_row, shapes)))
            names.append([shape.attrib["label"] for shape in shapes])
        except (ValueError, KeyError) as error:
            cause = f"a shape has no {error}" if isinstance(error, KeyError) else error
            raise DetbenchError(f"{member.where}, image {stem}: {cause}") from error
    sizes = [size_in(images[stem].get(side, "") for side in ("width", "height")) for stem in stems]
    others = {kind: size for kind, size in kinds.items() if kind not in ("box", "polygon", "tag")}
    notes, left_out = [], {"not a box": sum(others.values())}
    turned = sum(bool(float(box.get("rotation", 0)) % 180) for box in root.iterfind("image/box"))
    if kinds["polygon"] or turned:
        polygons = pluralise(kinds["polygon"] + turned, "polygon")
        notes.append(Note("rows-reshaped", f"{polygons} scored by the bounding box."))
    if others:
        lost = f"{pluralise(sum(others.values()), 'shape')} of another kind"
        notes.append(Note("unlisted-labels", f"Left out {lost}: {first_few(others)}."))
    return from_lists(stems, names, rows, sizes)._replace(notes=notes, left_out=left_out)
