"""CVAT's own export for images: one XML file with every image and its shapes."""

from __future__ import annotations

import io
import re
from collections import Counter
from typing import TYPE_CHECKING

import numpy as np

from detbench.base.errors import DetbenchError, first_few, pluralise
from detbench.base.notes import Note
from detbench.formats.folders import Member
from detbench.formats.image_labels import ImageLabels, from_lists, stem_of
from detbench.formats.voc import number_in, parse_xml, size_in

if TYPE_CHECKING:
    from xml.etree.ElementTree import Element


def is_cvat(member: Member) -> bool:
    from xml.etree import ElementTree

    try:
        _, root = next(ElementTree.iterparse(io.BytesIO(member.read().lstrip()), ["start"]))
    except (ElementTree.ParseError, LookupError, ValueError):
        # The reader says what is wrong with it.
        root = parse_xml(member)
    return bool(root.tag == "annotations")


def _corners(shape: Element) -> list[float]:
    if shape.tag == "polygon":
        points = [number_in(part, "points") for part in re.split("[;,]", shape.get("points", ""))]
        table = np.reshape(points, (-1, 2))
        return [*table.min(axis=0), *table.max(axis=0)]
    if number_in(shape.get("rotation", "0"), "rotation") % 180:
        raise ValueError("the box is rotated, and only upright boxes are scored")
    return [number_in(shape.get(name, ""), name) for name in ("xtl", "ytl", "xbr", "ybr")]


def _row(shape: Element) -> list[float]:
    difficult = shape.findtext("attribute[@name='difficult']", "")
    flags = {"difficult": difficult, "occluded": shape.get("occluded", "")}
    return _corners(shape) + [number_in(text, name, is_flag=True) for name, text in flags.items()]


def read_truth(member: Member) -> ImageLabels:
    root = parse_xml(member)
    if root.find("track") is not None:
        raise DetbenchError(
            f"{member.where} is CVAT's export for video, which holds tracks. Export 'CVAT for "
            "images' to score detections, or 'MOT 1.1' for `detbench mot`"
        )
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
    if kinds["polygon"]:
        polygons = pluralise(kinds["polygon"], "polygon")
        notes.append(Note("rows-reshaped", f"{polygons} scored by the bounding box."))
    if others:
        lost = f"{pluralise(sum(others.values()), 'shape')} of another kind"
        notes.append(Note("unlisted-labels", f"Left out {lost}: {first_few(others)}."))
    return from_lists(stems, names, rows, sizes)._replace(notes=notes, left_out=left_out)
