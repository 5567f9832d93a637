"""Pascal VOC's XML annotations, one file for each image."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

from detbench.base.errors import DetbenchError
from detbench.formats.folders import Member
from detbench.formats.image_labels import ImageLabels, from_lists
from detbench.formats.normalise import is_number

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


def read_truth(files: Mapping[str, Member]) -> ImageLabels:
    """Read the files, which come sorted by image name."""
    names, rows, sizes = zip(*map(_read_xml, files.values()), strict=True)
    return from_lists(list(files), names, rows, sizes)
